"""Iceberg tables in a SQL catalog, beside pyiceberg. tests/engines has REST and Spark."""

import pickle
import shutil
import sqlite3
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import fastavro
import lakelatch
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from iceberg_lake import Lake
from pyiceberg.exceptions import CommitFailedException
from pyiceberg.types import StringType

from command import SCHEMA, assert_same, rows_of

TYPED = pa.table(
    {
        "id": [0, 1, 2],
        "flag": [True, False, None],
        "whole": pa.array([2**31 - 1, -(2**31), None], pa.int32()),
        "single": pa.array([0.5, float("nan"), None], pa.float32()),
        "wide": [-0.0, float("inf"), None],
        "price": pa.array([Decimal("12.50"), Decimal("-0.01"), None], pa.decimal128(9, 2)),
        "huge": pa.array([Decimal("9" * 28), Decimal("-1e-10"), None], pa.decimal128(38, 10)),
        "word": ["Zürich a/b:c=d%20+#?", "\U0001f600" * 40, None],
        "raw": [b"\x00\xff", b"", None],
        "dated": [date(2026, 3, 1), date(1969, 12, 31), None],
        "clock": pa.array([time(23, 59, 59, 999000), time(0), None], pa.time64("us")),
        "wall": [datetime(2026, 3, 1, 12, 30, 0, 1), datetime(1969, 12, 31, 23, 59, 59), None],
        "instant": [datetime(2026, 3, 1, tzinfo=UTC), datetime(1900, 1, 1, tzinfo=UTC), None],
        "items": [[1, None], [], None],
        "pairs": pa.array(
            [[("a", 1.5), ("b", None)], [], None], pa.map_(pa.string(), pa.float64())
        ),
        "nested": [{"a": 1, "b": ["x"]}, {"a": None, "b": None}, None],
    }
)


@pytest.fixture
def lake(tmp_path):
    return Lake.on_sqlite(tmp_path)


def expire_all_but_the_head(lake):
    lake.theirs.maintenance.expire_snapshots().older_than(datetime(2100, 1, 1)).commit()
    assert len(lake.theirs.snapshots()) == 1


@pytest.mark.parametrize("version", ["2", "3"])
def test_pyiceberg_reads_every_value(lake, version):
    lake.create(TYPED.schema, options={"format-version": version}).append(TYPED)
    lake.holds(TYPED)
    assert lake.theirs.scan(row_filter="word > 'Z' and price > 1.00").to_arrow().num_rows == 1


def test_every_value_of_pyicebergs_is_read(lake):
    lake.define(TYPED.schema).append(TYPED)
    lake.holds(TYPED)


def test_a_uuid_stays_one(lake):
    rows = pa.table({"id": [1], "key": pa.array([uuid.UUID(int=7).bytes], pa.uuid())})
    lake.create(rows.schema).append(rows)
    assert str(lake.theirs.schema().find_field("key").field_type) == "uuid"
    lake.holds(rows)


@pytest.mark.parametrize(
    "keys",
    [
        ["word", "price", "dated", "flag", "instant"],
        ["bucket(4, word)", "bucket(3, price)", "truncate(10, id)", "truncate(2, word)"],
        ["year(dated)", "hour(wall)", "day(instant)"],
    ],
)
def test_pyiceberg_finds_rows_by_their_partitions(lake, keys):
    rows = TYPED.set_column(7, "word", pa.array(["Zürich a/b:c=d%20+#?", "\U0001f600", None]))
    lake.create(rows.schema, partition_by=keys).append(rows)
    lake.holds(rows)
    for condition in ["word = '\U0001f600'", "price = -0.01", "dated < '1970-01-01'", "id = 1"]:
        assert lake.theirs.scan(row_filter=condition).to_arrow()["id"].to_pylist() == [1]
        assert lake.ours.to_arrow(where=condition)["id"].to_pylist() == [1]


