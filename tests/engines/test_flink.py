"""Paimon tables that Flink and Lakelatch share."""

from __future__ import annotations

import os
from datetime import time, timedelta

import lakelatch
import pyarrow as pa
import pytest
from keyed_rows import ENGINES, SCHEMA, TASKS, keyed, write_tasks
from lakelatch import WhenMatched
from sample_rows import (
    PARTITION_COLUMNS,
    PARTITIONED,
    PLAIN,
    PLAIN_COLUMNS,
    TYPED,
    assert_rows,
    distinct,
    literals,
    plain,
)

KEY = "PRIMARY KEY (id) NOT ENFORCED"
WITH_TIME = TYPED.append_column(
    "clock", pa.array([time(0), time(23, 59, 59), time(12), None], pa.time32("ms"))
)


def create(flink, name, schema, **how):
    return lakelatch.Table.create(flink.warehouse / "default.db" / name, schema, fsync=False, **how)


def ours(flink, name):
    return lakelatch.Table.open(flink.warehouse / "default.db" / name, fsync=False)


def assert_holds(flink, name, rows):
    assert_rows(flink.query(f"SELECT * FROM {name}", rows.schema), rows)
    assert_rows(ours(flink, name).to_arrow(), rows)
    assert ours(flink, name).check(rows=True) == []


@pytest.mark.parametrize(
    ("rows", "partition_by"),
    [(WITH_TIME, []), (PARTITIONED, PARTITION_COLUMNS)],
    ids=["columns", "partitions"],
)
def test_every_type_goes_both_ways(flink, name, rows, partition_by):
    create(flink, name, rows.schema, partition_by=partition_by).append(rows)
    assert_holds(flink, name, rows)
    flink.run(
        f"CREATE TABLE {name}_theirs LIKE {name} (EXCLUDING OPTIONS)",
        f"INSERT INTO {name}_theirs SELECT * FROM {name}",
    )
    theirs = ours(flink, f"{name}_theirs")
    assert theirs.partition_by == partition_by
    assert_rows(theirs.to_arrow(), rows)


def test_flink_reads_our_merges_and_maintenance_and_prunes_by_our_statistics(flink, name):
    flink.run(f"CREATE TABLE {name} ({PLAIN_COLUMNS}) WITH ('deletion-vectors.enabled' = 'true')")
    table = ours(flink, name)
    table.append(plain({9: 9}))
    table.overwrite(plain({1: 0, 2: 0, 3: 0}))
    table.merge(plain({2: 2, 4: 4}), "id")
    merged = table.merge(plain({1: 0}), "id", when_matched=WhenMatched.delete()).snapshot_id
    table.compact()
    table.rollback(merged)
    table.expire(keep=1)
    assert_holds(flink, name, plain({2: 2, 3: 0, 4: 4}))

    older = list((flink.warehouse / "default.db" / name).rglob("data-*"))
    table.append(plain({100: 1}))
    for path in older:
        path.unlink()
    assert_rows(flink.query(f"SELECT * FROM {name} WHERE id > 50", PLAIN), plain({100: 1}))


@pytest.mark.parametrize("engine", ENGINES)
def test_flinks_default_keyed_table_takes_our_rows_under_each_engine(flink, name, engine):
    options, rows = ENGINES[engine]
    options = options | {"merge-engine": engine, "dynamic-bucket.target-row-num": "4"}
    pairs = ", ".join(f"'{key}' = '{value}'" for key, value in options.items())
    flink.run(f"CREATE TABLE {name} (id BIGINT, a BIGINT, b BIGINT, {KEY}) WITH ({pairs})")
    write_tasks(ours(flink, name))
    if engine == "first-row":
        ours(flink, name).compact()
    assert_holds(flink, name, keyed(rows))


@pytest.mark.parametrize("engine", ENGINES)
def test_flink_reads_and_compacts_a_bucket_that_we_merged_in_part(flink, name, engine):
    options = ENGINES[engine][0] | {"merge-engine": engine, "bucket": "1"}
    pairs = ", ".join(f"'{key}' = '{value}'" for key, value in options.items())
    flink.run(f"CREATE TABLE {name} (id BIGINT, a BIGINT, b BIGINT, {KEY}) WITH ({pairs})")
    table = ours(flink, name)
    table.append(keyed([(id, 0, 0) for id in range(100)]))
    table.compact()
    for at, rows in enumerate([*TASKS, *TASKS[:3]]):
        table.stream("changes").write(keyed(rows), {"a": (at, at + 1)})
    expected = table.to_arrow()
    assert table.maintain().compacted.files_replaced == (9 if engine == "first-row" else 8)
    assert_holds(flink, name, expected)
    flink.run(f"CALL sys.compact(`table` => 'default.{name}')")
    assert_holds(flink, name, expected)
    assert table.streams() == {"changes": {"a": 8}}


