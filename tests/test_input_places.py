"""Input that is packed, piped, polled or on S3, and output to S3."""

import os
import subprocess
import uuid

import pyarrow as pa
import pytest

from harness import PATIENCE_S, Place


def test_zstd_is_unpacked_and_is_the_same_file_as_its_plain_form(work):
    packed = pa.compress(b"id\n1\n", "zstd", True) + pa.compress(b"2\n", "zstd", True)
    path = work.save("in/a.csv.zst", packed)
    assert work.load("in", "--job", "j") == (1, 0)
    work.save("in/a.csv", "id\n1\n2\n")
    assert work.load("in", "--job", "j") == (0, 1)
    assert work.columns() == {"id": [1, 2]}
    path.write_bytes(packed[:-3])
    assert "zstd data is truncated" in work.fail("load", "t", path)


def test_standard_input_is_a_task_under_its_key(work):
    def pipe(text, *flags):
        words = [work.executable, "load", "t", "-", "--job", "j", *flags]
        how = {"cwd": work.folder, "timeout": PATIENCE_S, "capture_output": True}
        return subprocess.run(words, input=text, **how).returncode

    runs = [(b"id\n1\n", "a"), (b"id\n1\n", "a"), (b"id\n1\n", "b"), (b"id\n2\n", "a")]
    assert [pipe(text, "--key", key) for text, key in runs] == [0, 0, 0, 1]
    assert (pipe(b"id\n3\n"), work.columns()) == (1, {"id": [1, 1]})


def test_polling_opens_only_new_and_resized_files(work):
    poll = ("in", "--job", "poll", "--skip-committed")
    work.path("in/x")
    assert work.load(*poll) == (0, 0)
    first = work.save("in/a.csv", "id\n1\n")
    assert work.load(*poll) == (1, 0)
    first.write_bytes(b"\0\1\2\3\4")
    work.save("in/b.csv", "id\n2\n")
    done = work.run("load", "t", *poll)
    assert (done["committed"], done["unopened"]) == (1, 1)
    first.write_text("id\n1\n3\n")
    assert "a.csv" in work.fail("load", "t", *poll)
    assert work.columns() == {"id": [1, 2]}


@pytest.mark.parametrize("table_format", ["paimon", "delta"])
def test_files_and_tables_on_s3_are_input_and_output(s3_cli, s3, proxy):
    cli, drop = s3_cli, Place(f"s3://{s3.bucket}/{uuid.uuid4().hex}", s3)
    drop.write_file("day=1/a b.csv", b'id,x\n1,"1,500"\n2,"2,5"\n')
    drop.write_file("day=2/a b.jsonl", b'{"id": 3, "x": 0.5}\n')
    drop.write_file("_SUCCESS", b"")
    drop._filesystem().create_dir(drop._path("2026"))
    flags = (drop.uri, "--job", "poll", "--skip-committed")
    assert cli.run("load", *flags)["committed"] == 2
    expected = {"id": [1, 2, 3], "x": [1.5, 2.5, 0.5], "day": [1, 1, 2]}
    assert cli.scan().sort_by("id").to_pydict() == expected
    proxy.inject({"kind": "refuse", "verb": "GET", "key": r"\.(csv|jsonl)$"})
    assert cli.through(proxy).run("load", *flags)["unopened"] == 2
    assert cli.run("load", f"{drop.uri}/day=2/a b.jsonl", "--job", "poll")["replayed"] == 1

    cli.run("scan", "--where", "id < 3", "--to", f"{drop.uri}/out/rows.parquet")
    assert "found no" in cli.fail("load", f"{drop.uri}/absent")["message"]
    copy = [cli.executable, "load", cli.folder / "copy", cli.place.uri, f"{drop.uri}/out"]
    subprocess.run(copy, env=os.environ | s3.variables, check=True, timeout=PATIENCE_S)
    scan = subprocess.check_output([cli.executable, "scan", cli.folder / "copy", "--columns=id"])
    assert sorted(scan.split()[1:]) == [b"1", b"1", b"2", b"2", b"3"]
    assert "own folder" in cli.fail("load", cli.place.warehouse.replace("s3:", "s3a:"))["message"]
    inside = f"{cli.place.uri}/{cli.place.data_files()[0]}"
    assert "lies in the" in cli.fail("load", inside)["message"]
