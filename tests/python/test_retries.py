"""A retry does nothing new, and one task's fault stays its own."""

import json
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import deltalake
import lakelatch
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from lakelatch import Table, WhenMatched

both = pytest.mark.parametrize("table_format", ["paimon", "delta"])


@pytest.fixture
def table(tmp_path, table_format):
    return Table.create(tmp_path / "t", "id BIGINT, v STRING", format=table_format, fsync=False)


def rows(*ids, v="x"):
    return pa.table({"id": pa.array(ids, pa.int64()), "v": pa.array([v] * len(ids), pa.string())})


def ids(table):
    return sorted(table.to_arrow()["id"].to_pylist())


@both
def test_a_named_merge_that_changed_nothing_is_done(table):
    def purge(job):
        return table.merge(rows(9), on="id", when_matched=WhenMatched.delete(), job=job)

    assert (purge(None).snapshot_id, purge("purge").replayed) == (None, False)
    table.append(rows(9))
    assert (purge("purge").replayed, ids(table)) == (True, [9])
    assert table.check() == []


@both
def test_a_named_insert_of_no_rows_is_done(table):
    def copy():
        return lakelatch.sql("INSERT INTO t SELECT id + 1, v FROM t", {"t": table}, job="j")

    assert (copy().num_inserted, table.jobs()[0].receipts[0].rows) == (0, 0)
    table.append(rows(1))
    assert (copy().replayed, ids(table)) == (True, [1])


@both
@pytest.mark.parametrize("source", ["rows", "table"])
@pytest.mark.parametrize(
    "statement",
    [
        "INSERT INTO t SELECT * FROM u WHERE id NOT IN (SELECT id FROM t)",
        "INSERT INTO t SELECT id, CAST(now() AS STRING) FROM u",
        """MERGE INTO t USING (SELECT u.* FROM u LEFT JOIN t x ON u.id = x.id) s ON t.id = s.id
           WHEN NOT MATCHED THEN INSERT *""",
        """MERGE INTO t USING (SELECT id, CAST(random() AS STRING) v FROM u) s ON t.id = s.id
           WHEN NOT MATCHED THEN INSERT *""",
    ],
)
def test_a_statement_whose_rows_vary_compares_its_inputs(table, tmp_path, source, statement):
    staging = Table.create(tmp_path / "u", "id BIGINT, v STRING", primary_key="id", fsync=False)

    def run(given):
        staging.append(given)
        tables = {"t": table, "u": staging if source == "table" else given}
        return lakelatch.sql(statement, tables, job="j")

    assert [run(rows(1, 2)).replayed, run(rows(2, 1)).replayed] == [False, True]
    with pytest.raises(lakelatch.ContentChangedError):
        run(rows(1, 2, 3))
    assert ids(table) == [1, 2]


@both
def test_a_receipt_that_holds_only_the_text_still_replays(table):
    statement = "INSERT INTO t SELECT id, CAST(now() AS STRING) FROM u"
    table.begin("j").write("insert", rows(1), digest=statement)
    assert lakelatch.sql(statement, {"t": table, "u": rows(1)}, job="j").replayed
    with pytest.raises(lakelatch.ContentChangedError):
        lakelatch.sql(statement + " WHERE true", {"t": table, "u": rows(1)}, job="j")


@both
def test_metadata_is_stored_once_even_without_rows(table):
    for _ in range(2):
        job = table.begin("j")
        assert job.write("k", rows(), metadata={"day": "mon"}) is None
        job.commit_all([], metadata={"day": "tue"})
        other = table.begin("overwrite")
        other.write("k", rows(), overwrite="written_partitions", metadata={"day": "wed"})
    days = [snapshot.metadata["day"] for snapshot in table.history() if snapshot.metadata]
    assert days == ["wed", "tue", "mon"]


@both
def test_a_lookup_without_evidence_fails_as_a_write_does(table):
    job = table.begin("j")
    for id in (1, 2, 3):
        job.write(str(id), rows(id))
    table.expire(keep=1, forget_receipts=True)
    job = table.begin("j")
    assert job.receipt("3").rows == 1
    for call in (lambda: job.receipt("1"), job.receipts, lambda: job.write("1", rows(1))):
        with pytest.raises(lakelatch.EvidenceMissingError):
            call()
    assert table.jobs()[0].state == "evidence_missing"


