"""SQL over tables and Arrow data."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from lakelatch import _native
from lakelatch._arguments import Data, to_limit, to_source
from lakelatch._merge import Merged
from lakelatch._scan import Scan
from lakelatch._table import Table

_MERGE = re.compile(r"\bMERGE\s+INTO\b|\bREPLACE\s+WHERE\b|^\s*(UPDATE|DELETE)\b", re.IGNORECASE)


@dataclass(frozen=True)
class Inserted:
    """What an ``INSERT`` did.

    Attributes:
        num_inserted: The rows that this call added.
        snapshot_id: The snapshot that this call made, if it made one.
        replayed: Whether an earlier run of the job had committed it.
    """

    num_inserted: int
    snapshot_id: int | None
    replayed: bool


def sql(
    query: str,
    tables: Mapping[str, Table | Data],
    *,
    job: str | None = None,
    memory_limit: int | None = None,
    stream: bool = False,
) -> Any:
    """Run one ``SELECT``, ``INSERT``, ``UPDATE``, ``DELETE`` or ``MERGE INTO``.

    Args:
        query: The statement. It sees only ``tables``, and cannot name a file.
        tables: By name, tables to read or write, and other Arrow data to read.
        job: A name under which a write happens once, however often it is run.
        memory_limit: Bytes for joins, sorts and sources; the rest spills. The default is 1 GiB.
        stream: Give a query's rows as a ``pyarrow.RecordBatchReader``, computed as they are read.

    Returns:
        A ``pyarrow.Table`` for a query, or else :class:`Inserted` or :class:`Merged`.
    """
    _native.require_sql()
    session = _native.Session(to_limit(memory_limit))
    stored = [table for table in tables.values() if isinstance(table, Table)]
    for name, data in tables.items():
        if isinstance(data, Scan) and data == data.table.scan():
            session = session.with_table(name, data.table._handle())
        elif isinstance(data, Table):
            session = session.with_table(name, data._handle())
        else:
            for table in stored if _MERGE.search(query) else []:
                table._refuse_own_rows(data)
            session = session.with_rows(name, *to_source(data, lambda: pa.schema([])))
    outcome = session.sql(query, job)
    if not isinstance(outcome, _native.Rows):
        return Inserted(*outcome) if len(outcome) == 3 else Merged(*outcome)
    batches = iter(outcome.read, None)
    if stream:
        return pa.RecordBatchReader.from_batches(outcome.schema(), batches)
    return pa.Table.from_batches(list(batches), outcome.schema())
