"""Reading a table."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib import import_module
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from lakelatch import _native

if TYPE_CHECKING:
    from lakelatch._table import Table


@dataclass(frozen=True)
class Scan:
    """What to read, from :meth:`Table.scan`. pyarrow, polars and DuckDB take it as it is.

    It can be read many times. Each pass sees one snapshot: the one given, or else the latest.

    Attributes:
        table: The table.
        columns: The columns, or ``None`` for all.
        snapshot: The snapshot's id, or ``None`` for the latest.
        where: The SQL condition that the rows satisfy, or ``None`` for all rows.
    """

    table: Table
    columns: list[str] | None
    snapshot: int | None
    where: str | None = None
    # What now() gives, on which all passes and shards agree.
    _now_ms: int = field(
        default_factory=lambda: time.time_ns() // 1_000_000, repr=False, compare=False
    )

    def _rows(self, shard: tuple[int, int] = (0, 1)) -> _native.Rows:
        condition = None if self.where is None else (self.where, self._now_ms)
        return self.table._handle().scan(self.columns, self.snapshot, shard, condition)

    @property
    def schema(self) -> pa.Schema:
        """The columns that are read."""
        return self._rows().schema()

    def to_batches(self) -> Iterator[pa.RecordBatch]:
        """Pin the snapshot, and stream its rows in commit order."""
        return iter(self._rows().read, None)

    def to_arrow(self) -> pa.Table:
        """Read everything into memory."""
        rows = self._rows()
        return pa.Table.from_batches(list(iter(rows.read, None)), rows.schema())

    def to_pandas(self) -> Any:
        """Read everything into a pandas frame. A column of integers stays one, even with nulls."""
        pandas, rows = import_module("pandas"), self.to_arrow()
        gapped = {it.type for it in rows.columns if it.null_count and pa.types.is_integer(it.type)}
        types: dict[object, object] = {
            it: pandas.api.types.pandas_dtype(f"Int{it.bit_width}") for it in gapped
        }
        return rows.to_pandas(types_mapper=lambda kind: types.get(kind))

    def to_polars(self) -> Any:
        """Read everything into a polars frame."""
        return import_module("polars").from_arrow(self.to_arrow())

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Export the rows. They keep the table's types, whatever schema is requested."""
        return self._rows().export()
