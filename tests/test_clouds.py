"""Addresses in each cloud wherever a command takes one, and probing a store."""

import json
import subprocess
import sys
import uuid
from pathlib import Path

import lakelatch
import pyarrow as pa
import pytest

from harness import Place, Proxy


@pytest.fixture(params=["az", "abfss", "gs"])
def folder(request, monkeypatch, s3, azure):
    """An empty folder in a cloud, whose keys are in the variables."""
    name = uuid.uuid4().hex
    if request.param == "gs":
        with Proxy.start(s3, "--as-gcs") as proxy:
            monkeypatch.setenv("GOOGLE_BASE_URL", proxy.s3.endpoint)
            monkeypatch.setenv("GOOGLE_BEARER_TOKEN", s3.access_key)
            yield f"gs://{s3.bucket}/{name}"
        return
    for variable, value in azure.variables.items():
        monkeypatch.setenv(variable, value)
    account = f"@{azure.access_key}.dfs.core.windows.net" if request.param == "abfss" else ""
    yield f"{request.param}://{azure.bucket}{account}/{name}"


def test_input_output_and_every_format_live_in_the_cloud(folder, work, tmp_path):
    rows = pa.table({"id": [1, 2], "city": ["São Paulo", "a/b %"]})
    paimon = lakelatch.Table.create(f"{folder}/paimon", rows.schema, partition_by=["city"])
    paimon.append(rows)
    work.run("scan", f"{folder}/paimon", "--to", f"{folder}/drop/rows.parquet")
    catalog = ["--catalog", f"sqlite:{tmp_path}/c.db", "--catalog-option", f"warehouse={folder}/w"]
    for table, new in [
        ([f"{folder}/drop/delta"], ["--format", "delta"]),
        (["db.t", *catalog], []),
    ]:
        source = f"{folder}/drop" if new else f"{folder}/paimon"
        load = ["load", *table, source, "--job", "j", "--partition-by", "city", *new]
        # The second time, the Delta table lies among its own input.
        assert [work.run(*load)["committed"] for _ in range(2)] == [1, 0]
        work.run("maintain", *table, "--keep", "1")
        assert work.run("check", *table)["problems"] == []
        found = work.run("scan", *table)["rows"]
        assert sorted(found, key=lambda row: row["id"]) == rows.to_pylist()


def test_a_probe_passes_a_sound_store_and_leaves_nothing(azure, tmp_path):
    place = Place(f"{azure.url}/{uuid.uuid4().hex}", azure)
    place.write_file("mine", b"kept")
    assert lakelatch.probe(place.uri, storage_options=place.storage_options) == []
    assert place.files() == ["mine"]
    assert lakelatch.probe(tmp_path) == []
    assert not list(tmp_path.iterdir())
    with pytest.raises(lakelatch.InvalidInputError, match="catalog"):
        lakelatch.probe(tmp_path / "db")


def test_a_probe_fails_a_store_that_ignores_the_condition(s3_cli, s3):
    with Proxy.start(s3, "--strip-if-none-match") as proxy:
        error = s3_cli.through(proxy).fail("probe")
    assert "a conditional put replaced a file" in error["message"]
    assert s3_cli.place.files() == []


def test_the_python_package_holds_the_command(tmp_path):
    data = Path(__file__).parents[1] / "examples/data"
    command = [sys.executable, "-m", "lakelatch", "load", tmp_path / "t", data, "--json"]
    runs = [subprocess.run([*command, flag], capture_output=True) for flag in ("--job=j", "--x")]
    assert [run.returncode for run in runs] == [0, 2]
    assert json.loads(runs[0].stdout)["rows"] == 90


def test_an_input_folder_that_cannot_be_listed_is_not_taken_for_empty(s3_cli, s3, proxy):
    listing = "<ListBucketResult><Contents><Key>in//a.csv</Key><Size>1</Size>"
    listing += "<LastModified>2026-01-01T00:00:00Z</LastModified></Contents></ListBucketResult>"
    proxy.inject({"kind": "answer", "verb": "LIST", "key": "^in/$", "text": listing})
    poll = [f"{s3.url}/in", "--job", "j", "--skip-committed"]
    assert "cannot be listed" in s3_cli.through(proxy).fail("load", *poll)["message"]
