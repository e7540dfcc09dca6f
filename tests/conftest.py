"""Fixtures for every Python test. Run them with scripts/test, which starts the servers."""

import os
import uuid
from collections.abc import Iterator
from pathlib import Path

import pytest

# No client may find the developer's own keys, ask a metadata service or go through a web proxy.
for name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "GOOGLE_", "PG"))]:
    del os.environ[name]
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    NO_PROXY="*",
    no_proxy="*",
)
pytest.register_assert_rewrite("harness", "command", "manual", "workspace")

from delta_place import DeltaPlace  # noqa: E402
from workspace import Workspace  # noqa: E402

from command import Command  # noqa: E402
from harness import S3, Azure, Place, Postgres, Proxy  # noqa: E402


def server(script: str, kind: str, *names: str) -> list[str]:
    """What a script says of the server that it has started."""
    values = [os.environ.get(f"LAKELATCH_TEST_{kind}_{name}", "") for name in names]
    if not all(values):
        pytest.fail(f"this test needs a server: run it under scripts/{script}", pytrace=False)
    return values


@pytest.fixture(scope="session")
def s3() -> S3:
    return S3(*server("with-minio", "S3", "ENDPOINT", "BUCKET", "ACCESS_KEY", "SECRET_KEY"))


@pytest.fixture(scope="session")
def azure() -> Azure:
    return Azure(*server("with-azurite", "AZURE", "ENDPOINT", "CONTAINER", "ACCOUNT", "KEY"))


@pytest.fixture
def proxy(s3: S3) -> Iterator[Proxy]:
    """A proxy of this test's own in front of MinIO. Use it with ``on_s3.through(proxy)``."""
    with Proxy.start(s3) as started:
        yield started


PLACES = {"paimon": Place, "delta": DeltaPlace}


@pytest.fixture
def table_format() -> str:
    """The format of a test's table, unless the test is parametrized with another."""
    return "paimon"


@pytest.fixture
def postgres(monkeypatch: pytest.MonkeyPatch) -> Postgres:
    """The server that scripts/with-postgres started. Its password is put in PGPASSWORD."""
    values = server("with-postgres", "POSTGRES", "URL", "PASSWORD", "ROOT_CERT", "CONTROL")
    monkeypatch.setenv("PGPASSWORD", values[1])
    return Postgres(*values)


@pytest.fixture
def on_disk(tmp_path: Path, table_format: str) -> Place:
    return PLACES[table_format](str(tmp_path / "lake"))


@pytest.fixture
def on_s3(s3: S3, table_format: str) -> Place:
    return PLACES[table_format](f"{s3.url}/{uuid.uuid4().hex}", s3)


@pytest.fixture(params=["on_disk", "on_s3"])
def place(request: pytest.FixtureRequest, table_format: str) -> Place:
    """Runs a test once on local disk and once on MinIO."""
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def executable() -> Path:
    root = Path(__file__).parent.parent
    path = root / os.environ.get("CARGO_TARGET_DIR", "target") / "debug" / "lakelatch"
    if not path.is_file():
        pytest.fail(f"{path} is missing: run `cargo build`", pytrace=False)
    return path


@pytest.fixture
def work(executable: Path, tmp_path: Path) -> Workspace:
    return Workspace(executable, tmp_path)


@pytest.fixture
def cli(executable: Path, tmp_path: Path, place: Place) -> Command:
    """Commands on a table that does not exist yet, once on local disk and once on MinIO."""
    return Command(executable, tmp_path, place)


@pytest.fixture
def disk_cli(executable: Path, tmp_path: Path, on_disk: Place) -> Command:
    return Command(executable, tmp_path, on_disk)


@pytest.fixture
def s3_cli(executable: Path, tmp_path: Path, on_s3: Place) -> Command:
    return Command(executable, tmp_path, on_s3)
