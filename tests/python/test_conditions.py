"""Deleting, updating, overwriting and scanning by a condition."""

import random
import threading
import time
from datetime import UTC, date, datetime
from decimal import Decimal

import lakelatch
import pyarrow as pa
import pytest
from lakelatch import (
    ContentChangedError,
    InvalidInputError,
    LakelatchError,
    Table,
    UnsupportedError,
    WhenMatched,
    WhenNotMatchedBySource,
)

KINDS = {
    "paimon": ("paimon", {}),
    "paimon-vectors": ("paimon", {"options": {"deletion-vectors.enabled": "true"}}),
    "paimon-keyed": ("paimon", {"primary_key": ["day", "id"]}),
    "delta": ("delta", {}),
    "delta-vectors": ("delta", {"options": {"delta.enableDeletionVectors": "true"}}),
}
each_kind = pytest.mark.parametrize(("table_format", "how"), KINDS.values(), ids=KINDS)
each_format = pytest.mark.parametrize("table_format", ["paimon", "delta"])
SCHEMA = pa.schema({"id": pa.int64(), "day": pa.string(), "n": pa.int32()})
# Each with what it means. `n` is the name that the column has at the time.
CONDITIONS = {
    "{n} > {k}": lambda row, k: row["n"] is not None and row["n"] > k,
    "NOT ({n} <= {k})": lambda row, k: row["n"] is not None and row["n"] > k,
    "{n} IS NULL OR id % 5 = {k}": lambda row, k: row["n"] is None or row["id"] % 5 == k,
    "day = 'mon'": lambda row, k: row["day"] == "mon",
    "day <> 'mon' AND {n} <> {k}": lambda row, k: row["day"] != "mon" and row["n"] not in (k, None),
    "id BETWEEN {k} * 8 AND {k} * 8 + 12": lambda row, k: k * 8 <= row["id"] <= k * 8 + 12,
    "{n} IN ({k}, 1, NULL)": lambda row, k: row["n"] in (k, 1),
}


def create(place, **how):
    return Table.create(
        place.uri, SCHEMA, partition_by="day", format=place.format, fsync=False, **how
    )


def data(*rows, name="n"):
    return pa.Table.from_pylist(list(rows), SCHEMA).rename_columns(["id", "day", name])


def numbered(ids, day="mon"):
    return data(*({"id": id, "day": day, "n": id} for id in ids))


def ids(rows):
    return sorted(rows["id"].to_pylist())


