"""Paimon's own readers find the values that were loaded, whatever the type and the filter."""

import math
import operator
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from command import Command, assert_same, rows_of
from harness import BOTH_FORMATS


@dataclass(frozen=True)
class Column:
    """A Paimon type, and values at its edges. Every column also gets a null."""

    paimon: str
    arrow: pa.DataType
    values: list[Any]

    def rows(self) -> pa.Table:
        values = pa.array([*self.values, None], self.arrow)
        return pa.table({"id": range(len(values)), "value": values})


def integers(paimon: str, arrow: pa.DataType) -> Column:
    bound = 2 ** (arrow.bit_width - 1)
    return Column(paimon, arrow, [-bound, -1, 0, 1, bound - 1])


def decimals(precision: int, scale: int) -> Column:
    largest = 10**precision - 1
    unscaled = [-largest, -129, -1, 0, 127, 128, largest]
    values = [Decimal(f"{number}e-{scale}") for number in unscaled]
    return Column(f"DECIMAL({precision}, {scale})", pa.decimal128(precision, scale), values)


def timestamps(precision: int, unit: str, zoned: bool = False) -> Column:
    step = 10 ** (6 - min(precision, 6))
    moments = [
        datetime(1900, 1, 1),
        datetime(1969, 12, 31, 23, 59, 59, 1_000_000 - step),
        datetime(1970, 1, 1),
        datetime(2024, 2, 29, 12, 30),
        datetime(2024, 2, 29, 12, 30, 5, 120_000 // step * step),
        datetime(2200, 12, 31, 23, 59, 59, 1_000_000 - step),
    ]
    values = [moment.replace(tzinfo=UTC) for moment in moments] if zoned else moments
    paimon = f"TIMESTAMP({precision}){' WITH LOCAL TIME ZONE' if zoned else ''}"
    return Column(paimon, pa.timestamp(unit, "UTC" if zoned else None), values)


# Statistics keep 16 characters, so the long values differ only beyond that.
TEXTS = ["", " ", "a", "seven77", "eight888", "a" * 16, "a" * 16 + "b", "a" * 40, "é" * 20]
TEXTS += ["\uffff", "\U0001f600" * 17, "\ud7ff" * 17, "\U0010ffff" * 17, "\x7f" * 17]
PATHS = ["a/b", "..", ".", "../../up", "a=b", "100%", "%2F", "a b", "a+b", "tab\t", "new\nline"]
PATHS += ["\x1b[31m", "'\"", "\\", "#?*:[]{}^", "null", "__DEFAULT_PARTITION__", "日本語", "", " "]
FLOATS = [-math.inf, -1.5, -0.0, 0.0, math.nan, 2.5, 2.0**100, math.inf, math.nan, math.nan]

PARTITION_TYPES = [
    Column("BOOLEAN", pa.bool_(), [False, False, True]),
    integers("TINYINT", pa.int8()),
    integers("SMALLINT", pa.int16()),
    integers("INT", pa.int32()),
    integers("BIGINT", pa.int64()),
    *(decimals(*shape) for shape in [(5, 2), (10, 0), (18, 9), (19, 2), (38, 10)]),
    Column("STRING", pa.string(), TEXTS),
    Column("CHAR(3)", pa.string(), ["abc", "xyz", "äöü"]),
    Column("VARCHAR(20)", pa.string(), ["", "a" * 20, "z"]),
    Column("DATE", pa.date32(), [date.min, date(1969, 12, 31), date(2024, 2, 29), date.max]),
    Column("TIME(3)", pa.time32("ms"), [time(0), time(12, 30), time(23, 59, 59, 999_000)]),
    timestamps(0, "s"),
    timestamps(3, "ms"),
    timestamps(6, "us"),
    timestamps(3, "ms", zoned=True),
    timestamps(6, "us", zoned=True),
]
OTHER_SCALARS = [
    Column("FLOAT", pa.float32(), FLOATS),
    Column("DOUBLE", pa.float64(), FLOATS),
    Column("BYTES", pa.binary(), [b"", b"\x00", b"\x7f", b"\x80", b"\xff" * 40]),
    Column("BINARY(2)", pa.binary(), [b"\x00\x00", b"\x7f\xff", b"\xff\xff"]),
    Column("VARBINARY(9)", pa.binary(), [b"", b"123456789"]),
    timestamps(9, "ns"),
    timestamps(9, "ns", zoned=True),
]
POINT = pa.struct({"x": pa.int32(), "tags": pa.list_(pa.string())})
POINTS = [{"x": 1, "tags": ["a", None]}, {"x": None, "tags": None}, {"x": 2, "tags": []}]
NESTED = [
    Column("ARRAY<INT>", pa.list_(pa.int32()), [[], [None], [1, None, 3]]),
    Column("ARRAY<ARRAY<STRING>>", pa.list_(pa.list_(pa.string())), [[[]], [None, ["a", None]]]),
    Column("ARRAY<TIMESTAMP(9)>", pa.list_(pa.timestamp("ns")), [[-1, None, 1_000_000_001]]),
    Column("MAP<STRING, INT>", pa.map_(pa.string(), pa.int32()), [[], [("", None), ("b", 2)]]),
    Column("ROW<x INT, tags ARRAY<STRING>>", POINT, POINTS),
    Column("ARRAY<ROW<x INT, tags ARRAY<STRING>>>", pa.list_(POINT), [POINTS, [None], []]),
    Column(
        "MAP<BIGINT, ROW<x INT, tags ARRAY<STRING>>>",
        pa.map_(pa.int64(), POINT),
        [list(enumerate(POINTS)), [(7, None)]],
    ),
]
NANOSECONDS = Column("TIMESTAMP(9)", pa.timestamp("ns"), [-1_000_000_001, -1, 1, 999_999_999])
COMPARISONS = {"equal": operator.eq, "lessOrEqual": operator.le, "greaterOrEqual": operator.ge}


def each(columns: list[Column]) -> pytest.MarkDecorator:
    return pytest.mark.parametrize("column", columns, ids=lambda column: column.paimon)


def load(cli: Command, column: Column, *arguments: str) -> pa.Table:
    """Two rows to a file, so that every value is a bound of one."""
    rows = column.rows()
    cli.run("create", "--schema", f"id BIGINT, value {column.paimon}", *arguments)
    starts = range(0, rows.num_rows, 2)
    cli.run("load", *(cli.save(f"from-{start}", rows.slice(start, 2)) for start in starts))
    return rows


def assert_filters_miss_nothing(cli: Command, column: Column) -> None:
    """A reader may return too much. It returns too little if a bound or a null count is false."""
    values = list(enumerate(column.values))
    matches = [(("isNull", []), {len(values)}), (("isNotNull", []), set(range(len(values))))]
    # Engines disagree on how NaN compares, and on whether the two zeros are equal.
    literals = [it for it in column.values if not isinstance(it, float) or abs(it) > 0]
    for literal in literals:
        for method, holds in COMPARISONS.items():
            ids = {row for row, value in values if holds(value, literal)}
            matches.append(((method, [literal]), ids))
    readers = cli.place.readers()
    # Paimon stores nanoseconds as INT96, which has no zone, and pypaimon raises on comparing that.
    if column.arrow == pa.timestamp("ns", "UTC"):
        readers = [cli.place.read_with_paimon_rust]
    for read in readers:
        for where, ids in matches:
            found = {row["id"] for row in read(("value", *where)).to_pylist()}
            assert ids <= found, (read.__name__, where)


@each(PARTITION_TYPES + OTHER_SCALARS)
def test_a_scalar_is_read_back_and_never_pruned(disk_cli: Command, column: Column) -> None:
    disk_cli.assert_rows(load(disk_cli, column))
    assert_filters_miss_nothing(disk_cli, column)


@BOTH_FORMATS
def test_the_encodings_of_parquet_v2_are_read_back(disk_cli: Command) -> None:
    count = 40_000
    edges = [-(2**63), 2**63 - 1, None, 0]
    rows = pa.table(
        {
            "id": range(count),
            "number": pa.array([*range(count - len(edges)), *edges], pa.int64()),
            "text": [None if row % 7 == 0 else f"é{row}" * (row % 3) for row in range(count)],
        }
    )
    disk_cli.run("load", disk_cli.save("rows", rows), "--option", "parquet.writer.version=v2")
    disk_cli.assert_rows(rows)
    (path,) = disk_cli.place.data_files()
    columns = pq.read_metadata(f"{disk_cli.place.uri}/{path}").row_group(0)
    assert "DELTA_BINARY_PACKED" in columns.column(1).encodings
    assert "DELTA_BYTE_ARRAY" in columns.column(2).encodings


@each([*NESTED, NANOSECONDS])
def test_a_value_is_read_back_also_after_compaction(disk_cli: Command, column: Column) -> None:
    rows = load(disk_cli, column)
    disk_cli.assert_rows(rows)
    disk_cli.run("load", disk_cli.save("again", rows))
    assert disk_cli.run("compact")["snapshot_id"] is not None
    disk_cli.assert_rows(pa.concat_tables([rows, rows]))


@each(PARTITION_TYPES)
def test_a_partition_is_found_and_never_pruned(disk_cli: Command, column: Column) -> None:
    disk_cli.assert_rows(load(disk_cli, column, "--partition-by", "value"))
    assert_filters_miss_nothing(disk_cli, column)


def test_awkward_partition_values_stay_data(cli: Command) -> None:
    rows = load(cli, Column("STRING", pa.string(), PATHS), "--partition-by", "value")
    cli.assert_rows(rows)
    assert len(cli.place.data_files()) == rows.num_rows
    assert all(
        path.startswith("value=") and path.count("/") == 2 for path in cli.place.data_files()
    )


@each(OTHER_SCALARS + NESTED[:1])
def test_a_type_without_agreed_folder_names_is_no_partition(
    disk_cli: Command, column: Column
) -> None:
    schema = f"id BIGINT, value {column.paimon}"
    error = disk_cli.fail("create", "--schema", schema, "--partition-by", "value")
    assert '"value"' in error["message"]
    assert disk_cli.place.files("schema") == []


@each(PARTITION_TYPES + OTHER_SCALARS + NESTED)
def test_we_read_what_pypaimon_writes(disk_cli: Command, column: Column) -> None:
    rows = column.rows()
    disk_cli.place.create_with_pypaimon(rows.schema)
    disk_cli.place.write_with_pypaimon(rows)
    assert_same(disk_cli.scan(), rows)


def test_our_statistics_let_pypaimon_skip_files(disk_cli: Command) -> None:
    disk_cli.load(1, 2, 3)
    builder = disk_cli.place.pypaimon().new_read_builder()
    builder = builder.with_filter(builder.new_predicate_builder().equal("id", 20))
    files = [file for split in builder.new_scan().plan().splits() for file in split.files]
    assert len(files) == 1
    assert_same(disk_cli.place.read_with_pypaimon(("id", "equal", [20])), rows_of(2, parts=(0,)))