def test_version_1_is_read_and_written_once_it_is_upgraded(lake):
    theirs = lake.define(properties={"format-version": "1"})
    for task in (1, 2):
        theirs.append(rows_of(task))
    assert_same(lake.ours.to_arrow(), rows_of(1, 2))
    with pytest.raises(lakelatch.UnsupportedError, match="format-version"):
        lake.ours.append(rows_of(3))
    theirs.transaction().upgrade_table_version(2).commit_transaction()
    assert [lake.load("job", 3) for _ in range(2)] == [False, True]
    lake.ours.expire(keep=1)
    lake.holds(rows_of(1, 2, 3))


def test_a_partitioning_that_has_evolved(lake):
    lake.define().append(rows_of(1))
    with lake.theirs.update_spec() as update:
        update.add_identity("part")
    table = lake.ours
    table.append(rows_of(2))
    lake.holds(rows_of(1, 2))
    with pytest.raises(lakelatch.LakelatchError, match="compact"):
        table.overwrite(rows_of(3, parts=(0,)), partitions=[{"part": 0}])
    table.compact()
    table.overwrite(rows_of(3, parts=(0,)), partitions=[{"part": 0}])
    lake.holds(pa.concat_tables([rows_of(1, 2, parts=(1,)), rows_of(3, parts=(0,))]))


def test_rows_change_and_the_table_is_maintained(lake):
    table = lake.create(partition_by="part")
    first = table.append(rows_of(1)).snapshot_id
    table.append(rows_of(2))
    assert table.update({"note": "'changed'"}, where="id = 10").num_updated == 1
    assert table.delete_where("id < 20").num_deleted == 2
    lake.holds(rows_of(2))
    table.rollback(first)
    lake.holds(rows_of(1))
    table.merge(rows_of(1, 3), on="id")
    table.compact()
    table.expire(keep=1)
    table.clean(older_than=timedelta(0))
    lake.holds(rows_of(1, 3))
    assert len(list(lake.folder.glob("data/*/*.parquet"))) == 2


def test_version_3_marks_rows_in_deletion_vectors(lake):
    table = lake.create(options={"format-version": "3", "write.delete.mode": "merge-on-read"})
    table.append(rows_of(1, 2))
    for row in (10, 11):
        table.delete_where(f"id = {row}")
    assert lake.theirs.current_snapshot().summary["total-delete-files"] == "1"
    lake.holds(rows_of(2))


def test_columns_change_on_either_side(lake):
    table = lake.create()
    table.append(rows_of(1))
    for _ in range(2):
        table.alter(rename={"note": "remark"}, widen={"part": "BIGINT"}, job="rename")
    with lake.theirs.update_schema() as update:
        update.add_column("note", StringType())
    table = lake.ours
    table.append(pa.table({"id": [2], "note": ["new"], "more": [1.5]}), evolve=True)
    expected = {"id": [10, 11, 2], "part": [0, 1, None], "remark": ["task 1", "task 1", None]}
    lake.holds(pa.table(expected | {"note": [None, None, "new"], "more": [None, None, 1.5]}))


def test_both_race_on_one_table(lake):
    lake.create()

    def theirs(task):
        while True:
            try:
                return lake.theirs.append(rows_of(task))
            except CommitFailedException:
                continue

    def write(task):
        return theirs(task) if task % 3 == 0 else lake.load("race", task)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, [*range(12), 1, 2]))
    lake.holds(rows_of(*range(12)))


def test_after_their_rollback_a_job_commits_what_is_missing(lake):
    lake.create()
    lake.load("job", 1)
    first = lake.theirs.current_snapshot().snapshot_id
    lake.load("job", 2)
    second, stale = lake.theirs.current_snapshot().snapshot_id, lake.ours.begin("job")
    lake.theirs.manage_snapshots().rollback_to_snapshot(first).commit()
    assert_same(lake.ours.to_arrow(as_of=datetime.now(UTC)), rows_of(1))
    with pytest.raises(lakelatch.FencedError):
        stale.write("3", rows_of(3))
    assert [lake.load("job", task) for task in (1, 2)] == [True, False]
    lake.theirs.manage_snapshots().set_current_snapshot(second).commit()
    assert [lake.load("job", task) for task in (1, 2)] == [True, True]
    lake.holds(rows_of(1, 2))


