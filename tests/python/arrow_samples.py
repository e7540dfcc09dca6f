"""Columns of the Arrow types that no table format has."""

import datetime as dt
import uuid

import numpy as np
import pandas as pd
import pyarrow as pa

IDS = [uuid.UUID(int=0), uuid.UUID("12345678-9abc-4ef0-8234-56789abcdeff")]
UUIDS = pa.array([IDS[0].bytes, None, IDS[1].bytes], pa.uuid())


def extended(kind, values):
    return pa.ExtensionArray.from_storage(kind, pa.array(values, kind.storage_type))


def tensors(shape=(2, 3), element=None, **parameters):
    kind = pa.fixed_shape_tensor(element or pa.float32(), shape, **parameters)
    return extended(kind, [[0, 1, 2, 3, 4, 5], None, [250, 251, 252, 253, 254, 255]])


def named(name, parameters, storage):
    """The column ``v`` in an extension type that pyarrow does not know."""
    metadata = {"ARROW:extension:name": name, "ARROW:extension:metadata": parameters}
    return pa.table([storage], pa.schema([pa.field("v", storage.type, metadata=metadata)]))


def variable_tensors(*shapes, parameters=""):
    kind = pa.struct({"data": pa.list_(pa.uint8()), "shape": pa.list_(pa.int32(), 2)})
    values = [shape and {"data": list(range(6)), "shape": shape} for shape in shapes]
    return named("arrow.variable_shape_tensor", parameters, pa.array(values, kind))


def _nested():
    offsets, is_null = pa.array([0, 2, 2, 3], pa.int32()), pa.array([False, True, False])
    return {
        "list of uuids": pa.ListArray.from_arrays(offsets, UUIDS, mask=is_null),
        "map of tensors": pa.MapArray.from_arrays(offsets, pa.array(["a", "b", "c"]), tensors()),
        "struct": pa.StructArray.from_arrays(
            [tensors(), UUIDS, pa.array([1, 2, 3])], ["image", "id", "n"], mask=is_null
        ),
    }


def _fixed(element, values):
    return pa.array([values, None, values[::-1]], pa.list_(element, len(values)))


_HALVES = pa.array(np.array([0.5, 1, 2, np.inf, 0.25, 65504], "float16"))
_COLUMNS = {
    "uuid": UUIDS,
    "json": extended(pa.json_(), ['{"a": 1}', None, "[]"]),
    "large json": extended(pa.json_(pa.large_string()), ["1", None, "null"]),
    "bool8": extended(pa.bool8(), [1, None, 0]),
    "opaque": extended(pa.opaque(pa.binary(), "geometry", "postgis"), [b"\xff", None, b""]),
    "tensor": tensors(),
    "image": tensors(element=pa.uint8(), dim_names=["h", "w"], permutation=[1, 0]),
    "period": pa.array(pd.PeriodIndex(["2020-01", None, "1960-12"], freq="M")),
    "interval": pa.array(pd.interval_range(0, 3, closed="both")),
    "times": pa.array(pd.interval_range(pd.Timestamp("2020-01-01"), periods=3)),
    "hash": pa.array([b"abcd", None, bytes(4)], pa.binary(4)),
    "embedding": pa.FixedSizeListArray.from_arrays(_HALVES, 2),
    "required": _fixed(pa.field("item", pa.int32(), nullable=False), [1, 2]),
    "unsigned": _fixed(pa.uint64(), [0, 2**64 - 1]),
    "dates": _fixed(pa.date64(), [dt.date(1, 1, 1), None]),
    "matrix": _fixed(pa.list_(pa.int8(), 2), [[1, 2], None, [3, None]]),
    **_nested(),
}
SAMPLES = {name: pa.table({"v": values}) for name, values in _COLUMNS.items()} | {
    "variable tensor": variable_tensors([2, 3], None, [6, 1]),
    "unknown": named("example.point", "crs=4326", pa.array([1, None, 3], pa.uint16())),
}


def with_ids(rows):
    return rows.add_column(0, "id", pa.array(range(len(rows)), pa.int64()))


def assert_same(found, expected):
    """Equal values in equal types, whatever the order of the rows."""
    ids = found["id"].to_pylist()
    assert sorted(ids) == expected["id"].to_pylist()
    found = pa.concat_tables(found.slice(ids.index(id), 1) for id in sorted(ids))
    assert found["v"].type == expected["v"].type
    assert (found.field("v").metadata or {}) == (expected.field("v").metadata or {})
    assert found["v"].equals(expected["v"])
