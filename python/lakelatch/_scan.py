"""Reading a table."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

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
    """

    table: Table
    columns: list[str] | None
    snapshot: int | None

    def _rows(self, shard: tuple[int, int] = (0, 1)) -> _native.Rows:
        return self.table._handle().scan(self.columns, self.snapshot, shard)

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

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Export the rows. They keep the table's types, whatever schema is requested."""
        return self._rows().export()
