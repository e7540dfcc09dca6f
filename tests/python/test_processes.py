"""Pickles, forks, signals and the interpreter's exit."""

import contextlib
import multiprocessing
import pickle
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import lakelatch
import pyarrow as pa
import pytest
from lakelatch import Job, Table
from samples import create, ids, rows

from harness import PATIENCE_S, wait_until

STALL = {"kind": "stall", "ms": PATIENCE_S * 1000, "count": 1}
FROZEN_PICKLE = Path(__file__).parent / "frozen/1/prepared.pickle"
FROZEN_TABLE = Path(__file__).parents[2] / "crates/lakelatch/tests/frozen/1/delta"


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_prepare_and_the_parent_commits(place, method):
    table = create(place)
    job = table.begin("daily")
    with multiprocessing.get_context(method).Pool(2) as pool:
        tasks = pool.starmap_async(Job.prepare, [(job, str(id), rows(id)) for id in range(4)])
        assert job.commit_all(tasks.get(PATIENCE_S)).snapshot_id == 1
    assert ids(place.read_with_pypaimon()) == [0, 1, 2, 3]


def test_a_child_that_was_forked_during_a_commit_uses_inherited_handles(on_s3, proxy):
    table = create(on_s3.through(proxy))
    job, batches = table.begin(), table.scan().to_batches()
    prepared = job.prepare("inherited", rows(2))

    def child():
        job.commit(prepared)
        table.append(rows(3))
        with pytest.raises(lakelatch.InvalidInputError, match="forked"):
            next(batches)

    proxy.inject(STALL | {"verb": "PUT", "key": "snapshot-"})
    with ThreadPoolExecutor() as pool:
        stalled = pool.submit(table.append, rows(1))
        wait_until(lambda: proxy.fired("stall"))
        process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
        process.start()
        process.join(PATIENCE_S)
        proxy.release()
        assert (process.exitcode, stalled.result().rows) == (0, 1)
    assert ids(table) == [1, 2, 3]


def test_a_relative_path_survives_a_change_of_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = Table.create(Path("events"), "id BIGINT")
    pickled = pickle.dumps(table.begin())
    monkeypatch.chdir(tmp_path.parent)
    pickle.loads(pickled).write("a", rows(1))
    assert ids(table) == [1]


def test_unpickled_copies_share_a_handle_only_with_their_own_kind(table):
    pickled = pickle.dumps(table.begin())
    for id in range(3):
        pickle.loads(pickled).write(str(id), rows(id))
    assert pickle.loads(pickled).table.metrics().commits == 3

    shutil.rmtree(table.location)
    other = Table.create(table.location, "id BIGINT, name STRING", fsync=False)
    assert pickle.loads(pickle.dumps(other)).append(rows(9)).snapshot_id == 1


def test_a_task_that_version_1_pickled_is_committed_once(tmp_path):
    table = Table.open(shutil.copytree(FROZEN_TABLE, tmp_path / "table"), fsync=False)
    before, task = ids(table), pickle.loads(FROZEN_PICKLE.read_bytes())
    assert (task.key, task.rows, task.file_count) == ("prepared", 1, 1)
    assert [table.begin("open").commit(task).replayed for _ in range(2)] == [False, True]
    assert ids(table) == sorted([*before, 41])


def test_a_pickled_task_names_nothing_private_and_a_newer_one_is_refused(table):
    pickled = pickle.dumps(table.begin().prepare("a", rows(1)))
    assert b"lakelatch._" not in pickled
    with pytest.raises(lakelatch.InvalidInputError, match="upgrade Lakelatch"):
        pickle.loads(pickled.replace(b'"version":1', b'"version":2'))


def press_ctrl_c_when(condition):
    def press():
        wait_until(condition)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    threading.Thread(target=press, daemon=True).start()


@pytest.fixture
def ctrl_c():
    """A shell starts background commands with the signal ignored."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield press_ctrl_c_when
    signal.signal(signal.SIGINT, previous)


@pytest.mark.parametrize("kind", ["generator", "reader", "c_stream"])
def test_ctrl_c_stops_a_write_whose_input_blocks(table, ctrl_c, kind):
    is_blocked, may_end, has_ended = threading.Event(), threading.Event(), threading.Event()

    def batches():
        try:
            yield from rows(1).to_batches()
            is_blocked.set()
            may_end.wait(PATIENCE_S)
        finally:
            has_ended.set()

    data = batches()
    if kind != "generator":
        data = pa.RecordBatchReader.from_batches(rows().schema, data)
    if kind == "c_stream":
        data = type("Opaque", (), {"__arrow_c_stream__": data.__arrow_c_stream__})()
    ctrl_c(is_blocked.is_set)
    with pytest.raises(KeyboardInterrupt):
        table.append(data)
    may_end.set()
    assert has_ended.wait(PATIENCE_S)
    table.append(rows(2))
    assert ids(table) == [2]


def read_forever(table):
    """pyarrow raises an error of its own first, and swallowing that must not swallow Ctrl-C."""
    while True:
        with contextlib.suppress(pa.ArrowException):
            pa.table(table)


@pytest.mark.parametrize("call", [Table.to_arrow, read_forever, lambda it: it.append(rows(2))])
def test_ctrl_c_stops_a_call_whose_store_stalls(on_s3, proxy, ctrl_c, call):
    table = create(on_s3.through(proxy))
    table.append(rows(1))
    proxy.inject(STALL | {"key": "parquet$"})
    ctrl_c(lambda: proxy.fired("stall"))
    with pytest.raises(KeyboardInterrupt):
        call(table)
    proxy.release()
    assert ids(table) == [1]


def test_the_hint_is_written_before_the_interpreter_exits(on_s3, proxy):
    table = create(on_s3.through(proxy))
    proxy.inject({"kind": "stall", "verb": "PUT", "key": "LATEST$", "ms": 1000})
    program = "import pickle, sys; t, rows = pickle.load(sys.stdin.buffer); t.append(rows); del t"
    subprocess.run(
        [sys.executable, "-c", program], input=pickle.dumps((table, rows(1))), check=True
    )
    assert on_s3.read_file("snapshot/LATEST") == b"1"
