"""Input whose folders mean something: ``column=value`` folders, and whole tables."""

import datetime as dt
import glob

import deltalake
import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from workspace import Workspace

both_formats = pytest.mark.parametrize("format", ["paimon", "delta"])
DAYS = {"n": [10, 20], "day": [1, 2]}


def save_days(work: Workspace) -> None:
    work.save("export/day=1/part.csv", "n\n10\n")
    work.save("export/day=2/part.csv", "n\n20\n")


@both_formats
@pytest.mark.parametrize("writer", ["pyarrow", "duckdb"])
def test_folders_give_typed_columns(work: Workspace, format: str, writer: str) -> None:
    source = pa.table(
        {
            "n": [1, 2, 3],
            "year": [2024, -5, None],
            "day": [dt.date(2025, 1, 2), None, dt.date(1999, 12, 31)],
            "shop name": ["a b/c=%é+", None, "NA"],
            "zip": ["01234", "99999", "10"],
            "version": ["1.10", "1.1", "2"],
            "rate": [0.5, 2.0, 1.25],
            "open": [True, False, True],
            "at": [dt.datetime(2025, 1, 2, 13, 30)] * 3,
        }
    )
    keys = source.column_names[1:]
    if writer == "pyarrow":
        pq.write_to_dataset(source, work.path("export"), partition_cols=keys)
    else:
        quoted = ", ".join(f'"{key}"' for key in keys)
        duckdb.sql(
            f"COPY source TO '{work.path('export')}' (FORMAT parquet, PARTITION_BY ({quoted}))"
        )
    work.load("export", "--format", format)
    assert work.scan().to_pylist() == source.to_pylist()


def test_every_command_and_file_format_takes_them(work: Workspace) -> None:
    work.save("export/day=1/a.csv", "n\n10\n")
    work.save("export/day=2/a.jsonl", '{"n": 20}\n{"n": 21, "day": 2}\n')
    work.save("export/day=3/deeper/a.parquet", pa.table({"n": [30]}))
    expected = {"n": [10, 20, 21, 30], "day": [1, 2, 2, 3]}
    assert work.run("create", "t", "--like", "export")["schema"] == "n BIGINT, day BIGINT"
    work.run("merge", "t", "export", "--on", "n")
    assert work.columns() == expected
    rows = work.run("sql", "SELECT * FROM f ORDER BY n", "--file", "f=export")["rows"]
    assert pa.Table.from_pylist(rows).to_pydict() == expected
    work.run("create", "u", "--schema", "n INT, day STRING NOT NULL")
    work.run("load", "u", "export")
    assert work.columns("u")["day"] == ["1", "2", "2", "3"]


@pytest.mark.parametrize("command", [("load",), ("merge", "--on", "n")])
def test_a_file_without_a_header_skips_the_folders_column(work: Workspace, command: tuple) -> None:
    work.run("create", "t", "--schema", "n INT, day INT, m INT")
    work.save("day=7/a.csv", "1,2\n")
    work.save("day=8/a.csv", "3,8,4\n")
    for day in (7, 8):
        work.run(command[0], "t", f"day={day}", "--no-header", *command[1:])
    assert work.columns() == {"n": [1, 3], "day": [7, 8], "m": [2, 4]}


@both_formats
@pytest.mark.parametrize("spelling", ["export/day={}", "export/day={}/part.csv"])
def test_one_days_overwrite_keeps_the_others(work: Workspace, format: str, spelling: str) -> None:
    save_days(work)
    for day in (1, 2, 1):
        work.load(spelling.format(day), "--overwrite-written-partitions", "--format", format)
    work.load("part.csv", "--overwrite-written-partitions", within="export/day=2")
    assert work.columns() == DAYS


@pytest.mark.parametrize("schema", ["n BIGINT, day BIGINT", "n BIGINT"])
def test_one_day_does_not_replace_an_unpartitioned_table(work: Workspace, schema: str) -> None:
    save_days(work)
    work.load("export", "--schema", schema)
    message = work.fail("load", "t", "export/day=1", "--overwrite-written-partitions")
    assert "not partitioned" in message
    assert work.columns()["n"] == DAYS["n"]


def test_the_place_where_input_is_kept_adds_no_column(work: Workspace) -> None:
    path = work.save("run=5/export/day=1/a.csv", "n\n1\n")
    work.load(path.parent.parent)
    assert work.columns() == {"n": [1], "day": [1]}
    assert work.run("create", "u", "--like", path, "--no-folder-columns")["schema"] == "n BIGINT"


@pytest.mark.parametrize("command", [("load",), ("merge", "--on", "n")])
def test_a_table_without_the_column_takes_the_file(work: Workspace, command: tuple) -> None:
    save_days(work)
    work.run("create", "t", "--schema", "n BIGINT")
    work.run(command[0], "t", "export", *command[1:])
    assert work.notes.count('no column "day"') == 1
    assert work.columns() == {"n": [10, 20]}


def test_an_insert_gets_only_the_folder_columns_that_it_can_use(work: Workspace) -> None:
    save_days(work)
    work.run("create", "t", "--schema", "n BIGINT")
    flags = ("--table", "t=t", "--file", "f=export")
    work.run("sql", "INSERT INTO t SELECT * FROM f", *flags)
    assert 'no column "day"' in work.notes
    work.run("sql", "INSERT INTO t SELECT f.Day FROM f", *flags)
    assert work.columns() == {"n": [1, 2, 10, 20]}


