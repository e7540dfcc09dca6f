"""Input whose columns change, and input with bad rows."""

import pyarrow as pa
import pytest

each_format = pytest.mark.parametrize("format", ["paimon", "delta"])


def columns(work):
    return work.run("describe", "t")["columns"]


@each_format
def test_text_widens_a_column_only_for_a_value_that_needs_it(work, format):
    schema = "id INT, a INT, b INT, c DECIMAL(4, 1), d DATE"
    work.run("create", "t", "--schema", schema, "--format", format)
    work.save("1.csv", "id,a,b,c,d,later\n2000000000,1.0,1,1.5,2026-03-01,\n")
    work.load("1.csv", "--evolve", "--job", "j")
    assert ", ".join(columns(work)) == schema
    work.save("2.csv", "id,a,b,c,d,later\n3000000000,1,0.5,12345.25,2026-03-01 12:00:00,7\n")
    assert "--evolve" in work.fail("load", "t", "2.csv")
    assert work.load("1.csv", "2.csv", "--evolve", "--job", "j") == (1, 1)
    assert ", ".join(columns(work)) == (
        "id BIGINT, a INT, b DOUBLE, c DECIMAL(7, 2), d TIMESTAMP(6), later BIGINT"
    )
    assert work.columns()["b"] == [1, 0.5]


def test_values_that_fit_widen_nothing(work):
    schema = "i INT, n BIGINT, f FLOAT, d DATE, c DECIMAL(2, 2)"
    work.run("create", "t", "--schema", schema)
    work.save("in/1.csv", "i,n,f,d\n1,1,NaN,2026-03-01 00:00:00\n2,2,0.1234567,2026-03-02\n")
    work.save("in/2.parquet", pa.table({"i": [3], "n": [3]}))
    work.save("in/3.jsonl", '{"i": 4, "c": 0.2500, "note": null}\n')
    work.load("in", "--evolve")
    assert ", ".join(columns(work)) == schema
    assert "--decimal" in work.fail("load", "t", work.save("5.csv", "i;n\n1.500;1\n"), "--evolve")
    assert ", ".join(columns(work)) == schema
    work.load(work.save("4.csv", "i,f\n5,16777217\n"), "--evolve")
    assert columns(work)[2] == "f DOUBLE"
    assert work.columns()["i"] == [1, 2, 3, 4, 5]
    assert work.columns()["f"][4] == 16777217


@pytest.mark.parametrize("file", [("1.csv", "id,x\n1,None\n"), ("1.json", '{"id":1,"x":"None"}')])
def test_a_new_column_keeps_words_that_are_null_only_among_numbers(work, file):
    work.run("create", "t", "--schema", "id INT")
    work.load(work.save(*file), "--evolve")
    assert work.columns() == {"id": [1], "x": ["None"]}


@each_format
@pytest.mark.parametrize("is_altered", [False, True])
def test_text_is_replayed_after_its_float_column_was_widened(work, format, is_altered):
    work.run("create", "t", "--schema", "id INT, f FLOAT", "--format", format)
    first, second = work.save("1.csv", "id,f\n1,0.1\n"), work.save("2.csv", "id,f\n2,0.123456789\n")
    work.load(first, "--job", "a")
    if is_altered:
        work.run("alter", "t", "--widen", "f DOUBLE")
    work.load(second, "--evolve", "--job", "b")
    assert work.load(first, "--job", "a") == (0, 1)
    assert work.load(second, "--job", "b") == (0, 1)
    assert "other content" in work.fail(
        "load", "t", work.save(first, "id,f\n1,0.2\n"), "--job", "a"
    )


