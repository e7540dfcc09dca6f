"""MERGE INTO on Ray's joins.

1. The source is kept in the object store, since each attempt reads it three times.
2. Its keys choose the file groups of the pinned base that may hold a match.
3. An inner join finds the matches. One task edits each file group that has any.
4. An anti join finds the rows to insert.
5. The driver commits what the tasks wrote, or begins again after a conflict.
"""

from __future__ import annotations

import functools
import json
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import ray.data
from ray.data.block import BlockMetadata

from lakelatch import InvalidInputError, Table, UnsupportedError, _native
from lakelatch._arguments import to_count
from lakelatch._merge import Merged, WhenMatched, WhenNotMatched, WhenNotMatchedBySource, to_spec
from lakelatch.ray._boundary import library_error, to_dataset, to_table
from lakelatch.ray._merge_tasks import GROUP, KEY, Work, survey

# The table is read in slices of at most this many rows and stored bytes.
_SLICE_ROWS, _SLICE_SIZE = 1 << 20, 32 << 20
# Unless the caller says otherwise, a join has a partition for about this much of its input.
_PARTITION_SIZE, _TARGET_ROW_SIZE, _PARTITIONS_MAX = 64 << 20, 64, 1000

_Range = tuple[int, int]


@dataclass(frozen=True)
class _Source:
    """The source's blocks that have rows, and what is known of them."""

    blocks: list[Any]
    schema: pa.Schema | None
    size: int
    digests: list[str]

    @classmethod
    def keep(cls, dataset: ray.data.Dataset, wants_digest: bool) -> _Source:
        blocks, task = dataset.to_arrow_refs(), ray.remote(survey)
        surveys = ray.get([task.remote(block, wants_digest) for block in blocks])
        schemas, counts, sizes, digests = zip(*surveys, strict=True) if surveys else [()] * 4
        filled = [schema for schema, count in zip(schemas, counts, strict=True) if count]
        known = filled or [schema for schema in schemas if schema.names][:1]
        try:
            schema = pa.unify_schemas(known, promote_options="permissive") if known else None
        except pa.ArrowException as cause:
            raise InvalidInputError(f"the source's blocks do not agree: {cause}") from None
        blocks = [block for block, count in zip(blocks, counts, strict=True) if count]
        return cls(blocks, schema, sum(sizes), [digest for digest in digests if digest])


class _Target(ray.data.Datasource):
    """Slices of the base, each within one file group."""

    def __init__(self, work: Work, slices: list[_Range], only_keys: bool) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._read, self._slices = functools.partial(work.read, only_keys=only_keys), slices

    def get_name(self) -> str:
        return "Lakelatch"

    def estimate_inmemory_data_size(self) -> int:
        return sum(end - start for start, end in self._slices) * _TARGET_ROW_SIZE

    def get_read_tasks(
        self,
        parallelism: int,
        per_task_row_limit: int | None = None,
        data_context: ray.data.DataContext | None = None,
    ) -> list[ray.data.ReadTask]:
        count = min(parallelism, len(self._slices))
        size = self.estimate_inmemory_data_size() // count
        metadata = BlockMetadata(num_rows=None, size_bytes=size, exec_stats=None, input_files=None)
        reads = (functools.partial(self._read, self._slices[at::count]) for at in range(count))
        return [ray.data.ReadTask(read, metadata) for read in reads]