@both
def test_declared_tasks_are_missing_until_they_are_done(table):
    job = table.begin("j")
    job.declare(["a", "b", "empty"])
    job.write("a", rows(1))
    assert [(it.state, it.missing) for it in table.jobs()] == [("incomplete", ["b", "empty"])]
    job = table.begin("j")
    job.declare(["b", "empty"])
    job.write("b", rows(2))
    job.write("empty", rows())
    job.finish()
    assert [(it.state, it.missing) for it in table.jobs()] == [("committed", [])]


def test_tasks_with_outdated_columns_fail_alone(tmp_path):
    table = Table.create(tmp_path, "a BIGINT", format="delta")
    old = table.begin("old")
    work = [(old, old.prepare(key, pa.table({"a": [3]}))) for key in "ab"]
    deltalake.write_deltalake(
        tmp_path, pa.table({"a": ["x"]}), mode="overwrite", schema_mode="overwrite"
    )
    new = table.begin("new")
    good = [(new, new.prepare(str(n), pa.table({"a": ["y"]}))) for n in range(16)]
    work = good[:8] + work + good[8:]
    barrier = threading.Barrier(len(work))

    def commit(job, task):
        barrier.wait()
        return job.commit(task)

    with ThreadPoolExecutor(len(work)) as pool:
        errors = [future.exception() for future in [pool.submit(commit, *it) for it in work]]
    assert [at for at, error in enumerate(errors) if error] == [8, 9]
    assert all("changed the table's columns" in str(error) for error in errors[8:10])
    assert sorted(table.to_arrow()["a"].to_pylist()) == ["x"] + ["y"] * 16


@pytest.mark.parametrize("columns", ["a BIGINT, b BIGINT", "b BIGINT, a BIGINT"])
@pytest.mark.parametrize("is_fresh", [False, True])
def test_a_task_survives_reordered_columns(tmp_path, columns, is_fresh):
    table = Table.create(tmp_path, columns, format="delta")
    task = pickle.dumps(table.begin("j").prepare("k", pa.table({"a": [3], "b": [4]})))
    log = tmp_path / "_delta_log"
    actions = map(json.loads, (log / f"{0:020}.json").read_text().splitlines())
    metadata = next(action["metaData"] for action in actions if "metaData" in action)
    schema = json.loads(metadata["schemaString"])
    schema["fields"].reverse()
    metadata["schemaString"] = json.dumps(schema)
    (log / f"{1:020}.json").write_text(json.dumps({"metaData": metadata}) + "\n")

    job = (Table.open(tmp_path) if is_fresh else table).begin("j")
    job.commit(pickle.loads(task))
    assert job.write("k", pa.table({"a": [3], "b": [4]})).replayed
    assert deltalake.DeltaTable(tmp_path).to_pyarrow_table().to_pylist() == [{"a": 3, "b": 4}]


def test_expiry_tells_files_of_one_name_apart(tmp_path):
    source = pa.table({"n": [1, 2], "p": ["a", "b"]})
    pq.write_to_dataset(
        source, tmp_path, partition_cols=["p"], basename_template="part-{i}.parquet"
    )
    partitions = deltalake.Schema.from_arrow(pa.schema([("p", pa.string())]))
    deltalake.convert_to_deltalake(tmp_path, partition_by=partitions, partition_strategy="hive")
    table = Table.open(tmp_path)
    table.overwrite(pa.table({"n": [7], "p": ["a"]}), partitions={"p": "a"})
    assert table.expire(keep=1).snapshots == [0]
    assert deltalake.DeltaTable(tmp_path, version=1).version() == 1
    assert (table.check(), table.rollback(1)) == ([], 3)
    left = [file.parent.name for file in Path(tmp_path).rglob("part-0.parquet")]
    assert (left, sorted(table.to_arrow()["n"].to_pylist())) == (["p=b"], [2, 7])