@pytest.mark.parametrize("at", [0, 2])
@pytest.mark.parametrize(
    ("type", "good", "bad", "flag"),
    [
        ("DOUBLE", "1.234", '"2,5"', "--decimal"),
        ("DATE", "01.02.2024", "01.31.2024", "--date-order"),
    ],
)
def test_a_bad_row_does_not_decide_how_the_good_ones_are_read(work, type, good, bad, flag, at):
    work.run("create", "t", "--schema", f"id INT, x {type}")
    rows = [f"{good},1", f"{good},2"]
    rows.insert(at, f"{bad},oops")
    file = work.save("1.csv", "\n".join(["x,id", *rows]))
    assert flag in work.fail("load", "t", file, "--rejects", "bad")


@pytest.mark.parametrize(
    ("schema", "text", "flag"),
    [
        # The table refuses the only row that shows the order.
        (
            "a VARCHAR(2), b DATE",
            "a,b\nlong,25/12/2024\nab,01/02/2024\n",
            "--date-order=month-first",
        ),
        # A bad row hides what another column shows, or is all that shows it.
        ("a DOUBLE, b DOUBLE", "a\tb\n1.234\t1,5\n2.345\t2,5\n7\tfree\n", "--decimal=comma"),
        ("a DOUBLE, b DOUBLE", "a\tb\n1.234\t1,5\n2.345\t2,5\nx\t2.5\n", "--decimal=comma"),
        ("a DOUBLE, b DOUBLE", "a\tb\n1.234\t1\n2.345\t2\nx\t1,5\n", "--decimal=point"),
        (
            "a DATE, b DATE",
            "a,b\n01/02/2024,\n01/03/2024,\nx,25/12/2024\n",
            "--date-order=month-first",
        ),
        # One column has both spellings.
        ("a DOUBLE", 'a\n"3,5"\n2.5\n2.75\n1\n2\n', "--decimal=point"),
        ("a DOUBLE", 'a\n"1,5"\n1.234\n2.345\n2.5\n', "--decimal=point"),
        (
            "a INT, b DATE",
            "a,b\n1,01.02.2024\n2,01.25.2024\n3,01.03.2024\nx,25.01.2024\n",
            "--date-order=month-first",
        ),
        # The first value in doubt is in a bad row, or is bad only as another bad row has it read.
        ("a VARCHAR(2), b DOUBLE", "a\tb\nlong\t1.234\nab\t1,234\n", "--decimal=point"),
        ("a INT, b DECIMAL(5, 3)", 'a,b\n1,1.234\n2,2\n3,3\nx,"2,5"\n', "--decimal=point"),
        # A refused row would have a good one set aside.
        (
            "a VARCHAR(2), b DATE",
            "a,b\nlong,25/02/2024\nab,03/25/2024\ncd,\nef,\n",
            "--date-order=month-first",
        ),
        # Nothing shows it, and the row is not bad for that.
        ("a DATE", "a\n01/02/2024\n2024-01-05\n2024-01-06\n", "--date-order=month-first"),
    ],
)
def test_a_file_fails_if_its_good_rows_leave_a_value_in_doubt(work, schema, text, flag):
    work.run("create", "t", "--schema", schema)
    load = ["load", "t", work.save("1.csv", text), "--rejects", "bad"]
    assert flag.partition("=")[0] in work.fail(*load)
    assert (work.scan().num_rows, work.scan("bad").num_rows) == (0, 0)
    assert work.run(*load, flag)["rows"] > 0


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("id;x\n1;2,5\n2;1,234\n3;1.5\n4;3,5\n", [2.5, 1.234, 3.5]),
        ('[{"id":1,"x":"1,234"},{"id":"x","x":"1,5"},{"id":3,"x":"2,5"}]', [1.234, 2.5]),
        ("id,x\n1,1.234\n2,7\nx,2.5\n", [1.234, 7]),
        ("id,x\n,1.234\n2,7\n3,8\n", [7, 8]),
        ("id;x\n1;1.234\n2;2,5\nx;3,5\n", [1234, 2.5]),
    ],
)
def test_good_rows_settle_a_value_beside_bad_ones(work, text, expected):
    work.run("create", "t", "--schema", "id INT NOT NULL, x DOUBLE")
    assert work.run("load", "t", work.save("1.csv", text), "--rejects", "bad")["rejected"] == 1
    assert work.columns()["x"] == expected


