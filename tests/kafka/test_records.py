"""What records become, and what becomes of bad ones."""

from dataclasses import replace
from datetime import UTC, date, datetime

import pytest
from deltalake import DeltaTable, Field
from topics import ids

from harness import wait_until

both_formats = pytest.mark.parametrize("table_format", ["paimon", "delta"])


def rows(cli, *columns):
    return sorted(tuple(row[column] for column in columns) for row in cli.scan().to_pylist())


def rejects_of(cli):
    return replace(cli, place=type(cli.place)(str(cli.folder / "rejects")))


@both_formats
def test_a_table_is_made_from_the_records_and_a_second_run_adds_only_the_new(disk_cli, topic):
    flags = [*topic.flags, "--until-end", "--key-column=k", "--partition-column=p"]
    flags += ["--offset-column=o", "--timestamp-column=t"]
    assert disk_cli.run("ingest", *flags)["rows"] == 0
    time = datetime.now(UTC).replace(minute=0, microsecond=125_000)
    topic.send({"id": 1, "day": "2026-03-01"}, None, key="é", timestamp=int(time.timestamp() * 1e3))
    topic.send(b'{\n "ID": 2\n}', partition=1)
    done = disk_cli.run("ingest", *flags)
    assert (done["rows"], done["lag"], topic.positions(disk_cli)) == (2, 0, [2, 1])
    first, second = rows(disk_cli, "id", "k", "p", "o", "t", "day")
    assert (first[:5], str(first[5]), second[:4]) == (
        (1, "é", 0, 0, time),
        "2026-03-01",
        (2, None, 1, 0),
    )
    assert disk_cli.run("ingest", *flags)["commits"] == 0
    topic.send_ids([3])
    assert (disk_cli.run("ingest", *flags)["rows"], ids(disk_cli)) == (1, [1, 2, 3])


def test_packed_records_are_read(disk_cli, topic):
    for id, codec in enumerate(["gzip", "snappy", "lz4", "zstd"]):
        topic.producer = topic.new_producer(compression_type=codec)
        topic.send(*[{"id": id, "text": "a" * 1000}] * 2)
    disk_cli.run("ingest", *topic.flags, "--until-end")
    assert ids(disk_cli) == [0, 0, 1, 1, 2, 2, 3, 3]


@pytest.mark.parametrize("bad", [b"{", {"id": 9, "code": "too long"}], ids=["json", "constraint"])
def test_a_bad_record_stops_it_and_can_be_skipped(disk_cli, topic, bad):
    topic.send({"id": 1}, bad, {"id": 2})
    flags = [*topic.flags, "--until-end", "--schema=id BIGINT, code VARCHAR(2)"]
    for _ in range(2):
        error = disk_cli.fail("ingest", *flags)
        assert error["kind"] == "invalid_input"
        assert "partition 0, offset 1" in error["message"]
    assert (ids(disk_cli), topic.positions(disk_cli)) == ([1], [1, 0])
    disk_cli.run("streams", "s", f"--seek={topic.name}-0=2")
    disk_cli.run("ingest", *flags)
    assert ids(disk_cli) == [1, 2]


@both_formats
def test_bad_records_are_set_aside_once_also_when_they_are_read_again(disk_cli, topic):
    rejects = rejects_of(disk_cli)
    code = {"paimon": "VARCHAR(2)", "delta": "INT"}[disk_cli.place.format]
    flags = [*topic.flags, "--until-end", f"--schema=id BIGINT NOT NULL, code {code}"]
    flags += ["--rejects", rejects.place.uri]
    empty = disk_cli.run("ingest", *flags)["snapshot_id"]
    topic.send({"id": 1, "code": "abc"}, {"id": 2}, b"\xff", {"id": 3, "new": 1}, {}, key=b"k")
    topic.send({"id": "x"}, {"id": 4}, partition=1)
    for _ in range(2):
        done = disk_cli.run("ingest", *flags)
        assert (done["rows"], done["rejected"], ids(disk_cli)) == (2, 5, [2, 4])
        found = rows(rejects, "partition", "offset", "key", "value", "reason")
        assert [row[:2] for row in found] == [(0, 0), (0, 2), (0, 3), (0, 4), (1, 0)]
        assert found[1][2:4] == (b"k", b"\xff")
        assert "code" in found[0][4]
        assert "new" in found[2][4]
        disk_cli.run("rollback", "--to", empty)


def test_a_record_that_is_only_bad_the_second_time_is_set_aside_too(disk_cli, topic):
    rejects = rejects_of(disk_cli)
    topic.send(b"first", b"second")
    flags = [*topic.flags, "--until-end", "--rejects", rejects.place.uri]
    disk_cli.run("create", "--schema=id BIGINT")
    for position in (1, 0, 0):
        disk_cli.run("streams", "s", f"--seek={topic.name}-0={position}")
        disk_cli.run("ingest", *flags)
    assert rows(rejects, "value") == [(b"first",), (b"second",)]


