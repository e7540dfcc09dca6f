"""The calls of a table that look after it: its history, its files and its coordinator."""

from __future__ import annotations

from dataclasses import replace
from datetime import timedelta

from lakelatch import _native
from lakelatch._arguments import Partitions, to_age, to_batch, to_count, to_partitions
from lakelatch._errors import InvalidInputError
from lakelatch._handles import Settings
from lakelatch._results import Compacted, CoordinatorStatus, Maintained, Problem, Removed


def _retention(keep: int | None, older_than: timedelta | None) -> tuple[int, timedelta | None]:
    count = 1 if keep is None else to_count("keep", keep, least=1)
    return count, None if older_than is None else to_age(older_than)


class _Upkeep:
    """A part of :class:`Table`."""

    _settings: Settings

    def _handle(self) -> _native.Table:
        raise NotImplementedError

    def abort(self, job: str, *, dry_run: bool = False) -> Removed:
        """Fence all runs of a named job so far, then remove their uncommitted files."""
        return Removed(*self._handle().abort(job, dry_run))

    def reset(self, job: str) -> None:
        """Abort a named job and free its name.

        Its next run commits every task again, so first make sure that their rows are absent.
        """
        self._handle().reset(job)

    def rollback(self, snapshot: int) -> int:
        """Restore ``snapshot`` as a new one, and return that one's id. Earlier runs are fenced."""
        return self._handle().rollback(to_count("snapshot", snapshot))

    def maintain(
        self, *, keep: int | None = None, older_than: timedelta | None = None
    ) -> Maintained:
        """Do what is due. Call it as often as you like, from any number of processes.

        It merges files once eight are of about one size. Given ``keep`` or ``older_than``, it
        expires as :meth:`expire` does. On a handle's first call, and then once an hour, it cleans.
        """
        kept = None if keep is None and older_than is None else _retention(keep, older_than)
        compacted, expired, cleaned = self._handle().maintain(kept)
        return Maintained(Compacted(*compacted), Removed(*expired), Removed(*cleaned))

    def expire(
        self,
        *,
        keep: int | None = None,
        older_than: timedelta | None = None,
        forget_receipts: bool = False,
        forget_idle_jobs: timedelta | None = None,
        dry_run: bool = False,
    ) -> Removed:
        """Remove old snapshots, and the files that nothing needs any more.

        Args:
            keep: Keep this many snapshots of data, at least one.
            older_than: Keep every snapshot that was the latest within this age. A snapshot stays
                if either rule keeps it.
            forget_receipts: Also drop the receipts of the expired snapshots. Every job that began
                before the oldest one kept then fails closed.
            forget_idle_jobs: Drop the receipts of each job that has committed nothing for this
                long, and whose snapshots have expired. Only those jobs then fail closed.
            dry_run: Only report what would be removed.
        """
        if keep is None and older_than is None:
            raise InvalidInputError("say which snapshots stay: give keep, older_than or both")
        count, age = _retention(keep, older_than)
        idle = None if forget_idle_jobs is None else to_age(forget_idle_jobs, "forget_idle_jobs")
        return Removed(*self._handle().expire(count, age, forget_receipts, idle, dry_run))

    def clean(self, *, older_than: timedelta = timedelta(days=1), dry_run: bool = False) -> Removed:
        """Fence the runs that have written nothing for ``older_than``, then remove what they left.

        Too short an age loses nothing: a run that is still alive fails as aborted.
        """
        return Removed(*self._handle().clean(to_age(older_than), dry_run))

    def compact(self, *, partitions: Partitions | None = None, dry_run: bool = False) -> Compacted:
        """Combine small files, or each bucket of a keyed table. No row changes.

        Args:
            partitions: Only those that match ``{"column": value}``, or any of a list of those.
            dry_run: Count the files that it would replace, and about how many it would write.
        """
        refusal = f"cannot compact {partitions!r}; give"
        named = None if partitions is None else to_partitions(partitions, refusal)
        return Compacted(*self._handle().compact(named, dry_run))

    def check(self, *, rows: bool = False) -> list[Problem]:
        """Verify the history, the receipts and the files' footers; with ``rows``, every value."""
        return [Problem(*fields) for fields in self._handle().check(rows)]

    def register(self, *, url: str | None = None, backfill_batch: int | None = None) -> int | None:
        """Hand the table's commits to a coordinator, and return the snapshot that did, if any.

        Args:
            url: ``sqlite:PATH`` or ``postgres://USER@HOST:PORT/DATABASE``; by default a SQLite file
                in the table's folder. A password in it is not stored in the table, but is pickled
                with this handle.
            backfill_batch: Copy snapshots to the store this many at a time, instead of one by one.
                Other tools see only those that are copied. Given alone, it keeps the coordinator
                that the table has.
        """
        snapshot = self._handle().register(url, to_batch(backfill_batch))
        if url is not None:
            self._settings = replace(self._settings, coordinator=url)
        return snapshot

    def release(self, *, force: bool = False) -> int | None:
        """Backfill, and return the table to commits on its store, in the snapshot returned.

        ``force`` does without the coordinator, and loses what is not backfilled. Stop all writers
        before using it.
        """
        return self._handle().release(force)

    def backfill(self) -> int:
        """Copy all snapshots that only the coordinator has to the store; return the last id."""
        return self._handle().backfill()

    def coordinator_status(self) -> CoordinatorStatus:
        """Which coordinator the table has, and how far it is backfilled."""
        return CoordinatorStatus(*self._handle().coordinator_status())
