"""The package's calls, and the data that they take and give."""

import inspect
import pickle
import re
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal

import duckdb
import lakelatch
import lakelatch.ray
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from lakelatch import Receipt, Table
from samples import create, ids, rows

PEOPLE = pa.table({"id": [1, 2], "name": ["Zoë", None]})


class OnlyStream:
    def __init__(self, data):
        self.__arrow_c_stream__ = data.__arrow_c_stream__


class OnlyArray:
    def __init__(self, data):
        self.__arrow_c_array__ = data.__arrow_c_array__


@pytest.mark.parametrize(
    "convert",
    [
        pytest.param(lambda data: data, id="table"),
        pytest.param(lambda data: data.to_batches()[0], id="batch"),
        pytest.param(lambda data: data.to_reader(1), id="reader"),
        pytest.param(lambda data: (data.slice(at, 1) for at in range(2)), id="generator"),
        pytest.param(lambda data: [pl.from_arrow(data[:1]), data[1:].to_pandas()], id="list"),
        pytest.param(OnlyStream, id="stream"),
        pytest.param(lambda data: OnlyArray(data.to_batches()[0]), id="array"),
        pytest.param(pl.from_arrow, id="polars"),
        pytest.param(duckdb.from_arrow, id="duckdb"),
        pytest.param(lambda data: data.to_pandas().set_axis([7, 3]), id="pandas"),
        pytest.param(lambda data: data.to_pandas().rename_axis("row"), id="pandas-other-index"),
        pytest.param(lambda data: data.to_pandas().set_index("id"), id="pandas-column-index"),
    ],
)
def test_every_kind_of_input_arrives_unchanged(table, on_disk, convert):
    assert table.append(convert(PEOPLE)).rows == 2
    assert on_disk.read_with_pypaimon().to_pydict() == PEOPLE.to_pydict()


def test_nested_and_sliced_values_cross_both_ways(tmp_path):
    row = {"at": datetime(2026, 3, 1, tzinfo=timezone.utc), "on": date(2026, 3, 1)}
    row |= {"price": Decimal("1.50"), "tags": ["a", None], "point": {"x": 1.5}, "raw": b"\0"}
    data = pa.Table.from_pylist([row, {}, row])
    table = Table.create(tmp_path, data.schema)
    table.append(data[1:])
    table.append(pl.from_arrow(data)[1:])
    assert table.to_arrow().to_pylist() == data[1:].to_pylist() * 2


def test_a_column_of_nulls_from_polars_is_taken(table):
    table.append(pl.DataFrame({"id": [1], "name": [None]}))
    assert table.to_arrow().to_pylist() == [{"id": 1, "name": None}]


def test_other_libraries_read_a_table_and_a_scan(table):
    assert table.to_arrow() == pa.table(table) == table.schema.empty_table()
    table.append(PEOPLE)
    table.append(table)
    scan = table.scan(columns=["name"], snapshot=1)
    assert pa.table(scan) == scan.to_arrow() == PEOPLE.select(["name"])
    assert [batch.schema for batch in scan.to_batches()] == [scan.schema]
    assert pl.DataFrame(table)["id"].to_list() == [1, 2, 1, 2]
    people = table  # noqa: F841
    assert duckdb.sql("SELECT sum(id) FROM people").fetchall() == [(6,)]
    assert duckdb.sql("SELECT * FROM scan").fetchall() == [("Zoë",), (None,)]
    assert table.to_arrow(columns=[]).num_rows == 4


def broken(error):
    yield from rows(1).to_batches()
    raise error


def test_a_failing_stream_raises_its_own_error_and_commits_nothing(table, on_disk):
    def reader():
        return pa.RecordBatchReader.from_batches(rows().schema, broken(KeyError("the source")))

    for write in (table.append, lambda data: table.begin().write("a", data)):
        for data in (broken(KeyError("the source")), reader()):
            with pytest.raises(KeyError, match="the source"):
                write(data)
        with pytest.raises(lakelatch.InvalidInputError, match="the source"):
            write(OnlyStream(reader()))
    assert (table.history(), on_disk.data_files()) == ([], [])


def test_a_generator_runs_on_the_callers_thread(table):
    cursor = sqlite3.connect(":memory:").execute("VALUES (1), (2)")
    table.append(rows(id) for (id,) in cursor)
    assert ids(table) == [1, 2]


@pytest.mark.parametrize("data", [None, "text", {"id": [1]}, [1], [{"id": 1}]])
def test_what_is_not_arrow_is_refused(table, data):
    with pytest.raises(TypeError, match="give Arrow data"):
        table.append(data)


