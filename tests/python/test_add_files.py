"""Committing Parquet files that other writers have made."""

from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime
from decimal import Decimal

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from lakelatch import (
    AlreadyExistsError,
    ContentChangedError,
    EvidenceMissingError,
    InvalidInputError,
    Table,
    UnsupportedError,
)

each_format = pytest.mark.parametrize("table_format", ["paimon", "delta"])
COLUMNS = "id BIGINT NOT NULL, day DATE, fare DECIMAL(8, 2), at TIMESTAMP(6), tags ARRAY<STRING>"


def trips(*ids, day=1):
    return pa.table(
        {
            "id": ids,
            "day": [date(2026, 3, day)] * len(ids),
            "fare": pa.array([Decimal(id) / 4 for id in ids], pa.decimal128(8, 2)),
            "at": [datetime(2026, 3, day, id) for id in ids],
            "tags": [["a", None]] * len(ids),
        }
    )


def create(place, columns=COLUMNS, **how):
    settings = {"format": place.format, "storage_options": place.storage_options, **how}
    return Table.create(place.uri, columns, fsync=False, **settings)


def save(path, rows):
    pq.write_table(rows, path)
    return path


@each_format
def test_files_of_three_writers_become_data_files_byte_for_byte(place, tmp_path):
    table, source = create(place, partition_by="day"), trips(3, 4, day=2)
    duckdb.from_arrow(source).write_parquet(str(tmp_path / "duck"), partition_by=["day"])
    pl.from_arrow(trips(2)).write_parquet(tmp_path / "polars.parquet")
    save(tmp_path / "arrow.parquet", trips(1))
    paths = [*tmp_path.glob("*.parquet"), *tmp_path.glob("duck/*/*")]
    for is_replay in (False, True):
        with table.begin("march") as job:
            receipt = job.commit(job.add_files("part-0", paths))
        assert (receipt.rows, receipt.replayed) == (4, is_replay)
    assert sorted(map(place.read_file, place.data_files())) == sorted(
        it.read_bytes() for it in paths
    )
    expected = pa.concat_tables([trips(1, 2), source])
    for rows in (table.to_arrow(), place.readers()[0]()):
        assert sorted(rows.to_pylist(), key=lambda row: row["id"]) == expected.to_pylist()
    assert table.to_arrow(where="fare = 0.25")["id"].to_pylist() == [1]
    assert table.check(rows=True) == []
    for path in place.data_files():
        place.write_file(path, b"not Parquet")
    assert table.to_arrow(where="id > 4").num_rows == 0


@each_format
def test_a_file_is_not_added_twice(on_disk, tmp_path):
    table, path = create(on_disk), save(tmp_path / "a.parquet", trips(1))
    table.append(trips(9))
    jobs = [Table.open(on_disk.uri).begin(f"job-{number}") for number in range(4)]
    tasks = [job.add_files("task", path) for job in jobs]
    with ThreadPoolExecutor(4) as threads:
        outcomes = [threads.submit(job.commit, task) for job, task in zip(jobs, tasks, strict=True)]
    assert sorted(type(it.exception()).__name__ for it in outcomes) == [
        *["AlreadyExistsError"] * 3,
        "NoneType",
    ]
    table.compact()
    with pytest.raises(AlreadyExistsError, match=r"a\.parquet"):
        table.begin().add_files("other", path)
    assert table.to_arrow().num_rows == 2
    # Other rows under the same name are another file, but not the same task.
    save(path, trips(2))
    winner = next(job for job in jobs if job.receipt("task"))
    with pytest.raises(ContentChangedError):
        winner.commit(winner.add_files("task", path))
    with pytest.raises(AlreadyExistsError):
        winner.commit_all([winner.add_files(key, path) for key in ("one", "two")])
    assert winner.commit(winner.add_files("next", path)).rows == 1


@each_format
@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (trips(1).append_column("more", [[1]]), '"more"'),
        (trips(1).set_column(0, "id", pa.array([1], pa.int32())), '"id"'),
        (trips(1).set_column(0, "id", pa.array([None], pa.int64())), '"id"'),
        (trips(1).set_column(3, "at", pa.array([0], pa.timestamp("ns"))), '"at"'),
        (trips(1).drop_columns("day"), '"day"'),
        (pa.concat_tables([trips(1), trips(2, day=2)]), "both"),
        (None, "Parquet"),
    ],
)
def test_a_refused_file_stays_and_leaves_nothing(on_disk, tmp_path, rows, cause):
    table, bad = create(on_disk, partition_by="day"), tmp_path / "bad.parquet"
    bad.write_text("id\n1\n2\n3\n4\n") if rows is None else save(bad, rows)
    paths = [save(tmp_path / "good.parquet", trips(5)), bad]
    with pytest.raises(InvalidInputError, match=f"bad.parquet.*{cause}"):
        table.begin().add_files("task", paths)
    assert (all(path.exists() for path in paths), on_disk.data_files()) == (True, [])


def test_a_keyed_table_refuses_files(on_disk, tmp_path):
    job = create(on_disk, primary_key="id").begin()
    with pytest.raises(UnsupportedError, match="primary key"):
        job.add_files("task", save(tmp_path / "a.parquet", trips(1)))


def test_what_other_readers_would_miss_is_refused(on_disk, tmp_path):
    job = create(on_disk, "r ROW<a BIGINT, b BIGINT>, day STRING").begin()
    swapped = pa.array([(1, 2)], pa.struct({"b": pa.int64(), "a": pa.int64()}))
    with pytest.raises(InvalidInputError, match='"r"'):
        job.add_files("task", save(tmp_path / "a.parquet", pa.table({"r": swapped})))
    (folder := tmp_path / "day=mon").mkdir()
    with pytest.raises(InvalidInputError, match='"day"'):
        job.add_files("task", save(folder / "a.parquet", pa.table({"r": [{"a": 2}]})))


@each_format
def test_a_nan_is_not_hidden_by_the_bounds_of_its_footer(on_disk, tmp_path):
    table = create(on_disk, "x DOUBLE")
    with table.begin() as job:
        job.commit(job.add_files("a", save(tmp_path / "a", pa.table({"x": [1.0, float("nan")]}))))
    assert table.to_arrow(where="x > 5").num_rows == 1


@each_format
def test_a_file_whose_receipt_is_forgotten_is_not_added_blindly(on_disk, tmp_path):
    table, path = create(on_disk), save(tmp_path / "a.parquet", trips(1))
    with table.begin("first") as job:
        job.commit(job.add_files("task", path))
    table.append(trips(2))
    table.compact()
    table.expire(keep=1, forget_receipts=True)
    with pytest.raises(EvidenceMissingError, match="look for its rows in the table"):
        table.begin("second").add_files("task", path)
    assert table.to_arrow().num_rows == 2
