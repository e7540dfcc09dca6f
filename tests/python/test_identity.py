"""One table under several names, and several tables that look alike."""

import os
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import lakelatch
import pyarrow as pa
import pytest
from lakelatch import Table

both = pytest.mark.parametrize("table_format", ["paimon", "delta"])
COUNT_UP = """MERGE INTO t USING (SELECT id, n + 1 AS n FROM s) u ON t.id = u.id
              WHEN MATCHED THEN UPDATE SET n = u.n"""


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def counter(path, table_format, n=0):
    table = Table.create(path, "id BIGINT, n BIGINT", format=table_format, fsync=False)
    table.append(pa.table({"id": [1], "n": [n]}))
    return table


def counts(table):
    return table.to_arrow()["n"].to_pylist()


@both
def test_every_address_gives_one_identity(tmp_path, table_format):
    table = counter("My Data/café", table_format)
    os.symlink("My Data", "link")
    url = (tmp_path / "My Data/café").as_uri()
    addresses = ["link/café/", "link/../link/café", url, url.replace("//", "//localhost", 1)]
    assert {Table.open(address).id for address in addresses} == {table.id}
    assert sorted(os.listdir()) == ["My Data", "link"]


@both
def test_tables_made_alike_at_once_differ(table_format):
    made = [Table.create(f"t{n}", "n INT", format=table_format, fsync=False) for n in range(50)]
    assert len({table.id for table in made}) == 50


def test_a_url_with_a_host_is_refused():
    with pytest.raises(lakelatch.InvalidInputError, match="three slashes"):
        Table.create("file://lake/t", "n BIGINT")
    assert os.listdir() == []


def test_a_table_that_lies_under_an_undecoded_url_is_still_found(tmp_path):
    table = counter("My%20Data/t", "paimon")
    assert Table.create(f"file://{tmp_path}/My%20Data/t", "n INT", exist_ok=True).id == table.id
    assert os.listdir() == ["My%20Data"]


@both
def test_merges_that_read_their_target_through_a_link_lose_no_update(table_format):
    table = counter("t", table_format)
    os.symlink("t", "link")

    def count_up(_):
        lakelatch.sql(COUNT_UP, {"t": Table.open("t"), "s": Table.open("link")})

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(count_up, range(6)))
    assert counts(table) == [6]
    assert os.listdir("t/_lakelatch/tmp") == []


@both
def test_a_second_handle_on_a_store_is_the_target(on_s3):
    options = {"storage_options": on_s3.storage_options}
    table = Table.create(on_s3.uri, "id BIGINT, n BIGINT", **options)
    table.append(pa.table({"id": [1], "n": [0]}))
    other = Table.open(on_s3.uri.replace("s3:", "s3a:") + "/", **options)
    runs = [lakelatch.sql(COUNT_UP, {"t": table, "s": other}, job="j") for _ in range(2)]
    assert ([run.replayed for run in runs], counts(table)) == ([False, True], [1])


@both
def test_a_copy_of_the_target_is_another_table(table_format):
    table = counter("t", table_format, n=10)
    shutil.copytree("t", "backup")
    table.overwrite(pa.table({"id": [1], "n": [500]}))
    lakelatch.sql(COUNT_UP, {"t": table, "s": Table.open("backup")})
    assert counts(table) == [11]


@both
def test_a_job_and_its_tasks_do_not_pass_to_a_table_that_took_the_place(table_format):
    job = counter("t", table_format).begin("j")
    sent = pickle.dumps((job, job.prepare("k", pa.table({"id": [2]}))))
    shutil.rmtree("t")
    new = counter("t", table_format, n=7)
    job, task = pickle.loads(sent)
    with pytest.raises(lakelatch.InvalidInputError, match="begun on another table"):
        job.write("k", pa.table({"id": [2]}))
    with pytest.raises(lakelatch.InvalidInputError, match="prepared for another table"):
        new.begin("j").commit(task)
    assert counts(new) == [7]


