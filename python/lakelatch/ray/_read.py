"""Reading one snapshot with Ray Data."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime
from typing import Any

import pyarrow as pa
import ray.data
from ray.data.block import BlockMetadata

from lakelatch import InvalidInputError, Scan, Table
from lakelatch.ray._boundary import to_table

# Parquet files typically grow by about this much when they are decoded.
_DECODED_PER_STORED_BYTE = 5


class Datasource(ray.data.Datasource):
    """The rows of one snapshot, which is chosen here, however late or often Ray reads them."""

    def __init__(self, scan: Scan) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        if scan.snapshot is None and (latest := scan.table.history(limit=1)):
            scan = replace(scan, snapshot=latest[0].id)
        rows = scan._rows()
        self._scan, self._schema = replace(scan, snapshot=rows.snapshot_id), rows.schema()
        self._shard_count, self._row_count, self._stored_size = rows.extent

    def get_name(self) -> str:
        """The name in Ray's progress bars."""
        return "Lakelatch"

    def estimate_inmemory_data_size(self) -> int:
        """A rough size of the decoded rows."""
        return self._stored_size * _DECODED_PER_STORED_BYTE

    def get_read_tasks(
        self,
        parallelism: int,
        per_task_row_limit: int | None = None,
        data_context: ray.data.DataContext | None = None,
    ) -> list[ray.data.ReadTask]:
        """At most ``parallelism`` tasks, each for a run of whole files or buckets."""
        count = max(1, min(parallelism, self._shard_count))
        metadata = BlockMetadata(
            num_rows=self._row_count if count == 1 and per_task_row_limit is None else None,
            size_bytes=self.estimate_inmemory_data_size() // count,
            exec_stats=None,
            input_files=None,
        )
        scan = self._scan if self._shard_count else None
        reads = (functools.partial(_read, scan, (at, count), self._schema) for at in range(count))
        return [ray.data.ReadTask(it, metadata, self._schema, per_task_row_limit) for it in reads]


def _read(scan: Scan | None, shard: tuple[int, int], schema: pa.Schema) -> Iterator[pa.Table]:
    if scan is None:
        yield pa.Table.from_batches([], schema)
        return
    for batch in iter(scan._rows(shard).read, None):
        yield pa.Table.from_batches([batch])


def read(
    table: Table,
    *,
    columns: str | Iterable[str] | None = None,
    snapshot: int | None = None,
    where: str | None = None,
    as_of: datetime | None = None,
    **read_arguments: Any,
) -> ray.data.Dataset:
    """A dataset of the table's rows. Later commits do not change it.

    Args:
        table: The table. Its branch and storage options reach the tasks.
        columns: The columns to read, in this order, or else all.
        snapshot: The snapshot to read, or else the one that is the latest now.
        where: As for :meth:`lakelatch.Table.scan`.
        as_of: As for :meth:`lakelatch.Table.scan`.
        **read_arguments: For ``ray.data.read_datasource``, such as ``override_num_blocks``.
            One that it does not name is a ``TypeError``.
    """
    _check_read_arguments(read_arguments)
    scan = to_table(table).scan(columns=columns, snapshot=snapshot, where=where, as_of=as_of)
    if scan.columns == []:
        raise InvalidInputError("Ray cannot hold rows without columns; name some, or omit columns")
    dataset: ray.data.Dataset = ray.data.read_datasource(Datasource(scan), **read_arguments)
    return dataset


def _check_read_arguments(names: Iterable[str]) -> None:
    """Ray takes any keyword, and drops those that it does not know."""
    parameters = inspect.signature(ray.data.read_datasource).parameters.values()
    known = [it.name for it in parameters if it.kind is it.KEYWORD_ONLY]
    for name in names:
        if name in ("branch", "catalog", "catalog_options", "fsync", "options", "storage_options"):
            raise TypeError(f"read() does not take {name!r}; give it to Table.open")
        if name not in known:
            raise TypeError(
                f"read() got an unexpected keyword argument {name!r}; it takes columns, snapshot, "
                f"where, as_of, and Ray's {', '.join(known)}"
            )
