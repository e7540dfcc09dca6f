"""Coordinated tables from threads, forked workers and Ray."""

import multiprocessing
import os
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import lakelatch
import lakelatch.ray
import pytest
import ray
from lakelatch import CoordinatorStatus, Table
from samples import ids, rows

from harness import PATIENCE_S, Proxy

COLUMNS = "id BIGINT, name STRING"


def test_register_backfill_and_release(table, on_disk):
    assert table.coordinator_status() == CoordinatorStatus(None, None, None, 0, 0)
    for bad in [{"backfill_batch": 0}, {"backfill_batch": 2**32}, {"url": "mysql://"}]:
        with pytest.raises(lakelatch.InvalidInputError):
            table.register(**bad)
    assert (table.register(backfill_batch=10), table.register()) == (1, None)
    table.append(rows(1))
    url = table.coordinator_status().url
    assert table.coordinator_status() == CoordinatorStatus(url, 1, 10, 2, 1)
    assert (ids(Table.open(on_disk.uri)), on_disk.snapshot_ids()) == ([1], [1])
    assert (table.backfill(), ids(on_disk.read_with_pypaimon())) == (2, [1])
    assert (table.release(), table.release()) == (3, None)


def test_a_missing_database_is_an_error(on_disk, tmp_path):
    database = tmp_path / "commits.db"
    table = Table.create(on_disk.uri, COLUMNS, coordinator=f"sqlite:{database}")
    table.append(rows(1))
    database.unlink()
    with pytest.raises(lakelatch.CoordinatorError, match="is missing"):
        table.append(rows(2))
    assert not database.exists()
    assert (table.release(force=True), ids(table)) == (3, [1])


def test_a_new_batch_size_keeps_the_password_with_the_handle(on_disk, postgres, monkeypatch):
    monkeypatch.delenv("PGPASSWORD")
    table = Table.create(on_disk.uri, COLUMNS, coordinator=postgres.url_with_password)
    assert table.register(backfill_batch=5) == 2
    assert pickle.loads(pickle.dumps(table)).coordinator_status().backfill_batch == 5


def test_a_handle_that_its_store_failed_finds_a_later_coordinator(on_s3, s3, tmp_path):
    Table.create(on_s3.uri, COLUMNS, storage_options=on_s3.storage_options).append(rows(1))
    with Proxy.start(s3, "--strip-if-none-match") as proxy:
        options = on_s3.through(proxy).storage_options
        table = Table.open(on_s3.uri, storage_options=options)
        with pytest.raises(lakelatch.UnsupportedError):
            table.append(rows(2))
        Table.open(on_s3.uri, storage_options=options).register(url=f"sqlite:{tmp_path}/commits.db")
        table.append(rows(2))
        assert ids(table) == [1, 2]


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_workers_forked_amid_commits_reach_the_coordinator(
    on_disk, tmp_path, postgres, monkeypatch, kind
):
    monkeypatch.delenv("PGPASSWORD")
    url = postgres.url_with_password if kind == "postgres" else f"sqlite:{tmp_path}/commits.db"
    table, stop = (
        Table.create(on_disk.uri, COLUMNS, coordinator=url, fsync=False),
        threading.Event(),
    )

    def ask_until_stopped():
        while not stop.is_set():
            table.coordinator_status()

    fork = multiprocessing.get_context("fork")
    workers = [fork.Process(target=table.append, args=[rows(id)], daemon=True) for id in range(8)]
    with ThreadPoolExecutor() as pool:
        busy = [pool.submit(ask_until_stopped) for _ in range(2)]
        for worker in workers:
            worker.start()
        stop.set()
        assert [thread.result() for thread in busy] == [None, None]
    for worker in workers:
        worker.join(PATIENCE_S)
    assert [worker.exitcode for worker in workers] == [0] * 8
    table.append(rows(8))
    assert ids(on_disk.read_with_pypaimon()) == list(range(9))


@pytest.mark.parametrize("mode", ["two_phase", "incremental"])
def test_ray_workers_get_the_password_with_the_table(cluster, on_disk, postgres, mode):
    assert ray.get(ray.remote(lambda: os.getenv("PGPASSWORD")).remote()) is None
    table = Table.create(on_disk.uri, COLUMNS)
    table.register(url=postgres.url_with_password, backfill_batch=100)
    lakelatch.ray.write(ray.data.range(40, override_num_blocks=4), table, commit_mode=mode)
    assert sorted(row["id"] for row in lakelatch.ray.read(table).take_all()) == list(range(40))
    assert on_disk.snapshot_ids() == [1]
    table.backfill()
    assert ids(on_disk.read_with_pypaimon()) == list(range(40))
