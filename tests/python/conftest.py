"""Fixtures for the tests of the Python package."""

import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest
from lakelatch import Table

from harness import Place

# Ray reads these when it is imported. Without them it reports usage, and finds its own address by
# connecting to a public one.
assert "ray" not in sys.modules, "Ray was imported before its call-outs were switched off"
os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")


@pytest.fixture(scope="session")
def cluster() -> Iterator[None]:
    """One local Ray for all tests, which contacts nothing but loopback."""
    # The path is short, because Ray puts sockets below it.
    with (
        tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as home,
        pytest.MonkeyPatch.context() as patch,
    ):
        # Unless this file exists, Ray asks the clouds' metadata services where it runs.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        patch.setenv("HOME", home)
        # Workers import the faults that the tests inject.
        patch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
        # By default they yield to every other process, and starve on a busy machine.
        patch.setenv("RAY_worker_niceness", "0")
        # Shuffles have workers of their own, which would be ended and started anew for each stage.
        patch.setenv("RAY_kill_idle_workers_interval_ms", "0")
        import ray

        ray.init(
            address="local",
            num_cpus=2,
            num_gpus=0,
            include_dashboard=False,
            object_store_memory=300 << 20,
            _temp_dir=home,
        )
        try:
            assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"]
            ray.data.DataContext.get_current().enable_progress_bars = False
            yield
        finally:
            ray.shutdown()


@pytest.fixture
def table(on_disk: Place) -> Table:
    """An empty table at ``on_disk``."""
    return Table.create(on_disk.uri, "id BIGINT, name STRING", fsync=False)
