"""A Delta table as deltalake and polars see it."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import deltalake
import polars as pl
import pyarrow as pa

from harness import Filter, Place

COMPARISONS = {
    "equal": (operator.eq, "="),
    "lessOrEqual": (operator.le, "<="),
    "greaterOrEqual": (operator.ge, ">="),
}


def version_in(options: dict[str, str] | None) -> int | None:
    return int(options["scan.snapshot-id"]) if options else None


class DeltaPlace(Place):
    """Where one Delta table is or will be. Its methods reach it without Lakelatch."""

    format: ClassVar[str] = "delta"

    @property
    def delta_options(self) -> dict[str, str] | None:
        return self.s3.delta_options if self.s3 else None

    def data_files(self) -> list[str]:
        return [path for path in super().data_files() if not path.startswith("_delta_log/")]

    def snapshot_ids(self) -> list[int]:
        """The versions in the log, but for the one that created the table."""
        names = (re.fullmatch(r"_delta_log/(\d+)\.json", path) for path in self.files("_delta_log"))
        return [int(name[1]) for name in names if name and int(name[1])]

    def deltalake(self, version: int | None = None) -> deltalake.DeltaTable:
        return deltalake.DeltaTable(self.uri, version, self.delta_options)

    def append_elsewhere(self, rows: pa.Table, **settings: Any) -> None:
        settings = {"mode": "append", "storage_options": self.delta_options, **settings}
        deltalake.write_deltalake(self.uri, rows, **settings)

    def read_with_deltalake(
        self, where: Filter | None = None, options: dict[str, str] | None = None
    ) -> pa.Table:
        query = "SELECT * FROM t"
        if where:
            column, method, (literal,) = where
            text = str(literal).replace("'", "''")
            literal = text if isinstance(literal, int) else f"'{text}'"
            query += f' WHERE "{column}" {COMPARISONS[method][1]} {literal}'
        table = self.deltalake(version_in(options))
        return pa.table(deltalake.QueryBuilder().register("t", table).execute(query).read_all())

    def read_with_polars(
        self, where: Filter | None = None, options: dict[str, str] | None = None
    ) -> pa.Table:
        version = version_in(options)
        rows = pl.scan_delta(self.uri, version=version, storage_options=self.delta_options)
        if where:
            column, method, (literal,) = where
            rows = rows.filter(COMPARISONS[method][0](pl.col(column), literal))
        return rows.collect().to_arrow()

    def readers(self) -> Sequence[Callable[..., pa.Table]]:
        return [self.read_with_deltalake, self.read_with_polars]
