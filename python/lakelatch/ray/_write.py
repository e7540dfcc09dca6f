"""Writing a Ray dataset exactly once."""

from __future__ import annotations

import itertools
import logging
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal

import pyarrow as pa
import ray.data
from ray.data.block import Block, BlockAccessor

from lakelatch import (
    ConflictError,
    CoordinatorError,
    InvalidInputError,
    LakelatchError,
    Prepared,
    StorageError,
    Table,
    UnsupportedError,
)
from lakelatch._arguments import Options, Overwrite, to_options, to_scope
from lakelatch.ray import _keys
from lakelatch.ray._boundary import library_error, to_dataset, to_table
from lakelatch.ray._modes import Incremental, TwoPhase, WriteResult

if TYPE_CHECKING:
    from ray.data._internal.execution.interfaces.task_context import TaskContext
    from ray.data.datasource.datasink import WriteResult as TaskResults

CommitMode = Literal["two_phase", "incremental", "actor"]
"""Who commits a write, and when; see :class:`Datasink`."""

_log = logging.getLogger("lakelatch")

_ERRORS_IGNORED = (
    "with max_errored_blocks, Ray ignores write tasks that fail, so their rows would be lost; "
    "materialize the dataset, then set its context.max_errored_blocks to 0"
)


class Datasink(ray.data.Datasink[list[Prepared]]):
    """Commits a dataset's rows once, however often Ray retries its tasks.

    It serves one write at a time.

    Args:
        table: The table. Its options, branch and storage options reach the tasks and the actor.
        commit_mode: ``"two_phase"`` commits one snapshot when all tasks are done. With
            ``"incremental"``, also spelled ``"actor"``, each task's rows are visible when it
            returns, and stay if the write fails.
        job: With a name, running the write again adds nothing, and other rows are an error.
        key_column: For incremental mode, where ``job`` needs it. The rows with one value are one
            task. It holds text, integers or dates, and is only stored if the table has it.
        grouped: The promise that all rows of a key are in one block. A sink cannot move rows, so
            with ``key_column`` it needs this. Without it, :func:`write` shuffles them.
        delete: Delete the rows' keys from a table with a primary key, instead of upserting.
        evolve: Add the columns that the rows bring, and widen those that are too narrow.
        overwrite: What a two-phase write replaces; see :meth:`lakelatch.Job.commit_all`.
        metadata: Properties to store in each snapshot. Tasks then share no snapshot.
        options: Table options on top of those of ``table``.
        storage_options: Storage options on top of those of ``table``.

    Attributes:
        result: What the last write committed, if it succeeded and committed anything.
    """

    def __init__(
        self,
        table: Table,
        *,
        commit_mode: CommitMode = "two_phase",
        job: str | None = None,
        key_column: str | None = None,
        grouped: bool = False,
        delete: bool = False,
        evolve: bool = False,
        overwrite: Overwrite = False,
        metadata: Options | None = None,
        options: Options | None = None,
        storage_options: Options | None = None,
    ) -> None:
        table = to_table(table)
        overwrites = to_scope(overwrite) is not None
        _check_mode(commit_mode, job, key_column, overwrites)
        if delete and (overwrites or not table.primary_key):
            raise InvalidInputError(
                "delete=True needs a table with a primary key, and no overwrite"
            )
        if key_column is not None and not grouped:
            raise InvalidInputError(
                "a key whose rows reach two tasks would be committed in part, for good; use "
                "lakelatch.ray.write, which groups them, or give grouped=True if each key is in "
                "one block"
            )
        if options or storage_options:
            table = table.with_options(options=options, storage_options=storage_options)
        self._table, self._is_two_phase, self._name = table, commit_mode == "two_phase", job
        self._key_column, self._overwrite = key_column, overwrite
        self._how = {"delete": delete, "evolve": evolve}
        self._metadata = to_options(metadata)
        self._mode: TwoPhase | Incremental | None = None
        self.result: WriteResult | None = None

    def get_name(self) -> str:
        """The name in Ray's progress bars."""
        return "Lakelatch"

    def _check_context(self, context: ray.data.DataContext) -> None:
        if context.max_errored_blocks != 0:
            raise UnsupportedError(_ERRORS_IGNORED)
        if self._is_two_phase and context.checkpoint_config is not None:
            raise UnsupportedError(
                "Ray's checkpointing marks rows as written before a two-phase write commits them, "
                "so a failure would lose them; turn it off and give job= instead"
            )

    def _begin(self) -> TwoPhase | Incremental:
        if self._mode is None:
            self.result = None
            job = self._table.begin(self._name)
            if self._is_two_phase:
                self._mode = TwoPhase(job, self._overwrite, self._metadata, self._how)
            else:
                self._mode = Incremental(job, self._key_column, self._metadata, self._how)
        return self._mode

    def _end(self) -> TwoPhase | Incremental | None:
        mode, self._mode = self._mode, None
        if mode is not None:
            mode.stop()
        return mode

    def on_write_start(self, schema: pa.Schema | None = None) -> None:
        """Begin the run, once, on the driver."""
        # Ray reports no end of a write that Ctrl-C stopped, and its keys must not be used again.
        self._end()
        self._begin()

    def write(self, blocks: Iterable[Block], ctx: TaskContext) -> list[Prepared]:
        """Write one Ray task's rows."""
        # Only here is the current context sure to be the dataset's.
        self._check_context(ray.data.DataContext.get_current())
        if self._mode is None:
            raise InvalidInputError("the write was not started; use Dataset.write_datasink")
        accessors = (BlockAccessor.for_block(block) for block in blocks)
        return self._mode.write(ctx.task_idx, (it.to_arrow() for it in accessors if it.num_rows()))

    def on_write_complete(self, write_result: TaskResults[list[Prepared]]) -> None:
        """Commit what is left to commit, and remove the files of attempts that lost."""
        # Ray does not start the write of a dataset without blocks.
        if self._mode is None:
            self._check_context(ray.data.DataContext.get_current())
        elif not write_result.write_returns:
            # Every task refused that setting, and Ray ignored the refusals too.
            raise UnsupportedError(_ERRORS_IGNORED)
        mode = self._begin()
        self.result = mode.complete(list(itertools.chain(*write_result.write_returns)))
        self._end()
        try:
            mode.job.finish()
        except (StorageError, CoordinatorError, ConflictError) as failure:
            # The rows are committed. A caller who was told otherwise would write them again.
            _log.warning("files of retried tasks stay until the table is cleaned: %s", failure)

    def on_write_failed(self, error: Exception) -> None:
        """Fence the job and then remove its uncommitted files, unless a commit is in doubt."""
        mode, self.result = self._end(), None
        certainty = cause.certainty if (cause := library_error(error)) else None
        if mode is None or not mode.writes_files or certainty == "unknown":
            return
        try:
            if certainty == "never_committed":
                # This run is fenced already, and another fence would also hit later runs.
                mode.job.finish()
            else:
                mode.job.abort()
        except LakelatchError as failure:
            _log.warning("files of the failed write stay until the table is cleaned: %s", failure)


