"""Delta's column mapping, V2 checkpoints, type widening, row tracking and rarer types."""

import json
from datetime import date, datetime, timezone
from decimal import Decimal
from pathlib import Path

import deltalake
import lakelatch
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from delta_log import (
    Action,
    checkpoint_path,
    commit,
    commit_path,
    edit,
    ids,
    of_kind,
    ours,
    query,
    require,
)


@pytest.fixture
def table(tmp_path: Path) -> Path:
    return tmp_path / "a table"


def rows(*numbers: int) -> pa.Table:
    return pa.table({"id": numbers})


def by_id(found: pa.Table) -> list[Action]:
    return sorted(found.to_pylist(), key=lambda row: row["id"])


def field(name: str, kind: object, **metadata: object) -> Action:
    return {"name": name, "type": kind, "nullable": True, "metadata": metadata}


def struct(*fields: Action) -> Action:
    return {"type": "struct", "fields": fields}


def alter(table: Path, version: int, *fields: Action, **changes: object) -> None:
    """Commits the metadata of version 0 with other columns."""
    schema = {"schemaString": json.dumps(struct(*fields))}
    commit(table, version, {"metaData": of_kind(table, 0, "metaData")[0] | schema | changes})


def mapped(name: str, kind: object, number: int, stored: str = "") -> Action:
    physical = {"delta.columnMapping.physicalName": stored or f"col-{number}"}
    return field(name, kind, **physical, **{"delta.columnMapping.id": number})


def mode(name: str) -> Action:
    return {"delta.columnMapping.mode": name, "delta.columnMapping.maxColumnId": "9"}


def columns(note: str = "note", note_id: int = 2, city: str = "city") -> list[Action]:
    places = {"type": "array", "elementType": struct(mapped(city, "string", 4))}
    return [
        mapped("id", "long", 1),
        mapped(note, "string", note_id),
        mapped("places", places | {"containsNull": True}, 3),
        mapped("the day", "integer", 5),
    ]


def person(id: int, note: str = "note", city: str = "city") -> Action:
    return {"id": id, note: f"n{id}", "places": [{city: "Oslo"}], "the day": id % 2}


def create_mapped(table: Path, name: str) -> None:
    (table / "_delta_log").mkdir(parents=True)
    metadata = {
        "id": "1c0f6d0e-0000-4000-8000-000000000000",
        "format": {"provider": "parquet", "options": {}},
        "schemaString": json.dumps(struct(*columns())),
        "partitionColumns": ["the day"],
        "configuration": mode(name) | {"delta.checkpoint.writeStatsAsStruct": "true"},
    }
    protocol = {"minReaderVersion": 2, "minWriterVersion": 5}
    commit(table, 0, {"protocol": protocol}, {"metaData": metadata})


@pytest.mark.parametrize("name", ["name", "id"])
def test_a_mapped_table_is_written_under_its_stored_names(table: Path, name: str) -> None:
    create_mapped(table, name)
    handle, people = ours(table), [person(id) for id in range(4)]
    handle.append(pa.Table.from_pylist(people[:2]))
    add = of_kind(table, 1, "add")[0]
    assert (list(add["partitionValues"]), json.loads(add["stats"])["minValues"]) == (
        ["col-5"],
        {"col-1": 0, "col-2": "n0"},
    )
    stored = pq.read_schema(next(table.glob("*=0/*.parquet")))
    assert [(it.name, int(it.metadata[b"PARQUET:field_id"])) for it in stored] == [
        (f"col-{number}", number) for number in (1, 2, 3, 5)
    ]
    people[1]["note"] = "merged"
    handle.merge(pa.Table.from_pylist(people[1:]), "id")
    handle.compact()
    handle.expire(keep=1)
    assert by_id(ours(table).to_arrow()) == by_id(query(table)) == people
    assert ids(query(table, "id > 0 AND \"the day\" = 1 AND note <> 'n3'")) == [1]
    handle.overwrite(pa.Table.from_pylist([person(5)]), partitions=[{"the day": 1}])
    assert (ids(query(table)), handle.check(rows=True)) == ([0, 2, 5], [])


@pytest.mark.parametrize("name", ["name", "id"])
def test_a_renamed_column_keeps_its_values_its_tasks_and_their_receipts(
    table: Path, name: str
) -> None:
    create_mapped(table, name)
    job = ours(table).begin("job")
    job.write("done", pa.Table.from_pylist([person(1)]))
    waiting = job.prepare("waiting", pa.Table.from_pylist([person(2)]))
    alter(table, 2, *columns(note="remark", city="town"))
    job.commit(waiting)
    renamed = [person(id, "remark", "town") for id in (1, 2)]
    assert by_id(ours(table).to_arrow()) == by_id(query(table)) == renamed
    assert ours(table).begin("job").write("done", pa.Table.from_pylist(renamed[:1])).replayed
    assert ours(table).to_arrow(snapshot=1).to_pylist() == [person(1)]


