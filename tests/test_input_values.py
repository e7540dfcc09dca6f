"""Values reach the table as the file's writer meant them: Parquet's oddities, and dumps."""

import datetime as dt
import json
import uuid

import pyarrow as pa
import pytest
from workspace import Workspace

both_formats = pytest.mark.parametrize("format", ["paimon", "delta"])
AS_SPARK = {"use_deprecated_int96_timestamps": True, "store_schema": False}
FAR = [dt.datetime(1, 1, 1), dt.datetime(9999, 12, 31, 23, 59, 59, 999999)]
MICROS = pa.timestamp("us")


@both_formats
def test_int96_keeps_far_dates_at_any_depth(work: Workspace, format: str) -> None:
    def rows(first: int, moments: list[dt.datetime]) -> pa.Table:
        return pa.table(
            {
                "id": [first, first + 1],
                "at": pa.array(moments, MICROS),
                "list": pa.array([moments, None], pa.list_(MICROS)),
                "row": pa.array([{"n": 1, "at": it} for it in moments]),
                "map": pa.array([[("k", it)] for it in moments], pa.map_(pa.string(), MICROS)),
            }
        )

    near, far = rows(0, [dt.datetime(2025, 1, 2)] * 2), rows(2, FAR)
    work.save("in/near.parquet", near, **AS_SPARK)
    work.save("in/far.parquet", far, **AS_SPARK, row_group_size=1)
    work.load("in", "--format", format)
    assert work.scan().to_pylist() == near.to_pylist() + far.to_pylist()


def test_int96_keeps_nanoseconds(work: Workspace) -> None:
    work.save("a.parquet", pa.table({"at": pa.array([1001], pa.timestamp("ns"))}), **AS_SPARK)
    work.load("a.parquet")
    assert work.scan()["at"].cast(pa.int64()).to_pylist() == [1001]


def test_int96_fills_a_column_of_instants(work: Workspace) -> None:
    work.save("a.parquet", pa.table({"at": pa.array(FAR, MICROS)}), **AS_SPARK)
    work.load("a.parquet", "--schema", "at TIMESTAMP(6) WITH LOCAL TIME ZONE")
    assert work.scan()["at"].cast(MICROS).to_pylist() == FAR


def test_sparks_julian_days_are_refused(work: Workspace) -> None:
    marker = {"org.apache.spark.legacyDateTime": ""}
    work.save("new.parquet", pa.table({"day": [dt.date(1582, 10, 15)]}, metadata=marker))
    work.save("old.parquet", pa.table({"day": [dt.date(1582, 10, 14)]}, metadata=marker))
    work.load("new.parquet")
    assert "Julian" in work.fail("load", "t", "old.parquet")


@pytest.mark.parametrize("stated", [0, 2, 60])
def test_row_groups_count_and_not_the_footers_total(work: Workspace, stated: int) -> None:
    path = work.save("a.parquet", pa.table({"n": range(37)}), row_group_size=10)
    # In Thrift's compact form, the total is an i64 field right before the list of row groups.
    whole, total = path.read_bytes(), bytes([0x16, 37 * 2, 0x19])
    assert whole.count(total) == 1
    path.write_bytes(whole.replace(total, bytes([0x16, stated * 2, 0x19])))
    work.load("a.parquet")
    assert work.columns() == {"n": list(range(37))}


@both_formats
def test_nanosecond_days_partition_a_table(work: Workspace, format: str) -> None:
    days = [dt.datetime(2025, 1, 2), dt.datetime(2025, 1, 3)]
    work.save("a.parquet", pa.table({"day": pa.array(days, pa.timestamp("ns")), "n": [1, 2]}))
    work.save("b.parquet", pa.table({"day": pa.array([1], pa.timestamp("ns")), "n": [3]}))
    flags = ("--partition-by", "day", "--format", format)
    assert "more precise" in work.fail("load", "t", "b.parquet", *flags)
    work.load("a.parquet", *flags)
    assert work.columns() == {"day": days, "n": [1, 2]}


def test_a_binary_column_takes_a_spelled_uuid(work: Workspace) -> None:
    value = uuid.UUID(int=2**100 + 7)
    work.load(work.save("a.csv", f"id\n{value}\n"), "--schema", "id BYTES")
    assert work.columns() == {"id": [value.bytes]}


