"""Spark reads tables whose columns and rows Lakelatch has changed."""

import subprocess
from datetime import date
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import week
from shared_table import Shared

pytestmark = pytest.mark.parametrize("format", ["delta", "paimon"])


@pytest.fixture
def table(spark, format, name):
    return Shared(spark, format, name)


def read(table, where="true"):
    return table.spark.query(f"SELECT * FROM {table.name} WHERE {where} ORDER BY id").to_pylist()


def test_a_week_of_changing_input(table, executable, tmp_path):
    for words in week.steps(tmp_path, table.path, table.format) * 2:
        subprocess.run([executable, *words], check=True)
    assert read(table) == week.ROWS
    assert read(table, "count = 2") == week.ROWS[:1]
    table.spark.run(f"INSERT INTO {table.name} VALUES (9, 'eve', 9, 'fri', NULL)")
    assert table.ours.to_arrow().sort_by("id").to_pylist() == read(table)


def test_nested_changes_and_each_widening(table):
    ours = table.create("id INT, a INT, b FLOAT, c DECIMAL(4, 1), o ROW<x INT, y STRING>")
    row = {"id": 1, "a": 2, "b": 0.5, "c": Decimal("1.5"), "o": {"x": 3, "y": "old"}}
    ours.append(pa.Table.from_pylist([row]))
    wider = {"id": "DECIMAL(12, 1)", "a": "DOUBLE", "b": "DOUBLE", "c": "DECIMAL(20, 3)"}
    ours.alter(widen=wider | {"o.x": "BIGINT"}, rename={"o.x": "z"}, drop="o.y")
    ours.alter(add={"o.y": "STRING"})
    assert read(table) == [row | {"o": {"z": 3, "y": None}}] == ours.to_arrow().to_pylist()


def test_added_files(table, tmp_path):
    ours = table.create("id BIGINT, fare DECIMAL(8, 2), note STRING, day DATE", partition_by="day")
    (folder := tmp_path / "day=2026-03-01").mkdir()
    fares = pa.array([Decimal("1.25")], pa.decimal128(8, 2))
    pq.write_table(pa.table({"fare": fares, "id": [1]}), folder / "a.parquet")
    with ours.begin() as job:
        job.commit(job.add_files("task", folder / "a.parquet"))
    row = {"id": 1, "fare": Decimal("1.25"), "note": None, "day": date(2026, 3, 1)}
    assert read(table, "fare > 1") == [row]
