"""Small rows, and what a table holds of them."""

import pyarrow as pa
from lakelatch import Table


def rows(*ids: int) -> pa.Table:
    return pa.table({"id": pa.array(ids, pa.int64())})


def ids(table: Table | pa.Table) -> list[int]:
    return sorted(pa.table(table)["id"].to_pylist())


def create(place, columns: str = "id BIGINT", **settings) -> Table:
    settings = {"format": place.format, **settings}
    return Table.create(place.uri, columns, storage_options=place.storage_options, **settings)
