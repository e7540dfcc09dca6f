"""Every command, on local disk and on MinIO, with each format's own readers as the judges."""

import json
import signal
from pathlib import Path

import lakelatch
import pyarrow as pa
import pytest
from pypaimon.manifest.manifest_list_manager import ManifestListManager

from command import Command, assert_same, rows_of
from harness import EVERYWHERE, PATIENCE_S, wait_until


@EVERYWHERE
def test_a_job_that_runs_twice_loads_once(cli: Command) -> None:
    arguments = [cli.task(1), cli.task(2), "--job", "daily", "--partition-by", "part"]
    first, second = cli.run("load", *arguments), cli.run("load", *arguments)
    assert (first["committed"], first["rows"], first["snapshot_id"]) == (2, 4, 1)
    assert (second["replayed"], second["rows"], second["snapshot_id"]) == (2, 0, None)
    assert cli.load(3, 2, 1, job="daily") == (1, 2)
    cli.assert_tasks(1, 2, 3)
    cli.assert_tasks(1, 2, snapshot=1)
    assert [snapshot["id"] for snapshot in cli.run("history")["snapshots"] if snapshot["id"]] == [
        2,
        1,
    ]
    assert [job["name"] for job in cli.run("jobs")["jobs"]] == ["daily"]


def test_merged_manifests_keep_every_file_and_every_delete(disk_cli: Command) -> None:
    cli = disk_cli
    cli.create()
    cli.load(1)
    cli.run("load", cli.task(2), "--overwrite")
    for task in range(3, 13):
        cli.load(task)
    table = cli.place.pypaimon()
    head = table.snapshot_manager().get_latest_snapshot()
    assert len(ManifestListManager(table).read_all(head)) < 8
    cli.assert_tasks(*range(2, 13))
    for read in cli.place.readers():
        assert_same(read(("part", "equal", [1])), rows_of(*range(2, 13), parts=(1,)))


@pytest.mark.parametrize(
    ("flags", "kept"),
    [
        (["--overwrite"], ()),
        (["--overwrite-written-partitions"], (0,)),
        (["--overwrite-partition", "part=1"], (0,)),
    ],
    ids=["table", "written", "named"],
)
@EVERYWHERE
def test_an_overwrite_happens_once(cli: Command, flags: list[str], kept: tuple[int, ...]) -> None:
    cli.create()
    cli.load(1, 2)
    new = rows_of(3, parts=(1,))
    overwrite = [cli.save("new", new), "--job", "replace", *flags]
    assert cli.run("load", *overwrite)["committed"] == 1
    cli.load(4)
    assert cli.run("load", *overwrite)["replayed"] == 1
    expected = pa.concat_tables([rows_of(1, 2, parts=kept), new, rows_of(4)])
    cli.assert_rows(expected)

    cli.run("expire", "--keep", 1)
    cli.assert_rows(expected)
    cli.assert_only_live_files()


@EVERYWHERE
def test_a_rollback_undoes_tasks_and_the_job_loads_them_again(cli: Command) -> None:
    cli.create()
    cli.load(1, job="daily")
    cli.load(1, 2, job="daily")
    assert cli.run("rollback", "--to", 1)["snapshot_id"] == 3
    cli.assert_tasks(1)
    cli.assert_tasks(1, 2, snapshot=2)
    assert cli.load(1, 2, job="daily") == (1, 1)
    cli.assert_tasks(1, 2)


@EVERYWHERE
def test_a_rollback_adds_deleted_files_again(cli: Command) -> None:
    cli.create()
    cli.load(1, 2)
    cli.run("load", cli.task(3), "--overwrite")
    cli.run("rollback", "--to", 1)
    cli.assert_tasks(1, 2)
    # Without a tag, Java's expiry of the overwrite would delete the files that are live again.
    is_paimon = cli.place.format == "paimon"
    assert not is_paimon or len(cli.place.pypaimon().list_tags()) == 1

    cli.place.append_elsewhere(rows_of(4))
    cli.assert_tasks(1, 2, 4)
    cli.load(5)
    cli.run("expire", "--keep", 1)
    cli.assert_tasks(1, 2, 4, 5)
    cli.assert_only_live_files()
    assert cli.place.files("tag") == []


