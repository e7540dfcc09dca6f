"""Writes and reads on a real local Ray. An outside reader says what the table holds."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import lakelatch
import lakelatch.ray
import pyarrow as pa
import pyarrow.parquet
import pytest
import ray
from iceberg_lake import Lake
from lakelatch import Table
from lakelatch.ray import Datasink, WriteResult, _keys, _modes, _read, write
from ray.data.checkpoint import CheckpointConfig
from ray_faults import DyingSink, announced_committer, die_once, dying_committer, is_first
from samples import create, ids, rows

from command import assert_same, rows_of
from harness import PATIENCE_S, wait_until

pytestmark = pytest.mark.usefixtures("cluster")
MODES = ["two_phase", "incremental"]
SNAPSHOT_PUT = {"verb": "PUT", "key": r"snapshot/snapshot-\d+$"}


def dataset(count=40, blocks=4):
    return ray.data.range(count, override_num_blocks=blocks)


def assert_whole(place, table, count=40):
    """Each row is there once, and no file is left over."""
    assert ids(place.readers()[0]()) == list(range(count))
    assert table.check(rows=True) == []
    assert len(place.data_files()) == table.scan()._rows().extent[0]


@pytest.mark.parametrize(
    ("mode", "moment", "place", "table_format"),
    [
        ("two_phase", "at_end", "on_disk", "delta"),
        ("two_phase", "at_end", "on_s3", "paimon"),
        ("incremental", "before_commit", "on_disk", "paimon"),
        ("incremental", "before_commit", "on_s3", "delta"),
        ("incremental", "at_end", "on_disk", "delta"),
        ("incremental", "at_end", "on_s3", "paimon"),
    ],
    indirect=["place"],
)
def test_a_killed_worker_leaves_each_row_once(place, tmp_path, mode, moment):
    table = create(place)
    sink = DyingSink(table, mode, moment, tmp_path / "died")
    dataset().write_datasink(sink)
    assert sink.marker.exists()
    assert sink.result == WriteResult(40, place.snapshot_ids()[-1])
    assert_whole(place, table)
    if mode == "two_phase":
        assert place.snapshot_ids() == [1]


@pytest.mark.parametrize(("moment", "blocks"), [("before_put", 4), ("after_put", 1)])
def test_a_killed_actor_leaves_each_row_once(place, tmp_path, monkeypatch, moment, blocks):
    table, marker = create(place), tmp_path / "died"
    monkeypatch.setattr(_modes, "Committer", dying_committer(moment, marker))
    # With one block, the only receipt that the write ever gets is a replay.
    result = write(dataset(blocks=blocks), table, commit_mode="actor")
    assert marker.exists()
    assert result == WriteResult(40, place.snapshot_ids()[-1])
    assert_whole(place, table)


def test_a_dead_actors_put_arrives_after_the_write(on_s3, proxy, tmp_path, monkeypatch):
    table, marker = create(on_s3.through(proxy)), tmp_path / "actor"
    monkeypatch.setattr(_modes, "Committer", announced_committer(marker))
    proxy.inject(SNAPSHOT_PUT | {"kind": "stall", "ms": PATIENCE_S * 1000, "count": 1})
    with ThreadPoolExecutor() as pool:
        result = pool.submit(write, dataset(), table, commit_mode="incremental")
        wait_until(lambda: proxy.fired("stall") or result.done())
        os.kill(int(marker.read_text()), signal.SIGKILL)
        assert result.result().rows == 40
    proxy.release()
    assert_whole(on_s3, table)


def test_rows_are_visible_while_the_write_runs_and_stay_if_it_fails(on_disk, tmp_path):
    table, gate = create(on_disk), tmp_path / "gate"

    def hold_the_first_block(batch):
        while 0 in batch["id"]:
            if gate.exists():
                raise OSError("the source broke")
            time.sleep(0.01)
        return batch

    held = dataset().map_batches(hold_the_first_block, batch_size=None)
    with ThreadPoolExecutor() as pool:
        result = pool.submit(write, held, table, commit_mode="incremental")
        try:
            wait_until(lambda: len(ids(table)) == 30 or result.done())
            assert ids(on_disk.read_with_pypaimon()) == list(range(10, 40))
            assert not result.done()
        finally:
            gate.touch()
        with pytest.raises(Exception, match="the source broke"):
            result.result()
    assert ids(on_disk.read_with_pypaimon()) == list(range(10, 40))
    assert table.history()[0].kind == "abort"


@pytest.mark.parametrize("retried_rows", [[3], []])
def test_a_retry_with_other_rows_is_an_error(on_disk, tmp_path, retried_rows):
    table, marker = create(on_disk), tmp_path / "ran"
    changing = dataset(2, 1).map_batches(
        lambda batch: batch if is_first(marker) else rows(*retried_rows), batch_size=None
    )
    with pytest.raises(lakelatch.ContentChangedError):
        changing.write_datasink(DyingSink(table, "incremental", "at_end", tmp_path / "died"))
    assert_whole(on_disk, table, 2)


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_named_two_phase_job_adds_nothing_however_it_is_split(on_disk, overwrite):
    table, options = create(on_disk), {"job": "daily", "overwrite": overwrite}
    assert write(dataset(), table, **options) == WriteResult(40, 1)
    table.append(rows(40))
    shuffled = ray.data.from_arrow([rows(*range(at, 40, 3)) for at in (2, 0, 1)])
    assert write(shuffled, table, **options) is None
    with pytest.raises(lakelatch.ContentChangedError):
        write(dataset(39), table, **options)
    with pytest.raises(lakelatch.InvalidInputError, match="another commit mode"):
        write(dataset(), table, commit_mode="incremental", job="daily", key_column="id")
    assert on_disk.snapshot_ids() == [1, 2]
    assert_whole(on_disk, table, 41)


def keyed(*blocks):
    """Ids 0 to 9 have the key 0, and so on."""
    tables = [rows(*block) for block in blocks]
    keys = [pa.array([id // 10 for id in block]) for block in blocks]
    return ray.data.from_arrow(
        [t.append_column("day", k) for t, k in zip(tables, keys, strict=True)]
    )


def test_a_named_incremental_job_resumes_by_its_keys(on_disk):
    table, options = create(on_disk), {"commit_mode": "actor", "job": "j", "key_column": "day"}
    options["grouped"] = True
    assert write(keyed(range(20)), table, **options) == WriteResult(20, 1)
    assert write(keyed(range(10, 30), range(10)), table, **options) == WriteResult(10, 2)
    assert write(keyed(range(30)), table, **options) is None
    assert_whole(on_disk, table, 30)
    with pytest.raises(lakelatch.InvalidInputError, match="two Ray tasks"):
        write(keyed(range(10), range(10)), table, **options)
    with pytest.raises(lakelatch.InvalidInputError, match="another key column"):
        write(dataset(30), table, **options | {"key_column": "id"})
    assert_whole(on_disk, table, 30)


def test_a_key_that_spans_blocks_is_committed_whole(on_disk):
    table, options = create(on_disk), {"commit_mode": "actor", "job": "j", "key_column": "day"}

    def write_shuffled(source):
        source.context.default_hash_shuffle_parallelism = 4
        return write(source, table, **options)

    def days(kind, *ids):
        return rows(*ids).append_column("day", pa.array([id // 10 for id in ids]).cast(kind))

    mixed = [days(pa.int64(), *range(15)), rows(), days(pa.int32(), *range(15, 20))]
    assert write_shuffled(ray.data.from_arrow(mixed)).rows == 20
    assert write_shuffled(keyed(range(0, 30, 2), range(1, 30, 2))).rows == 10
    assert write_shuffled(ray.data.from_items([])) is None
    with pytest.raises(ray.exceptions.UserCodeException, match="no key column"):
        write_shuffled(dataset(2, 1))
    assert [receipt.rows for receipt in table.jobs()[0].receipts] == [10, 10, 10]
    assert_whole(on_disk, table, 30)


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        (pa.array([0], pa.timestamp("s")), "text, integers or dates"),
        (pa.array([0.1], pa.float32()), "text, integers or dates"),
        (pa.array([None], pa.string()).dictionary_encode(null_encoding="encode"), "has nulls"),
    ],
)
def test_keys_without_one_text_are_refused(keys, reason):
    with pytest.raises(lakelatch.InvalidInputError, match=reason):
        _keys.group([pa.table({"day": keys})], "day", is_stored=True)


@pytest.mark.parametrize(("mode", "overwrite"), [("two_phase", True), ("incremental", False)])
def test_a_write_whose_failed_tasks_ray_would_ignore_is_refused(table, mode, overwrite):
    table.append(rows(99))
    lenient = ray.data.from_arrow([rows(1), pa.table({"id": [0.5]})])
    lenient.context.max_errored_blocks = -1
    with pytest.raises(lakelatch.UnsupportedError, match="max_errored_blocks"):
        write(lenient, table, commit_mode=mode, overwrite=overwrite)
    with pytest.raises(lakelatch.UnsupportedError, match="max_errored_blocks"):
        lenient.write_datasink(Datasink(table, commit_mode=mode, overwrite=overwrite))
    assert ids(table) == [99]


@pytest.mark.parametrize(
    "error", [lakelatch.StorageError, lakelatch.CoordinatorError, lakelatch.ConflictError]
)
def test_a_committed_write_succeeds_even_if_tidying_up_fails(table, monkeypatch, caplog, error):
    def fail(job):
        raise error("no answer")

    monkeypatch.setattr(lakelatch.Job, "finish", fail)
    assert write(dataset(2, 1), table) == WriteResult(2, 1)
    assert "no answer" in caplog.text


def test_a_write_that_fails_before_it_starts_leaves_no_earlier_result(table):
    sink = Datasink(table)
    ray.data.from_arrow([rows(), rows()]).write_datasink(sink)
    assert sink.result is None
    dataset(2, 1).write_datasink(sink)
    assert sink.result == WriteResult(2, 1)
    sink.on_write_failed(OSError("the source broke"))
    assert sink.result is None


@pytest.mark.parametrize("mode", MODES)
def test_an_empty_write_to_a_populated_table_returns_none(table, mode):
    table.append(rows(1))
    assert write(ray.data.from_items([]), table, commit_mode=mode) is None
    assert write(dataset().filter(lambda row: False), table, commit_mode=mode) is None
    assert len(table.history()) == 1


def test_an_overwrite_replaces_rows_even_with_none(table):
    table.append(rows(99))
    assert write(dataset(3, 2), table, overwrite=True) == WriteResult(3, 2)
    assert ids(table) == [0, 1, 2]
    assert write(ray.data.from_items([]), table, overwrite=True) == WriteResult(0, 3)
    assert ids(table) == []


def test_the_result_has_the_writes_own_snapshot_and_a_sink_can_be_used_again(table):
    class Overtaken(Datasink):
        def on_write_complete(self, write_result):
            table.append(rows(7))
            super().on_write_complete(write_result)

    sink = Overtaken(table, commit_mode="incremental")
    for snapshot_id in (1, 3):
        dataset(2, 1).write_datasink(sink)
        assert sink.result == WriteResult(2, snapshot_id)


def test_a_rollback_during_an_incremental_write_fails_it(table):
    class Undone(Datasink):
        def on_write_complete(self, write_result):
            table.rollback(1)
            super().on_write_complete(write_result)

    table.append(rows(99))
    with pytest.raises(lakelatch.FencedError):
        dataset(2, 1).write_datasink(Undone(table, commit_mode="incremental"))
    assert [snapshot.kind for snapshot in table.history()] == ["rollback", "append", "append"]


@pytest.mark.parametrize("mode", MODES)
def test_branch_and_options_reach_the_tasks_and_the_actor(on_disk, mode):
    main = create(on_disk)
    main.append(rows(99))
    on_disk.pypaimon().create_tag("start")
    on_disk.pypaimon().branch_manager().create_branch("audit", "start")
    before = set(on_disk.data_files())
    options = {"file.compression": "gzip", "file.compression.zstd-level": 1}
    table = Table.open(on_disk.uri, branch="audit", options=options)
    for explicit, codec in [({}, "GZIP"), ({"file.compression": "snappy"}, "SNAPPY")]:
        write(dataset(2, 1), table, commit_mode=mode, options=explicit, metadata={"source": "test"})
        (new,) = set(on_disk.data_files()) - before
        before.add(new)
        footer = pa.parquet.read_metadata(f"{on_disk.uri}/{new}")
        assert footer.row_group(0).column(0).compression == codec
    assert table.history()[0].metadata == {"source": "test"}
    assert ids(on_disk.read_with_pypaimon(branch="audit")) == [0, 0, 1, 1, 99]
    assert ids(main) == [99]


def test_a_failed_two_phase_write_is_fenced_and_leaves_no_files(on_disk):
    table = create(on_disk)
    unfit = ray.data.from_arrow([rows(1), pa.table({"id": [0.5]})])
    with pytest.raises(lakelatch.InvalidInputError, match='column "id"'):
        write(unfit, table, concurrency=1)
    assert [snapshot.kind for snapshot in table.history()] == ["abort"]
    assert on_disk.data_files() == []


def test_a_commit_in_doubt_is_not_aborted_and_keeps_its_files(table, on_disk):
    class Forgotten(Datasink):
        def on_write_complete(self, write_result):
            table.append(rows(98))
            table.append(rows(99))
            table.expire(keep=1, forget_receipts=True)
            super().on_write_complete(write_result)

    with pytest.raises(lakelatch.EvidenceMissingError) as raised:
        dataset(2, 1).write_datasink(Forgotten(table))
    assert raised.value.certainty == "unknown"
    assert (table.history()[0].kind, len(on_disk.data_files())) == ("expire", 3)


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"commit_mode": "eager"}, "no commit mode"),
        ({"commit_mode": "actor", "overwrite": True}, "cannot overwrite"),
        ({"commit_mode": "actor", "overwrite": "written_partitions"}, "cannot overwrite"),
        ({"commit_mode": "incremental", "job": "daily"}, "not stable between runs"),
        ({"key_column": "id"}, "needs no keys"),
        ({"commit_mode": "incremental", "key_column": "id"}, "committed in part"),
    ],
)
def test_unsafe_arguments_are_refused_up_front(table, arguments, reason):
    with pytest.raises(lakelatch.InvalidInputError, match=reason):
        Datasink(table, **arguments)


def test_checkpointing_is_refused_in_two_phase_mode(table, tmp_path):
    checkpointed = dataset()
    checkpointed.context.checkpoint_config = CheckpointConfig("id", str(tmp_path / "checkpoints"))
    with pytest.raises(lakelatch.UnsupportedError, match="checkpointing"):
        write(checkpointed, table)
    with pytest.raises(lakelatch.UnsupportedError, match="checkpointing"):
        checkpointed.write_datasink(Datasink(table))
    assert ids(table) == []


@pytest.mark.parametrize(
    ("place", "table_format"), [("on_disk", "delta"), ("on_s3", "paimon")], indirect=["place"]
)
def test_a_read_is_pinned_and_projected_even_when_it_is_retried(place, tmp_path):
    table = create(place, "id BIGINT, name STRING")
    empty = lakelatch.ray.read(table)
    for id in range(5):
        table.append(rows(id))
    pinned = lakelatch.ray.read(table, columns=["id"], override_num_blocks=3)
    table.overwrite(rows(99))
    retried = pinned.map(lambda row: die_once(tmp_path / "died") or row)
    assert sorted(retried.take_all(), key=str) == [{"id": id} for id in range(5)]
    assert lakelatch.ray.read(table, snapshot=1).take_all() == [{"id": 0, "name": None}]
    assert (empty.take_all(), empty.schema().names) == ([], ["id", "name"])
    assert len(_read.Datasource(table.scan(snapshot=5)).get_read_tasks(3)) == 3


def test_workers_find_a_table_in_its_catalog(tmp_path):
    lake = Lake.on_sqlite(tmp_path)
    table = lake.create(partition_by="bucket(2, id)")
    for _ in range(2):
        write(ray.data.from_arrow([rows_of(1), rows_of(2)]), table, job="job")
    lake.holds(rows_of(1, 2))
    assert_same(pa.Table.from_pylist(lakelatch.ray.read(table).take_all()), rows_of(1, 2))
