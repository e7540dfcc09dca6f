"""Jobs, whose tasks reach the table once."""

from __future__ import annotations

import asyncio
import logging
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING

from lakelatch import _native
from lakelatch._arguments import (
    Data,
    Options,
    Overwrite,
    in_memory,
    to_count,
    to_input,
    to_names,
    to_options,
    to_scope,
    to_writing,
)
from lakelatch._dispatch import dispatch
from lakelatch._errors import AbortedError, FencedError, LakelatchError
from lakelatch._handles import PerProcess
from lakelatch._results import Committed, Receipt, Removed

if TYPE_CHECKING:
    from lakelatch._table import Table

_Path = str | os.PathLike[str]

_log = logging.getLogger("lakelatch")


class Prepared:
    """The files of one attempt at a task: written, and not yet part of the table.

    It can be pickled, and later releases read that pickle. Committing it twice, or beside other
    attempts, adds its rows once.

    Attributes:
        key: The task's key.
        rows: How many rows it holds.
        file_count: How many files were written for it.
    """

    # A pickle holds only the public name and the task's versioned JSON, so all else may change.
    __module__ = "lakelatch"

    def __init__(self, task: _native.Prepared) -> None:
        self._hold(task)

    def __getstate__(self) -> str:
        return self._task.__getnewargs__()[0]

    def __setstate__(self, text: str) -> None:
        self._hold(_native.Prepared(text))

    def _hold(self, task: _native.Prepared) -> None:
        self._task = task
        self.key, self.rows, self.file_count = task.describe()

    def __repr__(self) -> str:
        return f"Prepared(key={self.key!r}, rows={self.rows}, file_count={self.file_count})"


def _unwrap(tasks: Iterable[Prepared]) -> list[_native.Prepared]:
    tasks = list(tasks)
    for task in tasks:
        if not isinstance(task, Prepared):
            raise TypeError(f"expected what prepare() returns, not a {type(task).__name__}")
    return [task._task for task in tasks]