def test_after_their_expiry_a_job_replays_and_a_stream_goes_on(lake):
    lake.create().stream("s").write(rows_of(4), {"p": (0, 5)})
    lake.load("job", 1)
    for task in (2, 3):
        lake.theirs.append(rows_of(task))
    expire_all_but_the_head(lake)
    assert lake.ours.stream("s").positions() == {"p": 5}
    assert lake.load("job", 1)
    lake.holds(rows_of(1, 2, 3, 4))


@pytest.mark.parametrize("is_on_record", [True, False])
def test_a_rollback_that_their_expiry_hides_is_no_replay(lake, is_on_record):
    first = lake.define()
    first.append(rows_of(0))
    lake.load("job", 1)
    lake.theirs.manage_snapshots().rollback_to_snapshot(first.snapshots()[0].snapshot_id).commit()
    for task in (2, 3):
        lake.theirs.append(rows_of(task))
    expire_all_but_the_head(lake)
    if not is_on_record:
        for earlier in lake.theirs.metadata.metadata_log:
            Path(earlier.metadata_file.removeprefix("file://")).unlink()
        with pytest.raises(lakelatch.EvidenceMissingError):
            lake.load("job", 1)
    assert not lake.load("job" if is_on_record else "another job", 1)
    lake.holds(rows_of(0, 1, 2, 3))


@pytest.mark.parametrize("jobs", [2, 12])
def test_no_job_loads_twice_after_an_engine_removes_our_files(lake, jobs):
    lake.create()
    for task in range(jobs):
        lake.load(f"job-{task}", task)
    shutil.rmtree(lake.folder / "_lakelatch", ignore_errors=True)
    if jobs == 2:
        assert lake.load("job-0", 0)
    else:
        with pytest.raises(lakelatch.CorruptError, match="_lakelatch"):
            lake.load("job-0", 0)
    assert_same(lake.ours.to_arrow(), rows_of(*range(jobs)))


def test_expiry_spares_their_tags_and_branches(lake):
    table = lake.create()
    table.append(rows_of(1))
    first = lake.theirs.current_snapshot().snapshot_id
    lake.theirs.manage_snapshots().create_tag(first, "v1").create_branch(first, "audit").commit()
    lake.theirs.append(rows_of(2), branch="audit")
    for task in (3, 4):
        table.overwrite(rows_of(task))
    table.expire(keep=1)
    table.clean(older_than=timedelta(0))
    theirs = lake.theirs
    for name, rows in [("v1", rows_of(1)), ("audit", rows_of(1, 2))]:
        assert_same(theirs.scan(snapshot_id=theirs.refs()[name].snapshot_id).to_arrow(), rows)
    assert len(list(lake.folder.glob("data/*.parquet"))) == 3
    lake.holds(rows_of(4))


def test_metadata_stays_small_under_a_stream(lake):
    table = lake.create(options={"write.metadata.previous-versions-max": "5"})
    stream, sizes = table.stream("s"), []
    for offset in range(120):
        stream.write(rows_of(offset), {"p": (offset, offset + 1)})
        if offset % 10 == 9:
            table.maintain(keep=5)
            sizes.append(sum(it.stat().st_size for it in lake.folder.glob("metadata/*")))
    assert max(sizes[6:]) < 1.5 * max(sizes[:6])
    assert pc.count_distinct(lake.theirs.scan().to_arrow()["id"]).as_py() == 240


def test_a_handle_finds_its_catalog_from_another_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    how = {"catalog": "sqlite:catalog.db", "catalog_options": {"warehouse": str(tmp_path)}}
    sent = pickle.dumps(lakelatch.Table.create("db.t", SCHEMA, **how))
    monkeypatch.chdir(tmp_path / "db")
    assert pickle.loads(sent).append(rows_of(1)).rows == 2


