"""The same few operations on each library, through its own Python package."""

from __future__ import annotations

import os
import threading
import time
from datetime import datetime, timedelta, timezone
from typing import Any, ClassVar

import pyarrow as pa
from trial import Trial, batch

# What a patient peer is given, so that it is measured by its rate and not by giving up.
RETRIES = 1000
EVOLVING = {"row-tracking.enabled": "true", "data-evolution.enabled": "true"}


class Peer:
    """One handle on one table. ``task`` names an append that may be replayed."""

    module: str
    commit_key: str

    def __init__(self, trial: Trial, create: bool = False) -> None:
        self.trial, self.uri = trial, trial.uri
        self.s3 = self.uri.startswith("s3://")
        self.open(batch(0).schema if create else None)

    def storage(
        self, endpoint: str, key: str, secret: str, region: str, **more: str
    ) -> dict[str, str]:
        """S3 settings under this peer's names for them."""
        if not self.s3:
            return {}
        return more | {
            endpoint: os.environ["AWS_ENDPOINT_URL"],
            key: os.environ["AWS_ACCESS_KEY_ID"],
            secret: os.environ["AWS_SECRET_ACCESS_KEY"],
            region: os.environ["AWS_REGION"],
        }

    def object_store(self) -> dict[str, str]:
        names = ("aws_endpoint", "aws_access_key_id", "aws_secret_access_key", "aws_region")
        return self.storage(*names, allow_http="true")

    def sql_catalog(self) -> tuple[str, dict[str, str]]:
        """The URL and the options of an Iceberg catalog in SQLite."""
        names = ("s3.endpoint", "s3.access-key-id", "s3.secret-access-key", "s3.region")
        options = {"warehouse": self.uri} | self.storage(*names)
        return f"sqlite:///{self.trial.scratch}/catalog.db", options

    def open(self, create: pa.Schema | None) -> None:
        raise NotImplementedError

    def append(self, data: pa.Table, task: str | None = None) -> None:
        raise NotImplementedError

    def read(self) -> pa.Table:
        raise NotImplementedError

    def upsert(self, data: pa.Table) -> None:
        raise NotImplementedError

    def update(self, data: pa.Table) -> None:
        """Set the column ``amount`` of the rows with these ids."""
        raise NotImplementedError

    def expire(self) -> None:
        """Drop all history but the latest version."""
        raise NotImplementedError


class Paimon(Peer):
    module, commit_key = "pypaimon", r"snapshot/snapshot-\d+$"

    def open(self, create: pa.Schema | None) -> None:
        from pypaimon import CatalogFactory, Schema

        names = ("s3.endpoint", "s3.access-key", "s3.secret-key", "s3.region")
        self.options = self.storage(*names, **{"s3.path-style-access": "true"})
        self.options["warehouse"] = self.uri
        catalog = CatalogFactory.create(self.options)
        if create:
            options = dict(EVOLVING) if self.trial.evolving else {}
            if self.trial.patient:
                options["commit.max-retries"] = str(RETRIES)
                options["commit.max-retry-wait"] = "1s"
            catalog.create_database("db", True)
            catalog.create_table("db.t", Schema.from_pyarrow_schema(create, options=options), False)
        self.table = catalog.get_table("db.t")

    def append(self, data: pa.Table, task: str | None = None) -> None:
        builder = self.table.new_stream_write_builder()
        builder.commit_user = task or builder.commit_user
        write, commit = builder.new_write(), builder.new_commit()
        write.write_arrow(data)
        commit.commit(write.prepare_commit(1), 1)
        write.close()
        commit.close()

    def read(self) -> pa.Table:
        builder = self.table.new_read_builder()
        return builder.new_read().to_arrow(builder.new_scan().plan().splits())

    def upsert(self, data: pa.Table) -> None:
        builder = self.table.new_batch_write_builder()
        builder.new_commit().commit(builder.new_update().upsert_by_arrow_with_key(data, ["id"]))

    def expire(self) -> None:
        """Emulated, as pypaimon cannot expire: delete old snapshots, move EARLIEST."""
        snapshots, io = self.table.snapshot_manager(), self.table.file_io
        latest = snapshots.get_latest_snapshot().id
        for old in range(1, latest):
            io.delete_quietly(snapshots.get_snapshot_path(old))
        io.write_file(f"{self.table.table_path}/snapshot/EARLIEST", str(latest), overwrite=True)