@EVERYWHERE
def test_a_replay_is_recognised_after_its_files_are_compacted_away(cli: Command) -> None:
    cli.create()
    cli.load(1, 2, 3, job="daily")
    cli.place.append_elsewhere(rows_of(4))
    assert cli.run("compact")["snapshot_id"] == 3
    cli.assert_tasks(1, 2, 3, 4)
    cli.run("expire", "--keep", 1)
    assert len(cli.place.data_files()) == 2
    assert cli.load(1, 2, 3, job="daily") == (0, 3)
    cli.assert_tasks(1, 2, 3, 4)
    for read in cli.place.readers():
        assert_same(read(("id", "greaterOrEqual", [40])), rows_of(4))


@EVERYWHERE
def test_an_aborted_job_keeps_its_commits_and_resumes(cli: Command) -> None:
    cli.create()
    cli.load(1, job="daily")
    cli.run("abort", "daily")
    cli.run("clean", "--older-than", "0s")
    cli.assert_tasks(1)
    cli.place.append_elsewhere(rows_of(2))
    assert cli.load(1, 3, job="daily") == (1, 1)
    cli.assert_tasks(1, 2, 3)


@EVERYWHERE
def test_expiry_leaves_a_history_that_others_can_travel(cli: Command) -> None:
    cli.create()
    for task in range(1, 5):
        cli.load(task)
    before = cli.place.files()
    assert cli.run("expire", "--keep", 2, "--dry-run")["snapshots_deleted"] == 2
    assert cli.place.files() == before

    assert cli.run("expire", "--keep", 2)["snapshots_deleted"] == 2
    assert cli.place.snapshot_ids()[0] == 3
    if cli.place.format == "paimon":
        assert json.loads(cli.place.read_file("snapshot/EARLIEST")) == 3
        assert cli.place.pypaimon().snapshot_manager().try_get_earliest_snapshot().id == 3
    cli.assert_tasks(1, 2, 3, snapshot=3)
    cli.assert_tasks(1, 2, 3, 4)
    assert cli.fail("scan", "--snapshot", 2, "--to", cli.folder / "old.csv")["kind"] == (
        "snapshot_expired"
    )


@EVERYWHERE
def test_a_job_whose_receipts_were_forgotten_fails_closed(cli: Command) -> None:
    cli.load(1, job="daily")
    cli.load(2)
    cli.run("expire", "--keep", 1, "--forget-receipts")
    assert cli.fail("load", cli.task(1), "--job", "daily", status=3)["kind"] == "evidence_missing"
    cli.assert_tasks(1, 2)


@EVERYWHERE
def test_sixteen_processes_create_and_load_one_table(cli: Command) -> None:
    files = [cli.task(task) for task in range(32)]
    loads = [
        cli.start("load", *files[worker::16], "--job", worker, "--commit", "incremental")
        for worker in range(16)
    ]
    assert [load.finish()["committed"] for load in loads] == [2] * 16
    cli.assert_tasks(*range(32))


def test_compact_takes_partitions_and_a_dry_run(disk_cli: Command) -> None:
    cli = disk_cli
    cli.create()
    cli.load(1, 2)
    table = lakelatch.Table.open(cli.place.uri)
    assert table.compact(partitions={"part": 0}, dry_run=True) == lakelatch.Compacted(None, 2, 1)
    foreseen = {"snapshot_id": None, "files_replaced": 4, "files_written": 2, "dry_run": True}
    assert cli.run("compact", "--dry-run") == foreseen
    assert "among the partition" in cli.fail("compact", "--partition", "id=1")["message"]
    assert cli.run("compact", "--partition", "PART=1")["files_replaced"] == 2
    assert table.compact(partitions=[{"part": 0}, {"part": 1}]) == lakelatch.Compacted(3, 2, 1)
    cli.assert_tasks(1, 2)


def test_one_job_is_reported_as_among_all(disk_cli: Command) -> None:
    disk_cli.load(1, job="one")
    disk_cli.load(2, 3, job="two")
    table = lakelatch.Table.open(disk_cli.place.uri)
    assert [table.job_info(name) for name in ("one", "two", "three")] == [*table.jobs(), None]


def test_one_signal_ends_a_query_that_only_computes(work):
    query = work.start("sql", "SELECT sum(value) FROM generate_series(1, 100000000000000)")
    stat = Path(f"/proc/{query.pid}/stat")
    # After a second of processor time it is under way.
    wait_until(lambda: int(stat.read_text().split()[13]) > 100)
    query.terminate()
    try:
        query.communicate(timeout=PATIENCE_S)
    finally:
        query.kill()
    assert query.returncode in (1, -signal.SIGTERM)