@pytest.mark.parametrize("data", [pa.chunked_array([[1]]), pa.array([1]), pl.Series([1])])
def test_a_lone_column_is_refused(table, data):
    with pytest.raises((TypeError, ValueError), match=r"(?i)struct"):
        table.append(data)


def test_text_that_is_not_utf8_is_refused(table):
    data = pa.table({"name": pa.array([b"\xff"]).view(pa.string())})
    for form in (data, data.to_reader()):
        with pytest.raises(lakelatch.InvalidInputError, match="UTF8"):
            table.append(form)


def test_a_job_commits_each_task_once(place):
    table = create(place)
    job = table.begin("daily")
    first, second, empty = map(job.prepare, "abc", [rows(1, 2), rows(3), rows()])
    assert (first.key, first.rows, first.file_count, ids(table)) == ("a", 2, 1, [])
    receipts = job.commit_all([first, second, empty])
    assert receipts == [Receipt("a", 1, 2, False), Receipt("b", 1, 1, False), None]
    assert pickle.loads(pickle.dumps(receipts)).snapshot_id == 1

    again = table.begin("daily")
    assert again.write("a", rows(2, 1)) == again.receipt("a") == Receipt("a", 1, 2, True)
    with pytest.raises(lakelatch.ContentChangedError) as raised:
        again.write("a", rows(5))
    assert raised.value.task == "a"
    assert len(again.finish().files) == 2
    assert ids(place.read_with_pypaimon()) == [1, 2, 3]
    assert [(it.name, it.state, len(it.receipts)) for it in table.jobs()] == [
        ("daily", "committed", 2)
    ]


def test_writer_options_decide_what_a_retry_is(table):
    job = table.begin()
    job.write("given", rows(1), digest="offsets 0-9")
    assert job.write("given", rows(2), digest=b"offsets 0-9").replayed
    with pytest.raises(lakelatch.ContentChangedError):
        job.write("given", rows(1), digest="offsets 0-8")
    assert job.write("given", rows(3), digest=False).replayed
    assert job.prepare("given", rows(1), stage_locally=True).file_count == 0
    assert job.prepare("given", rows(1), replay_only=True).file_count == 0


def test_overwrites_replace_only_their_partitions(on_disk):
    def days(**ids_by_day):
        names = [None if day == "null" else day for day in ids_by_day]
        return pa.table({"day": pa.array(names, pa.string()), "id": list(ids_by_day.values())})

    table = create(on_disk, "day STRING, id BIGINT", partition_by="day")
    table.append(days(a=1, b=2, null=3), metadata={"source": "test"})
    table.overwrite(days(a=4), partitions="written_partitions")
    assert ids(table) == [2, 3, 4]
    table.overwrite(days(b=5), partitions=[{"day": "b"}, {"day": None}])
    assert ids(table) == [4, 5]
    with pytest.raises(lakelatch.InvalidInputError, match="not being overwritten"):
        table.overwrite(days(a=6), partitions={"day": "b"})
    for unclear in ({}, [], "day=a", False):
        with pytest.raises(lakelatch.InvalidInputError):
            table.overwrite([], partitions=unclear)
    assert (table.overwrite([]).snapshot_id, ids(table)) == (4, [])
    assert table.history()[-1].metadata == {"source": "test"}


def test_maintenance(table):
    for id in range(3):
        table.append(rows(id))
    assert table.compact() == lakelatch.Compacted(4, 3, 1)
    assert table.rollback(2) == 5
    (latest,) = table.history(limit=1)
    assert (latest.id, latest.kind, latest.total_rows) == (5, "rollback", 2)
    assert table.expire(older_than=timedelta(days=1)).snapshots == []
    assert table.expire(keep=1, dry_run=True).snapshots == [1, 2, 3, 4]
    assert table.expire(keep=1).snapshots == [1, 2, 3, 4]
    with pytest.raises(lakelatch.SnapshotExpiredError):
        table.to_arrow(snapshot=1)

    job = table.begin("left")
    prepared = job.prepare("a", rows(9))
    assert table.clean(older_than=timedelta(0), dry_run=True) == table.abort("left", dry_run=True)
    assert len(table.abort("left").files) == 1
    with pytest.raises(lakelatch.AbortedError) as raised:
        job.commit(prepared)
    assert pickle.loads(pickle.dumps(raised.value)).certainty == "never_committed"
    table.reset("left")
    assert (table.jobs(), table.check(rows=True), ids(table)) == ([], [], [0, 1])


def test_damage_is_an_error_on_every_way_of_reading(table, on_disk):
    table.append(rows(1))
    on_disk.write_file(on_disk.data_files()[0], b"damaged")
    assert "7 bytes" in table.check()[0].message
    with pytest.raises(lakelatch.CorruptError):
        table.to_arrow()
    with pytest.raises(pa.ArrowException, match="CorruptError"):
        pa.table(table)