def test_a_decimal_comma_is_noted_where_a_point_is_usual(work):
    work.load(work.save("1.csv", "id;x\n1;1.234\n2;3,5\n"))
    assert "decimal comma" not in work.notes
    work.load(work.save("2.csv", 'id,x\n3,1.234\n4,"3,5"\n'))
    assert 'read "x" with a decimal comma' in work.notes
    assert work.columns()["x"] == [1234, 3.5, 1234, 3.5]


def test_values_inside_a_cell_settle_each_other_beside_bad_rows(work):
    file = work.save("1.csv", 'id,xs\n1,"[""2,5""]"\n2,"[""1,234""]"\nx,\n')
    work.load(file, "--schema", "id INT, xs ARRAY<DOUBLE>", "--rejects", "bad")
    assert work.columns()["xs"] == [[2.5], [1.234]]


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        ("", ["--overwrite"]),
        ("Not Found\n", ["--overwrite"]),
        ("[]", ["--overwrite"]),
        ('<?xml version="1.0"?>\n<Error><Code>NoSuchKey</Code></Error>', []),
        ('{"message": "Forbidden"}', ["--evolve"]),
        ("<html>\n<p>Sorry</p>\n</html>\n", ["--evolve"]),
    ],
)
def test_a_failed_download_of_parquet_is_refused(work, text, flags):
    work.load(work.save("misnamed.parquet", "id,n\n1,2\n"))
    assert "named as Parquet" in work.fail("load", "t", work.save("a.parquet", text), *flags)
    assert work.columns() == {"id": [1], "n": [2]}


@each_format
@pytest.mark.parametrize("how", [["load", "--overwrite-where", "id = 1"], ["merge", "--on", "id"]])
@pytest.mark.parametrize(
    ("type", "old", "new"),
    [("FLOAT", 0.1, 0.123456789), ("INT", 1, 0.5), ("DATE", "2026-03-01", "2026-03-01 12:00")],
)
def test_a_merge_replays_after_its_column_was_widened(work, format, how, type, old, new):
    work.run("create", "t", "--schema", f"id INT, x {type}", "--format", format)
    command = [how[0], "t", work.save("1.csv", f"id,x\n1,{old}\n"), *how[1:], "--job", "a"]
    work.run(*command)
    work.load(work.save("2.csv", f"id,x\n2,{new}\n"), "--evolve")
    assert work.run(*command)["replayed"]
    work.save("1.csv", "id,x\n1,\n")
    assert "other content" in work.fail(*command)
    assert work.scan().num_rows == 2


def test_a_column_whose_type_is_known_is_not_inferred(work):
    work.run("create", "t", "--schema", "id INT, code STRING")
    file = work.save("1.csv", "id,code\n1,01/02/2024\n")
    work.run("merge", "t", file, "--on", "id")
    assert work.columns()["code"] == ["01/02/2024"]
    query = ["sql", "SELECT code FROM f", "--file", f"f={file}", "--file-schema", "f=code STRING"]
    assert work.run(*query)["rows"] == [{"code": "01/02/2024"}]


def test_zeros_and_exponents_widen_no_decimal(work):
    work.run("create", "t", "--schema", "x DECIMAL(5, 2)")
    work.load(work.save("1.csv", "x\n1000e-3\n0.001e3\n0e9\n100\n0.05\n"), "--evolve")
    assert columns(work) == ["x DECIMAL(5, 2)"]


