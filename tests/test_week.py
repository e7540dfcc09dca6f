"""A week of changing input, in which each step is killed once and then run twice."""

import os
import subprocess

import pyarrow as pa
import pytest
import week
from deltalake.exceptions import DeltaError

from command import assert_same
from harness import PATIENCE_S, wait_until

COMMITS = r"snapshot/snapshot-|schema/schema-[1-9]|_delta_log/0*[1-9]\d*\.json"


@pytest.mark.parametrize(
    ("table_format", "lands", "first_type"),
    [
        ("paimon", False, "INT"),
        ("paimon", True, "INT"),
        ("delta", True, "INT"),
        ("delta", False, "BIGINT"),
    ],
)
def test_a_week_with_each_step_killed(s3_cli, proxy, table_format, lands, first_type):
    cli, place = s3_cli, s3_cli.place
    steps = week.steps(cli.folder, place.uri, table_format, first_type)

    def run(words):
        how = {"env": os.environ | place.s3.variables, "timeout": PATIENCE_S}
        subprocess.run([cli.executable, *words], check=True, **how)

    for words in steps:
        kind = "stall" if lands else "refuse"
        fired = proxy.fired(kind)
        proxy.inject(
            {"kind": kind, "verb": "PUT", "key": COMMITS} | ({"ms": 60_000} if lands else {})
        )
        with subprocess.Popen(
            [cli.executable, *words], env=os.environ | proxy.s3.variables
        ) as step:
            wait_until(lambda kind=kind, fired=fired: proxy.fired(kind) > fired)
            step.kill()
        proxy.release()
        run(words)
        run(words)
    snapshots = place.snapshot_ids()
    for words in steps:
        run(words)
    assert place.snapshot_ids() == snapshots
    assert cli.run("check", "--rows")["problems"] == []
    assert_same(cli.scan(), expected := pa.Table.from_pylist(week.ROWS))
    if (table_format, first_type) == ("delta", "INT"):
        # deltalake reads no table with that feature. Spark reads this one in tests/engines.
        with pytest.raises(DeltaError, match="TypeWidening"):
            place.read_with_deltalake()
    else:
        assert_same(place.readers()[0](), expected)