TEXTS = ['"Blue" days', "a\tb", "a\r\nb", "C:\\new", "\\N", None, "", "NA", " padded ", "é\\"]


def dump(line_end: str, tab: str, carriage_return: str) -> str:
    def cell(text: str | None) -> str:
        if text is None:
            return "\\N"
        text = text.replace("\\", "\\\\").replace("\n", line_end)
        return text.replace("\t", tab).replace("\r", carriage_return)

    return "".join(f"{index}\t{cell(text)}\n" for index, text in enumerate(TEXTS))


@pytest.mark.parametrize(
    "content",
    [dump("\\n", "\\t", "\\r") + "\\.\n", dump("\\\n", "\\\t", "\r")],
    ids=["postgresql", "mysql"],
)
def test_dumps_keep_every_character(work: Workspace, content: str) -> None:
    work.save("a.txt", content)
    work.load("a.txt", "--no-header", "--quote", "", "--escapes", "all")
    assert work.columns() == {"column_1": list(range(len(TEXTS))), "column_2": TEXTS}


def test_quotes_may_be_escaped_or_another_character(work: Workspace) -> None:
    work.save("a.csv", 'id,v\n1,"say \\"hi\\", \\\\"\n2,C:\\new\n3,"D:\\top"\n')
    assert "--escapes quotes" in work.fail("load", "t", "a.csv")
    work.load("a.csv", "--escapes", "quotes")
    work.load(work.save("b.csv", "id,v\n4,'it''s, \"so\"'\n"), "--quote", "'")
    assert work.columns()["v"] == ['say "hi", \\', "C:\\new", "D:\\top", 'it\'s, "so"']


@pytest.mark.parametrize(
    ("rows", "flag"),
    [
        ('1\t"Blue" days\n', "--quote ''"),
        ('1\t"Blue\n2\tred\n3\tsky"\n', "--quote ''"),
        ("1\ta\\tb\n2\t\\N\n", "--escapes all"),
    ],
)
def test_a_dump_is_not_taken_for_csv(work: Workspace, rows: str, flag: str) -> None:
    assert flag in work.fail("load", "t", work.save("a.tsv", rows), "--no-header")


def test_doubtful_quotes_and_backslashes_are_noted(work: Workspace) -> None:
    work.load(work.save("a.tsv", 'id\tv\n1\t"Blue"\n2\t5" disk\n3\ta\\tb\n'))
    assert "--quote ''" in work.notes
    assert "--escapes all" in work.notes
    work.load(work.save("b.tsv", 'id\tv\n4\t"two\nlines"\n5\tC:\\Users\\tom\n'))
    assert work.notes == ""


def test_flags_without_an_effect_are_noted(work: Workspace) -> None:
    work.run("create", "t", "--schema", "n BIGINT", "--delimiter", ";")
    assert "--delimiter has no effect" in work.notes
    work.load(work.save("a.parquet", pa.table({"n": [1]})), "--null", "1", "--no-header")
    assert "--null has no effect" in work.notes
    assert "--no-header has no effect" in work.notes
    work.run("merge", "t", work.save("a.json", json.dumps({"n": 2})), "--on", "n", "--skip-rows", 1)
    assert "--skip-rows has no effect" in work.notes
    work.load(work.save("a.csv", "\ufeffn\n3\n"), "--encoding", "windows-1250")
    assert "--encoding has no effect" in work.notes
    assert work.columns() == {"n": [1, 2, 3]}


@pytest.mark.parametrize("row", [["Smith, John"], ["x", "{1,2,3}"], ['{"a": 1}', "x, y"]])
def test_the_commas_in_a_dump_are_text(work: Workspace, row: list[str]) -> None:
    work.save("dump", ("\t".join(row) + "\n") * 3)
    work.load("dump", "--escapes", "all", "--quote", "", "--no-header")
    assert list(work.columns().values()) == [[cell] * 3 for cell in row]


def test_an_option_that_is_only_stored_is_pointed_out_once(work: Workspace) -> None:
    work.save("a.csv", "day,n\n1,2\n")
    work.load("a.csv", "--option", "partition_by=day")
    assert work.notes.count('warning: the option "partition_by" is only stored') == 1