def test_files_without_a_header_evolve_only_numbered_columns(work):
    flags = ["in", "--no-header", "--evolve", "--job", "j"]
    work.save("in/day=1/1.csv", "1,a\n")
    work.load(*flags)
    work.save("in/day=2/2.csv", "2,b,0.5\n")
    work.load(*flags)
    assert work.columns()["day"] == [1, 2]
    assert work.columns()["column_3"] == [None, 0.5]
    work.run("create", "named", "--schema", "id INT, name STRING")
    assert "add a header" in work.fail("load", "named", *flags)
    assert work.run("describe", "named")["columns"] == ["id INT", "name STRING"]


@pytest.mark.parametrize("words", [1, 200])
def test_bad_rows_do_not_hide_how_numbers_are_spelled(work, words):
    work.run("create", "t", "--schema", "id INT, x DOUBLE")
    flags = ["--rejects", "bad", "--max-rejects", "100%"]
    work.save("1.tsv", "id\tx\n1\t1.234\n" + "9\tfree\n" * words + "2\t1.234,5\n")
    assert work.run("load", "t", "1.tsv", *flags)["rejected"] == words
    assert work.columns()["x"] == [1234, 1234.5]


@pytest.mark.parametrize("key", ["STRING", "INT"])
@pytest.mark.parametrize("value", ['{"1": 1, "\\u0031": 2}', '[[1, 1], {"key": "1", "value": 2}]'])
def test_a_map_has_each_key_once(work, key, value):
    work.run("create", "t", "--schema", f"m MAP<{key}, INT>")
    assert "twice" in work.fail("load", "t", work.save("1.jsonl", f'{{"m": {value}}}\n'))


@each_format
def test_json_parquet_and_merges_evolve(work, format):
    work.load(work.save("1.jsonl", '{"id": 1, "o": {"a": 1}}\n'), "--format", format)
    work.load(work.save("2.jsonl", '{"id": 2, "o": {"b": "x", "c": null}}\n'), "--evolve")
    work.load(work.save("3.parquet", pa.table({"id": [3], "p": [True]})), "--evolve")
    work.run("merge", "t", work.save("4.csv", "id,m\n1,0.5\n"), "--on", "id", "--evolve")
    assert work.columns() == {
        "id": [1, 2, 3],
        "o": [{"a": 1, "b": None}, {"a": None, "b": "x"}, None],
        "p": [None, None, True],
        "m": [0.5, None, None],
    }


@each_format
@pytest.mark.parametrize("mode", ["two-phase", "incremental"])
def test_bad_rows_are_set_aside_once(work, format, mode):
    work.run("create", "t", "--schema", "id INT NOT NULL, x DOUBLE", "--format", format)
    work.save("in/a.csv", 'id,x\n1,"1,500"\nabc,2\n2,3,4\n3,"2,5"\n,1\n4,\n')
    work.save(
        "in/b.jsonl", '{"id": 5}\n{"id": 0,\n{"id": 6}\noops\n{"id": 7}\n{"id": [1]}\n{"id": 8}'
    )
    work.save("in/c.parquet", pa.table({"id": [9, 2**40, 10]}))
    start = work.run("load", "t", work.save("0.csv", "id\n99\n"))["snapshot_id"]
    flags = ["in", "--job", "j", "--rejects", "bad", "--commit", mode]
    assert work.run("load", "t", *flags)["rejected"] == 7
    assert work.load(*flags) == (0, 3)
    assert work.columns()["id"] == [1, 3, 4, 5, 6, 7, 8, 9, 10, 99]
    assert work.columns()["x"][:2] == [1.5, 2.5]
    bad = work.scan("bad").sort_by([("file", "ascending"), ("line", "ascending")]).to_pylist()
    assert [(row["file"][3], row["line"], row["text"]) for row in bad] == [
        ("a", 3, "abc,2"),
        ("a", 4, "2,3,4"),
        ("a", 6, ",1"),
        ("b", 2, '{"id": 0,'),
        ("b", 4, "oops"),
        ("b", 6, '{"id": [1]}'),
        ("c", 2, '{"id":1099511627776}'),
    ]
    assert '"abc" is not a whole number' in bad[0]["reason"]
    # As after a crash between the two commits.
    work.run("rollback", "t", "--to", start)
    assert work.load(*flags) == (3, 0)
    assert work.scan("bad").num_rows == 7


