"""What callers may pass, and its conversion for the native module."""

import itertools
import operator
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta, timezone
from typing import Any, Literal, Protocol, TypeAlias, TypeVar, cast

import pyarrow as pa

from lakelatch._errors import InvalidInputError


class ArrowStream(Protocol):
    """Exports rows through Arrow's C stream interface."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


class ArrowArray(Protocol):
    """Exports one batch of rows through Arrow's C data interface."""

    def __arrow_c_array__(self, requested_schema: Any = None) -> Any: ...


class ArrowSchema(Protocol):
    """Exports a schema through Arrow's C data interface."""

    def __arrow_c_schema__(self) -> Any: ...


Data: TypeAlias = ArrowStream | ArrowArray | Iterable["Data"]
"""Rows: pyarrow, polars, pandas or DuckDB data, any other Arrow export, or an iterable of those."""

Partitions: TypeAlias = Mapping[str, object] | Sequence[Mapping[str, object]]
"""The partitions that match ``{"column": value}``, or any of a list of those."""

Overwrite: TypeAlias = bool | Literal["written_partitions"] | Partitions
"""What a commit replaces: nothing (``False``), all rows (``True``), the partitions that it has rows
for (``"written_partitions"``), or those that match ``{"column": value}`` or any of a list of those.
"""

Options: TypeAlias = Mapping[str, str | int | float | bool]
Scope: TypeAlias = bool | list[list[tuple[str, str | None]]] | None
Writing: TypeAlias = tuple[bool | bytes, bool, bool, bool, bool]

EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)

_Rows = TypeVar("_Rows", bound=pa.Table | pa.RecordBatch)


def to_input(data: Data, schema: Callable[[], pa.Schema]) -> ArrowStream | Iterator[pa.RecordBatch]:
    """``data`` as a C stream, or as batches if reading it may run the caller's Python code."""
    rows = _without_index(data, schema)
    if isinstance(rows, pa.Table | pa.RecordBatch):
        return validated(rows)
    if hasattr(rows, "__arrow_c_stream__") and not isinstance(rows, pa.RecordBatchReader):
        # pyarrow takes layouts that the Rust side refuses, such as polars' columns of nulls.
        return pa.RecordBatchReader.from_stream(rows)
    return map(validated, _batches(rows, schema))


def is_small(rows: object) -> bool:
    """Whether ``rows`` are in memory, and so few that encoding them holds up no other work."""
    return isinstance(rows, pa.Table | pa.RecordBatch) and rows.get_total_buffer_size() <= 64 << 10


def in_memory(data: Data, schema: Callable[[], pa.Schema]) -> pa.Table | pa.RecordBatch | None:
    """``data`` as pyarrow holds it, unless reading it may block."""
    rows = _without_index(data, schema)
    if (polars := sys.modules.get("polars")) and isinstance(rows, polars.DataFrame):
        rows = pa.table(rows)
    return validated(rows) if isinstance(rows, pa.Table | pa.RecordBatch) else None


def to_schema(schema: object) -> str | ArrowSchema:
    """Columns in SQL, an Arrow schema, or the schema of a frame."""
    if isinstance(schema, str):
        return schema
    rows = _without_index(schema, lambda: pa.schema([]))
    if isinstance(rows, pa.Table | pa.RecordBatch | pa.RecordBatchReader):
        return rows.schema
    if hasattr(rows, "__arrow_c_schema__"):
        return cast(ArrowSchema, rows)
    if hasattr(rows, "__arrow_c_stream__"):
        return pa.RecordBatchReader.from_stream(rows).schema
    raise TypeError(f"schema must be an Arrow schema, a frame or text, not {type(schema).__name__}")


def to_sql(name: str, text: object) -> str:
    if not isinstance(text, str):
        raise TypeError(f"{name} must be SQL text, not {type(text).__name__}")
    return text


def to_pairs(name: str, pairs: Mapping[str, str] | None) -> list[tuple[str, str]]:
    given = {} if pairs is None else pairs
    if not isinstance(given, Mapping) or not all(
        isinstance(it, str) for pair in given.items() for it in pair
    ):
        raise TypeError(f"{name} must be a dict of text by column, not {pairs!r}")
    return list(given.items())


