"""Row ids and column files, exchanged with pypaimon and paimon-rust."""

import contextlib
import json
from typing import Any

import pyarrow as pa
import pytest

from command import Command
from harness import Place

EVOLVING = {"row-tracking.enabled": "true", "data-evolution.enabled": "true"}
SCHEMA = pa.schema(
    [("id", pa.int64()), ("part", pa.string()), ("n", pa.int64()), ("s", pa.string())]
)


def rows(ids: range, **columns: list[Any]) -> pa.Table:
    values = {"id": ids, "part": ["ab"[it // 2 % 2] for it in ids], "n": [0] * len(ids)}
    return pa.table(values | {"s": [f"s{it}" for it in ids]} | columns, SCHEMA)


def row_ids(place: Place) -> dict[int, int]:
    builder = place.pypaimon().new_read_builder().with_projection(["id", "_ROW_ID"])
    found = builder.new_read().to_arrow(builder.new_scan().plan().splits())
    return dict(zip(found["id"].to_pylist(), found["_ROW_ID"].to_pylist(), strict=True))


def prepare_update(place: Place, column: str, values: dict[int, Any]) -> Any:
    """Let pypaimon write column files, and return the call that commits them."""
    ids, builder = row_ids(place), place.pypaimon().new_batch_write_builder()
    new = pa.array(values.values(), SCHEMA.field(column).type)
    changes = pa.table({"_ROW_ID": [ids[it] for it in values], column: new})
    messages = builder.new_update().with_update_type([column]).update_by_arrow_with_row_id(changes)

    def commit() -> None:
        with contextlib.closing(builder.new_commit()) as committer:
            committer.commit(messages)

    return commit


@pytest.mark.parametrize("partition_keys", [[], ["part"]], ids=["whole", "partitioned"])
def test_pypaimons_column_files_are_read_and_compacted(
    disk_cli: Command, partition_keys: list[str]
) -> None:
    cli, place = disk_cli, disk_cli.place
    place.create_with_pypaimon(SCHEMA, options=EVOLVING, partition_keys=partition_keys)
    place.write_with_pypaimon(rows(range(3)))
    cli.run("load", cli.save("more", rows(range(3, 6))))
    prepare_update(place, "n", {1: 10, 4: 40})()
    prepare_update(place, "s", {1: None})()
    prepare_update(place, "n", {0: 5})()
    ids = row_ids(place)
    assert sorted(ids.values()) == list(range(6))
    expected = rows(range(6), n=[5, 10, 0, 0, 40, 0], s=["s0", None, "s2", "s3", "s4", "s5"])
    cli.assert_rows(expected)
    assert [it["rows"] for it in cli.run("history")["snapshots"]] == [0, 0, 0, 3, 3]

    assert cli.run("compact")["snapshot_id"] == 6
    cli.assert_rows(expected)
    assert row_ids(place) == ids
    prepare_update(place, "n", {1: 11})()
    place.write_with_pypaimon(rows(range(6, 7)))
    assert row_ids(place) == ids | {6: 6}
    cli.run("expire", "--keep", "1")
    cli.assert_rows(rows(range(7), n=[5, 11, 0, 0, 40, 0, 0], s=[*expected["s"].to_pylist(), "s6"]))
    assert cli.run("check")["problems"] == []


def test_columns_that_no_file_holds_are_null(disk_cli: Command) -> None:
    cli, place = disk_cli, disk_cli.place
    place.create_with_pypaimon(SCHEMA, options=EVOLVING)
    builder = place.pypaimon().new_batch_write_builder()
    with (
        contextlib.closing(builder.new_write().with_write_type(["n", "id"])) as writer,
        contextlib.closing(builder.new_commit()) as committer,
    ):
        writer.write_arrow(rows(range(2)).select(["n", "id"]))
        committer.commit(writer.prepare_commit())
    cli.assert_rows(rows(range(2), part=[None, None], s=[None, None]))


def test_our_column_files_are_read_filtered_and_built_on(cli: Command) -> None:
    place = cli.place
    place.create_with_pypaimon(SCHEMA, options=EVOLVING, partition_keys=["part"])
    place.write_with_pypaimon(rows(range(4)))
    ids, late = row_ids(place), prepare_update(place, "n", {0: 1})
    source = rows(range(1, 5), n=[10, 20, 30, 40])
    assert (
        cli.run("merge", cli.save("source", source), "--on", "id", "--update", "n")["snapshot_id"]
        == 2
    )
    expected = rows(range(5), n=[0, 10, 20, 30, 40])
    cli.assert_rows(expected)
    assert row_ids(place) == ids | {4: 4}
    assert json.loads(place.read_file("snapshot/snapshot-2"))["nextRowId"] == 5
    for read in place.readers():
        assert read(("n", "equal", [20]))["id"].to_pylist() == [2]
        assert read(("id", "equal", [3]))["n"].to_pylist() == [30]

    # pypaimon's older column file would undo ours, and it sees that.
    with pytest.raises(RuntimeError, match="conflict"):
        late()
    prepare_update(place, "n", {0: 1})()
    cli.assert_rows(rows(range(5), n=[1, 10, 20, 30, 40]))