def test_too_many_bad_rows_fail_the_file(work):
    work.run("create", "t", "--schema", "id INT")
    flags = [work.save("a.csv", "id\n1\n2\nx\n4\n"), "--rejects", "bad", "--max-rejects"]
    assert "1 bad row among 4" in work.fail("load", "t", *flags, "20%")
    assert (work.scan().num_rows, work.scan("bad").num_rows) == (0, 0)
    assert work.load(*flags, "0.25") == (1, 0)
    assert "the table that is loaded" in work.fail("load", "t", flags[0], "--rejects", "t")


def test_add_files_adds_only_the_new(work):
    work.run("create", "t", "--schema", "id BIGINT, day INT", "--partition-by", "day")
    for day in (1, 2):
        work.save(f"in/day={day}/a.parquet", pa.table({"id": [day * 10]}))
        done = work.run("add-files", "t", "in", "--job", "j")
        assert (done["committed"], done["replayed"]) == (1, day - 1)
    assert "added it already" in work.fail("add-files", "t", "in")
    assert work.columns() == {"id": [10, 20], "day": [1, 2]}
    work.path("in").rename(work.path("moved"))
    work.run("alter", "t", "--widen", "id DECIMAL(22, 2)")
    assert work.run("add-files", "t", "moved", "--job", "j")["replayed"] == 2
    assert work.load("moved", "--job", "j") == (0, 2)


def test_a_bad_row_that_is_added_to_a_loaded_file_is_reported(work):
    flags = ["a.csv", "--job", "j", "--schema", "id INT", "--rejects", "bad", "--skip-committed"]
    work.save("a.csv", "id\n1\n2\n")
    work.load(*flags)
    work.save("a.csv", "id\n1\n2\nx\n")
    assert "other bad rows" in work.fail("load", "t", *flags)


def test_json_is_cut_into_rows_only_where_that_is_sure(work):
    nested = '{"id":1,"xs":[\n{"id":7},\n{"id":8}\n]}\n'
    work.load(work.save("a.json", nested), "--rejects", "bad")
    work.load(work.save("b.json", ' {"id":2}\r {"id":\r {"id":3}\r {"id":4}'), "--rejects", "bad")
    broken = work.save("c.json", nested.replace("]}", "],,}"))
    assert "not valid JSON" in work.fail("load", "t", broken, "--rejects", "bad")
    assert (work.columns()["id"], work.columns("bad")["line"]) == ([1, 2, 3, 4], [2])


def test_a_statements_file_takes_the_types_that_are_given(work):
    file = work.save("day=7/1.csv", "id,Name\n1,1.50\n2,2\n")
    query = ["sql", "SELECT * FROM f ORDER BY id", "--file", "f=.", "--file-schema"]
    rows = work.run(*query, "f=name STRING")["rows"]
    assert rows == [{"id": 1, "name": "1.50", "day": 7}, {"id": 2, "name": "2", "day": 7}]
    assert 'has only ["id", "Name", "day"]' in work.fail(*query, "f=note STRING")
    assert "is not a whole number" in work.fail(*query, "f=name INT")
    work.run(*query, f"{file}=name STRING", status=2)


def test_given_types_hold_for_folders_and_for_what_json_leaves_out(work):
    work.run("create", "t", "--schema", "id INT, place STRING, note STRING")
    work.save("in/zip=7/1.jsonl", '{"id": 1}\n')
    flags = ["--table", "t=t", "--file", "f=in", "--file-schema", "f=zip STRING, note STRING"]
    work.run("sql", "INSERT INTO t SELECT * FROM f", *flags)
    assert work.columns() == {"id": [1], "place": ["7"], "note": [None]}
