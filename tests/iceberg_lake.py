"""One Iceberg table in a catalog, which both pyiceberg and Lakelatch use."""

from __future__ import annotations

import uuid
from dataclasses import dataclass, field
from pathlib import Path

import lakelatch
import pyarrow as pa
from pyiceberg.catalog import load_catalog

from command import SCHEMA, assert_same, rows_of


@dataclass
class Lake:
    url: str
    options: dict[str, str]
    name: str = field(default_factory=lambda: f"db.t{uuid.uuid4().hex[:12]}")

    @classmethod
    def on_sqlite(cls, folder: Path) -> Lake:
        return cls(f"sqlite:///{folder}/catalog.db", {"warehouse": f"file://{folder}/lake"})

    @property
    def how(self):
        return {"catalog": self.url, "catalog_options": self.options, "fsync": False}

    @property
    def flags(self) -> list[str]:
        options = [f"--catalog-option={key}={value}" for key, value in self.options.items()]
        return ["--catalog", self.url, "--no-fsync", *options]

    @property
    def ours(self) -> lakelatch.Table:
        return lakelatch.Table.open(self.name, **self.how)

    @property
    def catalog(self):
        return load_catalog("default", uri=self.url, **self.options)

    @property
    def theirs(self):
        return self.catalog.load_table(self.name)

    @property
    def folder(self) -> Path:
        return Path(self.ours.location)

    def create(self, schema: pa.Schema | str = SCHEMA, **how) -> lakelatch.Table:
        return lakelatch.Table.create(self.name, schema, **self.how, **how)

    def define(self, schema: pa.Schema = SCHEMA, **how):
        """Has pyiceberg create it."""
        self.catalog.create_namespace_if_not_exists("db")
        return self.catalog.create_table(self.name, schema, **how)

    def load(self, job: str, task: int) -> bool:
        """Runs a job of one task in a new handle, and tells whether that was a replay."""
        with self.ours.begin(job) as run:
            return run.write(str(task), rows_of(task)).replayed

    def holds(self, rows: pa.Table) -> None:
        assert_same(self.ours.to_arrow(), rows)
        assert_same(self.theirs.scan().to_arrow(), rows)
        assert self.ours.check(rows=True) == []