def _check_mode(mode: str, job: str | None, key_column: str | None, overwrites: bool) -> None:
    if mode == "two_phase":
        if key_column is not None:
            raise InvalidInputError("a two-phase write needs no keys; omit key_column")
    elif mode not in ("incremental", "actor"):
        raise InvalidInputError(f"there is no commit mode {mode!r}; use two_phase or incremental")
    elif overwrites:
        raise InvalidInputError(
            "an incremental write cannot overwrite, because readers would see it half done; use "
            "commit_mode='two_phase'"
        )
    elif job is not None and key_column is None:
        raise InvalidInputError(
            "Ray's task numbers are not stable between runs, so an incremental write with job= "
            "needs keys from the data; give key_column, or use commit_mode='two_phase'"
        )


def write(
    dataset: ray.data.Dataset,
    table: Table,
    *,
    grouped: bool = False,
    concurrency: int | None = None,
    ray_remote_args: dict[str, Any] | None = None,
    **sink_arguments: Any,
) -> WriteResult | None:
    """Write ``dataset`` to ``table`` exactly once. Return ``None`` if nothing was committed.

    Args:
        dataset: The rows.
        table: The table.
        grouped: The promise that all rows of a ``key_column``'s value are in one block. Without
            it, they are shuffled first.
        concurrency: For ``Dataset.write_datasink``.
        ray_remote_args: For ``Dataset.write_datasink``.
        **sink_arguments: For :class:`Datasink`, such as ``job``, ``commit_mode`` and ``overwrite``.
    """
    dataset = to_dataset("dataset", dataset)
    sink = Datasink(table, grouped=True, **sink_arguments)
    sink._check_context(dataset.context)
    if sink._key_column is not None and not grouped:
        dataset = _keys.shuffle(dataset, sink._key_column)
    try:
        dataset.write_datasink(sink, concurrency=concurrency, ray_remote_args=ray_remote_args or {})
    finally:
        sink._end()
    return sink.result
