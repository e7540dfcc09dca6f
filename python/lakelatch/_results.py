"""What calls return. All of it can be pickled."""

from dataclasses import dataclass, field
from datetime import datetime


@dataclass(frozen=True)
class Receipt:
    """Proof that a task is in the table.

    Attributes:
        key: The task's key.
        snapshot_id: The snapshot that added its rows, which need not be the latest.
        rows: How many rows that snapshot added for it.
        replayed: Whether it was in the table before the call that returned this.
    """

    key: str
    snapshot_id: int
    rows: int
    replayed: bool


class Committed(list[Receipt | None]):
    """A receipt for each task, in the order given. A task with no rows has ``None``.

    Attributes:
        snapshot_id: The snapshot that this call made, if it made one.
    """

    snapshot_id: int | None = None


@dataclass(frozen=True)
class Altered:
    """What became of :meth:`Table.alter`.

    Attributes:
        snapshot_id: The snapshot that this call made, if it made one.
        replayed: Whether the table had the change before the call.
        enabled: The features that it turned on, such as ``columnMapping``. Readers now need them.
    """

    snapshot_id: int | None
    replayed: bool
    enabled: list[str]


@dataclass(frozen=True)
class Description:
    """A table at a glance.

    Attributes:
        location: Where it is.
        format: How it is stored.
        columns: Each column with its type, as in SQL.
        primary_key: The columns of its primary key.
        partition_by: The columns that it is partitioned by.
        options: Its options.
        features: What its readers must support beyond the basics of its format.
        snapshot_id: Its latest snapshot, if it has one.
        rows: The rows in its data files that are not marked as deleted.
        is_row_count_exact: Whether a scan gives that many. With a primary key it may give fewer.
        partitions: How many partitions hold data files.
        files: How many data files it has.
        size: How many bytes those take.
        unwritable: Why Lakelatch cannot write to it, if it cannot.
    """

    location: str
    format: str
    columns: list[str]
    primary_key: list[str]
    partition_by: list[str]
    options: dict[str, str]
    features: list[str]
    snapshot_id: int | None
    rows: int
    is_row_count_exact: bool
    partitions: int
    files: int
    size: int
    unwritable: str | None


@dataclass(frozen=True)
class Removed:
    """What a call removed, or what a dry run would remove.

    Attributes:
        snapshots: The ids of the snapshots.
        files: The paths of the data and metadata files, below the table's folder.
        held_at: The snapshot at which a consumer or a retained changelog held an expiry back.
        jobs_forgotten: How many idle jobs an expiry forgot.
    """

    snapshots: list[int]
    files: list[str]
    held_at: int | None = None
    jobs_forgotten: int = 0


@dataclass(frozen=True)
class Compacted:
    """What a compaction did.

    Attributes:
        snapshot_id: The last snapshot that it made, unless there was nothing to compact.
        files_replaced: How many files it replaced. They are deleted when their snapshots expire.
        files_written: How many files it wrote.
        files_contended: How many it left as they were, because other commits kept changing them.
    """

    snapshot_id: int | None
    files_replaced: int
    files_written: int
    files_contended: int = field(default=0, repr=False)


@dataclass(frozen=True)
class Maintained:
    """What :meth:`Table.maintain` did.

    Attributes:
        compacted: The files that it merged.
        expired: What it expired.
        cleaned: The files of failed writes that it removed.
    """

    compacted: Compacted
    expired: Removed
    cleaned: Removed


@dataclass(frozen=True)
class SnapshotInfo:
    """One snapshot.

    Attributes:
        id: Its id.
        kind: ``append``, ``overwrite``, ``merge``, ``compact`` or ``rollback``; or, if it changed
            no data, ``abort``, ``seek``, ``expire``, ``register``, ``release``, ``analyze`` or
            ``metadata``.
        time: When it was made, in UTC.
        rows: The rows that it added, less those that it removed, if its writer said.
        total_rows: The rows in the table as of it, if its writer said.
        is_foreign: Whether another tool made it.
        metadata: The properties that its committer stored.
    """

    id: int
    kind: str
    time: datetime
    rows: int | None
    total_rows: int | None
    is_foreign: bool
    metadata: dict[str, str]


@dataclass(frozen=True)
class JobInfo:
    """One named job.

    Attributes:
        name: Its name.
        bound: The latest snapshot when it first began.
        state: ``begun``, ``committed``, ``incomplete``, ``aborted``, ``evidence_missing`` or
            ``history_changed``.
        receipts: Its tasks that are in the table.
        missing: The keys of the tasks that it has declared and not committed.
    """

    name: str
    bound: int
    state: str
    receipts: list[Receipt]
    missing: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Problem:
    """One piece of damage.

    Attributes:
        snapshot_id: The snapshot that it was found in, if it belongs to one.
        message: What is wrong, with the file's name.
    """

    snapshot_id: int | None
    message: str


@dataclass(frozen=True)
class CoordinatorStatus:
    """Where a table's commits are made.

    Attributes:
        url: Its coordinator, unless it commits on its store.
        since: The snapshot that registered it there.
        backfill_batch: How many commits are backfilled at a time.
        latest: The id of the latest snapshot, or 0.
        backfilled: The id up to which snapshots are on the store, where other tools see them.
    """

    url: str | None
    since: int | None
    backfill_batch: int | None
    latest: int
    backfilled: int


@dataclass(frozen=True)
class Metrics:
    """What a table handle has done in this process.

    Attributes:
        commits: Tasks that were committed.
        replays: Tasks that were acknowledged as already committed.
        conflicts: Snapshot puts that found their id taken.
        batches: Batches that the committer ran.
        batched_tasks: The tasks in those batches.
        batch_size_max: The tasks in the largest batch.
        requests: Calls to the store.
        offered_tasks: Tasks that it offered to another process to commit.
        guest_tasks: Tasks of other processes that were in its batches.
    """

    commits: int
    replays: int
    conflicts: int
    batches: int
    batched_tasks: int
    batch_size_max: int
    requests: int
    offered_tasks: int = 0
    guest_tasks: int = 0
