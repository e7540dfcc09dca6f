"""Tables that commit through SQLite and through a real PostgreSQL, from the command line."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from command import SCHEMA_TEXT, Command, assert_same, rows_of
from harness import S3, Place, Postgres, Proxy, wait_until


def status(cli: Command) -> tuple[int, int]:
    found = cli.run("coordinator status")
    return found["latest"], found["backfilled"]


def start_load(cli: Command, tasks: range, *arguments: object):
    files = map(cli.task, tasks)
    return cli.start("load", *files, "--job", tasks.start, "--commit", "incremental", *arguments)


@pytest.mark.parametrize("is_shared", [False, True])
def test_sixteen_processes_commit_while_postgres_is_killed(
    disk_cli: Command, postgres: Postgres, is_shared: bool
):
    cli, shares = disk_cli, [range(first, first + 6) for first in range(0, 96, 6)]
    cli.create("--coordinator", postgres.url, "--backfill-batch", 3)
    patient = ["--parallelism", 1, "--no-fsync", "--storage-option", "coordinator.timeout=300"]
    patient += ["--option", f"share-snapshots={is_shared}"]
    # They wait for the server, and so all begin at once.
    with postgres.killed():
        loads = [start_load(cli, tasks, *patient) for tasks in shares]
    running = []
    for snapshots in (3, 6 if is_shared else 30):
        wait_until(lambda: len(cli.place.snapshot_ids()) >= snapshots)  # noqa: B023
        with postgres.killed():
            running.append(sum(load.process.poll() is None for load in loads))
    assert running[0] > 0, "the kill came too late"
    results = [load.finish() for load in loads]
    assert [result["committed"] + result["replayed"] for result in results] == [6] * 16

    last = cli.run("coordinator backfill")["backfilled"]
    assert last < 97 if is_shared else last == 97
    assert cli.place.snapshot_ids() == list(range(1, last + 1))
    cli.assert_tasks(*range(96))


def test_an_unreachable_coordinator_loses_nothing(disk_cli: Command, postgres: Postgres):
    cli, hasty = disk_cli, ["--storage-option", "coordinator.timeout=0.1"]
    cli.create("--coordinator", postgres.url, "--backfill-batch", 100)
    assert cli.load(1, job="daily") == (1, 0)
    files = cli.place.files()
    with postgres.killed():
        load = cli.start("load", cli.task(1), cli.task(2), "--job", "daily", *hasty)
        for running in [load, cli.start("scan", *hasty), cli.start("expire", "--keep", 1, *hasty)]:
            error = running.finish(1)["error"]
            assert error["kind"] == "coordinator"
            assert f'cannot reach the coordinator "{postgres.url}"' in error["message"]
    assert cli.place.files() == files
    assert cli.load(1, 2, job="daily") == (1, 1)
    cli.run("coordinator release")
    cli.assert_tasks(1, 2)


def test_the_password_is_neither_stored_nor_shown(disk_cli: Command, postgres: Postgres):
    cli, url = disk_cli, postgres.url_with_password + postgres.verify_full
    option = f"--storage-option=coordinator.password={postgres.password}"
    calls = [
        (0, ["load", cli.task(1), "--coordinator", url]),
        (0, ["load", cli.task(2), "--coordinator", url]),
        (0, ["load", cli.task(3), option]),
        (1, ["load", cli.task(4)]),
        (1, ["coordinator register", "--url", url.replace("postgres:", "mysql:")]),
        (2, ["coordinator register", url]),
    ]
    for expected, arguments in calls:
        found, stdout, stderr = cli.start(*arguments, "-vvv", PGPASSWORD="").output()
        assert (found, postgres.password in stdout + stderr) == (expected, False), stdout
    for path in cli.place.files():
        assert postgres.password.encode() not in cli.place.read_file(path)
    cli.assert_tasks(1, 2, 3)


@pytest.mark.parametrize("flag", ["--strip-if-none-match", "--reject-if-none-match"])
def test_a_store_without_a_conditional_put_takes_concurrent_commits(
    s3_cli: Command, s3: S3, postgres: Postgres, flag: str
):
    with Proxy.start(s3, flag) as proxy:
        cli = s3_cli.through(proxy)
        assert cli.fail("create", "--schema", SCHEMA_TEXT)["kind"] == "unsupported"
        cli.create("--coordinator", postgres.url)
        # Two processes run each job, so that they race for its pin as well as for snapshots.
        shares = [range(first, first + 3) for first in (0, 3, 6)] * 2
        loads = [start_load(cli, tasks) for tasks in shares]
        assert sum(load.finish()["committed"] for load in loads) == 9
        cli.run("compact")
        cli.run("rollback", "--to", status(cli)[0] - 1)
        cli.run("expire", "--keep", 1)
        cli.run("jobs", "--reset", "0")
        cli.run("coordinator release")
        assert cli.fail("load", cli.task(9))["kind"] == "unsupported"
    s3_cli.assert_tasks(*range(9))


def test_other_tools_see_a_commit_once_it_is_backfilled(cli: Command, tmp_path: Path, monkeypatch):
    cli.load(1, job="daily")
    url = "sqlite:commits.db"
    assert cli.fail("load", cli.task(2), "--coordinator", url)["kind"] == "invalid_input"
    with monkeypatch.context() as patch:
        patch.chdir(tmp_path)
        for made in (2, None):
            registered = cli.run("coordinator register", "--url", url, "--backfill-batch", 5)
            assert registered["snapshot_id"] == made
    assert registered["url"] == f"sqlite:{tmp_path.resolve()}/commits.db"
    assert "release" in cli.fail("coordinator register", "--url", url)["message"]

    assert cli.load(1, 2, job="daily") == (1, 1)
    assert status(cli) == (3, 2)
    assert_same(cli.scan(), rows_of(1, 2))
    assert_same(cli.place.read_with_pypaimon(), rows_of(1))
    cli.run("coordinator backfill")
    cli.assert_tasks(1, 2)

    cli.load(3)
    assert cli.run("coordinator release")["snapshot_id"] == 5
    (tmp_path / "commits.db").unlink()
    cli.place.write_with_pypaimon(rows_of(4))
    assert cli.load(2, 5, job="daily") == (1, 1)
    assert status(cli) == (7, 7)
    cli.assert_tasks(1, 2, 3, 4, 5)


def test_a_copy_cannot_commit_into_the_original(disk_cli: Command, tmp_path: Path):
    disk_cli.load(1)
    disk_cli.run("coordinator register")
    (tmp_path / "link").symlink_to(disk_cli.place.warehouse)
    replace(disk_cli, place=Place(f"{tmp_path}/link/../link")).load(2)

    copy = replace(disk_cli, place=Place(str(tmp_path / "copy")))
    shutil.copytree(disk_cli.place.warehouse, copy.place.warehouse)
    assert "--force" in copy.fail("load", copy.task(3))["message"]
    copy.run("coordinator release", "--force")
    copy.load(3)
    disk_cli.load(4)
    copy.assert_tasks(1, 2, 3)
    disk_cli.assert_tasks(1, 2, 4)


def test_a_commit_by_pypaimon_is_reported_as_a_fork(disk_cli: Command, tmp_path: Path):
    disk_cli.run("load", disk_cli.task(1), "--coordinator", f"sqlite:{tmp_path}/commits.db")
    disk_cli.place.write_with_pypaimon(rows_of(2))
    for command in (["scan"], ["history"], ["load", disk_cli.task(3)], ["check"]):
        found, stdout, _ = disk_cli.start(*command).output()
        assert (found, "forked" in stdout) == (1, True), stdout
    disk_cli.run("coordinator release", "--force")
    disk_cli.assert_tasks(1, 2)


def test_racing_merges_insert_a_key_once_before_any_backfill(disk_cli: Command, tmp_path: Path):
    cli = disk_cli
    cli.create("--coordinator", f"sqlite:{tmp_path}/commits.db", "--backfill-batch", 100)
    cli.load(1)
    sources = [cli.save(f"source-{task}", rows_of(1, 2, task)) for task in (3, 4, 5)]
    merges = [cli.start("merge", it, "--on", "id", "--job", it.stem) for it in sources]
    assert sorted(merge.finish()["num_inserted"] for merge in merges) == [2, 2, 4]
    assert cli.run("merge", sources[0], "--on", "id", "--job", "source-3")["snapshot_id"] is None
    assert status(cli) == (5, 1)
    cli.run("coordinator backfill")
    cli.assert_tasks(1, 2, 3, 4, 5)
