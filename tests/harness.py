"""What the tests share: MinIO, the fault proxy, PostgreSQL, and a table as other tools see it."""

from __future__ import annotations

import contextlib
import http.client
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar
from urllib.parse import urlsplit

import pyarrow as pa
import pyarrow.fs
import pytest
from pypaimon import CatalogFactory, Schema
from pypaimon_rust.datafusion import PaimonCatalog

# Only a hang reaches this, however slow the machine.
PATIENCE_S = 300
REGION = "us-east-1"
TABLE = "default.events"

# A column, a method that both outside readers know, and its literals: ("id", "lessThan", [3]).
Filter = tuple[str, str, list[Any]]

BOTH_FORMATS = pytest.mark.parametrize("table_format", ["paimon", "delta"])
# For a test that takes a place. Delta on MinIO is left to the tests of faults and of other tools.
EVERYWHERE = pytest.mark.parametrize(
    ("place", "table_format"),
    [("on_disk", "paimon"), ("on_s3", "paimon"), ("on_disk", "delta")],
    indirect=["place"],
)


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)


@dataclass(frozen=True)
class S3:
    """A bucket on loopback, and its keys as each client spells them."""

    endpoint: str
    bucket: str
    access_key: str
    secret_key: str = field(repr=False)

    @property
    def storage_options(self) -> dict[str, str]:
        return {
            "endpoint": self.endpoint,
            "region": REGION,
            "access_key_id": self.access_key,
            "secret_access_key": self.secret_key,
        }

    @property
    def variables(self) -> dict[str, str]:
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_REGION": REGION,
            "AWS_ACCESS_KEY_ID": self.access_key,
            "AWS_SECRET_ACCESS_KEY": self.secret_key,
        }

    @property
    def url(self) -> str:
        return f"s3://{self.bucket}"

    @property
    def delta_options(self) -> dict[str, str]:
        return self.variables | {"AWS_ALLOW_HTTP": "true"}

    def filesystem(self) -> pyarrow.fs.FileSystem:
        return pyarrow.fs.S3FileSystem(
            endpoint_override=self.endpoint,
            region=REGION,
            access_key=self.access_key,
            secret_key=self.secret_key,
        )

    @property
    def paimon_options(self) -> dict[str, str]:
        return {
            "s3.endpoint": self.endpoint,
            "s3.region": REGION,
            "s3.access-key": self.access_key,
            "s3.secret-key": self.secret_key,
            "s3.path-style-access": "true",
        }


class Azure(S3):
    """The same for a container in Azurite. Its ``access_key`` is the account."""

    @property
    def url(self) -> str:
        return f"az://{self.bucket}"

    @property
    def variables(self) -> dict[str, str]:
        return {
            "AZURE_STORAGE_ENDPOINT": self.endpoint,
            "AZURE_STORAGE_ACCOUNT_NAME": self.access_key,
            "AZURE_STORAGE_ACCOUNT_KEY": self.secret_key,
        }

    @property
    def storage_options(self) -> dict[str, str]:
        return self.variables

    @property
    def delta_options(self) -> dict[str, str]:
        return self.variables | {"AZURE_ALLOW_HTTP": "true"}

    def filesystem(self) -> pyarrow.fs.FileSystem:
        host = urlsplit(self.endpoint).netloc
        return pyarrow.fs.AzureFileSystem(
            self.access_key,
            account_key=self.secret_key,
            blob_storage_authority=host,
            dfs_storage_authority=host,
            blob_storage_scheme="http",
            dfs_storage_scheme="http",
        )


@dataclass(frozen=True)
class Proxy:
    """A running s3proxy.py, which describes the faults. ``s3`` is the bucket as seen through it."""

    s3: S3

    @classmethod
    @contextlib.contextmanager
    def start(cls, upstream: S3, *flags: str) -> Iterator[Proxy]:
        script, port = Path(__file__).with_name("s3proxy.py"), urlsplit(upstream.endpoint).port
        command = [sys.executable, script, "--upstream-port", str(port), *flags]
        environment = os.environ | {"LAKELATCH_TEST_S3_SECRET_KEY": upstream.secret_key}
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as child:
            try:
                endpoint = child.stdout.readline().strip()
                assert endpoint, "the proxy did not start"
                yield cls(replace(upstream, endpoint=endpoint + urlsplit(upstream.endpoint).path))
            finally:
                child.kill()

    def inject(self, *faults: dict[str, Any], seed: int = 0) -> None:
        """Replace the rules. Without any, requests pass unharmed."""
        self._call("POST", "config", {"faults": faults, "seed": seed})

    def delay(self, milliseconds: int) -> None:
        self._call("POST", "config", {"latency_ms": milliseconds})

    def release(self) -> None:
        """Let the stalled requests go on."""
        self._call("POST", "release")

    def stats(self) -> dict[str, dict[str, int]]:
        return self._call("GET", "stats")

    def fired(self, kind: str) -> int:
        return self.stats()["faults"].get(kind, 0)

    def _call(self, method: str, action: str, body: object = None) -> Any:
        address = urlsplit(self.s3.endpoint).netloc
        with contextlib.closing(http.client.HTTPConnection(address, timeout=PATIENCE_S)) as client:
            client.request(method, f"/_proxy/{action}", json.dumps(body).encode())
            response = client.getresponse()
            answer = json.load(response)
            assert response.status == 200, answer
            return answer


