"""Tensors and other Arrow types through Ray, and arguments that its calls cannot honour."""

import lakelatch.ray
import numpy as np
import pyarrow as pa
import pytest
import ray
from arrow_samples import SAMPLES, UUIDS, assert_same, tensors, with_ids
from lakelatch import InvalidInputError, Table, WhenMatched
from lakelatch.ray import merge_into, read, write

pytestmark = pytest.mark.usefixtures("cluster")


def collected(dataset):
    return pa.concat_tables(ray.get(dataset.to_arrow_refs()))


@pytest.mark.parametrize("shapes", [[(2, 3), (2, 3)], [(2, 3), (1, 4)]])
def test_rays_tensors_keep_their_shapes(tmp_path, shapes):
    images = [np.arange(np.prod(shape), dtype="uint8").reshape(shape) for shape in shapes]
    items = [{"id": id, "v": image} for id, image in enumerate(images)]
    dataset = ray.data.from_items(items, override_num_blocks=1)
    table = Table.create(tmp_path, dataset.schema().base_schema, format="delta")
    write(dataset, table)
    for row, image in zip(read(table).take_all(), images, strict=True):
        assert row["v"].dtype == image.dtype
        assert np.array_equal(row["v"], image)
    with pytest.raises(InvalidInputError, match='column "v"'):
        write(ray.data.from_items([{"id": 3, "v": np.ones((3, 2, 1), "uint8")}]), table)


def test_arrows_tensors_may_pass_through_numpy(tmp_path):
    rows = with_ids(pa.table({"v": tensors().drop_null()}))
    table = Table.create(tmp_path, rows.schema)
    images = rows["v"].chunk(0).to_numpy_ndarray()
    write(ray.data.from_items([{"id": id, "v": it} for id, it in enumerate(images)]), table)
    assert_same(collected(read(table)), rows)


def test_a_merge_keeps_and_enforces_types(tmp_path):
    rows = with_ids(pa.table({"v": tensors(), "key": UUIDS, "text": UUIDS}))
    table = Table.create(tmp_path, rows.schema.set(3, pa.field("text", pa.string())))
    table.append(pa.table({"id": [0]}))
    merged = merge_into(table, ray.data.from_arrow(rows), "id", num_partitions=1)
    assert (merged.num_updated, merged.num_inserted) == (1, 2)
    assert_same(table.to_arrow(), rows)
    for row in table.to_arrow().to_pylist():
        assert row["text"] == (row["key"] and str(row["key"]))
    other = pa.table({"id": [7], "v": tensors((3, 2))[:1]})
    with pytest.raises(InvalidInputError, match=r"\[3,2\]"):
        merge_into(table, ray.data.from_arrow(other), "id", num_partitions=1)


@pytest.mark.parametrize("call", ["merge", "incremental"])
def test_every_type_survives_rays_shuffles(tmp_path, call):
    # Ray's own shuffle fails on an extension type inside another type.
    nested = () if call == "merge" else ("list of uuids", "map of tensors", "struct")
    samples = {name: sample for name, sample in SAMPLES.items() if name not in nested}
    fields = [sample.field("v").with_name(name) for name, sample in samples.items()]
    rows = with_ids(pa.table([sample["v"] for sample in samples.values()], pa.schema(fields)))
    table = Table.create(tmp_path, rows.schema)
    dataset = ray.data.from_arrow([rows.slice(0, 1), rows.slice(1)])
    if call == "merge":
        table.append(pa.table({"id": [0, 2]}))
        merge_into(table, dataset, "id", num_partitions=2, job="j")
    else:
        dataset.context.default_hash_shuffle_parallelism = 2
        write(dataset, table, commit_mode="incremental", job="j", key_column="id")
    found = collected(read(table))
    for name, sample in samples.items():
        assert_same(found.select(["id", name]).rename_columns(["id", "v"]), with_ids(sample))


@pytest.mark.parametrize("name", ["branch", "storage_options", "filter", "version", "colums"])
def test_an_argument_that_would_be_dropped_is_refused(table, name):
    dataset = ray.data.range(1)
    for call in (
        lambda **it: read(table, **it),
        lambda **it: merge_into(table, dataset, "id", **it),
    ):
        with pytest.raises(TypeError, match=name):
            call(**{name: "x"})
    if name != "storage_options":
        with pytest.raises(TypeError, match=name):
            write(dataset, table, **{name: "x"})


def test_a_read_needs_a_column_and_takes_rays_arguments(table):
    table.append(pa.table({"id": [1, 2]}))
    with pytest.raises(InvalidInputError, match="columns"):
        read(table, columns=[])
    assert read(table, override_num_blocks=2, num_cpus=1).materialize().num_blocks() == 2


def test_a_merge_of_a_source_without_blocks_reaches_its_commit(table, monkeypatch):
    commits = []

    class Watched:
        def __init__(self, *arguments, of=lakelatch._native.MergeTransaction):
            self.change = of(*arguments)

        def __getattr__(self, name):
            commits.extend([name] * (name == "commit"))
            return getattr(self.change, name)

    monkeypatch.setattr(lakelatch._native, "MergeTransaction", Watched)
    update = WhenMatched.update({"name": "s.other"})
    merged = merge_into(table, ray.data.from_items([]), "id", when_matched=update, job="j")
    assert (merged.num_matched, commits) == (0, ["commit"])
