"""A misspelled option is pointed out, with the name that was most likely meant."""

import subprocess

import pytest
from lakelatch import InvalidInputError, LakelatchError, Table

COLUMNS = "id BIGINT, name STRING"
KINDS = [{}, {"format": "delta"}, {"primary_key": "id"}]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("given", "value", "hint"),
    [
        ("target_file_size", "1mb", 'did you mean "target-file-size"'),
        ("targetFileSize", "1mb", 'did you mean "target-file-size"'),
        ("share-snapshot", "false", 'did you mean "share-snapshots"'),
        ("file.compresion", "zstd", 'did you mean "file.compression"'),
        ("fields.name.stat-mode", "full", 'did you mean "fields.name.stats-mode"'),
        ("field.name.stats-mode", "full", 'did you mean "fields.name.stats-mode"'),
        ("fields.nmae.stats-mode", "full", '"nmae" is not among the columns: "id", "name"'),
        ("fields.name.stats-mode", "fll", "none, counts, full"),
    ],
)
def test_a_new_table_and_a_handle_point_it_out(tmp_path, kind, given, value, hint):
    with pytest.raises(LakelatchError, match=hint):
        Table.create(tmp_path / "t", COLUMNS, options={given: value}, **kind)
    Table.create(tmp_path / "t", COLUMNS, **kind)
    with pytest.raises(InvalidInputError, match=hint):
        Table.open(tmp_path / "t", options={given: value})


@pytest.mark.parametrize(
    ("kind", "given", "meant"),
    [
        ({}, "snapshot.num-retained-max", "snapshot.num-retained.max"),
        ({}, "snapshot.num-retaind.min", "snapshot.num-retained.min"),
        ({}, "sink.paralellism", "sink.parallelism"),
        ({}, "row_tracking.enabled", "row-tracking.enabled"),
        ({"primary_key": "id"}, "buckets", "bucket"),
        ({"primary_key": "id"}, "sequence.fields", "sequence.field"),
        ({"format": "delta"}, "delta.appendonly", "delta.appendOnly"),
        ({"format": "delta"}, "delta.logsRetentionDuration", "delta.logRetentionDuration"),
    ],
)
def test_an_option_of_one_format_is_pointed_out(tmp_path, kind, given, meant):
    with pytest.raises(LakelatchError, match=f'did you mean "{meant}"'):
        Table.create(tmp_path, COLUMNS, options={given: "1"}, **kind)


@pytest.mark.parametrize(
    "option",
    [{"write-only": "yes"}, {"snapshot.num-retained.max": "ten"}, {"snapshot.time-retained": "1w"}],
)
def test_a_value_that_would_stop_another_tool_is_refused(tmp_path, option):
    with pytest.raises(InvalidInputError, match="set it to"):
        Table.create(tmp_path, COLUMNS, options=option)


def test_real_options_and_own_properties_are_kept(tmp_path):
    options = {
        "snapshot.num-retained.max": "9",
        "snapshot.num-retained.min": "2",
        "snapshot.time-retained": "2 hours",
        "scan.parallelism": "2",
        "sink.parallelism": "2",
        "sink.writer-memory": "1 gb",
        "write.merge-schema": "TRUE",
        "parquet.page.size": "1024",
    } | dict.fromkeys(("owner", "comment", "budget", "Type", "patch", "team.name", "ranch"), "x")
    assert Table.create(tmp_path, COLUMNS, options=options).options == options


def test_the_command_points_it_out(executable, tmp_path):
    command = [executable, "create", tmp_path, "--schema", COLUMNS, "--option", "write_only=true"]
    assert '"write-only"' in subprocess.run(command, capture_output=True, text=True).stderr


def test_an_option_of_another_format_is_pointed_out(work):
    work.run("create", "t", "--schema", COLUMNS, "--option", "delta.enableDeletionVectors=true")
    assert "did you mean to give the format delta?" in work.notes