def test_debezium_upserts_and_deletes(disk_cli, topic):
    def row(id, name):
        return {"id": id, "name": name}

    flags = [*topic.flags, "--until-end", "--debezium"]
    topic.send(*({"op": "r", "before": None, "after": row(id, "old")} for id in (1, 2, 3)))
    assert "primary key" in disk_cli.fail("ingest", *flags)["message"]
    disk_cli.run("ingest", *flags, "--primary-key=id")
    topic.send(
        {"schema": {}, "payload": {"op": "u", "before": None, "after": row(1, "new")}},
        {"op": "d", "before": row(2, None), "after": None},
        None,
        {"op": "u", "before": row(3, "old"), "after": row(4, "moved")},
        {"op": "c", "after": row(5, "brief")},
        {"op": "d", "before": {"id": 5}},
    )
    disk_cli.run("ingest", *flags)
    assert (rows(disk_cli, "id", "name"), ids(disk_cli)) == ([(1, "new"), (4, "moved")], [1, 4])
    topic.send({"op": "t"})
    assert "offset 9" in disk_cli.fail("ingest", *flags)["message"]


def test_debeziums_schema_explains_its_decimals_and_times(disk_cli, topic):
    decimal = {"name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}}
    fields = [{"field": "day", "type": "int32", "name": "io.debezium.time.Date"}]
    fields += [{"field": "price", "type": "bytes", **decimal}]
    schema = {"type": "struct", "fields": [{"field": "after", "type": "struct", "fields": fields}]}
    changes = [{"op": "c", "after": {"day": day, "price": "AeI="}} for day in (1, 2)]
    changes += [{"op": "d", "before": {"day": 2}}]
    topic.send(*({"schema": schema, "payload": change} for change in changes))
    disk_cli.run("ingest", *topic.flags, "--until-end", "--debezium", "--primary-key=day")
    assert rows(disk_cli, "day", "price") == [(date(1970, 1, 2), 4.82)]


@both_formats
def test_a_bad_record_of_a_new_topic_is_not_taken_for_the_old_one(disk_cli, topic):
    rejects = rejects_of(disk_cli)
    flags = [*topic.flags, "--until-end", "--rejects", rejects.place.uri]
    for value in (b"old", b"new"):
        topic.send(b'\xef\xbb\xbf{"id": 1}', value)
        disk_cli.run("ingest", *flags)
        disk_cli.run("streams", "s", "--drop")
        topic.delete()
        topic.create(2)
    assert rows(rejects, "offset", "value") == [(1, b"new"), (1, b"old")]


def test_no_table_is_made_of_records_that_are_all_bad(disk_cli, topic):
    topic.send(None, b"1,2")
    assert "partition 0, offset 1" in disk_cli.fail("ingest", *topic.flags)["message"]


def test_a_delete_that_the_table_refuses_is_a_bad_record(disk_cli, topic):
    topic.send({"op": "c", "after": {"id": 1, "n": "1.500"}}, {"op": "d", "before": {"id": 1}})
    flags = ["--debezium", "--schema=id BIGINT, n DOUBLE", "--primary-key=id"]
    flags += ["--option=merge-engine=partial-update"]
    assert "offset 1: deleting" in disk_cli.fail("ingest", *topic.flags, *flags)["message"]
    assert rows(disk_cli, "id", "n") == [(1, 1.5)]


@pytest.mark.parametrize("table_format", ["delta"])
def test_a_column_that_another_tool_adds_is_taken_up(disk_cli, topic, start):
    topic.send({"id": 1})
    running = start(disk_cli, topic)
    wait_until(lambda: topic.positions(disk_cli) == [1, 0])
    DeltaTable(disk_cli.place.uri).alter.add_columns(Field("x", "long"))
    topic.send({"id": 2, "x": 3})
    wait_until(lambda: running.process.poll() or topic.positions(disk_cli) == [2, 0])
    assert rows(disk_cli, "id", "x") == [(1, None), (2, 3)]


@both_formats
def test_the_table_evolves_to_take_new_members_and_wider_values(disk_cli, topic):
    disk_cli.run("create", "--schema", "id INT")
    topic.send(
        {"id": 1, "later": None}, {"id": 2**40, "colour": "red"}, b"junk", {"id": "x", "no": 1}
    )
    flags = [*topic.flags, "--until-end", "--evolve", "--rejects", rejects_of(disk_cli).place.uri]
    topic.send({"id": 3, "size": 0.5}, partition=1)
    done = disk_cli.run("ingest", *flags)
    assert (done["rows"], done["rejected"]) == (3, 2)
    assert disk_cli.scan().num_columns == 3
    assert rows(disk_cli, "id", "colour", "size") == [
        (1, None, None),
        (3, None, 0.5),
        (2**40, "red", None),
    ]
