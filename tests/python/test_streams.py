"""Streams and maintenance, from Python, the command and the example connectors."""

import contextlib
import pickle
import sqlite3
import subprocess
import sys
from pathlib import Path

import lakelatch
import pyarrow as pa
import pytest
from lakelatch import Advanced, PositionError, Source, Table
from samples import create, ids, rows

from harness import BOTH_FORMATS, wait_until


@BOTH_FORMATS
def test_offsets_reach_every_reader_once(place):
    table = create(place)
    stream = table.stream("orders")
    assert (stream.positions(), table.streams()) == ({}, {})
    assert stream.write(rows(0, 1), {"a": (0, 2)}) == Advanced(1, 2, False)
    assert stream.write(rows(1), {"a": (1, 2)}).replayed
    with pytest.raises(PositionError, match=r"1\.\.3 .* is at 2") as raised:
        stream.write(rows(1, 2), {"a": (1, 3)})
    assert pickle.loads(pickle.dumps(raised.value)).positions == {"a": 2}
    stream = pickle.loads(pickle.dumps(stream))
    stream.write([], {"a": (2, 5), "b": (7, 7)}, notes={"a": "gap"})
    assert stream.sources() == {"a": Source(0, 5, "gap"), "b": Source(7, 7, None)}
    stream.write((rows(id) for id in (5, 6)), {"a": (5, 7)})
    stream.seek({"b": 0})
    assert table.streams() == {"orders": {"a": 7, "b": 0}}
    for read in place.readers():
        assert ids(read()) == [0, 1, 5, 6]
    place.append_elsewhere(rows(9))
    assert stream.positions() == {"a": 7, "b": 0}
    stream.drop()
    assert table.streams() == {}


@pytest.mark.parametrize(
    "offsets", [{}, {"a": (2, 1)}, {"a": (-1, 1)}, {"a": (1, 1)}, {"": (0, 1)}]
)
def test_bad_offsets_are_refused(table, offsets):
    with pytest.raises(lakelatch.InvalidInputError):
        table.stream("orders").write(rows(1), offsets)
    assert table.history() == []


def test_other_readers_see_a_keyed_table_that_was_merged_in_part(on_disk):
    table = create(on_disk, primary_key="id", options={"bucket": 1})
    table.append(rows(*range(100)))
    table.compact()
    stream = table.stream("changes")
    for id in range(8):
        change = rows(id, 100 + id).append_column("rowkind", pa.array(["-D", "+I"]))
        stream.write(change, {"a": (id, id + 1)})
    done = table.maintain(keep=1)
    assert (done.compacted.files_replaced, len(on_disk.data_files())) == (8, 2)
    for read in on_disk.readers():
        assert ids(read()) == list(range(8, 108))


def test_the_command_lists_seeks_and_maintains(disk_cli):
    table = create(disk_cli.place)
    for id in range(8):
        table.stream("orders").write(rows(id), {"a=b": (id, id + 1)})
    assert disk_cli.run("streams") == {"streams": [{"name": "orders", "positions": {"a=b": 8}}]}
    assert disk_cli.run("streams", "orders", "--seek=a=b=3")["streams"][0]["positions"] == {
        "a=b": 3
    }
    assert disk_cli.run("streams", "orders", "--drop") == {"streams": []}
    assert disk_cli.fail("streams", "orders")["kind"] == "not_found"
    done = disk_cli.run("maintain")
    assert (done["files_replaced"], done["snapshots_deleted"]) == (8, 0)
    running = disk_cli.start("maintain", "--keep=1", "--every=50ms")
    for id in range(8, 16):
        table.append(rows(id))
    next(line for line in running.process.stderr if "Compacted" in line)
    wait_until(lambda: len(disk_cli.place.data_files()) == 2)
    running.process.terminate()
    assert (running.finish()["files_replaced"], ids(table.to_arrow())) == (8, list(range(16)))


def follow(command, address, add, column):
    """Runs two of a connector while the source grows, twice, and kills them each time."""

    def loaded():
        with contextlib.suppress(lakelatch.NotFoundError):
            return sorted(Table.open(address).to_arrow()[column].to_pylist())

    texts = [f"é {number:02}" for number in range(40)]
    for end in (20, 40):
        rivals = [subprocess.Popen([*command, address]) for _ in range(2)]
        try:
            for text in texts[end - 20 : end]:
                add(text)
            wait_until(lambda end=end: loaded() == texts[:end])
            assert [rival.poll() for rival in rivals] == [None, None]
        finally:
            for rival in rivals:
                rival.kill()
                rival.wait()


def test_the_example_in_rust_follows_a_log(executable, tmp_path):
    with (tmp_path / "app.log").open("ab", buffering=0) as log:
        command = [executable.parent / "examples/follow_log", log.name]
        follow(command, tmp_path / "lines", lambda text: log.write(f"{text}\n".encode()), "line")


def test_the_example_in_python_follows_an_outbox(tmp_path):
    outbox = sqlite3.connect(tmp_path / "shop.db", isolation_level=None)
    outbox.execute("CREATE TABLE outbox(id INTEGER PRIMARY KEY AUTOINCREMENT, event TEXT)")

    def add(text):
        outbox.execute("INSERT INTO outbox(event) VALUES (?)", (text,))

    example = Path(__file__).parents[2] / "examples/follow_outbox.py"
    follow([sys.executable, example, tmp_path / "shop.db"], tmp_path / "events", add, "event")
