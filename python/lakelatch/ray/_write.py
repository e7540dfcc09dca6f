"""Writing a Ray dataset exactly once."""

from __future__ import annotations

import itertools
import logging
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal

import pyarrow as pa
import ray.data
from ray.data.block import Block, BlockAccessor

from lakelatch import InvalidInputError, LakelatchError, Prepared, Table, UnsupportedError
from lakelatch._arguments import Options, Overwrite, to_options, to_scope
from lakelatch.ray._modes import Incremental, TwoPhase, WriteResult

if TYPE_CHECKING:
    from ray.data._internal.execution.interfaces.task_context import TaskContext
    from ray.data.datasource.datasink import WriteResult as TaskResults

__all__ = ["CommitMode", "Datasink", "WriteResult", "write"]

CommitMode = Literal["two_phase", "incremental", "actor"]

_log = logging.getLogger("lakelatch")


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
            task, so they must be in one block. It is only stored if the table has such a column.
        overwrite: What a two-phase write replaces; see :data:`lakelatch.Overwrite`.
        metadata: Properties to store in each snapshot. Tasks then share no snapshot.
        options: Paimon options on top of those of ``table``.
        storage_options: Storage options on top of those of ``table``.

    Attributes:
        result: What the last write committed, if anything.
    """

    def __init__(
        self,
        table: Table,
        commit_mode: CommitMode = "two_phase",
        *,
        job: str | None = None,
        key_column: str | None = None,
        overwrite: Overwrite = False,
        metadata: Options | None = None,
        options: Options | None = None,
        storage_options: Options | None = None,
    ) -> None:
        if not isinstance(table, Table):
            raise TypeError(f"table must be a lakelatch.Table, not {type(table).__name__}")
        overwrites = to_scope(overwrite, lambda: table.options) is not None
        _check_mode(commit_mode, job, key_column, overwrites)
        if options or storage_options:
            table = table.with_options(options, storage_options)
        self._table, self._is_two_phase, self._name = table, commit_mode == "two_phase", job
        self._key_column, self._overwrite = key_column, overwrite
        self._metadata = to_options(metadata)
        self._mode: TwoPhase | Incremental | None = None
        self.result: WriteResult | None = None

    def get_name(self) -> str:
        """The name in Ray's progress bars."""
        return "Lakelatch"

    def _refuse_checkpoints(self, context: ray.data.DataContext) -> None:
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
                self._mode = TwoPhase(job, self._overwrite, self._metadata)
            else:
                self._mode = Incremental(job, self._key_column, self._metadata)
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
        self._refuse_checkpoints(ray.data.DataContext.get_current())
        if self._mode is None:
            raise InvalidInputError("the write was not started; use Dataset.write_datasink")
        accessors = (BlockAccessor.for_block(block) for block in blocks)
        return self._mode.write(ctx.task_idx, (it.to_arrow() for it in accessors if it.num_rows()))

    def on_write_complete(self, write_result: TaskResults[list[Prepared]]) -> None:
        """Commit what is left to commit, and remove the files of attempts that lost."""
        # Ray does not start the write of a dataset without blocks.
        if self._mode is None:
            self._refuse_checkpoints(ray.data.DataContext.get_current())
        mode = self._begin()
        self.result = mode.complete(list(itertools.chain(*write_result.write_returns)))
        self._end()
        mode.job.finish()

    def on_write_failed(self, error: Exception) -> None:
        """Fence the job and then remove its uncommitted files, unless a commit is in doubt."""
        mode = self._end()
        certainty = _certainty(error)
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


def _certainty(error: BaseException) -> str | None:
    """That of the library's error, which Ray may have wrapped on its way from a task or actor."""
    cause: BaseException | None = error
    while isinstance(cause, ray.exceptions.RayTaskError):
        cause = cause.cause
    if isinstance(cause, LakelatchError):
        return cause.certainty
    return _certainty(cause.__cause__) if cause and cause.__cause__ else None


def write(
    dataset: ray.data.Dataset,
    table: Table,
    commit_mode: CommitMode = "two_phase",
    *,
    job: str | None = None,
    key_column: str | None = None,
    overwrite: Overwrite = False,
    metadata: Options | None = None,
    options: Options | None = None,
    storage_options: Options | None = None,
    concurrency: int | None = None,
    ray_remote_args: dict[str, Any] | None = None,
) -> WriteResult | None:
    """Write ``dataset`` to ``table`` exactly once. Return ``None`` if nothing was committed.

    ``concurrency`` and ``ray_remote_args`` go to ``Dataset.write_datasink``, and the other
    arguments to :class:`Datasink`.
    """
    sink = Datasink(
        table,
        commit_mode,
        job=job,
        key_column=key_column,
        overwrite=overwrite,
        metadata=metadata,
        options=options,
        storage_options=storage_options,
    )
    sink._refuse_checkpoints(dataset.context)
    try:
        dataset.write_datasink(sink, concurrency=concurrency, ray_remote_args=ray_remote_args or {})
    finally:
        sink._end()
    return sink.result