def test_threads_share_one_committer(on_s3, proxy):
    table = create(on_s3.through(proxy))
    proxy.inject({"kind": "stall", "verb": "PUT", "key": "snapshot-", "ms": 200})
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda id: table.append(rows(id)), range(32)))
    metrics = table.metrics()
    assert (metrics.commits, metrics.conflicts, ids(table)) == (32, 0, list(range(32)))
    assert metrics.batch_size_max > 1


def test_refusals_name_their_cause(table, tmp_path):
    new = tmp_path / "new"
    for error, cause, call in [
        (
            lakelatch.UnsupportedError,
            "primary key",
            lambda: Table.create(new, "a FLOAT", primary_key="a"),
        ),
        (lakelatch.UnsupportedError, "TIME", lambda: Table.create(new, "a TIME", format="delta")),
        (lakelatch.AlreadyExistsError, "already", lambda: Table.create(table.location, "a INT")),
        (lakelatch.NotFoundError, "no table", lambda: Table.open(new)),
        (lakelatch.NotFoundError, "no snapshot 9", lambda: table.rollback(9)),
        (lakelatch.InvalidInputError, "empty", lambda: Table.open("")),
        (lakelatch.InvalidInputError, "cannot be -1", lambda: table.to_arrow(snapshot=-1)),
        (lakelatch.InvalidInputError, "give keep", table.expire),
        (lakelatch.InvalidInputError, "cannot be 0", lambda: table.expire(keep=0)),
        (lakelatch.InvalidInputError, "other", lambda: table.append(pd.DataFrame({"other": [1]}))),
        (TypeError, "timedelta", lambda: table.clean(older_than=60)),
        (TypeError, "Arrow schema", lambda: Table.create(new, {"a": int})),
    ]:
        with pytest.raises(error, match=cause):
            call()
    assert not new.exists()
    assert Table.create(table.location, "a INT", exist_ok=True).schema == table.schema


def test_each_kind_of_error_in_the_library_has_a_class(pytestconfig):
    source = (pytestconfig.rootpath.parent / "crates/core/src/error.rs").read_text()
    kinds = set(re.findall(r'Self::\w+ => "(\w+)",', source))
    assert {error.kind for error in lakelatch.LakelatchError.__subclasses__()} == kinds


def test_a_write_with_a_bad_argument_leaves_no_files(table, on_disk):
    with pytest.raises(lakelatch.InvalidInputError, match="cannot overwrite"):
        table.begin().write("a", rows(1), overwrite="all")
    for write in (table.append, table.overwrite):
        with pytest.raises(TypeError, match="must be text"):
            write(rows(1), metadata={"a": None})
    assert on_disk.data_files() == []


def public_names():
    """Each class, function, method and property that the package exports, by its name."""
    for module in (lakelatch, lakelatch.ray):
        for name in module.__all__:
            value = getattr(module, name)
            if inspect.isfunction(value):
                yield name, value
            elif inspect.isclass(value):
                yield name, value
                for member, own in vars(value).items():
                    if not member.startswith("_") and hasattr(own, "__get__"):
                        yield f"{name}.{member}", getattr(value, member)


def test_public_names_have_docstrings_and_take_options_by_keyword():
    names = dict(public_names())
    assert {"Table.open", "Table.schema", "Datasink.write", "sql"} <= names.keys()
    # A dataclass without a docstring is given its signature as one.
    bare = [name for name, it in names.items() if (it.__doc__ or f"{name}(").startswith(f"{name}(")]
    assert bare == []
    positional = [
        f"{name}({argument.name})"
        for name, value in names.items()
        if inspect.isroutine(value) or name == "Datasink"
        for argument in inspect.signature(value).parameters.values()
        if argument.default is not argument.empty and argument.kind != argument.KEYWORD_ONLY
    ]
    reads = ["scan", "to_arrow", "to_pandas", "to_polars"]
    ours = {"Table.begin(name)"} | {f"Table.{read}(columns)" for read in reads}
    assert set(positional) == ours | {"Datasink.on_write_start(schema)"}  # Ray calls that one.


def test_secrets_stay_out_of_reprs_and_errors(on_s3):
    table, wrong = create(on_s3), "not-the-secret-key"
    assert on_s3.s3.secret_key not in repr([table, table.begin(), table.scan(), vars(table)])
    with pytest.raises(lakelatch.StorageError) as raised:
        table.with_options(storage_options={"secret_access_key": wrong})
    assert wrong not in str(raised.value)