def test_the_command_loads_once_through_a_catalog(lake, work):
    work.save("a.parquet", rows_of(1))
    words = ["load", lake.name, "a.parquet", "--job", "j", "--partition-by", "bucket(4, id),part"]
    assert [work.run(*words, *lake.flags)["replayed"] for _ in range(2)] == [0, 1]
    assert work.run("describe", lake.name, *lake.flags)["format"] == "iceberg"
    assert [job["name"] for job in work.run("jobs", lake.name, *lake.flags)["jobs"]] == ["j"]
    lake.holds(rows_of(1))
    assert "catalog" in work.fail("scan", lake.folder)
    assert "catalog" in work.fail("load", "t", "a.parquet", "--format", "iceberg")
    assert "no table" in work.fail("scan", "db.absent", *lake.flags)


def test_a_table_on_s3(tmp_path, s3):
    keys = {"s3.access-key-id": s3.access_key, "s3.secret-access-key": s3.secret_key}
    store = keys | {"s3.endpoint": s3.endpoint, "s3.region": "us-east-1"}
    lake = Lake(f"sqlite:///{tmp_path}/catalog.db", store | {"warehouse": f"s3://{s3.bucket}/lake"})
    lake.create(partition_by="part")
    assert [lake.load("job", 1) for _ in range(2)] == [False, True]
    lake.theirs.append(rows_of(2))
    lake.holds(rows_of(1, 2))


@pytest.mark.parametrize(
    "names",
    [
        ("AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_DEFAULT_REGION"),
        ("s3.endpoint", "s3.access-key", "s3.secret-key", "region"),
    ],
)
def test_storage_options_in_any_spelling_outrank_the_catalogs(tmp_path, s3, names):
    wrong = dict.fromkeys(["s3.access-key-id", "s3.secret-access-key", "s3.session-token"], "wrong")
    wrong |= {"s3.endpoint": f"{s3.endpoint}/wrong", "s3.region": "wrong-1"}
    lake = Lake(f"sqlite:///{tmp_path}/catalog.db", wrong | {"warehouse": f"s3://{s3.bucket}/lake"})
    right = (s3.endpoint, s3.access_key, s3.secret_key, "us-east-1")
    table = lake.create(storage_options=dict(zip(names, right, strict=True)))
    table.append(rows_of(1))
    assert_same(table.to_arrow(), rows_of(1))


def test_our_files_can_lie_where_no_engine_removes_them(lake, tmp_path):
    lake.create(options={"write.lakelatch.path": str(tmp_path / "aside")})
    for task in range(12):
        lake.load(f"job-{task}", task)
    lake.ours.expire(keep=1)
    lake.ours.clean(older_than=timedelta(0))
    shutil.rmtree(lake.folder / "_lakelatch", ignore_errors=True)
    assert lake.load("job-0", 0)
    lake.holds(rows_of(*range(12)))


def test_pythons_sqlite_in_the_same_process_undoes_no_commit(lake, tmp_path):
    table = lake.create()
    with closing(sqlite3.connect(tmp_path / "catalog.db")) as theirs, ThreadPoolExecutor() as pool:
        appends = pool.submit(lambda: [table.append(rows_of(it)) for it in range(60)])
        while not appends.done():
            assert theirs.execute("SELECT count(*) FROM iceberg_tables").fetchall() == [(1,)]
    assert len({commit.snapshot_id for commit in appends.result()}) == 60
    lake.holds(rows_of(*range(60)))


def test_a_table_in_a_renamed_ones_folder_spares_its_files(lake):
    lake.create()
    for task in range(12):
        lake.load(f"job-{task}", task)
    renamed = Lake(lake.url, lake.options)
    lake.catalog.rename_table(lake.name, renamed.name)
    lake.create()
    assert not any(lake.load(f"job-{task}", -task) for task in range(12))
    assert lake.folder == renamed.folder
    for each in (lake, renamed):
        each.ours.expire(keep=1)
        each.ours.clean(older_than=timedelta(0))
    lake.holds(rows_of(*range(0, -12, -1)))
    renamed.holds(rows_of(*range(12)))
    assert renamed.load("job-0", 0)


