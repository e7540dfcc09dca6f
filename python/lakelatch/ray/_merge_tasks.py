"""What the tasks of a merge do. In joins, the source's columns are ``s0``, ``s1``..."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import ray

from lakelatch import InvalidInputError, Table, _native
from lakelatch._arguments import validated

KEY, GROUP, ADDRESS = "key", "file_group", "address"

# The attempt that this process worked on last, by its ticket's reference.
_opened: dict[object, _native.MergeAttempt] = {}


def survey(block: pa.Table, wants_digest: bool) -> tuple[pa.Schema, int, int, str | None]:
    """A block's columns, rows, size and digest."""
    digest = _native.source_digest(validated(block)) if wants_digest else None
    return block.schema.remove_metadata(), block.num_rows, block.nbytes, digest


@dataclass(frozen=True)
class Work:
    """An attempt, as tasks get it. Its ticket lists the base's files, and reaches a node once."""

    table: Table
    ticket: ray.ObjectRef[str]
    spec: str
    schema: pa.Schema

    def attempt(self) -> _native.MergeAttempt:
        """The attempt in this process."""
        attempt = _opened.get(self.ticket)
        if attempt is None:
            attempt = self.open_attempt()
            _opened.clear()
            _opened[self.ticket] = attempt
        return attempt

    def open_attempt(self) -> _native.MergeAttempt:
        return _native.MergeAttempt(
            self.table._handle(), ray.get(self.ticket), self.spec, self.schema
        )

    def _source_names(self) -> list[str]:
        return [f"s{at}" for at in range(len(self.schema))]

    def _fitted(self, block: pa.Table) -> pa.Table:
        """A block of the source, with the columns of all blocks."""
        try:
            rows = pa.concat_tables(
                [pa.Table.from_batches([], self.schema), block], promote_options="permissive"
            )
        except pa.ArrowException as cause:
            raise InvalidInputError(f"the source's blocks do not agree: {cause}") from None
        return pa.table(list(map(_as_storage, validated(rows).columns)), self._source_names())

    def summarize(self, block: pa.Table) -> str:
        """The summary of a source block's keys."""
        return self.attempt().summarize(self._fitted(block))

    def with_key(self, block: Any) -> Any:
        """A block of the source, ready to be joined."""
        rows = self._fitted(block)
        return rows.append_column(
            KEY, pa.chunked_array(self.attempt().source_keys(rows), pa.binary())
        )

    def read(self, ranges: Iterable[tuple[int, int]], only_keys: bool) -> Iterator[pa.Table]:
        """The table's rows at some addresses, ready to be joined."""
        for start, end in ranges:
            yield pa.Table.from_batches(self.attempt().read(start, end, only_keys))

    def edit(self, pairs: Any) -> Any:
        """Apply the clauses to all matches of one file group."""
        targets = [name for name in pairs.column_names if name.startswith("t")]
        names = [*self._source_names(), *sorted(targets, key=lambda it: int(it[1:])), ADDRESS]
        edits = self.attempt().edit(pairs.select(names).sort_by(ADDRESS))
        return _report(edits, pairs[GROUP][0].as_py(), pairs.num_rows)

    def insert(self, rows: Any) -> Any:
        """Apply the clauses to source rows that matched nothing."""
        return _report(self.attempt().insert(rows.select(self._source_names())), -1, 0)


def _as_storage(column: pa.ChunkedArray[Any]) -> pa.ChunkedArray[Any]:
    """Ray cannot shuffle nested extension types. The attempt has them in the source's schema."""
    kind = _storage_type(column.type)
    return column if kind == column.type else column.cast(kind)


def _storage_type(kind: Any) -> Any:
    def inner(field: pa.Field[Any]) -> pa.Field[Any]:
        return field.with_type(_storage_type(field.type))

    if isinstance(kind, pa.BaseExtensionType):
        return _storage_type(kind.storage_type)
    if pa.types.is_struct(kind):
        return pa.struct(map(inner, kind))
    if pa.types.is_map(kind):
        return pa.map_(inner(kind.key_field), inner(kind.item_field), kind.keys_sorted)
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(inner(kind.value_field), kind.list_size)
    if pa.types.is_large_list(kind):
        return pa.large_list(inner(kind.value_field))
    return pa.list_(inner(kind.value_field)) if pa.types.is_list(kind) else kind


def _report(edits: tuple[str, int, int, int], group: int, matched: int) -> pa.Table:
    names = ("edits", "updated", "deleted", "inserted", GROUP, "matched")
    row: dict[str, Any] = dict(zip(names, (*edits, group, matched), strict=True))
    return pa.Table.from_pylist([row])
