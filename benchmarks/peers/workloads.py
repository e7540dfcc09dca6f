"""The workloads. Each runs in a process of its own, and then checks the table's rows."""

from __future__ import annotations

import json
import multiprocessing
import os
import statistics
import sys
import threading
import time
import urllib.request
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from clients import PEERS, Peer
from trial import ROWS, Trial, batch, rows

Figures = dict[str, Any]
LATENCY_MS = 20
LIMIT_S = 30
WRITERS = 16
BULK_ROWS = 5_000_000
UPSERTED = 100_000
ACKNOWLEDGED, FAILED = 1, 2


def connect(trial: Trial, create: bool = False) -> Peer:
    return PEERS[trial.peer](trial, create)


def proxy(trial: Trial, action: str, **body: Any) -> Figures:
    """Calls a control path of the proxy, unless the table is local."""
    if not trial.uri.startswith("s3://"):
        return {}
    data = None if action == "stats" else json.dumps(body).encode()
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"{os.environ['AWS_ENDPOINT_URL']}/_proxy/{action}", data, 10) as reply:
        return dict(json.load(reply))


def attempt(peer: Peer, number: int, task: str | None = None) -> bool:
    """Appends one batch, and returns whether it was acknowledged."""
    try:
        peer.append(batch(number), task)
    except Exception as error:
        print(f"{type(error).__name__}: {error}"[:200], file=sys.stderr)
        return False
    return True


def audit(trial: Trial, acknowledged: set[int]) -> Figures:
    """Reads the table afresh, and compares its rows with what the writers were told."""
    proxy(trial, "config", latency_ms=0, faults=[])
    seen = Counter(connect(trial).read()["id"].to_pylist())
    wanted = (row for number in acknowledged for row in range(number * ROWS, (number + 1) * ROWS))
    return {"lost": sum(row not in seen for row in wanted), "doubled": seen.total() - len(seen)}


def serial(trial: Trial) -> Figures:
    peer = connect(trial, create=True)
    proxy(trial, "config", latency_ms=LATENCY_MS)
    times: list[float] = []
    while len(times) < trial.appends and sum(times) < LIMIT_S:
        data, start = batch(len(times)), time.perf_counter()
        peer.append(data)
        times.append(time.perf_counter() - start)
    tenth = max(1, len(times) // 10)
    slowing = statistics.median(times[-tenth:]) / statistics.median(times[:tenth])
    figures = {"rate": len(times) / sum(times), "slowing": slowing, "appends": len(times)}
    return figures | audit(trial, set(range(len(times))))


def run_writers(trial: Trial, writers: list[int], barrier: Any, states: Any) -> None:
    def write(writer: int) -> None:
        peer = connect(trial)
        barrier.wait(120)
        for number in range(writer * trial.appends, (writer + 1) * trial.appends):
            states[number] = ACKNOWLEDGED if attempt(peer, number) else FAILED

    with ThreadPoolExecutor(len(writers)) as pool:
        list(pool.map(write, writers))


def contention(trial: Trial) -> Figures:
    """Writers that are still running at the time limit are killed."""
    connect(trial, create=True)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["pandas", "pyarrow.dataset", PEERS[trial.peer].module])
    barrier = context.Barrier(WRITERS + 1)
    states = context.RawArray("b", WRITERS * trial.appends)
    writers = list(range(WRITERS))
    children = [
        context.Process(target=run_writers, args=(trial, group, barrier, states), daemon=True)
        for group in ([writers] if trial.threads else [[writer] for writer in writers])
    ]
    proxy(trial, "config", latency_ms=LATENCY_MS)
    for child in children:
        child.start()
    barrier.wait(120)
    start = time.perf_counter()
    while 0 in states[:] and time.perf_counter() - start < LIMIT_S:
        time.sleep(0.01)
    seconds = time.perf_counter() - start
    for child in children:
        child.kill()
        child.join()
    acknowledged = {number for number, state in enumerate(states) if state == ACKNOWLEDGED}
    figures = {"rate": len(acknowledged) / seconds, "failed": states[:].count(FAILED)}
    return figures | audit(trial, acknowledged)


def fill(peer: Peer) -> float:
    """Appends the bulk rows at once, and returns how long that took."""
    data = pa.concat_tables(
        rows(np.arange(at, at + 100_000)) for at in range(0, BULK_ROWS, 100_000)
    )
    start = time.perf_counter()
    peer.append(data)
    return time.perf_counter() - start


def count_ids(trial: Trial, expected: int) -> Figures:
    ids = connect(trial).read()["id"].to_numpy()
    distinct = len(np.unique(ids))
    return {"lost": expected - distinct, "doubled": len(ids) - distinct}


def bulk(trial: Trial) -> Figures:
    seconds = fill(connect(trial, create=True))
    size = sum(file.stat().st_size for file in Path(trial.uri).rglob("*") if file.is_file())
    return {"rate": BULK_ROWS / seconds, "megabytes": size / 1e6} | count_ids(trial, BULK_ROWS)


def upsert(trial: Trial) -> Figures:
    """Half of the keys are scattered over the table, and half are new."""
    fill(connect(trial, create=True))
    peer, half = connect(trial), UPSERTED // 2
    old = np.random.default_rng(0).choice(BULK_ROWS, half, replace=False)
    data = rows(np.concatenate([old, np.arange(BULK_ROWS, BULK_ROWS + half)]), amount=-1.0)
    start = time.perf_counter()
    peer.merge(data)
    seconds = time.perf_counter() - start
    figures = count_ids(trial, BULK_ROWS + half)
    figures["lost"] += UPSERTED - int((connect(trial).read()["amount"].to_numpy() < 0).sum())
    return figures | {"rate": UPSERTED / seconds}


def rival(trial: Trial) -> set[int]:
    peer = connect(trial)
    acknowledged = {number for number in range(2, 6) if attempt(peer, number)}
    peer.expire()
    return acknowledged


def fault(trial: Trial) -> Figures:
    """The commit of batch 1 loses its reply, or stalls while a rival commits and expires."""
    connect(trial, create=True).append(batch(0))
    peer, acknowledged = connect(trial), {0}
    stall = {"kind": "stall", "ms": 25_000}
    rule = stall if trial.case == "stall" else {"kind": "lose-reply"}
    proxy(trial, "reset")
    proxy(trial, "config", faults=[rule | {"verb": "PUT", "key": peer.commit_key, "count": 1}])
    writer = threading.Thread(target=lambda: attempt(peer, 1) and acknowledged.add(1), daemon=True)
    writer.start()
    deadline = time.monotonic() + LIMIT_S
    while not proxy(trial, "stats")["faults"]:
        if time.monotonic() > deadline:
            sys.exit("the fault was never met")
        time.sleep(0.05)
    if rule is stall:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            acknowledged.update(pool.apply_async(rival, (trial,)).get(LIMIT_S))
        proxy(trial, "release")
    writer.join(LIMIT_S)
    return audit(trial, set(acknowledged))


def replay(trial: Trial) -> Figures:
    """One task runs again under its name, after its snapshot has expired."""
    peer = connect(trial, create=True)
    peer.append(batch(0), "task")
    peer.append(batch(1))
    peer.expire()
    attempt(connect(trial), 0, "task")
    return audit(trial, {0, 1})


WORKLOADS = {run.__name__: run for run in (serial, contention, bulk, upsert, fault, replay)}

if __name__ == "__main__":
    asked = Trial(**json.loads(sys.argv[1]))
    proxy(asked, "config", latency_ms=0, faults=[])
    print(json.dumps(WORKLOADS[asked.workload](asked)), flush=True)
