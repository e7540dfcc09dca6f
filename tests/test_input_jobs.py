"""A job loads each file once, however its path is spelled, and tells equal files apart."""

import gzip
import itertools
import shutil

import deltalake
import pyarrow as pa
import pytest
from workspace import Workspace

ROW = "n\n1\n"
JOB = ("--job", "j")
SPELLINGS = [
    ("in",),
    ("./in/2026/",),
    ("in/2026/a.csv",),
    ("in/../in/2026/a.csv", "--root", "."),
    ("link.csv",),
    ("linked",),
]


def save_with_links(work: Workspace) -> None:
    work.path("link.csv").symlink_to(work.save("in/2026/a.csv", ROW))
    work.path("linked").symlink_to("in")


def forget_claims(work: Workspace) -> None:
    """Leaves the job as release 0.1.0 stored it, with receipts alone."""
    shutil.rmtree(work.path("t/_lakelatch/claims"))


def pack(work: Workspace, name: str) -> None:
    work.save(f"{name}.gz", gzip.compress(work.path(name).read_bytes()))


@pytest.mark.parametrize("first", SPELLINGS)
def test_a_file_is_known_under_any_spelling(work: Workspace, first: tuple[str, ...]) -> None:
    save_with_links(work)
    assert work.load(*first, *JOB) == (1, 0)
    for spelling in SPELLINGS:
        assert work.load(*spelling, *JOB) == (0, 1)
    work.save("in/2026/a.csv", "n\n2\n")
    for spelling in SPELLINGS:
        result = work.run("load", "t", *spelling, *JOB, status=1)
        assert result["error"]["kind"] == "content_changed"
    assert work.columns() == {"n": [1]}


def test_a_file_is_known_once_it_is_gzipped_or_moved(work: Workspace) -> None:
    path = work.save("in/a.csv", ROW)
    work.load("in", *JOB)
    pack(work, "in/a.csv")
    assert work.load("in", *JOB) == (0, 1)
    path.rename(work.path("done/renamed.csv"))
    assert work.load("in", *JOB) == (0, 1)
    work.path("in/a.csv.gz").unlink()
    assert work.load("done", *JOB) == (0, 1)


@pytest.mark.parametrize("spelling", ["in/{}/x.csv", "in/{}"])
def test_equal_files_from_two_folders_are_both_loaded(work: Workspace, spelling: str) -> None:
    for folder in "abc":
        work.save(f"in/{folder}/x.csv", ROW)
    for expected in [(1, 0), (0, 1)]:
        for folder in "ab":
            assert work.load(spelling.format(folder), "--root", "in", *JOB) == expected
    assert work.load("in", *JOB) == (1, 2)
    assert work.columns() == {"n": [1, 1, 1]}


def test_a_file_whose_name_another_took_is_loaded_with_its_folder(work: Workspace) -> None:
    for path in ("in/x.csv", "in/a/x.csv", "in/b/x.csv"):
        work.save(path, ROW)
    assert work.load("in/a/x.csv", *JOB) == (1, 0)
    assert work.load("in", *JOB) == (2, 1)


def test_a_retry_from_a_fresh_copy_is_a_replay(work: Workspace) -> None:
    for copy, expected in [("one", (1, 0)), ("two", (0, 1))]:
        work.save(f"{copy}/x.csv", ROW)
        assert work.load(copy, *JOB) == expected
    assert "pass --root" in work.notes
    assert work.load("one", "two", "--root", ".", *JOB) == (1, 1)


def test_each_partition_folder_is_loaded(work: Workspace) -> None:
    for day in (1, 2, 3):
        work.save(f"export/day={day}/part.csv", ROW)
    assert work.load("export/day=1", *JOB) == (1, 0)
    shutil.rmtree(work.path("export/day=1"))
    assert work.load(".", *JOB, within="export/day=2") == (1, 0)
    assert work.load("export/day=2", "export/day=3", *JOB) == (1, 1)
    assert work.load("export", *JOB) == (0, 2)
    assert sorted(work.columns()["day"]) == [1, 2, 3]


def test_the_same_arguments_replay_from_another_mount_point(work: Workspace) -> None:
    for mount, folder in itertools.product(["one", "two"], "abc"):
        work.save(f"{mount}/{folder}/x.csv", ROW)
    for mount, expected in [("one", (1, 0)), ("two", (0, 1))]:
        for folder in "ab":
            assert work.load(f"{folder}/x.csv", "--root", ".", *JOB, within=mount) == expected
    shutil.rmtree(work.path("one"))
    assert work.load("c/x.csv", "--root", ".", *JOB, within="two") == (1, 0)


def test_a_root_makes_copies_the_same_input(work: Workspace) -> None:
    for copy, expected in [("one", (1, 0)), ("two", (0, 1))]:
        work.save(f"{copy}/x.csv", ROW)
        assert work.load(copy, "--root", copy, *JOB) == expected


@pytest.mark.parametrize("format", ["paimon", "delta"])
def test_racing_runs_agree_on_every_file(work: Workspace, format: str) -> None:
    save_with_links(work)
    work.save("other/b.csv", ROW)
    work.run("create", "t", "--like", "in", "--format", format)
    spellings = [*SPELLINGS, ("other",), ("other/b.csv",)]
    racers = [work.start("load", "t", *spelling, *JOB) for spelling in spellings]
    assert sum(work.finish(racer)["committed"] for racer in racers) == 2
    assert work.columns() == {"n": [1, 1]}


