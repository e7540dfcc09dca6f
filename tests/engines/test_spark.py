"""What Spark and Lakelatch must agree on in both formats."""

from __future__ import annotations

import os
from datetime import timedelta

import lakelatch
import pyarrow.parquet as pq
import pytest
from lakelatch import WhenMatched, WhenNotMatched
from pyspark.sql.functions import lit
from pyspark.sql.pandas.types import from_arrow_type
from sample_rows import (
    PARTITION_COLUMNS,
    PARTITIONED,
    PLAIN,
    SCALARS,
    TYPED,
    assert_rows,
    distinct,
    literals,
    plain,
    with_nulls,
)
from shared_table import Shared

each_format = pytest.mark.parametrize("format", ["delta", "paimon"])
VECTORS = {"deletion-vectors.enabled": "true"}
BUCKETS = {"bucket": "3", "bucket-key": "id"}
KINDS = {
    "delta": ("delta", {}),
    "delta-as-databricks": (
        "delta",
        {
            "delta.enableDeletionVectors": "true",
            "delta.enableRowTracking": "true",
            "delta.enableChangeDataFeed": "true",
            "delta.columnMapping.mode": "name",
            "delta.checkpointPolicy": "v2",
        },
    ),
    "paimon-indexed": (
        "paimon",
        {"file-index.bloom-filter.columns": "id", "file-index.in-manifest-threshold": "1b"},
    ),
    "paimon-vectors": ("paimon", VECTORS),
    "paimon-buckets": ("paimon", BUCKETS),
    "paimon-buckets-wide-vectors": (
        "paimon",
        BUCKETS | VECTORS | {"deletion-vectors.bitmap64": "true"},
    ),
}
each_kind = pytest.mark.parametrize(("format", "options"), KINDS.values(), ids=KINDS)


@pytest.fixture
def table(spark, format, name):
    return Shared(spark, format, name)


@each_format
def test_spark_reads_the_encodings_of_parquet_v2(table):
    rows = distinct(20_000)
    table.create(rows.schema, options={"parquet.writer.version": "v2"}).append(rows)
    table.holds(rows)


@each_format
@pytest.mark.parametrize(
    ("rows", "partition_by"),
    [(TYPED, []), (PARTITIONED, PARTITION_COLUMNS)],
    ids=["columns", "partitions"],
)
def test_every_type_goes_both_ways(spark, table, rows, partition_by):
    table.create(rows.schema, partition_by=partition_by).append(rows)
    table.holds(rows)

    theirs = Shared(spark, table.format, f"{table.short_name}_theirs")
    layout = f"PARTITIONED BY ({', '.join(partition_by)})" if partition_by else ""
    spark.run(
        f"CREATE TABLE {theirs.name} USING {table.format} {layout} "
        f"AS SELECT * FROM {spark.source(rows)}"
    )
    theirs.holds(rows)
    theirs.ours.overwrite(rows, partitions="written_partitions")
    theirs.holds(rows)


@each_format
def test_filters_prune_by_our_statistics_and_lose_no_row(spark, table):
    rows = with_nulls(SCALARS)
    ours = table.create(rows.schema)
    for row in range(len(rows)):
        ours.append(rows.slice(row, 1))
    frame = spark.session.table(table.name)
    for column in SCALARS:
        # The longest text and the finest time, whose bounds have to be rounded.
        found = frame.filter(frame[column] == exactly(rows, column, 1)).select("id").collect()
        assert [row.id for row in found] == [1], column

    # A file that is pruned is never opened.
    for path in table.path.rglob("data-*.parquet"):
        if pq.read_table(path)["id"].to_pylist() != [2]:
            path.unlink()
    for test in ["whole = 2", "word = 'x'", "dated > '3000-01-01'", "total BETWEEN 1 AND 9"]:
        assert spark.query(f"SELECT id FROM {table.name} WHERE {test}")["id"].to_pylist() == [2]


def exactly(rows, column, row):
    """A literal of the column's own type, so that the filter is pushed down."""
    value = rows[column][row].as_py()
    spelled = value if isinstance(value, bytes) else str(value)
    return lit(spelled).cast(from_arrow_type(rows[column].type, prefer_timestamp_ntz=True))