@pytest.mark.parametrize("name", ["name", "id"])
def test_a_dropped_name_that_is_added_again_has_no_old_values(table: Path, name: str) -> None:
    create_mapped(table, name)
    job = ours(table).begin("job")
    job.write("done", pa.Table.from_pylist([person(1)]))
    waiting = job.prepare("waiting", pa.Table.from_pylist([person(2)]))
    alter(table, 2, *columns(note_id=6))
    assert by_id(ours(table).to_arrow()) == by_id(query(table)) == [person(1) | {"note": None}]
    with pytest.raises(lakelatch.ConflictError, match="changed the table's columns"):
        job.commit(waiting)


def test_an_open_handle_does_not_write_to_a_column_that_has_lost_its_name(table: Path) -> None:
    create_mapped(table, "name")
    handle, row = ours(table), pa.Table.from_pylist([person(1)])
    handle.append(row)
    alter(table, 2, *columns(note="old note"), mapped("note", "string", 6))
    handle.append(row)
    assert ours(table).to_arrow(columns=["old note", "note"]).to_pylist() == [
        {"old note": "n1", "note": None},
        {"old note": None, "note": "n1"},
    ]


def test_a_job_replays_after_its_table_has_turned_mapping_on(table: Path) -> None:
    deltalake.write_deltalake(table, rows(1))
    ours(table).begin("job").write("task", rows(2))
    require(table, 2, "columnMapping", of_writers=("domainMetadata",))
    alter(table, 3, mapped("key", "long", 1, stored="id"), configuration=mode("name"))
    assert ours(table).begin("job").write("task", pa.table({"key": [2]})).replayed
    assert ours(table).to_arrow().to_pydict() == {"key": [1, 2]}


def test_ids_find_columns_whatever_a_file_calls_them(table: Path) -> None:
    create_mapped(table, "id")

    def add(version: int, first: Action | None, second: Action | None) -> None:
        schema = [
            pa.field("col-2", pa.int64(), metadata=first),
            pa.field("x", "utf8", True, second),
        ]
        path = table / f"{version}.parquet"
        pq.write_table(pa.table([[7], ["kept"]], pa.schema(schema)), path)
        file = {"path": path.name, "size": path.stat().st_size, "partitionValues": {"col-5": "1"}}
        commit(table, version, {"add": file | {"dataChange": True, "modificationTime": 1}})

    add(1, {"PARQUET:field_id": "1"}, {"PARQUET:field_id": "2"})
    expected = {"id": 7, "note": "kept", "places": None, "the day": 1}
    assert ours(table).to_arrow().to_pylist() == [expected]
    add(2, None, None)
    with pytest.raises(lakelatch.CorruptError, match="has no ids"):
        ours(table).to_arrow()


def test_an_id_finds_sparks_timestamps(table: Path) -> None:
    create_mapped(table, "id")
    alter(table, 1, mapped("at", "timestamp", 7), partitionColumns=[])
    instant, path = datetime(2000, 1, 1, tzinfo=timezone.utc), table / "a.parquet"
    stored = pa.field("x", pa.timestamp("us", "UTC"), metadata={"PARQUET:field_id": "7"})
    pq.write_table(
        pa.table([[instant]], pa.schema([stored])), path, use_deprecated_int96_timestamps=True
    )
    commit(table, 2, {"add": {"path": path.name, "size": path.stat().st_size}})
    assert ours(table).to_arrow().to_pydict() == {"at": [instant]}


def v2_checkpoint(table: Path, version: int, form: str, sidecar: str) -> None:
    """Moves the files of deltalake's checkpoint into a sidecar, and cleans up the log below it."""
    deltalake.DeltaTable(table).create_checkpoint()
    log = table / "_delta_log"
    [classic] = log.glob(f"{version:020}.checkpoint*")
    actions = pq.read_table(classic)
    classic.unlink()
    (log / "_last_checkpoint").unlink()
    (path := log / "_sidecars" / sidecar).parent.mkdir(exist_ok=True)
    pq.write_table(actions.select(["add", "remove"]).filter(actions["add"].is_valid()), path)
    lines = [
        {"checkpointMetadata": {"version": version}},
        {"protocol": of_kind(table, 1, "protocol")[0]},
        {"metaData": of_kind(table, 0, "metaData")[0]},
        {"sidecar": {"path": sidecar, "sizeInBytes": path.stat().st_size, "modificationTime": 1}},
    ]
    name = f"{version:020}.checkpoint.3a0d65cd-4056-49b8-937b-95f9e3ee90e5.{form}"
    if form == "json":
        (log / name).write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    else:
        head = actions.select(["protocol", "metaData"])
        own = pa.table({key: [line[key]] for line in (lines[0], lines[3]) for key in line})
        stored = [row for row in head.to_pylist() if any(row.values())]
        stored += [{key: value} for key, value in own.to_pylist()[0].items()]
        schema = pa.unify_schemas([head.schema, own.schema])
        pq.write_table(pa.Table.from_pylist(stored, schema), log / name)
    for below in range(version):
        commit_path(table, below).unlink()


