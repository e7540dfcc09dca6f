"""The S3 that the benchmarks run on."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import sys
import urllib.request
import uuid
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
LATENCY_MS = 20


class Store:
    """The MinIO of `scripts/with-minio`, behind a proxy that adds latency and counts requests."""

    def __init__(self, direct: str, proxy: str) -> None:
        self.direct, self.proxy = direct, proxy
        self.env = {name: value for name, value in os.environ.items() if name[:4] != "AWS_"} | {
            "AWS_ACCESS_KEY_ID": os.environ["LAKELATCH_TEST_S3_ACCESS_KEY"],
            "AWS_SECRET_ACCESS_KEY": os.environ["LAKELATCH_TEST_S3_SECRET_KEY"],
            "AWS_ENDPOINT_URL": proxy,
        }

    def new_table(self) -> str:
        return f"s3://{os.environ['LAKELATCH_TEST_S3_BUCKET']}/{uuid.uuid4()}"

    def take_request_count(self) -> int:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"{self.proxy}/_proxy/reset", data=b"") as reply:
            return sum(json.load(reply)["requests"].values())


@contextlib.contextmanager
def slow_store() -> Iterator[Store]:
    direct = os.environ.get("LAKELATCH_TEST_S3_ENDPOINT") or sys.exit("use scripts/with-minio")
    command = [sys.executable, str(ROOT / "tests/s3proxy.py"), "--latency-ms", str(LATENCY_MS)]
    command += ["--upstream-port", direct.rsplit(":", 1)[1]]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as proxy:
        assert proxy.stdout
        try:
            yield Store(direct, proxy.stdout.readline().split()[-1])
        finally:
            proxy.kill()