@dataclass(frozen=True)
class Postgres:
    """A server on loopback, as scripts/with-postgres describes it."""

    url: str
    password: str = field(repr=False)
    root_cert: str
    control: str

    @property
    def url_with_password(self) -> str:
        return self.url.replace("@", f":{self.password}@")

    @property
    def verify_full(self) -> str:
        """The end of a URL that asks for TLS, and checks the certificate."""
        return f"?sslmode=verify-full&sslrootcert={self.root_cert}"

    @contextlib.contextmanager
    def killed(self) -> Iterator[None]:
        """Kill every process of the server, and start it again afterwards."""
        subprocess.run([self.control, "kill"], check=True)
        try:
            yield
        finally:
            subprocess.run([self.control, "start"], check=True)


@dataclass(frozen=True)
class Place:
    """Where one table is or will be. Its methods reach it without Lakelatch."""

    warehouse: str
    s3: S3 | None = None
    format: ClassVar[str] = "paimon"

    @property
    def uri(self) -> str:
        return f"{self.warehouse}/{TABLE.replace('.', '.db/')}"

    @property
    def storage_options(self) -> dict[str, str]:
        return self.s3.storage_options if self.s3 else {}

    def through(self, proxy: Proxy) -> Place:
        return replace(self, s3=proxy.s3)

    def files(self, folder: str = "") -> list[str]:
        """The paths of all files in a folder and below it, relative to the table."""
        selector = pyarrow.fs.FileSelector(self._path(folder), allow_not_found=True, recursive=True)
        found = self._filesystem().get_file_info(selector)
        return sorted(it.path.removeprefix(f"{self._path('')}/") for it in found if it.is_file)

    def data_files(self) -> list[str]:
        return [path for path in self.files() if path.endswith(".parquet")]

    def snapshot_ids(self) -> list[int]:
        names = (path.partition("/snapshot-")[2] for path in self.files("snapshot"))
        return sorted(int(name) for name in names if name)

    def read_file(self, path: str) -> bytes:
        with self._filesystem().open_input_file(self._path(path)) as file:
            return file.read()

    def write_file(self, path: str, content: bytes) -> None:
        with self._filesystem().open_output_stream(self._path(path)) as file:
            file.write(content)

    def delete_file(self, path: str) -> None:
        self._filesystem().delete_file(self._path(path))

    def delete_snapshots_below(self, earliest: int) -> None:
        """Expire in the order of Paimon's Java: snapshots from the oldest up, then the hint."""
        for snapshot in self.snapshot_ids():
            if snapshot < earliest:
                self.delete_file(f"snapshot/snapshot-{snapshot}")
        self.write_file("snapshot/EARLIEST", str(earliest).encode())

    def catalog(self) -> Any:
        options = self.s3.paimon_options if self.s3 else {}
        return CatalogFactory.create({"warehouse": self.warehouse, **options})

    def pypaimon(self, branch: str | None = None) -> Any:
        """The table as pypaimon sees it now."""
        return self.catalog().get_table(f"{TABLE}$branch_{branch}" if branch else TABLE)

    def paimon_rust(self) -> Any:
        """A table on disk as paimon-rust sees it now."""
        assert self.s3 is None
        return PaimonCatalog({"warehouse": self.warehouse}).get_table(TABLE)

    def create_with_pypaimon(self, schema: pa.Schema, **settings: Any) -> None:
        catalog = self.catalog()
        catalog.create_database("default", True)
        catalog.create_table(TABLE, Schema.from_pyarrow_schema(schema, **settings), False)

    def write_with_pypaimon(
        self, rows: pa.Table, *, overwrite: dict[str, Any] | None = None, branch: str | None = None
    ) -> None:
        """Append in one snapshot, or overwrite the given partition."""
        builder = self.pypaimon(branch).new_batch_write_builder()
        if overwrite is not None:
            builder = builder.overwrite(overwrite)
        with (
            contextlib.closing(builder.new_write()) as writer,
            contextlib.closing(builder.new_commit()) as committer,
        ):
            writer.write_arrow(rows)
            committer.commit(writer.prepare_commit())

    def append_elsewhere(self, rows: pa.Table) -> None:
        """Append with the format's own writer."""
        self.write_with_pypaimon(rows)

    def read_with_pypaimon(
        self,
        where: Filter | None = None,
        options: dict[str, str] | None = None,
        branch: str | None = None,
    ) -> pa.Table:
        builder = self.pypaimon(branch).copy(options or {}).new_read_builder()
        if where:
            column, method, literals = where
            predicate = builder.new_predicate_builder().is_null(column)
            builder = builder.with_filter(replace(predicate, method=method, literals=literals))
        return builder.new_read().to_arrow(builder.new_scan().plan().splits())

    def read_with_paimon_rust(
        self, where: Filter | None = None, options: dict[str, str] | None = None
    ) -> pa.Table:
        """Without rows, the result has no columns either."""
        builder = self.paimon_rust().new_read_builder(options)
        if where:
            column, method, literals = where
            builder = builder.with_filter({"field": column, "method": method, "literals": literals})
        batches = builder.new_read().read(builder.new_scan().plan().splits())
        return pa.Table.from_batches(batches) if batches else pa.table({})

    def readers(self) -> Sequence[Callable[..., pa.Table]]:
        """The outside readers of this place. Each takes a filter and table options."""
        if isinstance(self.s3, Azure):
            return []  # Neither reaches Azure.
        on_disk = [] if self.s3 else [self.read_with_paimon_rust]
        return [self.read_with_pypaimon, *on_disk]

    def _path(self, path: str) -> str:
        return f"{self.uri.rpartition('://')[2]}/{path}".rstrip("/")

    def _filesystem(self) -> pyarrow.fs.FileSystem:
        return self.s3.filesystem() if self.s3 else pyarrow.fs.LocalFileSystem()