def to_millis(time: datetime) -> int:
    """A time without a zone is local, as everywhere in Python."""
    if not isinstance(time, datetime):
        raise TypeError(f"as_of must be a datetime.datetime, not {type(time).__name__}")
    return max(0, (time.astimezone(timezone.utc) - EPOCH) // timedelta(milliseconds=1))


def to_source(
    data: Data, schema: Callable[[], pa.Schema]
) -> tuple[pa.Schema, ArrowStream | Iterator[pa.RecordBatch]]:
    """The schema of ``data``, and its :func:`to_input`. No batches at all have ``schema``."""
    rows = to_input(data, schema)
    if isinstance(rows, pa.Table | pa.RecordBatch | pa.RecordBatchReader):
        return rows.schema, rows
    assert isinstance(rows, Iterator)
    if (first := next(rows, None)) is None:
        return data.schema if isinstance(data, pa.RecordBatchReader) else schema(), rows
    return first.schema, itertools.chain([first], rows)


def validated(rows: _Rows) -> _Rows:
    """pyarrow can hold text that is not UTF-8, which would make a file that nobody can read."""
    try:
        rows.validate(full=True)
    except pa.ArrowInvalid as cause:
        raise InvalidInputError(f"the rows are not valid Arrow data: {cause}") from None
    return rows


def _batches(data: Any, schema: Callable[[], pa.Schema]) -> Iterator[pa.RecordBatch]:
    rows = _without_index(data, schema)
    if isinstance(rows, pa.RecordBatchReader):
        yield from rows
    elif hasattr(rows, "__arrow_c_stream__"):
        yield from pa.RecordBatchReader.from_stream(rows)
    elif hasattr(rows, "__arrow_c_array__"):
        yield pa.record_batch(rows)
    elif isinstance(rows, Iterable) and not isinstance(rows, str | bytes | Mapping):
        for item in rows:
            yield from _batches(item, schema)
    else:
        raise TypeError(
            f"cannot write a {type(rows).__name__}; give Arrow data, such as a pyarrow table or a "
            "polars or pandas frame, or an iterable of those"
        )


def _without_index(data: Any, schema: Callable[[], pa.Schema]) -> Any:
    """Drops a pandas index, except levels that the table would otherwise fill with nulls."""
    pandas = sys.modules.get("pandas")
    if pandas is None or not isinstance(data, pandas.DataFrame):
        return data
    if named := [name for name in data.index.names if isinstance(name, str)]:
        absent = {name.lower() for name in schema().names} - {str(it).lower() for it in data}
        data = data.reset_index([name for name in named if name.lower() in absent])
    return pa.Table.from_pandas(data, preserve_index=False)


def to_scope(overwrite: Overwrite) -> Scope:
    if overwrite is False or overwrite is True:
        return overwrite or None
    if overwrite == "written_partitions":
        return False
    return to_partitions(
        overwrite, f"cannot overwrite {overwrite!r}; give True, 'written_partitions', or"
    )


def to_partitions(partitions: object, refusal: str) -> list[list[tuple[str, str | None]]]:
    patterns = [partitions] if isinstance(partitions, Mapping) else partitions
    if not isinstance(patterns, list | tuple) or not all(isinstance(p, Mapping) for p in patterns):
        raise InvalidInputError(f"{refusal} partitions as {{'column': value}}")
    return [
        [(str(column), None if value is None else _text(value)) for column, value in it.items()]
        for it in patterns
    ]


def to_writing(
    digest: bool | bytes | str, stage_locally: bool, replay_only: bool, delete: bool, evolve: bool
) -> Writing:
    if not isinstance(digest, bool | bytes | str):
        raise TypeError(f"digest must be True, False, bytes or text, not {type(digest).__name__}")
    given = digest.encode() if isinstance(digest, str) else digest
    return given, stage_locally, replay_only, delete, evolve


def to_options(options: Options | None) -> dict[str, str]:
    for key, value in (options or {}).items():
        if not isinstance(value, str | int | float):
            raise TypeError(f"the value of {key!r} must be text, a number or a boolean")
    return {key: _text(value) for key, value in (options or {}).items()}


def _text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def to_names(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def to_count(name: str, value: int, least: int = 0) -> int:
    if not least <= operator.index(value) < 2**63:
        raise InvalidInputError(f"{name} cannot be {value}; give {least} to 2**63 - 1")
    return value


def to_limit(memory_limit: int | None) -> int | None:
    return None if memory_limit is None else to_count("memory_limit", memory_limit)


def to_batch(size: int | None) -> int | None:
    if size is not None and not 1 <= operator.index(size) < 2**32:
        raise InvalidInputError(f"backfill_batch cannot be {size}; give 1 to 2**32 - 1")
    return size


def to_age(age: timedelta, name: str = "older_than") -> timedelta:
    if not isinstance(age, timedelta):
        raise TypeError(f"{name} must be a datetime.timedelta, not {type(age).__name__}")
    if age < timedelta(0):
        raise InvalidInputError(f"{name} is negative; give an age")
    return age