@pytest.fixture(params=["json", "parquet"])
def with_sidecar(table: Path, request: pytest.FixtureRequest) -> Path:
    deltalake.write_deltalake(table, rows(1))
    require(table, 1, "v2Checkpoint")
    commit(table, 2, {"commitInfo": {}})
    v2_checkpoint(table, 2, request.param, "files.parquet")
    return table / "_delta_log/_sidecars/files.parquet"


def test_a_v2_checkpoint_is_read_and_expires_with_its_sidecar(
    table: Path, with_sidecar: Path
) -> None:
    assert ids(ours(table).to_arrow()) == ids(query(table)) == [1]
    ours(table).append(rows(2))
    assert (ours(table).check(), with_sidecar.exists()) == ([], True)
    ours(table).expire(keep=1)
    assert ids(ours(table).to_arrow()) == ids(query(table)) == [1, 2]
    assert list(table.rglob("*.checkpoint.*")) == [checkpoint_path(table, 3)]
    assert not with_sidecar.exists()


@pytest.mark.parametrize("with_sidecar", ["parquet"], indirect=True)
def test_a_checkpoint_under_the_classic_name_does_not_lose_its_sidecar(
    table: Path, with_sidecar: Path
) -> None:
    next(table.rglob("*.checkpoint.*")).rename(checkpoint_path(table, 2))
    stored = pq.read_table(with_sidecar)
    tombstone = {"remove": {"path": "gone.parquet", "dataChange": True}}
    pq.write_table(
        pa.Table.from_pylist([*stored.to_pylist(), tombstone], stored.schema), with_sidecar
    )
    commit(table, 1, {"commitInfo": {}})
    commit(
        table, 2, {"add": stored["add"][0].as_py() | {"partitionValues": {}, "dataChange": True}}
    )
    assert ours(table).expire(keep=1).snapshots == [1]
    ours(table).append(rows(2))
    ours(table).expire(keep=1)
    assert (ids(ours(table).to_arrow()), with_sidecar.exists()) == ([1, 2], False)


def test_a_missing_sidecar_is_not_an_empty_table(table: Path, with_sidecar: Path) -> None:
    with_sidecar.unlink()
    with pytest.raises(lakelatch.CorruptError, match=r"files\.parquet"):
        ours(table).to_arrow()


WIDENINGS = [
    (pa.int8(), -7, "byte", "long", -7),
    (pa.int32(), 2**31 - 1, "integer", "double", 2147483647.0),
    (pa.float32(), 0.1, "float", "double", 0.10000000149011612),
    (pa.int64(), 2**63 - 1, "long", "decimal(22,2)", Decimal(2**63 - 1)),
    (pa.decimal128(4, 1), Decimal("999.9"), "decimal(4,1)", "decimal(20,3)", Decimal("999.9")),
    (pa.date32(), date(9999, 12, 31), "date", "timestamp_ntz", datetime(9999, 12, 31)),
]


def widen(table: Path, stored: pa.Array, old: str, new: str) -> None:
    deltalake.write_deltalake(table, rows(1).append_column("v", stored))
    require(table, 1, "typeWidening", "timestampNtz")
    changes = {"delta.typeChanges": [{"fromType": old, "toType": new}]}
    alter(table, 2, field("id", "long"), field("v", new, **changes))


@pytest.mark.parametrize(("kind", "value", "old", "new", "widened"), WIDENINGS)
def test_older_files_are_read_in_a_widened_type(
    table: Path, kind: pa.DataType, value: object, old: str, new: str, widened: object
) -> None:
    widen(table, pa.array([value], kind), old, new)
    ours(table).append(pa.table({"id": [2], "v": [widened]}))
    assert ours(table).compact().files_replaced == 2
    for snapshot in (3, 4):
        assert ours(table).to_arrow(snapshot=snapshot)["v"].to_pylist() == [widened] * 2


@pytest.mark.parametrize("new", ["integer", "double", "decimal(20,1)", "string"])
def test_a_change_that_is_no_widening_is_refused(table: Path, new: str) -> None:
    widen(table, pa.array([1]), "long", new)
    with pytest.raises(lakelatch.UnsupportedError, match='change of column "v"'):
        ours(table)


VARIANT = {"metadata": b"\x01\x00\x00", "value": b"\x0c\x07"}


