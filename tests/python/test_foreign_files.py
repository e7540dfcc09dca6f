"""Data files that other tools wrote into a table are read as their writers meant them."""

import datetime as dt
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from lakelatch import Table, UnsupportedError

UTC = dt.timezone.utc
COLUMNS = "day DATE, at TIMESTAMP_LTZ(6), r ROW<all ARRAY<TIMESTAMP_LTZ(6)>>"


def moments(times):
    at = pa.array(times, pa.timestamp("us", "UTC"))
    lists = pa.ListArray.from_arrays(range(len(at) + 1), at)
    return pa.table(
        {"day": at.cast(pa.date32()), "at": at, "r": pa.StructArray.from_arrays([lists], ["all"])}
    )


def holding(folder, rows, footer=None, edit=bytes, **options):
    """A Delta table whose one file is written by pyarrow, and has no statistics in the log."""
    table, path = Table.create(folder, COLUMNS, format="delta", fsync=False), folder / "a.parquet"
    with pq.ParquetWriter(path, rows.schema, store_schema=False, **options) as writer:
        writer.write_table(rows, row_group_size=2)
        writer.add_key_value_metadata(footer or {})
    path.write_bytes(edit(path.read_bytes()))
    add = {"path": path.name, "size": path.stat().st_size, "partitionValues": {}}
    action = {"add": add | {"modificationTime": 0, "dataChange": True}}
    (folder / f"_delta_log/{1:020}.json").write_text(json.dumps(action))
    return table


FAR = [dt.datetime(1, 1, 1, tzinfo=UTC), None, dt.datetime.max.replace(tzinfo=UTC)]


def test_int96_keeps_far_dates_at_any_depth(tmp_path):
    table = holding(tmp_path, moments(FAR), use_deprecated_int96_timestamps=True)
    assert table.to_arrow().to_pylist() == moments(FAR).to_pylist()


@pytest.mark.parametrize("total", [0, 1, 50])
def test_the_row_groups_count_and_not_the_footers_total(tmp_path, total):
    def edit(data):
        # In Thrift's compact form: the total of 3, and then a list of two row groups.
        assert data.count(b"\x16\x06\x19\x2c") == 1
        return data.replace(b"\x16\x06\x19\x2c", bytes([0x16, 2 * total, 0x19, 0x2C]))

    table = holding(tmp_path, moments(FAR), edit=edit)
    assert pq.read_metadata(tmp_path / "a.parquet").num_rows == total
    assert table.to_arrow().to_pylist() == moments(FAR).to_pylist()


# What Spark's legacy mode means, and the days since 1970 that it stores for that.
JULIAN = {(1, 1, 1): -719164, (1000, 1, 1): -354280, (1582, 10, 4): -141428, (2000, 1, 1): 10957}
STORED = moments([(days * 24 + 13) * 3600 * 10**6 for days in JULIAN.values()])
MEANT = moments([dt.datetime(*date, 13, tzinfo=UTC) for date in JULIAN])
LEGACY = {"version": "3.5.1", "legacyDateTime": "", "legacyINT96": "", "timeZone": "UTC"}


def of_spark(notes):
    return {f"org.apache.spark.{key}": value for key, value in notes.items()}


@pytest.mark.parametrize("int96", [False, True])
@pytest.mark.parametrize(
    ("notes", "expected"),
    [(LEGACY, MEANT), ({"version": "2.4.8"}, MEANT), ({"version": "3.5.1"}, STORED)],
)
def test_sparks_legacy_calendar_gives_the_dates_that_were_meant(tmp_path, notes, expected, int96):
    table = holding(tmp_path, STORED, of_spark(notes), use_deprecated_int96_timestamps=int96)
    assert table.to_arrow() == expected.cast(table.schema)


def test_an_ancient_local_time_in_that_calendar_is_refused(tmp_path):
    table = holding(tmp_path, STORED, of_spark(LEGACY | {"timeZone": "Europe/Oslo"}))
    assert table.to_arrow("day") == MEANT.select(["day"])
    with pytest.raises(UnsupportedError, match="legacy calendar"):
        table.to_arrow()