class PaimonRust(Paimon):
    """The Rust writer and committer, called directly."""

    def open(self, create: pa.Schema | None) -> None:
        from pypaimon_rust.datafusion import PaimonCatalog

        super().open(create)
        self.native = PaimonCatalog(self.options).get_table("db.t")

    def append(self, data: pa.Table, task: str | None = None) -> None:
        builder = self.native.new_stream_write_builder()
        if task:
            builder = builder.with_commit_user(task)
        write = builder.new_write()
        for part in data.to_batches():
            write.write_arrow(part)
        messages = write.prepare_commit(True, 1)
        if task:
            builder.new_commit().filter_and_commit({1: messages})
        else:
            builder.new_commit().commit(1, messages)
        write.close()

    def read(self) -> pa.Table:
        builder = self.native.new_read_builder()
        return pa.Table.from_batches(builder.new_read().read(builder.new_scan().plan().splits()))

    def upsert(self, data: pa.Table) -> None:
        builder = self.native.new_batch_write_builder()
        builder.new_commit().commit(builder.new_update().upsert_by_arrow_with_key(data, ["id"]))


class Delta(Peer):
    module, commit_key = "deltalake", r"_delta_log/\d+\.json$"

    def open(self, create: pa.Schema | None) -> None:
        from deltalake import DeltaTable

        if create:
            DeltaTable.create(self.uri, create, storage_options=self.object_store())
        self.table = DeltaTable(self.uri, storage_options=self.object_store())

    def append(self, data: pa.Table, task: str | None = None) -> None:
        from deltalake import CommitProperties, Transaction, write_deltalake

        properties = CommitProperties(
            max_commit_retries=RETRIES if self.trial.patient else None,
            app_transactions=[Transaction(task, 1)] if task else None,
        )
        write_deltalake(self.table, data, mode="append", commit_properties=properties)

    def read(self) -> pa.Table:
        from deltalake import QueryBuilder

        query = QueryBuilder().register("t", self.table).execute("select * from t")
        return pa.table(query.read_all())

    def upsert(self, data: pa.Table) -> None:
        merge = self.table.merge(data, "t.id = s.id", source_alias="s", target_alias="t")
        merge.when_matched_update_all().when_not_matched_insert_all().execute()

    def update(self, data: pa.Table) -> None:
        merge = self.table.merge(data, "t.id = s.id", source_alias="s", target_alias="t")
        merge.when_matched_update({"amount": "s.amount"}).execute()

    def expire(self) -> None:
        self.table.alter.set_table_properties({"delta.logRetentionDuration": "interval 0 seconds"})
        self.table.create_checkpoint()
        time.sleep(1.1)
        self.table.cleanup_metadata()


class Iceberg(Peer):
    """The commit point is a row in SQLite; ``commit_key`` is the PUT before it."""

    module, commit_key = "pyiceberg.catalog.sql", r"\.metadata\.json$"

    def open(self, create: pa.Schema | None) -> None:
        from pyiceberg.catalog.sql import SqlCatalog

        url, options = self.sql_catalog()
        catalog = SqlCatalog("default", uri=url, **options)
        if create:
            patient = {
                "commit.retry.num-retries": str(RETRIES),
                "commit.retry.max-wait-ms": "1000",
            }
            catalog.create_namespace("db")
            catalog.create_table("db.t", create, properties=patient if self.trial.patient else {})
        self.table = catalog.load_table("db.t")

    def append(self, data: pa.Table, task: str | None = None) -> None:
        self.table.append(data)

    def read(self) -> pa.Table:
        return self.table.scan().to_arrow()

    def expire(self) -> None:
        self.table.maintenance.expire_snapshots().older_than(datetime.now(timezone.utc)).commit()