@pytest.mark.parametrize(("kind", "value"), [("void", None), ("variant", VARIANT)])
def test_void_and_variant_are_read_and_not_filled(table: Path, kind: str, value: object) -> None:
    deltalake.write_deltalake(table, rows(1).append_column("v", [[value]]) if value else rows(1))
    require(table, 1, "variantType")
    alter(table, 2, field("id", "long"), field("v", kind))
    assert ours(table).to_arrow().to_pylist() == [{"id": 1, "v": value}]
    refusal = lakelatch.UnsupportedError if value else lakelatch.InvalidInputError
    with pytest.raises(refusal, match=kind):
        ours(table).append(rows(2).append_column("v", [[value or "text"]]))


def test_shredding_stops_only_a_table_with_a_variant(table: Path) -> None:
    deltalake.write_deltalake(table, rows(1))
    unused = ("allowColumnDefaults", "checkpointProtection", "collations", "icebergCompatV2")
    require(table, 1, "variantType", "variantShredding", of_writers=unused)
    ours(table).append(rows(2))
    assert ids(ours(table).to_arrow()) == [1, 2]
    alter(table, 3, field("id", "long"), field("v", "variant"))
    with pytest.raises(lakelatch.UnsupportedError, match="variantShredding"):
        ours(table)


def domain(name: str, **configuration: object) -> Action:
    stored = {"domain": name, "configuration": json.dumps(configuration), "removed": False}
    return {"domainMetadata": stored}


def tracked(table: Path, is_enabled: bool) -> lakelatch.Table:
    deltalake.write_deltalake(table, rows(1, 2))
    edit(table, 0, "add", lambda add: add | {"baseRowId": 5, "defaultRowCommitVersion": 0})
    enabled = {"delta.enableRowTracking": str(is_enabled).lower()}
    edit(table, 0, "metaData", lambda it: it | {"configuration": enabled})
    require(table, 1, of_writers=("domainMetadata", "rowTracking"))
    commit(table, 2, domain("delta.rowTracking", rowIdHighWaterMark=6))
    return ours(table)


def test_new_rows_get_ids_above_all_that_there_have_been(table: Path) -> None:
    handle = tracked(table, is_enabled=True)
    handle.append(rows(3, 4, 5))
    handle.overwrite(rows(6))
    handle.rollback(3)
    handle.expire(keep=1)
    ours(table).append(rows(7))
    kept = pq.read_table(checkpoint_path(table, 5))["add"].drop_null().to_pylist()
    adds = [*kept, *of_kind(table, 7, "add")]
    marks = sorted((add["baseRowId"], add["defaultRowCommitVersion"]) for add in adds)
    assert marks == [(5, 0), (7, 3), (11, 7)]
    assert domain("delta.rowTracking", rowIdHighWaterMark=11)["domainMetadata"] in [
        it | {"configuration": json.dumps(json.loads(it["configuration"]))}
        for it in of_kind(table, 7, "domainMetadata")
    ]
    assert ids(query(table)) == [1, 2, 3, 4, 5, 7]


def test_rows_whose_ids_are_promised_are_not_copied(table: Path) -> None:
    handle = tracked(table, is_enabled=True)
    handle.append(rows(3))
    before, delete = set(table.rglob("*.parquet")), lakelatch.WhenMatched.delete()
    for rewrite in (handle.compact, lambda: handle.merge(rows(1), "id", when_matched=delete)):
        with pytest.raises(lakelatch.UnsupportedError, match="rowTracking"):
            rewrite()
    assert set(table.rglob("*.parquet")) == before


def test_rows_whose_ids_are_not_promised_get_new_ones(table: Path) -> None:
    handle = tracked(table, is_enabled=False)
    handle.append(rows(3))
    handle.compact()
    assert [add["baseRowId"] for add in of_kind(table, 4, "add")] == [8]
    assert of_kind(table, 4, "commitInfo")[0]["tags"] == {"delta.rowTracking.preserved": "false"}


def test_a_clustered_table_takes_appends_and_keeps_what_was_clustered(table: Path) -> None:
    deltalake.write_deltalake(table, rows(1))
    edit(table, 0, "add", lambda add: add | {"clusteringProvider": "liquid"})
    require(table, 1, of_writers=("clustering", "domainMetadata"))
    commit(table, 2, domain("delta.clustering", clusteringColumns=[["id"]]))
    ours(table).append(rows(2))
    ours(table).expire(keep=1)
    checkpoint = pq.read_table(checkpoint_path(table, 3))
    providers = [add["clusteringProvider"] for add in checkpoint["add"].drop_null().to_pylist()]
    assert (providers, ids(query(table))) == (["liquid", None], [1, 2])
    commit(table, 5, domain("delta.clustering", clusteringColumns=[["a", "b"]]))
    with pytest.raises(lakelatch.UnsupportedError, match="clustering"):
        ours(table).append(rows(3))