@each_kind
@pytest.mark.parametrize("seed", range(2))
def test_random_statements_agree_with_a_list_of_rows(on_disk, how, seed):
    table, rng, is_keyed = create(on_disk, **how), random.Random(seed), "primary_key" in how
    model, name, numbers = [], "n", iter(range(10_000))

    def new_rows():
        days, values = rng.choice([["mon"], ["mon", "tue"]]), [None, *range(5)]
        count = rng.randint(1, 6)
        return [
            {"id": next(numbers), "day": rng.choice(days), "n": rng.choice(values)}
            for _ in range(count)
        ]

    def same(found, expected):
        assert (
            sorted(found.select(["id", "day", name]).to_pylist(), key=lambda row: row["id"])
            == data(*sorted(expected, key=lambda row: row["id"]), name=name).to_pylist()
        )

    for step in range(40):
        (text, test), k = rng.choice(list(CONDITIONS.items())), rng.randrange(5)
        where, job = text.format(n=name, k=k), f"step-{step}"
        hit = [row for row in model if test(row, k)]
        rest = [row for row in model if row not in hit]
        same(table.to_arrow(where=where), hit)
        match rng.choice(
            ["append"] * 4 + ["delete", "update", "replace", "sync", "alter", "compact"]
        ):
            case "append":
                model += (added := new_rows())
                table.append(data(*added, name=name), job=job)
            case "delete":
                assert table.delete_where(where, job=job).num_deleted == len(hit)
                model = rest
            case "update":
                statement = f"UPDATE t SET {name} = coalesce({name} + 1, 0) WHERE {where}"
                assert lakelatch.sql(statement, {"t": table}, job=job).num_updated == len(hit)
                assert lakelatch.sql(statement, {"t": table}, job=job).replayed
                model = rest + [row | {"n": 0 if row["n"] is None else row["n"] + 1} for row in hit]
            case "replace" if not is_keyed:
                added = [row for row in new_rows() if test(row, k)]
                table.overwrite(data(*added, name=name), where=where, job=job)
                model = rest + added
            case "sync" if not is_keyed:
                kept = rng.sample(model, len(model) // 2)
                clause = WhenNotMatchedBySource.delete(condition=where)
                table.merge(data(*kept, name=name), "id", when_not_matched_by_source=clause)
                model = rest + [row for row in hit if row in kept]
            case "alter":
                table.alter(rename={name: f"n{step}"}, add={name: "INT"}, job=job)
                name = f"n{step}"
            case "compact":
                table.compact()
        same(table.to_arrow(), model)
    assert table.check(rows=True) == []
    same(on_disk.readers()[0](), model)


@each_kind
def test_a_named_delete_leaves_newer_rows_alone(on_disk, how):
    table = create(on_disk, **how)
    table.append(numbered(range(4)))
    assert table.delete_where("n > 1", job="erase").num_deleted == 2
    table.append(numbered([9]))
    assert table.delete_where("n > 1", job="erase").replayed
    assert ids(table.to_arrow()) == [0, 1, 9]
    with pytest.raises(ContentChangedError):
        table.delete_where("n > 0", job="erase")


@each_kind
def test_a_delete_finishes_beside_an_appender(on_disk, how):
    table, stop, written = create(on_disk, **how), threading.Event(), []
    table.append(numbered(range(20_000)))

    def append():
        other = Table.open(on_disk.uri, fsync=False)
        while not stop.is_set():
            other.append(numbered([id := 20_000 + len(written)]))
            written.append(id)

    appender = threading.Thread(target=append)
    appender.start()
    try:
        assert table.delete_where("id < 20000 AND id % 2 = 1").num_deleted == 10_000
    finally:
        stop.set()
        appender.join()
    assert ids(table.to_arrow()) == [*range(0, 20_000, 2), *written]


@each_format
def test_files_that_statistics_decide_are_not_opened(on_disk):
    table = create(on_disk)
    table.append(numbered(range(10)))
    table.append(numbered(range(10, 20), "tue"))
    for path in on_disk.data_files():
        on_disk.write_file(path, b"not Parquet")
    table.append(numbered(range(20, 30)))
    assert ids(table.to_arrow(where="id >= 28")) == [28, 29]
    assert table.delete_where("day = 'tue'").num_deleted == 10
    assert table.delete_where("n < 22").num_deleted == 12
    assert ids(table.to_arrow()) == list(range(22, 30))


@pytest.mark.parametrize(("table_format", "how"), [KINDS["paimon-vectors"], KINDS["delta-vectors"]])
def test_a_delete_marks_rows_where_the_table_has_vectors(on_disk, how):
    table = create(on_disk, **how)
    table.append(numbered(range(100)))
    files = on_disk.data_files()
    table.delete_where("n = 7")
    assert (on_disk.data_files(), table.describe().rows) == (files, 99)


@each_format
def test_a_row_outside_an_overwrites_condition_is_an_error(on_disk):
    table = create(on_disk)
    table.append(numbered([1]))
    for row in ({"id": 2, "day": "mon", "n": 9}, {"id": 2, "day": "mon", "n": None}):
        with pytest.raises(InvalidInputError, match="condition"):
            table.overwrite(data(row), where="n < 5")
    assert ids(table.to_arrow()) == [1]


def test_a_keyed_table_refuses_the_rest_by_name(on_disk):
    table = create(on_disk, primary_key=["day", "id"])
    with pytest.raises(UnsupportedError, match="primary key"):
        table.overwrite(numbered([1]), where="id = 1")
    with pytest.raises(LakelatchError, match="key"):
        table.update({"id": "id + 1"})


@each_format
def test_statements_in_sql(on_disk):
    tables = {"t": create(on_disk), "s": numbered([1, 2])}
    tables["t"].append(numbered(range(6)))
    for statement in (
        "DELETE FROM t WHERE id IN (SELECT id + 4 FROM s)",
        "INSERT INTO t REPLACE WHERE id = 4 SELECT 4, 'tue', 40",
        "MERGE INTO t USING s ON t.id = s.id WHEN NOT MATCHED BY SOURCE AND t.id = 0 THEN DELETE "
        "WHEN NOT MATCHED BY SOURCE THEN UPDATE SET n = -t.n",
    ):
        lakelatch.sql(statement, tables)
    assert tables["t"].to_arrow().sort_by("id")["n"].to_pylist() == [1, 2, -3, -40]
    clauses = {
        "when_matched": WhenMatched.delete(),
        "when_not_matched_by_source": WhenNotMatchedBySource.update({"day": "'wed'"}),
    }
    tables["t"].merge(tables["s"], "id", **clauses)
    assert ids(tables["t"].to_arrow(where="day = 'wed'")) == ids(tables["t"].to_arrow()) == [3, 4]
    filtered = {"t": tables["t"].scan(where="id = 3")}
    assert ids(lakelatch.sql("SELECT * FROM t", filtered)) == [3]


@each_format
def test_a_scan_takes_a_time(on_disk):
    table = create(on_disk)
    table.append(numbered([1]))
    time.sleep(0.01)
    table.append(numbered([2]))
    times = [snapshot.time for snapshot in table.history()]
    assert [ids(table.to_arrow(as_of=it)) for it in times[:2]] == [[1, 2], [1]]
    with pytest.raises(LakelatchError, match="snapshot"):
        table.to_arrow(as_of=datetime(2001, 1, 1, tzinfo=UTC))


@each_format
def test_text_in_a_condition_is_neither_rounded_nor_cut(on_disk):
    columns = "m DECIMAL(5, 2), d DATE, at TIMESTAMP(6), s STRING"
    table, top = Table.create(on_disk.uri, columns, format=on_disk.format), "\U0010ffff" * 3
    row = {"m": [Decimal("1.23")], "d": [date(2020, 1, 1)], "at": [datetime(9999, 12, 31)]}
    table.append(pa.table(row | {"s": [top]}))
    counts = {
        "m >= '1.234'": 0,
        "m = '1.230'": 1,
        "d = '2020-01-01'": 1,
        "at = '9999-12-31'": 1,
        "at = TIMESTAMP '9999-12-31 00:00:00'": 1,
        "at >= DATE '9999-12-31'": 1,
        f"s = '{top}'": 1,
    }
    assert {where: table.to_arrow(where=where).num_rows for where in counts} == counts
    with pytest.raises(InvalidInputError, match="more precise"):
        table.delete_where("d >= '2020-01-01 12:00:00'")