class Lance(Peer):
    module, commit_key = "lance", r"_versions/\d+\.manifest$"

    def open(self, create: pa.Schema | None) -> None:
        import lance

        if create:
            lance.write_dataset(create.empty_table(), self.uri, storage_options=self.object_store())
        self.table = lance.dataset(self.uri, storage_options=self.object_store())

    def append(self, data: pa.Table, task: str | None = None) -> None:
        import lance

        options = {"storage_options": self.object_store()}
        if not self.trial.patient:
            self.table = lance.write_dataset(data, self.table, mode="append", **options)
            return
        # Only the two-step API takes a retry limit.
        operation = lance.LanceOperation.Append(
            lance.fragment.write_fragments(data, self.table, **options)
        )
        self.table = lance.LanceDataset.commit(
            self.table, operation, self.table.version, max_retries=RETRIES, **options
        )

    def read(self) -> pa.Table:
        return self.table.to_table()

    def upsert(self, data: pa.Table) -> None:
        merge = self.table.merge_insert("id")
        merge.when_matched_update_all().when_not_matched_insert_all().execute(data)

    def update(self, data: pa.Table) -> None:
        self.table.merge_insert("id").when_matched_update_all().execute(data)

    def expire(self) -> None:
        self.table.cleanup_old_versions(older_than=timedelta(0))


class Lakelatch(Peer):
    """With its default settings, but without syncing, as the peers run."""

    module, commit_key = "lakelatch", r"snapshot/snapshot-\d+$"
    fsync = False
    definition: ClassVar[dict[str, Any]] = {}
    handles: ClassVar[dict[str, Any]] = {}
    lock = threading.Lock()

    def open(self, create: pa.Schema | None) -> None:
        from lakelatch import Table

        name, how = self.address()
        if create:
            Table.create(name, create, **how, **self.definition)
        self.table = Table.open(name, **how, fsync=self.fsync)
        if self.trial.threads:  # Threads share a handle, as users' do.
            with self.lock:
                self.table = self.handles.setdefault(self.uri, self.table)

    def address(self) -> tuple[str, dict[str, Any]]:
        return f"{self.uri}/db.db/t", {"storage_options": self.object_store()}

    def append(self, data: pa.Table, task: str | None = None) -> None:
        if task:
            self.table.begin(task).write("0", data)
        else:
            self.table.append(data)

    def read(self) -> pa.Table:
        return self.table.to_arrow()

    def upsert(self, data: pa.Table) -> None:
        self.table.merge(data, on=["id"])

    def update(self, data: pa.Table) -> None:
        from lakelatch import WhenMatched

        self.table.merge(data, on=["id"], when_matched=[WhenMatched.update(["amount"])])

    def expire(self) -> None:
        self.table.expire(keep=1)


class SyncedLakelatch(Lakelatch):
    fsync = True


class DeltaLakelatch(Lakelatch):
    commit_key = Delta.commit_key
    definition: ClassVar[dict[str, Any]] = {"format": "delta"}


class IcebergLakelatch(Lakelatch):
    commit_key = Iceberg.commit_key

    def address(self) -> tuple[str, dict[str, Any]]:
        url, options = self.sql_catalog()
        return "db.t", {"catalog": url, "catalog_options": options}


class EvolvingLakelatch(Lakelatch):
    definition: ClassVar[dict[str, Any]] = {"options": EVOLVING}


class MarkingLakelatch(Lakelatch):
    definition: ClassVar[dict[str, Any]] = {"options": {"deletion-vectors.enabled": "true"}}


class MarkingDeltaLakelatch(Lakelatch):
    options: ClassVar[dict[str, str]] = {"delta.enableDeletionVectors": "true"}
    definition: ClassVar[dict[str, Any]] = {"format": "delta", "options": options}


class EncodingLakelatch(Lakelatch):
    definition: ClassVar[dict[str, Any]] = {"options": {"parquet.writer.version": "v2"}}


class KeyedLakelatch(Lakelatch):
    definition: ClassVar[dict[str, Any]] = {"primary_key": ["id"]}

    def upsert(self, data: pa.Table) -> None:
        self.table.append(data)


PEERS: dict[str, type[Peer]] = {
    "lakelatch": Lakelatch,
    "lakelatch, synced": SyncedLakelatch,
    "lakelatch, Delta": DeltaLakelatch,
    "lakelatch, Iceberg": IcebergLakelatch,
    "lakelatch, data evolution": EvolvingLakelatch,
    "lakelatch, vectors": MarkingLakelatch,
    "lakelatch, Delta vectors": MarkingDeltaLakelatch,
    "lakelatch, Parquet v2": EncodingLakelatch,
    "lakelatch, primary key": KeyedLakelatch,
    "pypaimon": Paimon,
    "paimon-rust": PaimonRust,
    "deltalake": Delta,
    "pyiceberg": Iceberg,
    "lance": Lance,
}