@pytest.mark.parametrize(("count", "refusal"), [(2, "has added it already"), (9, "is missing")])
def test_a_file_is_not_added_again_after_an_engine_removes_our_files(
    lake, work, tmp_path, count, refusal
):
    lake.create()
    for n in range(count):
        pq.write_table(rows_of(n), tmp_path / f"{n}.parquet")
    work.run("add-files", lake.name, *tmp_path.glob("*.parquet"), *lake.flags, "--job", "one")
    assert lake.ours.compact().files_written == 1
    shutil.rmtree(lake.folder / "_lakelatch")
    again = ["add-files", lake.name, tmp_path / "1.parquet", *lake.flags, "--job", "other"]
    assert refusal in work.fail(*again)
    assert_same(lake.theirs.scan().to_arrow(), rows_of(*range(count)))


def test_tables_in_a_catalog_and_in_a_folder_are_input(lake, work, tmp_path):
    lake.create().append(rows_of(1))
    lakelatch.Table.create(tmp_path / "paimon", SCHEMA).append(rows_of(2))
    copy = Lake(lake.url, lake.options)
    work.run("create", copy.name, "--like", lake.name, *lake.flags)
    for _ in range(2):
        work.run("load", copy.name, lake.name, tmp_path / "paimon", *lake.flags, "--job", "copy")
    copy.holds(rows_of(1, 2))
    work.run("merge", lake.name, copy.name, "--on", "id", *lake.flags)
    lake.holds(rows_of(1, 2))
    assert "the table that is written" in work.fail("load", lake.name, lake.name, *lake.flags)
    assert "db.absent" in work.fail("load", lake.name, "db.absent", *lake.flags)


def test_no_export_replaces_a_file_of_a_table(lake, work):
    lake.create().append(rows_of(1))
    (file,) = lake.folder.rglob("*.parquet")
    assert "outside its folder" in str(
        work.run("scan", lake.name, "--to", file, *lake.flags, status=2)
    )
    lake.holds(rows_of(1))


def test_a_file_outside_the_folder_is_expired_and_kept(lake, tmp_path):
    pq.write_table(rows_of(1), tmp_path / "outside.parquet")
    lake.define().add_files([str(tmp_path / "outside.parquet")])
    with pytest.raises(lakelatch.UnsupportedError, match="outside"):
        lake.ours.to_arrow()
    lake.theirs.overwrite(rows_of(2))
    lake.ours.expire(keep=1)
    lake.holds(rows_of(2))
    assert (tmp_path / "outside.parquet").exists()


def test_an_expiry_that_the_table_forbids_changes_nothing(lake):
    table = lake.create(options={"gc.enabled": "false"})
    first, _ = (table.append(rows_of(it)) for it in (1, 2))
    with pytest.raises(lakelatch.UnsupportedError, match=r"gc\.enabled"):
        table.expire(keep=1)
    table.rollback(first.snapshot_id)
    lake.holds(rows_of(1))


def test_the_command_takes_a_location_and_makes_no_table_that_cannot_be_opened(
    lake, work, tmp_path
):
    work.save("a.parquet", rows_of(1))
    words = ["load", lake.name, "a.parquet", "--job", "j", *lake.flags, "--option"]
    assert "write.lakelatch.path" in work.fail(*words, "write.lakelatch.path=aside")
    assert [work.run(*words, f"location={tmp_path}/t")["replayed"] for _ in range(2)] == [0, 1]
    assert lake.folder == tmp_path / "t"
    assert "location" in work.fail(*words, f"location={tmp_path}/other")


def test_a_probe_leaves_nothing_behind(lake, work, tmp_path):
    assert work.run("probe", "db", *lake.flags)["safe"]
    assert lakelatch.probe("db", catalog=lake.url, catalog_options=lake.options) == []
    assert lake.catalog.list_tables("db") == []
    assert list(tmp_path.glob("lake/db/*/metadata/*")) == []


def test_a_catalog_in_postgres(tmp_path, postgres):
    name = uuid.uuid4().hex
    lake = Lake(postgres.url, {"warehouse": str(tmp_path), "name": name})
    lake.create()
    assert [lake.load("job", 1) for _ in range(2)] == [False, True]
    assert_same(lake.ours.to_arrow(), rows_of(1))


def test_a_mistyped_name_is_told_the_tables_of_its_namespace(lake):
    lakelatch.Table.create(lake.name, "id BIGINT", **lake.how)
    with pytest.raises(lakelatch.NotFoundError, match=lake.name):
        lakelatch.Table.open("db.mistyped", **lake.how)


