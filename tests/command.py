"""Drives the `lakelatch` executable, on numbered tasks whose rows are easy to account for."""

from __future__ import annotations

import json
import os
import subprocess
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from harness import PATIENCE_S, Place, Proxy

SCHEMA = pa.schema({"id": pa.int64(), "part": pa.int32(), "note": pa.string()})
SCHEMA_TEXT = "id BIGINT, part INT, note STRING"
PARTS = (0, 1)


def rows_of(*tasks: int, parts: tuple[int, ...] = PARTS) -> pa.Table:
    """A task has one row in each part, and no two tasks share an id."""
    rows = [
        {"id": task * 10 + part, "part": part, "note": f"task {task}"}
        for task in tasks
        for part in parts
    ]
    return pa.Table.from_pylist(rows, SCHEMA)


def assert_same(found: pa.Table, expected: pa.Table) -> None:
    """Compares rows in the order of their ids. As text, NaN equals itself and -0.0 is not 0.0."""

    def spelled(table: pa.Table) -> list[str]:
        rows = table.cast(expected.schema).to_pylist() if table.num_rows else []
        return [repr(row) for row in sorted(rows, key=lambda row: row["id"])]

    assert spelled(found) == spelled(expected)


@dataclass(frozen=True)
class Running:
    """A command that has been started with --json."""

    process: subprocess.Popen[str]

    def output(self) -> tuple[int, str, str]:
        try:
            stdout, stderr = self.process.communicate(timeout=PATIENCE_S)
        finally:
            self.process.kill()
        return self.process.returncode, stdout, stderr

    def finish(self, status: int = 0) -> dict[str, Any]:
        found, stdout, stderr = self.output()
        assert found == status, f"{self.process.args}\n{stdout}\n{stderr}"
        return json.loads(stdout)


@dataclass(frozen=True)
class Command:
    """Runs commands on one table."""

    executable: Path
    folder: Path
    place: Place

    def through(self, proxy: Proxy) -> Command:
        return replace(self, place=self.place.through(proxy))

    def start(self, verb: str, *arguments: object, **variables: str) -> Running:
        keys = self.place.s3.variables if self.place.s3 else {}
        if self.place.format != "paimon" and verb in ("create", "load", "ingest"):
            arguments = (*arguments, "--format", self.place.format)
        process = subprocess.Popen(
            [self.executable, *verb.split(), self.place.uri, *map(str, arguments), "--json"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | keys | variables,
        )
        return Running(process)

    def run(self, verb: str, *arguments: object) -> dict[str, Any]:
        return self.start(verb, *arguments).finish()

    def fail(self, verb: str, *arguments: object, status: int = 1) -> dict[str, str]:
        """The error of a command that must fail."""
        return self.start(verb, *arguments).finish(status)["error"]

    def save(self, name: str, rows: pa.Table) -> Path:
        path = self.folder / f"{name}.parquet"
        pq.write_table(rows, path)
        return path

    def task(self, task: int) -> Path:
        """The file of a task. It is written once, as another process may be reading it."""
        path = self.folder / f"task-{task}.parquet"
        return path if path.exists() else self.save(path.stem, rows_of(task))

    def create(self, *arguments: object) -> None:
        self.run("create", "--schema", SCHEMA_TEXT, "--partition-by", "part", *arguments)

    def load(self, *tasks: int, job: str | None = None) -> tuple[int, int]:
        """Loads tasks in one snapshot, and tells how many were committed and how many replayed."""
        result = self.run("load", *map(self.task, tasks), *(["--job", job] if job else []))
        return result["committed"], result["replayed"]

    def scan(self, *arguments: object) -> pa.Table:
        path = self.folder / "scanned.parquet"
        self.run("scan", "--to", path, *arguments)
        rows = pq.read_table(path)
        path.unlink()
        return rows

    def assert_rows(self, expected: pa.Table, snapshot: int | None = None) -> None:
        """Lakelatch and every outside reader see exactly these rows, and the table is sound."""
        options = {"scan.snapshot-id": str(snapshot)} if snapshot else None
        assert_same(self.scan(*(["--snapshot", snapshot] if snapshot else [])), expected)
        for read in self.place.readers():
            assert_same(read(None, options), expected)
        assert self.run("check")["problems"] == []

    def assert_tasks(self, *tasks: int, snapshot: int | None = None) -> None:
        self.assert_rows(rows_of(*tasks), snapshot)

    def assert_only_live_files(self) -> None:
        """The Parquet files in the store hold each live row, and no other."""
        place = self.place
        stored = [pq.read_table(pa.py_buffer(place.read_file(it))) for it in place.data_files()]
        ids = sorted(row_id for rows in stored for row_id in rows["id"].to_pylist())
        assert ids == sorted(self.scan()["id"].to_pylist())
