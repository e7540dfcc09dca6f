"""A handle on a table."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

import pyarrow as pa

from lakelatch import _native
from lakelatch._arguments import (
    EPOCH,
    ArrowSchema,
    Data,
    Options,
    Overwrite,
    in_memory,
    is_small,
    to_batch,
    to_count,
    to_input,
    to_limit,
    to_millis,
    to_names,
    to_options,
    to_pairs,
    to_schema,
    to_scope,
    to_source,
    to_sql,
)
from lakelatch._dispatch import dispatch
from lakelatch._errors import InvalidInputError
from lakelatch._handles import PerProcess, Settings, place, shared
from lakelatch._job import Job
from lakelatch._merge import Merged, WhenMatched, WhenNotMatched, WhenNotMatchedBySource, to_spec
from lakelatch._results import (
    Altered,
    Committed,
    Description,
    JobInfo,
    Metrics,
    Receipt,
    SnapshotInfo,
)
from lakelatch._scan import Scan
from lakelatch._stream import Stream
from lakelatch._upkeep import _Upkeep


class _Default(str):
    """A default that can be told from the same text given by the caller."""


DEFAULT_FORMAT = _Default("paimon")


class Table(_Upkeep):
    """A handle on one branch of a table, from :meth:`create` or :meth:`open`.

    Threads that share it share one committer, which puts their commits into common snapshots. It
    can be pickled, with its storage options, and used after a fork. pyarrow, polars and DuckDB read
    it as it is.

    Attributes:
        location: Where the table is.
    """

    def __init__(self, settings: Settings, table: _native.Table) -> None:
        self._settings, self.location, self._columns = settings, table.location(), table.columns()
        self._table = PerProcess(table)

    def __getstate__(self) -> tuple[Settings, str, str]:
        return self._settings, self.location, self._columns

    def __setstate__(self, state: tuple[Settings, str, str]) -> None:
        self._settings, self.location, self._columns = state
        self._table = shared(self._settings, self._columns)

    def __repr__(self) -> str:
        branch = f", branch={self.branch!r}" if self.branch else ""
        return f"Table({self.location!r}{branch})"

    def _handle(self) -> _native.Table:
        return self._table.get(lambda: _native.Table.open(self._settings))

    @classmethod
    def create(
        cls,
        uri: str | os.PathLike[str],
        schema: str | ArrowSchema | Data,
        *,
        partition_by: str | Iterable[str] = (),
        primary_key: str | Iterable[str] = (),
        options: Options | None = None,
        format: str = DEFAULT_FORMAT,
        storage_options: Options | None = None,
        fsync: bool = True,
        exist_ok: bool = False,
        coordinator: str | None = None,
        backfill_batch: int | None = None,
        catalog: str | None = None,
        catalog_options: Options | None = None,
    ) -> Table:
        """Create a table.

        Args:
            uri: The table's own folder, its ``s3://``, ``gs://`` or ``az://`` address, or its name
                in ``catalog``.
            schema: Columns as in SQL, such as ``"id BIGINT NOT NULL, name STRING"``; an Arrow
                schema; or a frame, whose rows are not written.
            partition_by: The columns to partition by, outermost first. A format with transforms
                also takes ``"day(ts)"``, ``"bucket(16, id)"`` and the like.
            primary_key: The columns that identify a row, if every write is to upsert. They must
                include the partition columns.
            options: Options to store with the table, such as ``target-file-size``.
            format: ``"paimon"``, the default for a new table, or ``"delta"``. A table in a
                catalog is ``"iceberg"``.
            storage_options: As for :meth:`open`.
            fsync: As for :meth:`open`.
            exist_ok: Open the table if it exists, even with other columns. A ``format``,
                ``partition_by``, ``primary_key`` or rule for merging rows that is given and that
                the table does not have raises :class:`AlreadyExistsError`.
            coordinator: The URL of a commit coordinator, as for :meth:`register`.
            backfill_batch: As for :meth:`register`.
            catalog: As for :meth:`open`.
            catalog_options: As for :meth:`open`. A SQL catalog needs ``warehouse``, the folder
                under which new tables go.
        """
        columns = to_schema(schema)
        if coordinator is None and backfill_batch is not None:
            raise InvalidInputError("backfill_batch needs a coordinator; give its URL too")
        settings = replace(
            place(uri, catalog, to_options(catalog_options)),
            storage_options=to_options(storage_options),
            fsync=fsync,
            coordinator=coordinator,
            backfill_batch=to_batch(backfill_batch),
        )
        keys = to_names(partition_by or ()), to_names(primary_key or ())
        stored, named = to_options(options), None if isinstance(format, _Default) else format
        return cls(settings, _native.Table.create(settings, columns, keys, stored, named, exist_ok))

    @classmethod
    def open(
        cls,
        uri: str | os.PathLike[str],
        *,
        storage_options: Options | None = None,
        fsync: bool = True,
        options: Options | None = None,
        branch: str | None = None,
        catalog: str | None = None,
        catalog_options: Options | None = None,
    ) -> Table:
        """Open a table.

        Args:
            uri: The table's own folder, its ``s3://``, ``gs://`` or ``az://`` address, or its name
                in ``catalog``.
            storage_options: Settings of the store, such as ``endpoint``. They override the
                cloud's variables. ``coordinator.password``, ``.user``, ``.sslrootcert`` and
                ``.timeout`` go to the table's coordinator.
            fsync: Whether a local table is synced to disk before a commit returns. Without it,
                power loss can damage the table; a killed process cannot.
            options: Options for this handle's writers and committer. Nothing is stored.
            branch: An existing branch to work on, instead of the main one.
            catalog: The Iceberg catalog that lists the table: ``http(s)://HOST``, ``sqlite:PATH``
                or ``postgres://HOST/DATABASE``.
            catalog_options: Its settings, such as ``name``, ``warehouse`` or ``token``.
        """
        settings = replace(
            place(uri, catalog, to_options(catalog_options)),
            storage_options=to_options(storage_options),
            options=to_options(options),
            branch=branch,
            fsync=fsync,
        )
        return cls(settings, _native.Table.open(settings))

    def with_options(
        self, *, options: Options | None = None, storage_options: Options | None = None
    ) -> Table:
        """Another handle, with these options on top of this one's."""
        settings = replace(
            self._settings,
            options=self._settings.options | to_options(options),
            storage_options=self._settings.storage_options | to_options(storage_options),
        )
        return type(self)(settings, _native.Table.open(settings))

    @property
    def branch(self) -> str | None:
        """The branch that it was opened with, or ``None`` for the main one."""
        return self._settings.branch

    @property
    def id(self) -> str:
        """Its identity, the same by whatever path, link or URL it was opened. A copy has it too."""
        return self._handle().id()

    @property
    def format(self) -> str:
        """How it is stored: ``"paimon"``, ``"delta"`` or ``"iceberg"``."""
        return self._handle().format()

    @property
    def schema(self) -> pa.Schema:
        """Its columns. A change by another tool is taken up when a job or a scan begins."""
        return self._handle().schema()

    @property
    def partition_by(self) -> list[str]:
        """The columns that it is partitioned by."""
        return self._handle().partition_by()

    @property
    def primary_key(self) -> list[str]:
        """The columns of its primary key; none for an append table."""
        return self._handle().primary_key()

    @property
    def options(self) -> dict[str, str]:
        """Its options, with those of this handle applied."""
        return self._handle().options()

    def metrics(self) -> Metrics:
        """What this handle has done in this process."""
        return Metrics(**self._handle().metrics())

    def begin(self, name: str | None = None) -> Job:
        """Begin a run of the job ``name``. Tasks that earlier runs committed are replayed.

        Without a name, tasks may be retried, but no later run can find the job.
        """
        job = self._handle().begin(name)
        self._columns = self._handle().columns()
        return Job(self, name, job)

    def stream(self, name: str) -> Stream:
        """A handle on the stream ``name``, for a consumer of a topic or a log."""
        return Stream(self, name)

    def streams(self) -> dict[str, dict[str, int]]:
        """The positions of each stream that has any."""
        return self._handle().streams()

    def describe(self) -> Description:
        """Its columns, options and size as of now. No rows are read."""
        return Description(**_native.describe(self._handle()))

    def alter(
        self,
        *,
        add: Mapping[str, str] | None = None,
        rename: Mapping[str, str] | None = None,
        drop: str | Iterable[str] = (),
        widen: Mapping[str, str] | None = None,
        options: Mapping[str, str | int | float | bool | None] | None = None,
        job: str | None = None,
    ) -> Altered:
        """Change its columns and options, all or none, beside any writers. No file is rewritten.

        A field inside a column is named by its path, such as ``address.zip``.

        Args:
            add: Types by column, such as ``{"colour": "STRING"}``. Old rows have null there.
            rename: New names by column.
            drop: Columns to drop.
            widen: By column, a type that holds all the values of its present one.
            options: Options to store. ``None`` removes one.
            job: A name under which this change happens once, however often it is run.
        """
        given = options or {}
        stored = dict.fromkeys(given) | to_options(
            {k: v for k, v in given.items() if v is not None}
        )
        added, renamed = to_pairs("add", add), to_pairs("rename", rename)
        change = added, renamed, to_names(drop), to_pairs("widen", widen), stored
        altered = Altered(*_native.alter(self._handle(), change, job))
        self._columns = self._handle().columns()
        return altered

    def append(
        self,
        data: Data,
        *,
        metadata: Options | None = None,
        job: str | None = None,
        evolve: bool = False,
    ) -> Receipt | None:
        """Add rows, once. No rows give no receipt. In a table with a primary key they are upserts.

        Args:
            data: The rows. Columns are matched by name, and cast if no value changes.
            metadata: Properties to store in the snapshot.
            job: A name under which this happens once. Without it, a second call adds them again.
            evolve: First add the columns and fields that the rows bring, and widen those that are
                too narrow for them.
        """
        if metadata or job is not None:
            return self._write_in(job, "append", data, metadata=metadata, evolve=evolve)
        return self._write_once(data, deletes=False, evolves=evolve)

    async def append_async(
        self, data: Data, *, job: str | None = None, evolve: bool = False
    ) -> Receipt | None:
        """:meth:`append`, to be awaited. Writes that are under way at once share snapshots.

        A pyarrow table or batch, or a pandas or polars frame, takes no thread of its own. Other
        data may block, and takes one, as ``job`` does. A write that is cancelled may still land.
        """
        if job is not None or (rows := in_memory(data, lambda: self.schema)) is None:
            return await asyncio.to_thread(self.append, data, job=job, evolve=evolve)
        fields = await dispatch(lambda it, number: it.append(number, self._handle(), rows, evolve))
        return Receipt(*fields) if fields else None

    def delete(
        self, keys: Data, *, metadata: Options | None = None, job: str | None = None
    ) -> Receipt | None:
        """Delete from a table with a primary key. The rows need only the key's columns, and those
        of ``sequence.field``. The other arguments are those of :meth:`append`.
        """
        if metadata or job is not None:
            return self._write_in(job, "delete", keys, metadata=metadata, delete=True)
        return self._write_once(keys, deletes=True, evolves=False)

    def _write_in(self, job: str | None, key: str, data: Data, **how: Any) -> Receipt | None:
        return self.begin(job).write(key, data, digest=job is not None, **how)

    def _write_once(self, data: Data, *, deletes: bool, evolves: bool) -> Receipt | None:
        rows = to_input(data, lambda: self.schema)
        fields = self._handle().append(rows, is_small(rows), deletes, evolves)
        return Receipt(*fields) if fields else None

    def delete_where(self, where: str, *, job: str | None = None) -> Merged:
        """Delete the rows for which the SQL condition ``where`` is true, in one snapshot.

        Under a ``job`` name it happens once: running it again leaves newer rows alone.
        """
        _native.require_sql()
        condition = to_sql("where", where)
        return Merged(*_native.Session(None).change(self._handle(), None, condition, job))

    def update(
        self, values: Mapping[str, str], *, where: str | None = None, job: str | None = None
    ) -> Merged:
        """Set columns to SQL expressions, such as ``{"n": "n + 1"}``, in one snapshot.

        Without ``where`` all rows change. Under a ``job`` name it happens once.
        """
        _native.require_sql()
        pairs = sorted(to_pairs("values", values))
        condition = None if where is None else to_sql("where", where)
        return Merged(*_native.Session(None).change(self._handle(), pairs, condition, job))

    def overwrite(
        self,
        data: Data,
        *,
        partitions: Overwrite = True,
        where: str | None = None,
        metadata: Options | None = None,
        job: str | None = None,
        evolve: bool = False,
    ) -> Committed:
        """Replace all rows, or some, in one snapshot.

        Args:
            data: The new rows.
            partitions: What they replace, as ``overwrite`` of :meth:`Job.commit_all` takes it.
            where: Replace the rows for which this SQL is true. It must be true for each new row.
                The result then has no receipts, only its ``snapshot_id``.
            metadata: As for :meth:`append`.
            job: As for :meth:`append`.
            evolve: As for :meth:`append`.
        """
        if to_scope(partitions) is None:
            raise InvalidInputError("partitions=False would replace nothing; use append")
        properties = to_options(metadata)
        if where is None:
            run = self.begin(job)
            prepared = run.prepare("overwrite", data, digest=job is not None, evolve=evolve)
            return run.commit_all([prepared], overwrite=partitions, metadata=properties)
        if partitions is not True:
            raise InvalidInputError("give partitions or where, and not both")
        _native.require_sql()
        self._refuse_own_rows(data)
        how, committed = (to_sql("where", where), evolve, properties), Committed()
        schema, rows = to_source(data, lambda: self.schema)
        merged = Merged(*_native.Session(None).overwrite(self._handle(), schema, rows, how, job))
        committed.snapshot_id = merged.snapshot_id
        return committed

    def merge(
        self,
        source: Data,
        on: str | Iterable[str],
        *,
        when_matched: WhenMatched | Iterable[WhenMatched] | None = None,
        when_not_matched: WhenNotMatched | Iterable[WhenNotMatched] | None = None,
        when_not_matched_by_source: WhenNotMatchedBySource
        | Iterable[WhenNotMatchedBySource]
        | None = None,
        job: str | None = None,
        memory_limit: int | None = None,
        evolve: bool = False,
    ) -> Merged:
        """Update, delete and insert rows in one snapshot.

        Without clauses, all matched rows are updated and all others inserted. With some, a row gets
        the first whose condition holds, or is left alone.

        Args:
            source: The rows to merge, which are read once. No two may match one row of the table.
            on: Rows match if they are equal, and not null, in these columns.
            when_matched: Clauses for the table's rows that a source row matches.
            when_not_matched: Clauses for the source's other rows.
            when_not_matched_by_source: Clauses for the table's other rows.
            job: A name under which this merge happens once, however often it is run. Without one,
                a merge that changes nothing makes no snapshot.
            memory_limit: Bytes for joins, sorts and the source; the rest spills. 1 GiB by default.
            evolve: As for :meth:`append`, for the columns that are copied from the source.
        """
        _native.require_sql()
        spec = to_spec(on, when_matched, when_not_matched, when_not_matched_by_source, evolve)
        self._refuse_own_rows(source)
        session = _native.Session(to_limit(memory_limit))
        schema, rows = to_source(source, lambda: self.schema)
        return Merged(*session.merge(self._handle(), schema, rows, spec, job))

    def _refuse_own_rows(self, source: object) -> None:
        """A source is read once, so a merge computed from it would undo commits made meanwhile."""
        if isinstance(source, Scan) and source.snapshot is None:
            source = source.table
        if isinstance(source, Table) and self._handle().is_same(source._handle()):
            raise InvalidInputError(
                "the source is the table that is merged into, so concurrent updates could be lost; "
                "give lakelatch.sql the table itself under both names, or scan a fixed snapshot"
            )

    def scan(
        self,
        columns: str | Iterable[str] | None = None,
        *,
        snapshot: int | None = None,
        where: str | None = None,
        as_of: datetime | None = None,
    ) -> Scan:
        """Choose what to read.

        Args:
            columns: These, in this order, or else all.
            snapshot: This one, or else the latest.
            where: Only the rows for which this SQL is true. Files that cannot hold any stay shut.
            as_of: The snapshot that was the latest at this time. Without a zone it is local time.
        """
        if as_of is not None:
            if snapshot is not None:
                raise InvalidInputError("give snapshot or as_of, and not both")
            snapshot = self._handle().snapshot_at(to_millis(as_of))
        return Scan(
            self,
            None if columns is None else to_names(columns),
            None if snapshot is None else to_count("snapshot", snapshot),
            None if where is None else to_sql("where", where),
        )

    def to_arrow(
        self,
        columns: str | Iterable[str] | None = None,
        *,
        snapshot: int | None = None,
        where: str | None = None,
        as_of: datetime | None = None,
    ) -> pa.Table:
        """Read a :meth:`scan` into memory."""
        return self.scan(columns, snapshot=snapshot, where=where, as_of=as_of).to_arrow()

    def to_pandas(
        self,
        columns: str | Iterable[str] | None = None,
        *,
        snapshot: int | None = None,
        where: str | None = None,
        as_of: datetime | None = None,
    ) -> Any:
        """Read a :meth:`scan` into a pandas frame."""
        return self.scan(columns, snapshot=snapshot, where=where, as_of=as_of).to_pandas()

    def to_polars(
        self,
        columns: str | Iterable[str] | None = None,
        *,
        snapshot: int | None = None,
        where: str | None = None,
        as_of: datetime | None = None,
    ) -> Any:
        """Read a :meth:`scan` into a polars frame."""
        return self.scan(columns, snapshot=snapshot, where=where, as_of=as_of).to_polars()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Export the rows of the latest snapshot."""
        return self.scan().__arrow_c_stream__(requested_schema)

    def history(self, *, limit: int | None = None) -> list[SnapshotInfo]:
        """The retained snapshots, newest first: all, or at most ``limit``."""
        snapshots = self._handle().history(None if limit is None else to_count("limit", limit))
        return [
            SnapshotInfo(id, kind, EPOCH + timedelta(milliseconds=ms), rows, total, foreign, notes)
            for id, kind, ms, rows, total, foreign, notes in snapshots
        ]

    def jobs(self, *, limit: int | None = None) -> list[JobInfo]:
        """The named jobs, oldest first: all, or the ``limit`` that began last."""
        return self._jobs(None, None if limit is None else to_count("limit", limit))

    def job_info(self, name: str) -> JobInfo | None:
        """One of the named jobs, unless the name is free. The others are not read."""
        return next(iter(self._jobs(name, None)), None)

    def _jobs(self, only: str | None, limit: int | None) -> list[JobInfo]:
        return [
            JobInfo(name, bound, state, [Receipt(*fields) for fields in receipts], missing)
            for name, bound, state, receipts, missing in self._handle().jobs(only, limit)
        ]
