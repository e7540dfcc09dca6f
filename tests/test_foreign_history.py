"""Exactly once, while another tool commits, expires and rolls back between our calls."""

import pytest

from command import Command, rows_of


def test_replays_are_recognised_across_commits_of_pypaimon(cli: Command) -> None:
    cli.create()
    assert cli.load(1, job="daily") == (1, 0)
    cli.place.write_with_pypaimon(rows_of(2))
    assert cli.load(1, 3, job="daily") == (1, 1)
    cli.place.write_with_pypaimon(rows_of(4))
    cli.place.write_with_pypaimon(rows_of(5))
    assert cli.load(1, 3, job="daily") == (0, 2)
    cli.run("expire", "--keep", 1)
    assert cli.load(1, 3, job="daily") == (0, 2)
    cli.assert_tasks(1, 2, 3, 4, 5)


def test_one_stamp_is_enough_after_a_foreign_expiry(cli: Command) -> None:
    cli.load(1, job="daily")
    cli.load(2)
    cli.place.write_with_pypaimon(rows_of(3))
    cli.place.delete_snapshots_below(2)
    assert cli.load(1, job="daily") == (0, 1)
    cli.assert_tasks(1, 2, 3)


def test_a_job_fails_closed_without_any_stamp_until_it_is_reset(cli: Command) -> None:
    cli.load(1, job="daily")
    cli.place.write_with_pypaimon(rows_of(2))
    cli.place.delete_snapshots_below(2)
    for task in (1, 3):
        error = cli.fail("load", cli.task(task), "--job", "daily", status=3)
        assert error["kind"] == "evidence_missing"
        assert "--reset" in error["message"]
    assert cli.load(4, job="another") == (1, 0)
    cli.fail("load", cli.task(1), "--job", "daily", status=3)
    cli.assert_tasks(1, 2, 4)

    cli.run("jobs", "--reset", "daily")
    assert cli.load(3, job="daily") == (1, 0)
    assert cli.load(3, job="daily") == (0, 1)
    cli.assert_tasks(1, 2, 3, 4)


@pytest.mark.parametrize("head", [4, 6])
@pytest.mark.parametrize("expirer", ["lakelatch", "java"])
@pytest.mark.parametrize("reuser", ["lakelatch", "pypaimon"])
def test_a_task_is_never_doubled_by_a_rollback_that_reuses_ids(
    disk_cli: Command, reuser: str, expirer: str, head: int
) -> None:
    cli, place = disk_cli, disk_cli.place
    for task in (1, 2, 3):
        cli.load(task)
    # A task without rows commits nothing, so this only pins the job's bound at snapshot 3.
    assert cli.run("load", cli.save("empty", rows_of()), "--job", "daily")["snapshot_id"] is None
    place.pypaimon().rollback_to(1)

    # A commit now would take id 2, below the bound, where no retry would look for it.
    attempt = ["load", cli.task(99), "--job", "daily"]
    assert cli.fail(*attempt)["kind"] == "history_changed"
    assert place.snapshot_ids() == [1]

    others = range(12, 11 + head)
    for task in others:
        if reuser == "pypaimon":
            place.write_with_pypaimon(rows_of(task))
        else:
            cli.load(task)
    assert place.snapshot_ids()[-1] == head
    if expirer == "java":
        place.delete_snapshots_below(head)
    else:
        cli.run("expire", "--keep", 1)

    if (reuser, expirer) == ("pypaimon", "java") and head > 4:
        # Snapshots above the bound are gone with no stamp to vouch for them.
        assert cli.fail(*attempt, status=3)["kind"] == "evidence_missing"
        cli.assert_tasks(1, *others)
    else:
        assert cli.load(99, job="daily") == (1, 0)
        assert cli.load(99, job="daily") == (0, 1)
        cli.assert_tasks(1, *others, 99)


def test_a_task_that_pypaimon_rolled_back_is_loaded_again(cli: Command) -> None:
    cli.load(1, job="daily")
    cli.load(1, 2, job="daily")
    cli.place.pypaimon().rollback_to(1)
    cli.place.write_with_pypaimon(rows_of(3))
    assert cli.load(1, 2, job="daily") == (1, 1)
    cli.assert_tasks(1, 2, 3)


def test_we_go_on_from_an_expired_tag_that_pypaimon_restored(cli: Command) -> None:
    cli.load(1, job="daily")
    cli.place.pypaimon().create_tag("good")
    cli.load(2, job="daily")
    cli.run("load", cli.task(3), "--overwrite")
    cli.run("expire", "--keep", 1)
    cli.place.pypaimon().rollback_to("good")
    assert cli.place.snapshot_ids() == [1]
    cli.assert_tasks(1)
    assert cli.load(1, 2, job="daily") == (1, 1)
    cli.run("expire", "--keep", 1)
    cli.run("clean", "--older-than", "0s")
    cli.assert_tasks(1, 2)
    cli.assert_only_live_files()


def test_replays_are_recognised_across_a_commit_of_paimon_rust(disk_cli: Command) -> None:
    cli = disk_cli
    cli.create()
    cli.load(1, job="daily")
    builder = cli.place.paimon_rust().new_batch_write_builder()
    writer = builder.new_write()
    writer.write_arrow(rows_of(2).to_batches()[0])
    builder.new_commit().commit(writer.prepare_commit())
    assert cli.load(1, 3, job="daily") == (1, 1)
    assert cli.run("compact")["snapshot_id"] == 4
    cli.run("expire", "--keep", 1)
    cli.assert_tasks(1, 2, 3)
    cli.assert_only_live_files()
