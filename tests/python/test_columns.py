"""Columns that are added, renamed, dropped and widened, beside writers and on retry."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pyarrow as pa
import pytest
from lakelatch import ContentChangedError, InvalidInputError, Table

pytestmark = pytest.mark.parametrize("table_format", ["paimon", "delta"])


def create(place, columns, **how):
    settings = {"storage_options": place.storage_options, "fsync": False, **how}
    return Table.create(place.uri, columns, format=place.format, **settings)


def rows(table, **how):
    return table.to_arrow(**how).sort_by("id").to_pylist()


def test_old_rows_follow_each_kind_of_change_and_old_snapshots_do_not(place):
    table = create(place, "id INT, n INT, old STRING")
    first = table.append(pa.table({"id": [1], "n": [5], "old": ["x"]})).snapshot_id
    altered = table.alter(
        add={"colour": "STRING"}, rename={"n": "count"}, drop=["old"], widen={"id": "BIGINT"}
    )
    features = ["columnMapping", "typeWidening"] if place.format == "delta" else []
    assert sorted(altered.enabled) == features == sorted(table.describe().features)
    table.append(pa.table({"id": [2**40], "count": [6], "colour": ["red"]}))
    table.alter(add={"old": "STRING"})
    expected = [
        {"id": 1, "count": 5, "colour": None, "old": None},
        {"id": 2**40, "count": 6, "colour": "red", "old": None},
    ]
    assert rows(table) == expected
    assert rows(table, snapshot=first) == [{"id": 1, "n": 5, "old": "x"}]
    table.compact()
    assert (rows(table), table.check(rows=True)) == (expected, [])


def test_nested_fields_change_too(on_disk):
    table = create(on_disk, "id INT, home ROW<zip INT, city STRING>, legs ARRAY<ROW<km INT>>")
    table.append(pa.table({"id": [1], "home": [{"zip": 7, "city": "a"}], "legs": [[{"km": 3}]]}))
    table.alter(
        add={"legs.toll": "BOOLEAN"},
        rename={"home.zip": "code"},
        drop="home.city",
        widen={"legs.km": "DOUBLE"},
    )
    table.alter(add={"home.city": "STRING"})
    assert rows(table) == [
        {"id": 1, "home": {"code": 7, "city": None}, "legs": [{"km": 3.0, "toll": None}]}
    ]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"add": {"N": "INT"}}, '"N"'),
        ({"add": {"x": "INT NOT NULL"}}, '"x"'),
        ({"add": {"x": "COLOUR"}}, '"x"'),
        ({"rename": {"n": "id"}}, '"id"'),
        ({"drop": ["day"]}, '"day"'),
        ({"drop": ["absent"]}, '"absent"'),
        ({"widen": {"n": "SMALLINT"}}, '"n"'),
        ({"widen": {"n": "STRING"}}, '"n"'),
        ({}, "nothing to alter"),
    ],
)
def test_a_bad_change_is_refused_by_name_and_changes_nothing(on_disk, change, cause):
    table = create(on_disk, "id INT, n INT, day STRING", partition_by="day")
    before = on_disk.files()
    with pytest.raises(InvalidInputError, match=cause):
        table.alter(**change)
    assert on_disk.files() == before


@pytest.mark.parametrize("coordinated", [False, True])
def test_a_named_change_happens_once(on_disk, coordinated):
    table = create(on_disk, "id INT, a INT, b INT")
    if coordinated:
        table.register(backfill_batch=5)
    table.append(pa.table({"id": [1], "a": [2], "b": [3]}))
    swap = {"rename": {"a": "c"}, "add": {"a": "INT"}, "job": "migration"}
    assert not table.alter(**swap).replayed
    table.rollback(table.history()[1].id)
    assert Table.open(on_disk.uri).alter(**swap).replayed
    assert rows(Table.open(on_disk.uri)) == [{"id": 1, "c": 2, "b": 3, "a": None}]
    with pytest.raises(ContentChangedError):
        table.alter(drop="b", job="migration")


def test_options_are_set_and_removed(on_disk):
    table = create(on_disk, "id INT")
    table.alter(options={"target-file-size": "1mb", "share-snapshots": False})
    table.alter(options={"share-snapshots": None})
    options = Table.open(on_disk.uri).options
    assert (options["target-file-size"], "share-snapshots" in options) == ("1mb", False)


def test_a_task_prepared_before_a_change_commits_after_it_and_replays(on_disk):
    table, data = (
        create(on_disk, "id INT, n INT, old INT"),
        pa.table({"id": [1], "n": [2], "old": [3]}),
    )
    job = table.begin("load")
    job.write("early", data)
    late = pickle.dumps(job.prepare("late", data))
    other = Table.open(on_disk.uri)
    other.alter(rename={"n": "count"}, drop="old", widen={"id": "BIGINT"})
    other.alter(add={"old": "INT", "n": "STRING"})
    job.commit(pickle.loads(late))
    assert rows(table) == [{"id": 1, "count": 2, "old": None, "n": None}] * 2
    again = other.begin("load")
    assert all(again.write(key, data).replayed for key in ("early", "late"))
    with pytest.raises(ContentChangedError):
        again.write("early", pa.table({"id": [1], "n": [2], "old": [4]}))


def test_an_idle_handle_does_not_write_to_a_column_that_has_lost_its_name(on_disk):
    table = create(on_disk, "id INT, n INT")
    table.append(pa.table({"id": [1], "n": [1]}))
    Table.open(on_disk.uri).alter(rename={"n": "was"}, add={"n": "INT"})
    table.append(pa.table({"id": [2], "n": [2]}))
    assert rows(table) == [{"id": 1, "was": 1, "n": None}, {"id": 2, "was": None, "n": 2}]


def test_evolve_adds_and_widens_and_is_suggested(on_disk):
    table = create(on_disk, "id INT, price DECIMAL(4, 1), tags ROW<a INT>")
    table.append(pa.table({"id": [1], "price": [Decimal("1.5")]}))
    data = pa.table(
        {"id": [2**40], "price": [Decimal("1234.25")], "tags": [{"b": "x"}], "colour": ["red"]}
    )
    with pytest.raises(InvalidInputError, match="evolve"):
        table.append(data)
    table.append(data, evolve=True)
    assert rows(table) == [
        {"id": 1, "price": Decimal("1.50"), "tags": None, "colour": None},
        {"id": 2**40, "price": Decimal("1234.25"), "tags": {"a": None, "b": "x"}, "colour": "red"},
    ]
    with pytest.raises(InvalidInputError, match="colour"):
        table.append(pa.table({"id": [3], "colour": [[1]], "more": [1]}), evolve=True)
    assert "more" not in table.schema.names


def test_every_kind_of_write_evolves(on_disk):
    table = create(on_disk, "id BIGINT")
    data = [pa.table({"id": [id], f"c{id}": [id]}) for id in range(6)]
    table.overwrite(data[0], evolve=True)
    table.begin("job").write("task", data[1:3], evolve=True)
    table.stream("s").write(data[3], {"p": (0, 1)}, evolve=True)
    table.merge(data[4], "id", evolve=True)
    table.overwrite(data[5], where="id = 5", evolve=True)
    assert [row[f"c{row['id']}"] for row in rows(table)] == list(range(6))
    assert table.begin("job").write("task", data[1:3], evolve=True).replayed


def test_racing_writers_all_evolve(place):
    create(place, "id BIGINT")

    def write(id):
        table = Table.open(place.uri, storage_options=place.storage_options, fsync=False)
        table.append(pa.table({"id": [id], "same": [id], f"own{id % 3}": ["x"]}), evolve=True)
        return table

    with ThreadPoolExecutor(6) as threads:
        table, *_ = threads.map(write, range(6))
    assert [(row["same"], row[f"own{row['id'] % 3}"]) for row in rows(table)] == [
        (id, "x") for id in range(6)
    ]
    for read in place.readers():
        assert sorted(read()["same"].to_pylist()) == list(range(6))


def test_evolve_leaves_a_column_whose_values_fit(on_disk):
    table = create(on_disk, "id INT")
    table.append(pa.table({"id": [1], "colour": ["red"]}), evolve=True)
    assert (table.describe().columns, table.describe().features) == (
        ["id INT", "colour STRING"],
        [],
    )


@pytest.mark.parametrize("evolve", [False, True])
def test_a_batch_of_a_stream_replays_after_a_rename(on_disk, evolve):
    table, data = create(on_disk, "id INT, n INT"), pa.table({"id": [1], "n": [5]})
    table.stream("s").write(data, {"p": (0, 1)})
    table.alter(rename={"n": "k"})
    assert table.stream("s").write(data, {"p": (0, 1)}, evolve=evolve).replayed
    assert rows(table) == [{"id": 1, "k": 5}]
