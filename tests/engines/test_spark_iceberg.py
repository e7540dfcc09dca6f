"""Iceberg tables that Spark and Lakelatch share through Iceberg's own REST catalog."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import lakelatch
import pyarrow as pa
import pytest
from iceberg_lake import Lake
from sample_rows import TYPED, assert_rows

from command import SCHEMA_TEXT, rows_of

# Iceberg has no narrower integers.
WIDE = TYPED.drop_columns(["tiny", "small"])


@pytest.fixture
def lake():
    return Lake(os.environ["LAKELATCH_TEST_CATALOG"], {})


def holds(spark, lake, rows):
    assert_rows(spark.query(f"SELECT * FROM iceberg.{lake.name}"), rows)
    assert_rows(lake.ours.to_arrow(), rows)
    assert lake.ours.check(rows=True) == []


def call(spark, lake, procedure, arguments=""):
    spark.run(f"CALL iceberg.system.{procedure}(table => '{lake.name}' {arguments})")


def test_every_value_goes_both_ways(spark, lake):
    keys = ["bucket(3, word)", "month(dated)", "truncate(100, total)"]
    lake.create(WIDE.schema, partition_by=keys).append(WIDE.slice(0, 2))
    spark.run(f"INSERT INTO iceberg.{lake.name} SELECT * FROM {spark.source(WIDE.slice(2))}")
    holds(spark, lake, WIDE)
    lake.ours.overwrite(lake.ours.to_arrow())
    holds(spark, lake, WIDE)
    found = spark.query(f"SELECT id FROM iceberg.{lake.name} WHERE word = 'x' AND total = 7")
    assert found["id"].to_pylist() == [2]


@pytest.mark.parametrize("version", [2, 3])
def test_each_applies_the_deletes_of_the_other(spark, lake, version):
    name, modes = f"iceberg.{lake.name}", "'write.delete.mode' = 'merge-on-read'"
    spark.run(
        "CREATE NAMESPACE IF NOT EXISTS iceberg.db",
        f"CREATE TABLE {name} ({SCHEMA_TEXT}) "
        f"TBLPROPERTIES ('format-version' = {version}, {modes})",
    )
    lake.ours.append(rows_of(1, 2, 3))
    spark.run(f"DELETE FROM {name} WHERE id IN (10, 11)")
    holds(spark, lake, rows_of(2, 3))
    lake.ours.delete_where("id IN (20, 21)")
    lake.ours.append(rows_of(4))
    holds(spark, lake, rows_of(3, 4))
    row_ids = f"SELECT id, _row_id, _last_updated_sequence_number FROM {name} ORDER BY id"
    before = spark.query(row_ids) if version == 3 else None
    lake.ours.compact()
    lake.ours.expire(keep=1)
    lake.ours.clean(older_than=timedelta(0))
    holds(spark, lake, rows_of(3, 4))
    assert len(list(lake.folder.rglob("*.parquet"))) == 1
    if before:
        assert (spark.query(row_ids), before["_row_id"].to_pylist()) == (before, [4, 5, 6, 7])


def test_spark_and_pyiceberg_race_us(spark, lake):
    lake.create(options={"commit.retry.num-retries": "100", "commit.retry.max-wait-ms": "200"})
    done, ours = threading.Event(), []

    def write(first):
        job = lake.ours.begin("race")
        for task in range(first, first + 1000):
            if done.wait(0.1):
                return
            job.write(str(task), rows_of(task))
            ours.append(task)

    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(write, first) for first in (1000, 2000)]
        try:
            spark.run(f"INSERT INTO iceberg.{lake.name} SELECT * FROM {spark.source(rows_of(1))}")
            lake.theirs.append(rows_of(2))
        finally:
            done.set()
    assert [writer.result() for writer in writers] == [None, None]
    assert lake.load("race", 1000)
    holds(spark, lake, rows_of(1, 2, *ours))


def test_a_job_outlives_sparks_maintenance(spark, lake):
    lake.create()
    heads = []
    for task in (1, 2, 3):
        lake.load("job", task)
        heads.append(lake.theirs.current_snapshot().snapshot_id)
    call(spark, lake, "rollback_to_snapshot", f", snapshot_id => {heads[1]}")
    assert [lake.load("job", task) for task in (2, 3)] == [True, False]
    call(spark, lake, "rewrite_data_files", ", options => map('min-input-files', '2')")
    spark.run(f"INSERT INTO iceberg.{lake.name} VALUES (0, 0, 'task 0')")
    call(spark, lake, "expire_snapshots", ", older_than => TIMESTAMP '2100-01-01 00:00:00'")
    for file in lake.folder.rglob("*"):
        os.utime(file, (0, 0))
    call(spark, lake, "remove_orphan_files")
    assert [lake.load("job", task) for task in (1, 2, 3)] == [True] * 3
    holds(spark, lake, pa.concat_tables([rows_of(1, 2, 3), rows_of(0, parts=(0,))]))

    spark.run(f"CREATE OR REPLACE TABLE iceberg.{lake.name} ({SCHEMA_TEXT})")
    with pytest.raises(lakelatch.EvidenceMissingError):
        lake.load("job", 1)
    assert not lake.load("another job", 1)
    holds(spark, lake, rows_of(1))