@both
@pytest.mark.parametrize(
    ("name", "marker"),
    [
        ("Iceberg", "metadata/v1.metadata.json"),
        ("Hudi", ".hoodie/hoodie.properties"),
        ("Lance", "_versions/1.manifest"),
    ],
)
def test_another_format_is_named_and_left_alone(table_format, name, marker):
    os.makedirs(os.path.dirname(f"t/{marker}"))
    open(f"t/{marker}", "w").close()
    with pytest.raises(lakelatch.UnsupportedError, match=name):
        Table.open("t")
    for folder in ("t", "t/data/inner"):
        with pytest.raises(lakelatch.LakelatchError, match=name):
            Table.create(folder, "n BIGINT", format=table_format, exist_ok=True)
    assert os.listdir("t") == [os.path.dirname(marker)]


@both
def test_no_table_is_created_below_another(place, table_format):
    options = {"storage_options": place.storage_options}
    Table.create(place.uri, "n BIGINT", format=table_format, **options)
    with pytest.raises(lakelatch.InvalidInputError, match=f"inside the {table_format.title()}"):
        Table.create(f"{place.uri}/a/b", "n BIGINT", **options)


def test_a_link_does_not_hide_the_table_above():
    Table.create("t", "n BIGINT", format="delta")
    os.makedirs("t/part")
    os.symlink("t/part", "link")
    with pytest.raises(lakelatch.InvalidInputError, match="inside the Delta"):
        Table.create("link/inner", "n BIGINT")


@pytest.mark.parametrize(
    ("asked", "named"),
    [
        ({"primary_key": ["id"]}, "primary key"),
        ({"partition_by": "id"}, "partitioning"),
        ({"format": "delta"}, "format"),
        ({"options": {"merge-engine": "first-row"}}, "merge-engine"),
        ({"options": {"sequence.field": "n"}}, "sequence.field"),
    ],
)
def test_exist_ok_refuses_another_kind_of_table(asked, named):
    Table.create("t", "id BIGINT, p INT, n BIGINT", primary_key=["id", "p"], partition_by="p")
    with pytest.raises(lakelatch.AlreadyExistsError, match=named):
        Table.create("t", "id BIGINT, p INT, n BIGINT", exist_ok=True, **asked)


def test_exist_ok_points_out_a_misspelled_option():
    Table.create("t", "n BIGINT")
    with pytest.raises(lakelatch.InvalidInputError, match="target-file-size"):
        Table.create("t", "n BIGINT", exist_ok=True, options={"target_file_size": "1mb"})


def test_exist_ok_takes_what_is_equal_or_left_out(caplog):
    keyed = Table.create("k", "id BIGINT, n INT", primary_key="id")
    options = {"merge-engine": "deduplicate", "target-file-size": "1mb"}
    again = Table.create("k", "id BIGINT, n INT", primary_key="id", options=options, exist_ok=True)
    assert again.id == keyed.id
    assert 'option "target-file-size" was not set' in caplog.text
    Table.create("d", "id BIGINT, p INT", format="delta", partition_by="p")
    assert Table.create("d", "id BIGINT", exist_ok=True).format == "delta"
    with pytest.raises(lakelatch.AlreadyExistsError, match="format"):
        Table.create("d", "id BIGINT", format="paimon", exist_ok=True)


def test_no_table_is_created_around_another(table_format):
    Table.create("lake/default.db/inner", "id BIGINT")
    for folder in ("lake", "lake/default.db"):
        with pytest.raises(lakelatch.InvalidInputError, match="around the Paimon table"):
            Table.create(folder, "id BIGINT", format=table_format)
    assert Table.create("lake/default.db/next", "id BIGINT").to_arrow().num_rows == 0


def test_a_scan_of_the_target_loses_no_update(table_format):
    table = Table.create("counter", "id BIGINT, n BIGINT", format=table_format)
    table.append(pa.table({"id": [1], "n": [0]}))
    query = "MERGE INTO t USING s ON t.id = s.id WHEN MATCHED THEN UPDATE SET n = s.n + 1"

    def count(_):
        lakelatch.sql(query, {"t": Table.open("counter"), "s": Table.open("counter").scan()})

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(count, range(6)))
    assert table.to_arrow()["n"].to_pylist() == [6]

    for source in (Table.open("counter"), table.scan()):
        with pytest.raises(lakelatch.InvalidInputError, match="the source is the table"):
            table.merge(source, on="id")
    with pytest.raises(lakelatch.InvalidInputError, match="the source is the table"):
        lakelatch.sql(query, {"t": table, "s": table.scan(["id", "n"])})
    table.merge(table.scan(snapshot=1), on="id")
    assert table.to_arrow()["n"].to_pylist() == [0]