def test_a_files_own_values_stand_and_a_difference_is_noted(work: Workspace) -> None:
    work.save("in/day=1/agrees.parquet", pa.table({"n": [1], "day": pa.array([1], pa.int32())}))
    work.save("in/day=2/differs.csv", "n,day\n2,9\n")
    work.load("in")
    assert "differs.csv" in work.notes
    assert "agrees" not in work.notes
    assert work.columns() == {"n": [1, 2], "day": [1, 9]}


def test_a_folder_that_does_not_fit_is_named(work: Workspace) -> None:
    work.run("create", "t", "--schema", "n INT, day DATE")
    work.save("day=soon/a.csv", "n\n1\n")
    assert 'folder\'s name, "soon" is not a date' in work.fail("load", "t", "day=soon")


def make_table(work: Workspace, format: str) -> None:
    """The table ``lake/old``, of which only some files are live."""
    work.save("first.csv", "n,day\n1,1\n20,2\n")
    work.save("second.csv", "n,day\n10,1\n")
    work.run("load", "lake/old", "first.csv", "--partition-by", "day", "--format", format)
    work.run("load", "lake/old", "second.csv", "--overwrite-written-partitions")


@both_formats
def test_a_table_gives_its_live_rows(work: Workspace, format: str) -> None:
    make_table(work, format)
    assert work.load("lake/old", "--job", "j") == (1, 0)
    assert work.load("lake", "--job", "j") == (0, 1)
    work.run("create", "u", "--like", "lake/old")
    work.run("merge", "u", "lake", "--on", "n")
    assert work.columns() == work.columns("u") == DAYS
    assert work.run("sql", "SELECT sum(n) AS n FROM f", "--file", "f=lake")["rows"] == [{"n": 30}]


def test_a_keyed_table_gives_each_keys_last_row(work: Workspace) -> None:
    for value in "ab":
        work.run("load", "old", work.save("a.csv", f"id,v\n1,{value}\n"), "--primary-key", "id")
    work.load("old")
    assert work.columns() == {"id": [1], "v": ["b"]}


@both_formats
def test_parts_of_a_table_are_refused(work: Workspace, format: str) -> None:
    make_table(work, format)
    files = glob.glob("lake/old/**/*.parquet", root_dir=work.folder, recursive=True)
    work.path("link.parquet").symlink_to(work.path(files[0]))
    for arguments in (["lake/old/day=1"], files, ["link.parquet"]):
        assert "give the table's folder" in work.fail("load", "t", *arguments)
    assert not work.path("t").exists()


def test_a_delta_table_of_another_tool_is_read(work: Workspace) -> None:
    deltalake.write_deltalake(work.path("old"), pa.table({"n": [10, 20, 30], "day": [1, 2, 2]}))
    deltalake.DeltaTable(work.path("old")).delete("n = 30")
    work.load("old")
    assert work.columns() == DAYS


@pytest.mark.parametrize(
    ("name", "marker"),
    [
        ("Iceberg", "metadata/v1.metadata.json"),
        ("Hudi", ".hoodie/hoodie.properties"),
        ("Lance", "_versions/1.manifest"),
        ("Spark Streaming", "_spark_metadata/0"),
    ],
)
def test_other_table_formats_are_refused(work: Workspace, name: str, marker: str) -> None:
    work.save(f"lake/old/{marker}", "{}")
    work.save("lake/old/data/a.parquet", pa.table({"n": [1]}))
    for argument in ("lake", "lake/old", "lake/old/data/a.parquet"):
        assert name in work.fail("load", "t", argument)


def test_what_is_passed_over_is_named(work: Workspace) -> None:
    work.save("in/a.csv", "n\n1\n")
    others = [str(work.save(f"in/{index}.xlsx", "").relative_to(work.folder)) for index in range(7)]
    for words in (
        ("create", "t", "--like", "in"),
        ("load", "t", "in"),
        ("merge", "t", "in", "--on", "n"),
        ("sql", "SELECT * FROM f", "--file", "f=in"),
    ):
        assert work.run(*words)["passed_over"] == others
        assert all(name in work.notes for name in others)


@pytest.mark.parametrize("through", ["dot", "link"])
def test_a_folder_gives_its_column_however_it_is_reached(work: Workspace, through: str) -> None:
    save_days(work)
    for day in (1, 2):
        work.path(f"link{day}").symlink_to(f"export/day={day}")
        argument, within = (".", f"export/day={day}") if through == "dot" else (f"link{day}", ".")
        work.load(argument, "--overwrite-written-partitions", within=within)
    assert work.columns() == DAYS


def test_one_days_subfolder_does_not_replace_an_unpartitioned_table(work: Workspace) -> None:
    work.save("day=1/raw/a.csv", "n\n10\n")
    work.save("day=2/raw/a.csv", "n\n20\n")
    work.load("day=1/raw")
    refusal = work.fail("load", "t", "day=2/raw", "--overwrite-written-partitions")
    assert "not partitioned" in refusal
    assert work.columns() == {"n": [10]}


def test_a_glob_does_not_take_in_uncommitted_files(work: Workspace) -> None:
    save_days(work)
    work.save("export/_temporary/0/day=1/part-0.csv", "n\n99\n")
    result = work.run("load", "t", "export/_temporary", "export/day=1", "export/day=2")
    assert (result["passed_over"], work.columns()) == (["export/_temporary"], DAYS)


def test_input_that_cannot_be_read_as_meant_is_refused_by_name(work: Workspace) -> None:
    work.save("hive/base_0000002/000000_0", "n\n2\n")
    work.save("hive/base_0000002/_orc_acid_version", "2")
    assert "Hive ACID" in work.fail("load", "t", "hive")
    save_days(work)
    assert "is a URL" in work.fail("load", "t", work.path("export").as_uri())
    work.load("export")
    assert "the table that is written" in work.fail("load", "t", "t")
