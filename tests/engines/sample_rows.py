"""Rows for the engines to read and write."""

from __future__ import annotations

from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa

INSTANT = pa.timestamp("us", "UTC")
MOMENTS = [
    datetime(2026, 3, 1, 12, 30, 0, 1),
    datetime(1969, 12, 31, 23, 59, 59, 999999),
    datetime(2000, 2, 29),
]

# Three values of each type that both formats and both engines have. A fourth row is all null.
SCALARS = {
    "flag": pa.array([True, False, True]),
    "tiny": pa.array([127, -128, 0], pa.int8()),
    "small": pa.array([32767, -32768, 1], pa.int16()),
    "whole": pa.array([2**31 - 1, -(2**31), 2], pa.int32()),
    "big": pa.array([2**63 - 1, -(2**63), 3]),
    "single": pa.array([0.1, -3e38, 1e-40], pa.float32()),
    "wide": pa.array([0.1, -1e300, 5e-324]),
    "price": pa.array(map(Decimal, ["12.50", "-9999999.99", "0"]), pa.decimal128(9, 2)),
    "total": pa.array(map(Decimal, ["1e13", "-0.0001", "7"]), pa.decimal128(18, 4)),
    "huge": pa.array(map(Decimal, ["9" * 28 + ".01", "-1e-10", "0"]), pa.decimal128(38, 10)),
    "word": pa.array(["Zürich a/b:c=d%20+#?", "\U0001f600" * 40, "x"]),
    "raw": pa.array([b"\x00\xff", b"", b"abc"]),
    "dated": pa.array([date(2026, 3, 1), date(1969, 12, 31), date(9999, 12, 31)]),
    "wall": pa.array(MOMENTS, pa.timestamp("us")),
    "instant": pa.array([it.replace(tzinfo=UTC) for it in MOMENTS], INSTANT),
}
OTHERS = {
    "odd": pa.array([float("nan"), float("-inf"), -0.0]),
    "items": pa.array([[1, None, 3], [], [None]], pa.list_(pa.int32())),
    "pairs": pa.array(
        [[("a", 1.5), ("b", None)], [], [("", 0)]], pa.map_(pa.string(), pa.float64())
    ),
    "nested": pa.array(
        [{"a": 1, "b": ["x"], "c": MOMENTS[0]}, {}, {"b": [None]}],
        pa.struct([("a", pa.int32()), ("b", pa.list_(pa.string())), ("c", pa.timestamp("us"))]),
    ),
}
PARTITION_COLUMNS = [name for name in SCALARS if name not in ("single", "wide", "raw")]


def with_nulls(columns: dict[str, pa.Array]) -> pa.Table:
    filled = {name: pa.concat_arrays([it, pa.nulls(1, it.type)]) for name, it in columns.items()}
    return pa.table({"id": [0, 1, 2, 3]} | filled)


TYPED = with_nulls(SCALARS | OTHERS)
PARTITIONED = with_nulls(
    {name: SCALARS[name] for name in PARTITION_COLUMNS}
    | {"word": pa.array(["Zürich a/b:c=d%20+#?", "\U0001f600", "x"])}
)
PLAIN = pa.schema({"id": pa.int64(), "part": pa.int32(), "n": pa.int64()})
PLAIN_COLUMNS = "id BIGINT, part INT, n BIGINT"


def distinct(count: int) -> pa.Table:
    """Too many different values for a dictionary."""
    texts = [None if row % 7 == 0 else f"é{row}" * (row % 3) for row in range(count)]
    numbers = [-(2**63), 2**63 - 1, None, *range(count - 3)]
    return pa.table({"id": range(count), "number": numbers, "text": texts})


def plain(values: dict[int, int | None]) -> pa.Table:
    """A row for each id, with its ``n``."""
    return pa.Table.from_pylist(
        [{"id": id, "part": id % 2, "n": n} for id, n in values.items()], PLAIN
    )


def literals(values: dict[int, int]) -> str:
    """The same as SQL."""
    return "VALUES " + ", ".join(f"({id}, {id % 2}, {n})" for id, n in values.items())


def assert_rows(found: pa.Table, expected: pa.Table) -> None:
    """Compares rows in any order. As text, NaN equals itself and -0.0 is not 0.0."""

    def spelled(rows: pa.Table) -> list[str]:
        rows = pa.Table.from_pylist(rows.to_pylist(), expected.schema)
        return sorted(map(repr, rows.to_pylist()))

    assert sorted(found.column_names) == sorted(expected.column_names)
    assert spelled(found) == spelled(expected)
