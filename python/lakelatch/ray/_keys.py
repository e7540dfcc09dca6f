"""Task keys that come from a column, and so stay the same when Ray's task numbers do not."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import ray.data

from lakelatch import InvalidInputError

# Ray would hash one key differently in each Arrow type, so rows are shuffled by its text.
_TEXT_COLUMN = "__lakelatch_key"

# The text of a timestamp, a decimal or a float depends on its unit or precision, which may differ
# in the next run. Its rows would then be added again under another key.
_HAS_ONE_TEXT = (
    pa.types.is_integer,
    pa.types.is_string,
    pa.types.is_large_string,
    pa.types.is_string_view,
    pa.types.is_date,
    pa.types.is_null,
)


def _texts(block: pa.Table, column: str) -> pa.ChunkedArray[Any]:
    if column not in block.column_names:
        raise InvalidInputError(
            f"there is no key column {column!r}; the dataset has {block.column_names}"
        )
    values = block[column]
    kind = values.type.value_type if pa.types.is_dictionary(values.type) else values.type
    if not any(is_kind(kind) for is_kind in _HAS_ONE_TEXT):
        raise InvalidInputError(
            f"the key column {column!r} has the type {kind}; use text, integers or dates"
        )
    texts = values.cast(pa.large_string())
    if texts.null_count:
        raise InvalidInputError(f"the key column {column!r} has nulls; give each row a key")
    return texts


def shuffle(dataset: ray.data.Dataset, column: str) -> ray.data.Dataset:
    """The same rows, with all those of one key in one block."""

    def with_key(block: Any) -> Any:
        return block.append_column(_TEXT_COLUMN, _texts(block, column))

    keyed = dataset.map_batches(with_key, batch_size=None, batch_format="pyarrow")
    return keyed.repartition(dataset.context.default_hash_shuffle_parallelism, keys=[_TEXT_COLUMN])


def group(blocks: Iterable[pa.Table], column: str, is_stored: bool) -> dict[str, list[pa.Table]]:
    """The rows to store for each key."""
    unstored = {_TEXT_COLUMN} if is_stored else {_TEXT_COLUMN, column}
    groups: dict[str, list[pa.Table]] = {}
    for block in blocks:
        positions = pa.array(range(len(block)), pa.int64())
        numbered = pa.table({"key": _texts(block, column), "row": positions})
        found = numbered.group_by("key", use_threads=False).aggregate([("row", "list")])
        rows = block.drop_columns([name for name in block.column_names if name in unstored])
        for key, own in zip(found["key"].to_pylist(), found["row_list"], strict=True):
            groups.setdefault(str(key), []).append(
                rows if len(found) == 1 else rows.take(own.values)
            )
    return groups