@each_kind
def test_spark_reads_each_of_our_operations(table, options):
    table.define(options)
    ours, rows = table.ours, dict.fromkeys(range(12), 0)
    ours.append(plain(rows))
    before = ours.append(plain({20: 0, 21: 0})).snapshot_id
    appended = rows | {20: 0, 21: 0}

    ours.merge(plain({1: 1, 2: 1, 30: 1}), "id")
    ours.merge(plain({3: 0, 20: 0}).select(["id"]), "id", when_matched=WhenMatched.delete())
    raised = WhenMatched.update({"n": "t.n + 5"})
    ours.merge(
        plain({1: 0, 4: 0}), "id", when_matched=raised, when_not_matched=WhenNotMatched.insert("*")
    )
    rows = {id: n for id, n in appended.items() if id not in (3, 20)} | {1: 6, 2: 1, 4: 5, 30: 1}
    table.holds(rows)
    found = table.spark.query(f"SELECT n FROM {table.name} WHERE id = 30 OR id = 3")
    assert found["n"].to_pylist() == [1]
    merged = ours.history()[0].id

    assert ours.compact().files_replaced > 0
    ours.overwrite(plain({41: 7}), partitions={"part": 1})
    table.holds({id: n for id, n in rows.items() if id % 2 == 0} | {41: 7})
    ours.rollback(before)
    ours.rollback(merged)
    ours.expire(keep=1)
    ours.clean(older_than=timedelta(0))
    table.holds(rows)


@each_kind
def test_we_read_each_of_sparks_operations_and_jobs_replay_after_its_maintenance(
    spark, table, options
):
    table.define(options)
    tasks = {"a": dict.fromkeys(range(8), 0), "b": {8: 0, 9: 0}}

    def load():
        job = table.ours.begin("load")
        replays = [job.write(key, plain(rows)).replayed for key, rows in tasks.items()]
        return [*replays, table.ours.merge(plain({7: 7}), "id", job="merge").replayed]

    assert load() == [False] * 3
    spark.run(
        f"INSERT INTO {table.name} {literals({10: 0, 11: 0})}",
        f"""MERGE INTO {table.name} t USING {spark.source(plain({1: 1, 2: -1, 12: 1}))} s
            ON t.id = s.id
            WHEN MATCHED AND s.n < 0 THEN DELETE WHEN MATCHED THEN UPDATE SET *
            WHEN NOT MATCHED THEN INSERT *""",
    )
    table.ours.merge(plain({3: 3}), "id")
    rows = {id: 0 for id in range(12) if id != 2} | {1: 1, 3: 3, 7: 7, 12: 1}
    table.holds(rows)

    table.compact()
    spark.run(f"INSERT OVERWRITE {table.name} PARTITION (part = 0) VALUES (14, 4)")
    for path in table.path.rglob("*"):
        os.utime(path, (1, 1))
    if table.format == "delta":
        settings = """'delta.checkpointInterval' = '1',
            'delta.logRetentionDuration' = 'interval 1 day',
            'delta.deletedFileRetentionDuration' = 'interval 1 day'"""
        spark.run(
            f"ALTER TABLE {table.name} SET TBLPROPERTIES ({settings})",
            f"VACUUM {table.name} RETAIN 0 HOURS",
        )
        assert all(it.is_foreign for it in table.ours.history())
    else:
        # Paimon keeps receipts only in our snapshots, so one of them must outlast its expiry.
        table.ours.append(plain({}), metadata={"after": "maintenance"})
        table.call("expire_snapshots", ", retain_max => 1, retain_min => 1")
        table.call("remove_orphan_files")
        assert len(table.ours.history()) == 1
    assert load() == [True] * 3
    table.holds({id: n for id, n in rows.items() if id % 2} | {14: 4})


@each_format
def test_after_sparks_rollback_no_job_takes_its_rows_for_committed(spark, table):
    ours = table.create(PLAIN)
    first = ours.append(plain({1: 1})).snapshot_id
    ours.begin("load").write("a", plain({2: 2}))
    if table.format == "delta":
        spark.run(f"RESTORE TABLE {table.name} TO VERSION AS OF {first}")
        table.holds({1: 1})
        with pytest.raises(lakelatch.EvidenceMissingError):
            table.ours.begin("load").write("a", plain({2: 2}))
        table.ours.reset("load")
    else:
        table.call("rollback", f", snapshot => {first}L")
        table.holds({1: 1})
    assert not table.ours.begin("load").write("a", plain({2: 2})).replayed
    table.holds({1: 1, 2: 2})


@each_format
def test_sparks_stream_reads_each_row_once(spark, table, tmp_path):
    ours = table.create(PLAIN)
    ours.begin("load").write("a", plain({1: 1}))
    assert_rows(spark.follow(table.format, table.path, tmp_path), plain({1: 1}))
    job = ours.begin("load")
    job.commit_all(
        [job.prepare(key, plain({id: id})) for key, id in [("a", 1), ("b", 2), ("c", 3)]]
    )
    ours.compact()
    ours.abort("load")
    ours.merge(plain({4: 4}), "id")
    assert_rows(spark.follow(table.format, table.path, tmp_path), plain({1: 1, 2: 2, 3: 3, 4: 4}))
