"""Constraints that deltalake has stored, and generated columns on the command line."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import deltalake
import lakelatch
import polars as pl
import pyarrow as pa
import pytest
from delta_log import edit, ids, ours, query

# The first row satisfies each constraint below, and the second none.
ROWS = pa.table(
    {
        "id": [1, 2],
        "Name": ["a", "x"],
        "top id": [5, 0],
        "note": ["it", " "],
        "flag": [None, False],
        "point": [{"a": 1, "B": 1}, {"a": 0, "B": 0}],
        "day": [date(2020, 1, 1), date(1999, 1, 1)],
        "at": [datetime(2000, 1, 1, 0, 1, tzinfo=UTC), datetime(2000, 1, 1, tzinfo=UTC)],
        "price": [Decimal("1.50"), Decimal("0.25")],
    }
)


@pytest.mark.parametrize(
    "text",
    [
        "\"Name\" != 'x'",
        "upper(\"Name\") = 'A'",
        'id < "top id"',
        "id > 0 AND \"Name\" != 'x'",
        "trim(note) != ''",
        "flag IS NOT FALSE",
        'point.a > 0 AND point."B" > 0',
        "day > '2000-01-01'",
        "at > '2000-01-01'",
        "price > 0.5",
    ],
)
def test_a_constraint_takes_the_rows_that_deltalake_takes(tmp_path: Path, text: str) -> None:
    good, bad = ROWS.slice(0, 1), ROWS.slice(1)
    deltalake.write_deltalake(tmp_path, good)
    deltalake.DeltaTable(tmp_path).alter.add_constraint({"c": text})
    with pytest.raises(deltalake.exceptions.DeltaError):
        deltalake.write_deltalake(tmp_path, bad, mode="append")
    with pytest.raises(lakelatch.InvalidInputError, match='does not satisfy the constraint "c"'):
        ours(tmp_path).append(bad)
    ours(tmp_path).append(good)
    assert ids(query(tmp_path)) == [1, 1]


@pytest.mark.parametrize(
    "text", ['note != "Name"', "note != 'it''s'", r"note != 'a\b'", '"Name" || "top id" != \'x\'']
)
def test_a_constraint_that_spark_would_read_otherwise_is_refused(tmp_path: Path, text: str) -> None:
    deltalake.write_deltalake(tmp_path, ROWS)
    deltalake.DeltaTable(tmp_path).alter.add_constraint({"c": text})
    with pytest.raises(lakelatch.UnsupportedError, match="Spark"):
        ours(tmp_path).append(ROWS)


def create_generating(table: Path, writer_version: int, required: str = "") -> None:
    lakelatch.Table.create(table, f"id BIGINT, Name STRING, loud STRING {required}", format="delta")

    def generated(metadata):
        schema = json.loads(metadata["schemaString"])
        schema["fields"][2]["metadata"] = {"delta.generationExpression": 'upper("Name")'}
        constraints = {"delta.constraints.small": "id < 9"}
        return metadata | {"schemaString": json.dumps(schema), "configuration": constraints}

    edit(table, 0, "metaData", generated)
    edit(table, 0, "protocol", lambda it: it | {"minWriterVersion": writer_version})


def test_an_expression_binds_no_column_under_a_protocol_without_them(tmp_path: Path) -> None:
    create_generating(tmp_path, 3)
    rows = pa.table({"id": [1, 2], "Name": ["a", "b"], "loud": [None, "quiet"]})
    ours(tmp_path).append(rows)
    assert query(tmp_path).to_pylist() == rows.to_pylist()


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize("required", ["", "NOT NULL"])
def test_the_command_computes_generated_columns(work, suffix: str, required: str) -> None:
    table = work.folder / "t"
    create_generating(table, 4, required)

    def save(number, name):
        rows, path = pl.DataFrame({"id": [number], "Name": [name]}), work.folder / f"a.{suffix}"
        getattr(rows, f"write_{suffix.replace('jsonl', 'ndjson')}")(path)
        return path

    work.run("load", table, save(1, "a"))
    assert work.notes == ""
    work.run("merge", table, save(2, "b"), "--on", "id")
    work.run("sql", "--table", f"t={table}", "INSERT INTO t (id, Name) VALUES (3, 'c')")
    assert '"small"' in work.fail("load", table, save(9, "d"))
    assert sorted(query(table)["loud"].to_pylist()) == ["A", "B", "C"]


def test_a_row_that_breaks_a_constraint_is_set_aside_with_its_cause(work) -> None:
    create_generating(work.folder / "t", 4)
    work.load(work.save("a.csv", "id,Name\n1,a\n2,b\n9,c\n"), "--rejects", "bad")
    [cause] = work.columns("bad")["reason"]
    assert cause.startswith('the row does not satisfy the constraint "small"')
    assert work.columns()["id"] == [1, 2]
