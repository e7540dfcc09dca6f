"""The two ways in which the tasks of one Ray write reach the table.

Each is made on the driver when a write starts, and copied to its tasks. Whether a commit is new,
a replay or an error is the library's decision alone.
"""

from __future__ import annotations

import asyncio
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import ray

from lakelatch import InvalidInputError, Job, Overwrite, Prepared
from lakelatch.ray import _keys

# As many as Ray lets into an async actor at once.
_CALLERS_MAX = 1000


@dataclass(frozen=True)
class WriteResult:
    """What one write committed.

    Attributes:
        rows: How many rows it added. Those of earlier runs of its job do not count.
        snapshot_id: The last snapshot that it made, which need not be the table's latest.
    """

    rows: int
    snapshot_id: int


class TwoPhase:
    """All Ray tasks write parts of one task, so its receipt holds however Ray splits the rows."""

    KEY = "ray"

    def __init__(
        self, job: Job, overwrite: Overwrite, metadata: dict[str, str], how: dict[str, bool]
    ) -> None:
        self.job, self._overwrite, self._metadata = job, overwrite, metadata
        receipts = job.receipts() if job.name else []
        _refuse_other_keys(job, [it.key for it in receipts if it.key != self.KEY])
        self.writes_files = not receipts
        self._split = job.split(self.KEY, replay_only=not self.writes_files, **how)

    def write(self, index: int, blocks: Iterable[pa.Table]) -> list[Prepared]:
        return [self._split.prepare(index, blocks)]

    def complete(self, tasks: list[Prepared]) -> WriteResult | None:
        whole = self._split.combine(tasks)
        done = self.job.commit_all([whole], overwrite=self._overwrite, metadata=self._metadata)
        return None if done.snapshot_id is None else WriteResult(whole.rows, done.snapshot_id)

    def stop(self) -> None:
        """Nothing runs beside the tasks."""


class Committer:
    """The actor. It keeps nothing that a restart could lose: receipts are in the table."""

    def __init__(self, job: Job, metadata: dict[str, str]) -> None:
        self._job, self._metadata = job, metadata
        self._threads = ThreadPoolExecutor(_CALLERS_MAX)

    async def commit(self, tasks: list[Prepared]) -> None:
        """Callers wait in threads of their own, so that the table's committer batches them."""
        await asyncio.wrap_future(
            self._threads.submit(self._job.commit_all, tasks, metadata=self._metadata)
        )


class Incremental:
    """Each Ray task commits its rows through one actor, under its index or the caller's keys."""

    writes_files = True

    def __init__(
        self, job: Job, key_column: str | None, metadata: dict[str, str], how: dict[str, bool]
    ) -> None:
        self.job, self._key_column, self._metadata, self._how = job, key_column, metadata, how
        # With the column's name, so that a run with another does not take all its keys for new.
        self._prefix = "ray/" if key_column is None else f"ray/{key_column.lower()!r}="
        receipts = job.receipts() if job.name else []
        _refuse_other_keys(job, [it.key for it in receipts if not it.key.startswith(self._prefix)])
        self._earlier = {receipt.key for receipt in receipts}
        # With a CPU, it could be kept waiting by the tasks that wait for it.
        actor: Any = ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=-1)(Committer)
        self._committer = actor.remote(job, metadata)

    def write(self, index: int, blocks: Iterable[pa.Table]) -> list[Prepared]:
        if self._key_column is None:
            # Even without rows, because an earlier attempt may have committed some.
            tasks = [self._prepare(f"{self._prefix}{index}", blocks)]
        else:
            stored = {name.lower() for name in self.job.table.schema.names}
            groups = _keys.group(blocks, self._key_column, self._key_column.lower() in stored)
            tasks = [self._prepare(self._prefix + text, rows) for text, rows in groups.items()]
        ray.get(self._committer.commit.remote(tasks))
        return tasks

    def _prepare(self, key: str, rows: Iterable[pa.Table]) -> Prepared:
        return self.job.prepare(key, rows, replay_only=key in self._earlier, **self._how)

    def complete(self, tasks: list[Prepared]) -> WriteResult | None:
        keys: set[str] = set()
        for task in tasks:
            # With equal rows, the second task looked like a retry of the first.
            if task.key in keys:
                raise InvalidInputError(
                    f"two Ray tasks had rows for the key {task.key.removeprefix(self._prefix)!r}, "
                    "and only one's are committed; roll the table back, and write with "
                    "lakelatch.ray.write without grouped=True"
                )
            keys.add(task.key)
        # All are replays, unless a rollback has undone one, which then fails the write.
        self.job.commit_all(tasks, metadata=self._metadata)
        # Not `replayed`, which also holds for a commit whose actor died before it answered.
        own = [it for it in self.job.receipts() if it.key not in self._earlier]
        if not own:
            return None
        return WriteResult(sum(it.rows for it in own), max(it.snapshot_id for it in own))

    def stop(self) -> None:
        ray.kill(self._committer)


def _refuse_other_keys(job: Job, keys: list[str]) -> None:
    if keys:
        raise InvalidInputError(
            f"the job {job.name!r} has committed the task {keys[0]!r} in another commit mode, by "
            "another key column or outside Ray, so its rows could be added twice; write as before, "
            "or use another name"
        )