@pytest.mark.parametrize(("first", "second"), list(itertools.product(SPELLINGS[:3], SPELLINGS)))
def test_receipts_of_the_first_release_replay(work: Workspace, first: tuple, second: tuple) -> None:
    save_with_links(work)
    work.load(*first, *JOB)
    forget_claims(work)
    assert work.load(*second, *JOB) == (0, 1)


def test_an_old_receipt_that_fits_two_files_is_not_guessed_at(work: Workspace) -> None:
    for folder in "ab":
        work.save(f"in/{folder}/x.csv", ROW)
    work.load("in/a/x.csv", *JOB)
    forget_claims(work)
    assert "give both files" in work.fail("load", "t", "in/b/x.csv", "--root", "in", *JOB)
    assert work.load("in", *JOB) == (1, 1)


def test_an_old_receipt_of_a_partition_folder_replays(work: Workspace) -> None:
    work.save("export/day=1/part.csv", ROW)
    work.load("export/day=1", "--root", "export/day=1", "--no-folder-columns", *JOB)
    forget_claims(work)
    assert work.load("export/day=1", *JOB) == (0, 1)


def test_old_receipts_of_a_tables_files_replay_while_they_are_live(work: Workspace) -> None:
    deltalake.write_deltalake(work.path("old"), pa.table({"n": [1]}))
    shutil.copytree(work.path("old"), work.path("raw"), ignore=shutil.ignore_patterns("_delta_log"))
    work.load("raw", *JOB)
    forget_claims(work)
    assert work.load("old", *JOB) == (0, 1)
    deltalake.write_deltalake(work.path("old"), pa.table({"n": [2]}), mode="overwrite")
    assert "not its live rows" in work.fail("load", "t", "old", *JOB)


def test_a_failed_load_reports_each_file(work: Workspace) -> None:
    work.load(work.save("in/a.csv", ROW), *JOB)
    for name, content in {"b": "n\n2\n", "c": "n\nthree\n", "d": "n\n"}.items():
        work.save(f"in/{name}.csv", content)
    for mode, states in [
        ("two-phase", ["skipped", "skipped", "failed", "skipped"]),
        ("incremental", ["replayed", "committed", "failed", "empty"]),
    ]:
        tasks = work.run("load", "t", "in", *JOB, "--commit", mode, status=1)["tasks"]
        assert [task["state"] for task in tasks] == states
        assert tasks[0]["snapshot_id"] == 1
        assert "three" in tasks[2]["error"]["message"]
    job = work.run("jobs", "t", "j")["jobs"][0]
    assert (job["state"], job["missing"]) == ("incomplete", ["c.csv"])
    work.save("in/c.csv", "n\n3\n")
    assert work.load("in", *JOB) == (1, 2)
    assert work.run("jobs", "t", "j")["jobs"][0]["state"] == "committed"


def test_a_load_replays_while_its_own_receipts_remain(work: Workspace) -> None:
    work.run("create", "t", "--schema", "n BIGINT")
    assert work.load(work.save("in/empty.csv", "n\n"), *JOB) == (0, 0)
    work.load(work.save("other.csv", ROW))
    work.load(work.save("in/a.csv", ROW), *JOB)
    work.run("expire", "t", "--keep", "1", "--forget-receipts")
    assert work.load("in", *JOB) == (0, 1)
    work.save("in/b.csv", ROW)
    assert work.run("load", "t", "in", *JOB, status=3)["error"]["kind"] == "evidence_missing"


def test_a_root_tells_apart_one_path_from_two_working_folders(work: Workspace) -> None:
    for month in ("jan", "feb"):
        work.save(f"{month}/in/x.csv", ROW)
    for expected in [(1, 0), (0, 1)]:
        for month in ("jan", "feb"):
            assert work.load("in", "--root", work.folder, *JOB, within=month) == expected


def test_a_file_that_is_moved_and_later_gzipped_stays_known(work: Workspace) -> None:
    work.save("in/new/x.csv", ROW)
    assert work.load("in", *JOB) == (1, 0)
    work.path("in/new/x.csv").rename(work.path("in/done/x.csv"))
    assert work.load("in", *JOB) == (0, 1)
    pack(work, "in/done/x.csv")
    work.path("in/done/x.csv").unlink()
    assert work.load("in", *JOB) == (0, 1)


def test_a_bad_file_holds_back_no_other_while_the_table_evolves(work):
    poll = ["load", "t", "in", "--job", "j", "--commit", "incremental", "--evolve"]
    work.save("in/a.csv", "id,v\n1,a\n")
    work.run(*poll)
    work.save("in/bad.csv", 'id,v\n2,"b\n')
    work.save("in/c.csv", "id,v,w\n3,c,x\n")
    states = [task["state"] for task in work.run(*poll, status=1)["tasks"]]
    assert states == ["replayed", "failed", "committed"]
    assert work.columns() == {"id": [1, 3], "v": ["a", "c"], "w": [None, "x"]}