def test_a_table_with_a_transform_exists_already_whatever_its_options(lake):
    how = {"partition_by": ["day(ts)"], "exist_ok": True, **lake.how}
    for size in ("1000000", "2000000"):
        options = {"write.target-file-size-bytes": size}
        lakelatch.Table.create(lake.name, "id BIGINT, ts TIMESTAMP", options=options, **how)
    assert lake.theirs.properties["write.target-file-size-bytes"] == "1000000"


def holders(lake, value: bytes) -> list[str]:
    """The files of the table in which a value can still be found."""

    def content(path):
        if path.suffix != ".avro":
            return path.read_bytes()
        with path.open("rb") as file:
            return repr(list(fastavro.reader(file))).encode()

    return [it.name for it in lake.folder.rglob("*") if it.is_file() and value in content(it)]


def erase(table):
    table.compact()
    table.expire(keep=1)
    table.clean(older_than=timedelta(0))


@pytest.mark.parametrize("version", ["2", "3"])
@pytest.mark.parametrize("by", ["email", "truncate(9, email)"])
def test_an_erased_partition_value_is_in_no_file(lake, version, by):
    options = {"format-version": version, "write.parquet.compression-codec": "uncompressed"}
    table = lake.create("id INT, email STRING", partition_by=[by], options=options)
    for first in (0, 4):
        emails = ["erased-person", "kept-person"] * 2
        table.append(pa.table({"id": range(first, first + 4), "email": emails}))
    # In version 3, the first of these leaves the files to the compaction.
    table.delete_where("email = 'erased-person' AND id % 4 = 0")
    table.delete_where("email = 'erased-person' AND id % 4 = 2")
    table.append(pa.table({"id": [9], "email": ["third-person"]}))
    erase(table)
    assert holders(lake, b"erased-pe") == []
    assert holders(lake, b"kept-pers")
    assert table.compact().snapshot_id is None
    assert lake.theirs.scan().to_arrow().num_rows == 5


def test_rows_that_their_rollback_has_undone_can_be_erased(lake):
    table = lake.create("email STRING", options={"write.parquet.compression-codec": "uncompressed"})
    table.append(pa.table({"email": ["kept-person"]}))
    first = lake.theirs.current_snapshot().snapshot_id
    table.append(pa.table({"email": ["erased-person"]}))
    lake.theirs.manage_snapshots().rollback_to_snapshot(first).commit()
    assert lake.ours.history()[0].id == 1
    erase(lake.ours)
    assert holders(lake, b"erased-person") == []
    assert lake.ours.to_arrow()["email"].to_pylist() == ["kept-person"]


def test_an_input_that_is_both_a_folder_and_a_table_is_refused(lake, work):
    lake.create().append(rows_of(1))
    work.save(f"{lake.name}/rows.parquet", rows_of(2))
    assert work.run("load", "db.copy", lake.name, *lake.flags, status=2)["error"]["kind"] == "usage"
    assert "no table" in work.fail("load", "db.copy", "db.mistyped", *lake.flags)
    assert work.run("load", "db.copy", f"./{lake.name}", *lake.flags)["rows"] == 2


def test_evolving_says_why_a_partitions_source_cannot_be_widened(lake, work):
    lake.create("id INT", partition_by=["bucket(4, id)"])
    rows = work.save("rows.csv", "id\n5000000000\n")
    assert "partitioned by it" in work.fail("load", lake.name, rows, "--evolve", *lake.flags)


def test_a_row_that_needs_a_widening_which_iceberg_lacks_is_set_aside(lake, work):
    lake.create("id INT, n BIGINT")
    rows = work.save("rows.csv", "id,n,new\n1,1,a\n5000000000,2,b\n3,2.5,c\n")
    done = work.run(
        "load", lake.name, rows, "--evolve", "--rejects", f"{lake.name}_bad", *lake.flags
    )
    assert (done["rows"], done["rejected"]) == (2, 1)
    assert "Iceberg widens only" in work.notes