def _slices(groups: Iterable[tuple[int, int, int]]) -> list[_Range]:
    slices: list[_Range] = []
    for first, rows, size in groups:
        step = max(1, min(_SLICE_ROWS, rows * _SLICE_SIZE // max(size, 1)))
        slices += ((at, min(at + step, first + rows)) for at in range(first, first + rows, step))
    return slices


def _compute(
    work: Work, source: _Source, partitions: int | None, remote_args: dict[str, Any]
) -> tuple[_native.MergeAttempt, list[dict[str, Any]]]:
    """One attempt: its attempt, and a report from each task that wrote for it."""
    # Here first, so that bad clauses are refused before any task runs.
    attempt, task = work.open_attempt(), ray.remote(type(work).summarize)
    summaries = [task.remote(work, block) for block in source.blocks]
    attempt = attempt.with_keys(map(ray.get, summaries))
    if not source.blocks:
        return attempt, []

    whole: dict[str, Any] = {"batch_size": None, "batch_format": "pyarrow"}
    kept = ray.data.from_arrow_refs(source.blocks)
    # Ray's own wrapper can lose the library's error on its way to the driver.
    kept.context.raise_original_map_exception = True
    unmatched = keyed = kept.map_batches(work.with_key, **whole)
    reports: list[dict[str, Any]] = []
    if slices := _slices(attempt.candidates()):
        size = source.size + _Target(work, slices, False).estimate_inmemory_data_size()
        count = partitions or min(math.ceil(size / _PARTITION_SIZE), _PARTITIONS_MAX)

        def join(kind: str, only_keys: bool) -> ray.data.Dataset:
            blocks = min(len(slices), _PARTITIONS_MAX)
            target = ray.data.read_datasource(
                _Target(work, slices, only_keys), override_num_blocks=blocks
            )
            return keyed.join(target, kind, num_partitions=count, on=(KEY,))

        groups = join("inner", False).drop_columns([KEY]).groupby(GROUP, num_partitions=count)
        reports += groups.map_groups(work.edit, batch_format="pyarrow", **remote_args).take_all()
        unmatched = join("left_anti", True)
    if attempt.inserts:
        reports += unmatched.map_batches(work.insert, **whole, **remote_args).take_all()
    return attempt, reports


def merge_into(
    table: Table,
    source: ray.data.Dataset,
    on: str | Iterable[str],
    *,
    when_matched: WhenMatched | Iterable[WhenMatched] | None = None,
    when_not_matched: WhenNotMatched | Iterable[WhenNotMatched] | None = None,
    when_not_matched_by_source: WhenNotMatchedBySource
    | Iterable[WhenNotMatchedBySource]
    | None = None,
    job: str | None = None,
    evolve: bool = False,
    num_partitions: int | None = None,
    ray_remote_args: dict[str, Any] | None = None,
) -> Merged:
    """Merge a dataset into ``table`` in one snapshot, as :meth:`lakelatch.Table.merge` does.

    Args:
        table: The table. Its options, branch and storage options reach the tasks.
        source: The rows to merge. It is executed once, into Ray's object store.
        on: The key columns, which source and table both have.
        when_matched: As for ``Table.merge``.
        when_not_matched: As for ``Table.merge``.
        when_not_matched_by_source: Refused. Use ``Table.merge`` for such clauses.
        evolve: Add and widen the columns that are copied from the source, by its types.
        job: With a name, running the merge again changes nothing, here or with ``Table.merge``.
        num_partitions: The partitions of each join. By default, one for about 64 MiB of input.
        ray_remote_args: For the tasks that write files, such as ``num_cpus`` or ``memory``.
    """
    _native.require_sql()
    table, source = to_table(table), to_dataset("source", source)
    if num_partitions is not None:
        to_count("num_partitions", num_partitions, least=1)
    for context in (source.context, ray.data.DataContext.get_current()):
        if context.max_errored_blocks != 0 or context.checkpoint_config is not None:
            raise UnsupportedError(
                "with max_errored_blocks or checkpointing, Ray may skip rows of a merge; "
                "materialize the source, then turn them off in its context and the current one"
            )
    if when_not_matched_by_source:
        raise UnsupportedError(
            "when_not_matched_by_source is not supported on Ray; use Table.merge"
        )
    spec = to_spec(on, when_matched, when_not_matched)
    try:
        kept = _Source.keep(source, job is not None)
        if evolve and kept.schema is not None:
            _native.evolve_for_merge(table._handle(), job, spec, kept.schema)
        change = _native.MergeTransaction(table._handle(), job, spec, kept.digests)
        if kept.schema is None:
            # A dataset without blocks has no columns to check the clauses against. It changes
            # nothing under any clauses, and a named merge must still be recorded as done.
            spec = to_spec(json.loads(spec)["on"], None, WhenNotMatched.insert("*"))
        return _merge(table, change, kept, spec, num_partitions, ray_remote_args or {})
    except ray.exceptions.RayTaskError as error:
        # The same exceptions as from a local merge.
        cause = library_error(error)
        if cause is None:
            raise
        raise cause from None


def _merge(
    table: Table,
    change: _native.MergeTransaction,
    source: _Source,
    spec: str,
    partitions: int | None,
    remote_args: dict[str, Any],
) -> Merged:
    reports: list[dict[str, Any]] = []
    while (ticket := change.next()) is not None:
        try:
            schema = table.schema if source.schema is None else source.schema
            work = Work(table, ray.put(ticket), spec, schema)
            attempt, reports = _compute(work, source, partitions, remote_args)
        except Exception:
            if change.discard():
                continue
            raise
        matched = [report[GROUP] for report in reports if report["matched"]]
        change.commit(attempt, [report["edits"] for report in reports], matched)

    snapshot_id, replayed = change.outcome()
    counted = [] if replayed else reports
    matches, updated, deleted, inserted = (
        sum(report[name] for report in counted)
        for name in ("matched", "updated", "deleted", "inserted")
    )
    return Merged(
        num_matched=matches,
        num_inserted=inserted,
        num_unchanged=matches - updated - deleted,
        num_updated=updated,
        num_deleted=deleted,
        snapshot_id=snapshot_id,
        replayed=replayed,
    )
