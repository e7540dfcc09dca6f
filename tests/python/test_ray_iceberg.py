"""Ray on a table in a catalog, which each worker has to find for itself."""

import lakelatch.ray
import pytest
from iceberg_lake import Lake

from command import assert_same, rows_of


@pytest.mark.usefixtures("cluster")
def test_workers_write_and_read_through_the_catalog(tmp_path):
    import pyarrow as pa
    import ray

    lake = Lake.on_sqlite(tmp_path)
    table = lake.create(partition_by="bucket(2, id)")
    for _ in range(2):
        lakelatch.ray.write(ray.data.from_arrow([rows_of(1), rows_of(2)]), table, job="job")
    lake.holds(rows_of(1, 2))
    assert_same(pa.Table.from_pylist(lakelatch.ray.read(table).take_all()), rows_of(1, 2))