def test_a_job_replays_after_flinks_writes_and_maintenance(flink, name):
    flink.run(
        f"CREATE TABLE {name} ({PLAIN_COLUMNS}, {KEY}) "
        "WITH ('dynamic-bucket.target-row-num' = '3')",
        f"INSERT INTO {name} {literals(dict.fromkeys(range(5), 0))}",
    )
    loaded = dict.fromkeys(range(3, 12), 1)
    assert not ours(flink, name).begin("load").write("a", plain(loaded)).replayed
    flink.run(
        f"INSERT INTO {name} {literals({4: 2, 11: 2, 12: 2})}",
        f"CALL sys.compact(`table` => 'default.{name}')",
    )
    ours(flink, name).delete(plain({0: 0}))
    for path in (flink.warehouse / "default.db" / name).rglob("*"):
        os.utime(path, (1, 1))
    flink.run(
        f"CALL sys.expire_snapshots(`table` => 'default.{name}', retain_max => 1, retain_min => 1)",
        f"CALL sys.remove_orphan_files(`table` => 'default.{name}', mode => 'local')",
    )
    assert len(ours(flink, name).history()) == 1
    assert ours(flink, name).begin("load").write("a", plain(loaded)).replayed
    assert_holds(flink, name, plain({1: 0, 2: 0} | loaded | {4: 2, 11: 2, 12: 2}))


def stream(flink, name, count):
    return flink.ask(f"SELECT * FROM {name} /*+ OPTIONS('scan.snapshot-id' = '1') */", count=count)


def test_flinks_stream_gets_every_row_that_we_were_given(flink, name):
    flink.run(
        f"CREATE TABLE {name} (id BIGINT, a BIGINT, b BIGINT, {KEY}) "
        "WITH ('changelog-producer' = 'input')"
    )
    table = ours(flink, name)
    changes = [
        ("+I", [1, 1, 1]),
        ("-U", [1, 1, 1]),
        ("+U", [1, 2, 2]),
        ("-D", [1, 2, 2]),
        ("+I", [1, 3, 3]),
        ("+I", [2, 0, 0]),
    ]

    def rows(start, end):
        kinds, values = zip(*changes[start:end], strict=True)
        return keyed(values).append_column("rowkind", pa.array(kinds))

    table.append(rows(0, 3))
    table.compact()
    job = table.begin("load")
    job.commit_all([job.prepare("a", rows(3, 4)), job.prepare("b", rows(4, 5))])
    job.finish()
    table.append(rows(5, 6))
    table.clean(older_than=timedelta(0))
    assert stream(flink, name, len(changes)) == [list(change) for change in changes]
    assert_holds(flink, name, keyed([(1, 3, 3), (2, 0, 0)]))


def test_flinks_stream_gets_a_buckets_rows_in_the_order_of_our_commits(flink, name):
    flink.run(
        f"CREATE TABLE {name} ({PLAIN_COLUMNS}) WITH ('bucket' = '2', 'bucket-key' = 'part')",
        f"INSERT INTO {name} {literals({0: 0, 2: 1, 4: 2})}",
    )
    table = ours(flink, name)
    for n in range(3, 7):
        table.append(plain({2 * n: n}))
        if n == 4:
            table.compact()
    assert [row[2] for _, row in stream(flink, name, 7)] == list(range(7))
    assert flink.query(f"SELECT * FROM {name}", PLAIN)["n"].to_pylist() == list(range(7))


def test_an_older_paimon_reads_the_encodings_of_parquet_v2(old_flink, name):
    rows = distinct(20_000)
    create(old_flink, name, rows.schema, options={"parquet.writer.version": "v2"}).append(rows)
    assert_holds(old_flink, name, rows)


def test_check_names_the_bucket_that_an_older_paimon_misreads(old_flink, name, caplog):
    table = create(old_flink, name, SCHEMA, primary_key="id", options={"bucket": "1"})
    write_tasks(table)
    assert_holds(old_flink, name, keyed(ENGINES["deduplicate"][1]))
    assert not caplog.records

    job = table.begin()
    slow = job.prepare("slow", keyed(TASKS[0]))
    table.append(keyed(TASKS[1]))
    table.append(keyed(TASKS[2]))
    job.commit(slow)
    assert_rows(old_flink.query(f"SELECT * FROM {name}", SCHEMA), keyed(TASKS[2]))
    assert table.check() == []
    assert "bucket 0 has writes of one key that overlapped" in caplog.text
    table.compact()
    assert_holds(old_flink, name, keyed(TASKS[0]))