class Job:
    """One run of a job, from :meth:`Table.begin`. Each task reaches the table once, however often
    it is tried.

    Threads may share it. A pickled or forked copy works for the same run.

    A ``with`` block ends in :meth:`finish`. If it raises while it has prepared tasks that are not
    committed, it ends in :meth:`abort` instead. Committed tasks stay either way.

    Attributes:
        table: The table that it writes to.
        name: Its name, unless it is anonymous.
    """

    def __init__(self, table: Table, name: str | None, job: _native.Job) -> None:
        self.table, self.name, self._ticket = table, name, job.ticket()
        self._job = PerProcess(job)
        self._uncommitted: set[str] = set()

    def __getstate__(self) -> tuple[Table, str | None, str]:
        return self.table, self.name, self._ticket

    def __setstate__(self, state: tuple[Table, str | None, str]) -> None:
        self.table, self.name, self._ticket = state
        self._job, self._uncommitted = PerProcess(), set()

    def __repr__(self) -> str:
        return f"Job(name={self.name!r}, table={self.table!r})"

    def __enter__(self) -> Job:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            self.finish()
        # An abort also fences the job's other runs, so a run that is fenced leaves them alone.
        elif self._uncommitted and not isinstance(error, AbortedError | FencedError):
            try:
                self.abort()
            except LakelatchError as failure:
                _log.warning("uncommitted files stay until the table is cleaned: %s", failure)

    def _note(self, task: _native.Prepared) -> Prepared:
        prepared = Prepared(task)
        if prepared.file_count:
            self._uncommitted.add(prepared.key)
        return prepared

    def _handle(self) -> _native.Job:
        return self._job.get(lambda: self.table._handle().join(self._ticket))

    def declare(self, keys: Iterable[str]) -> None:
        """Say which tasks this run is about to commit, so that :meth:`Table.jobs` lists those that
        are still missing, also after a crash. :meth:`finish` strikes off the ones that are done.
        """
        self._handle().declare(to_names(keys))

    def prepare(
        self,
        key: str,
        data: Data,
        *,
        digest: bool | bytes | str = True,
        stage_locally: bool = False,
        replay_only: bool = False,
        delete: bool = False,
        evolve: bool = False,
    ) -> Prepared:
        """Write the files of the task ``key``, and commit nothing.

        Args:
            key: Names the task within the job. Every attempt at it must use the same key.
            data: Its rows. Columns are matched by name, and cast if no value changes.
            digest: Tells a retry from other content. ``True`` compares the rows, in any order.
                Bytes or text, such as a file's checksum, are compared instead of the rows.
                With ``False``, any attempt under a committed key is a replay.
            stage_locally: Write to a temporary file, and upload only if the task has no receipt.
            replay_only: Write no files, for a task that is known to have a receipt.
            delete: Delete the rows' keys from a table with a primary key. To mix deletes and
                upserts, give ``data`` a column ``rowkind`` with ``"-D"`` and ``"+I"`` instead.
            evolve: As for :meth:`Table.append`.
        """
        rows = to_input(data, lambda: self.table.schema)
        how = to_writing(digest, stage_locally, replay_only, delete, evolve)
        return self._note(self._handle().prepare(key, rows, how))

    def add_files(self, key: str, paths: _Path | Iterable[_Path]) -> Prepared:
        """Prepare a task from Parquet files that something else wrote, without encoding them again.

        Their columns must have the table's names and types, and each file's rows must lie in one
        partition. They are checked and then copied, so **the files stay yours**. One that another
        task has added raises :class:`AlreadyExistsError`.
        """
        given = [paths] if isinstance(paths, str | os.PathLike) else paths
        return self._note(self._handle().add_files(key, [os.fsdecode(path) for path in given]))

    def split(
        self,
        key: str,
        *,
        digest: bool | bytes | str = True,
        replay_only: bool = False,
        delete: bool = False,
        evolve: bool = False,
    ) -> Split:
        """Start an attempt at the task ``key`` that many workers write in parts.

        The arguments are those of :meth:`prepare`.
        """
        how = to_writing(digest, False, replay_only, delete, evolve)
        split = Split(self, self._handle().split(key, how))
        self._uncommitted.add(key)
        return split

    def commit(
        self, prepared: Prepared, *, overwrite: Overwrite = False, metadata: Options | None = None
    ) -> Receipt | None:
        """Commit one task: its rows are visible on return. A task with no rows has no receipt.

        Commits that are under way at once share a snapshot. One that is interrupted may still land.
        """
        return self.commit_all([prepared], overwrite=overwrite, metadata=metadata)[0]

    def commit_all(
        self,
        prepared: Iterable[Prepared],
        *,
        overwrite: Overwrite = False,
        metadata: Options | None = None,
    ) -> Committed:
        """Commit tasks in one snapshot, or not at all. Those already in the table are replayed.

        Args:
            prepared: The tasks.
            overwrite: What they replace. ``True`` is all rows, and ``"written_partitions"`` the
                partitions that they have rows for. ``{"column": value}``, or a list of those, is
                the partitions that match. A job overwrites once.
            metadata: Properties to store in the snapshot, which then holds no other commit. It is
                made even if there are no rows. A replay keeps the first commit's metadata.
        """
        scope = to_scope(overwrite)
        found, snapshot_id = self._handle().commit(_unwrap(prepared), scope, to_options(metadata))
        receipts = Committed(Receipt(*fields) if fields else None for fields in found)
        receipts.snapshot_id = snapshot_id
        self._uncommitted.difference_update(receipt.key for receipt in receipts if receipt)
        return receipts

    def write(
        self,
        key: str,
        data: Data,
        *,
        digest: bool | bytes | str = True,
        stage_locally: bool = False,
        delete: bool = False,
        evolve: bool = False,
        overwrite: Overwrite = False,
        metadata: Options | None = None,
    ) -> Receipt | None:
        """:meth:`prepare` a task, then :meth:`commit` it."""
        # What the commit would refuse in its arguments must not leave files behind.
        to_scope(overwrite)
        metadata = to_options(metadata)
        prepared = self.prepare(
            key, data, digest=digest, stage_locally=stage_locally, delete=delete, evolve=evolve
        )
        return self.commit(prepared, overwrite=overwrite, metadata=metadata)

    async def write_async(
        self,
        key: str,
        data: Data,
        *,
        digest: bool | bytes | str = True,
        delete: bool = False,
        evolve: bool = False,
    ) -> Receipt | None:
        """:meth:`write`, in the way of :meth:`Table.append_async`."""
        if (rows := in_memory(data, lambda: self.table.schema)) is None:
            return await asyncio.to_thread(
                self.write, key, data, digest=digest, delete=delete, evolve=evolve
            )
        job, how = self._handle(), to_writing(digest, False, False, delete, evolve)
        fields = await dispatch(lambda it, number: it.write(number, job, key, rows, how))
        return Receipt(*fields) if fields else None

    async def commit_async(self, prepared: Prepared) -> Receipt | None:
        """:meth:`commit`, in the way of :meth:`Table.append_async`."""
        job, [task] = self._handle(), _unwrap([prepared])
        fields = await dispatch(lambda it, number: it.commit(number, job, task))
        self._uncommitted.discard(prepared.key)
        return Receipt(*fields) if fields else None

    def receipt(self, key: str) -> Receipt | None:
        """The receipt of a task, if it is in the table now.

        If the job's receipts may have been lost, a lookup raises what a commit would.
        """
        fields = self._handle().receipt(key)
        return Receipt(*fields) if fields else None

    def receipts(self) -> list[Receipt]:
        """The receipts of all of the job's tasks that are in the table now, from any run."""
        return [Receipt(*fields) for fields in self._handle().receipts()]

    def finish(self) -> Removed:
        """Check that the tasks acknowledged here are still in the table, and remove the files of
        attempts that lost. It publishes nothing, and the job may go on afterwards.
        """
        return Removed(*self._handle().finish())

    def abort(self) -> Removed:
        """Fence all of the job's runs so far, then remove their uncommitted files.

        Committed tasks stay, and a new run of a named job resumes it.
        """
        return Removed(*self._handle().abort())


class Split:
    """One attempt at a task that many workers share, from :meth:`Job.split`. It can be pickled.

    Use it when the rows are the same in every run, but not the way they are divided.
    """

    def __init__(self, job: Job, split: str) -> None:
        self._job, self._split = job, split

    def prepare(self, part: int, data: Data) -> Prepared:
        """Write the part with this number. A retry has the same number."""
        rows, part = to_input(data, lambda: self._job.table.schema), to_count("part", part)
        return Prepared(self._job._handle().prepare_part(self._split, part, rows))

    def combine(self, parts: Iterable[Prepared]) -> Prepared:
        """The task to commit, with the rows of all ``parts``. Attempts at one part count once.

        It cannot tell that a part is missing, so give it all of them.
        """
        return Prepared(_native.Prepared.combine(self._split, _unwrap(parts)))
