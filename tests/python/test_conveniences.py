"""Frames, `with` blocks, logging and awaitable writes."""

import asyncio
import logging
import threading

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from lakelatch import ContentChangedError, InvalidInputError, Table


def one(id):
    return pa.table({"id": [id]})


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch])
def test_a_frame_gives_a_schema_and_comes_back(on_disk, kind):
    frame = kind({"id": [2**60 + 1], "name": ["a"]})
    table = Table.create(on_disk.uri, frame)
    assert (table.describe().columns, table.describe().rows) == (["id BIGINT", "name STRING"], 0)
    table.append(frame)
    table.append(pa.table({"name": ["b"]}))
    assert table.to_polars().to_dict(as_series=False) == {
        "id": [2**60 + 1, None],
        "name": ["a", "b"],
    }
    assert table.to_pandas()["id"].tolist() == [2**60 + 1, pd.NA]
    assert table.to_pandas("name", where="id IS NULL")["name"].tolist() == ["b"]


def test_a_with_block_finishes_its_job_or_aborts_it(table, on_disk):
    def fail():
        with table.begin("load") as job:
            job.write("a", one(1))
            job.prepare("b", one(2))
            raise KeyError

    with pytest.raises(KeyError):
        fail()
    assert (table.job_info("load").state, len(on_disk.data_files())) == ("aborted", 1)
    with table.begin("load") as job:
        assert [job.write(key, one(id)).replayed for key, id in (("a", 1), ("b", 2))] == [
            True,
            False,
        ]
    assert (table.to_arrow().num_rows, len(on_disk.data_files())) == (2, 2)


def test_a_named_append_or_overwrite_happens_once(table):
    table.overwrite(one(1), job="first")
    assert [table.append(one(2), job="second").replayed for _ in range(2)] == [False, True]
    assert table.overwrite(one(1), job="first").snapshot_id is None
    assert table.to_arrow()["id"].to_pylist() == [1, 2]
    with pytest.raises(ContentChangedError):
        table.append(one(3), job="second")


def test_the_log_follows_the_loggers_level(table, caplog):
    table.append(one(1))
    assert caplog.records == []
    with caplog.at_level(logging.DEBUG, "lakelatch"):
        table.append(one(2))
    assert any(it.levelno == logging.DEBUG and "snapshot" in it.message for it in caplog.records)


def test_awaited_writes_share_snapshots_and_one_thread(table):
    job, stream, threads = table.begin("load"), table.stream("s"), threading.active_count()

    async def write_all():
        done = await asyncio.gather(
            *(table.append_async(one(id)) for id in range(100)),
            *(job.write_async(f"task-{id}", one(id)) for id in range(100, 200)),
            job.commit_async(job.prepare("prepared", one(200))),
            stream.write_async(pd.DataFrame({"id": [201]}), {"source": (0, 1)}),
            *(stream.write_async(one(0)[:0], {"source": (at, at + 1)}) for at in range(1, 8)),
        )
        assert threading.active_count() <= threads + 1
        with pytest.raises(InvalidInputError, match="absent"):
            await table.append_async(pa.table({"absent": [1]}))
        await table.append_async(iter([one(202)]))
        return done

    assert len({it.snapshot_id for it in asyncio.run(write_all())}) < 100
    assert sorted(table.to_arrow()["id"].to_pylist()) == list(range(203))
