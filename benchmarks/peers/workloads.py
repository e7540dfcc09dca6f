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
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from clients import PEERS, Peer
from trial import ROWS, Trial, batch, rows

Figures = dict[str, Any]
PATIENCE_S = 30
IN_FLIGHT = 512
BULK_ROWS = 5_000_000
MERGED_ROWS = 100_000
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


def take_request_count(trial: Trial) -> int:
    return sum(proxy(trial, "reset").get("requests", {}).values())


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
    proxy(trial, "config", latency_ms=trial.latency_ms)
    take_request_count(trial)
    times: list[float] = []
    while len(times) < trial.appends and sum(times) < trial.seconds:
        data, start = batch(len(times)), time.perf_counter()
        peer.append(data)
        times.append(time.perf_counter() - start)
    tenth = max(1, len(times) // 10)
    slowing = statistics.median(times[-tenth:]) / statistics.median(times[:tenth])
    figures = {"rate": len(times) / sum(times), "slowing": slowing, "appends": len(times)}
    figures["requests"] = take_request_count(trial) / len(times)
    return figures | audit(trial, set(range(len(times))))


def run_writers(trial: Trial, writers: list[int], barrier: Any, states: Any, waits: Any) -> None:
    def write(writer: int) -> None:
        peer = connect(trial)
        barrier.wait(120)
        for number in range(writer * trial.appends, (writer + 1) * trial.appends):
            start = time.perf_counter()
            is_acknowledged = attempt(peer, number)
            waits[writer] = max(waits[writer], time.perf_counter() - start)
            states[number] = ACKNOWLEDGED if is_acknowledged else FAILED

    with ThreadPoolExecutor(len(writers)) as pool:
        list(pool.map(write, writers))


def contention(trial: Trial) -> Figures:
    """Writers that are still running at the time limit are killed."""
    connect(trial, create=True)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["pandas", "pyarrow.dataset", PEERS[trial.peer].module])
    barrier = context.Barrier(trial.writers + 1)
    states = context.RawArray("b", trial.writers * trial.appends)
    waits = context.RawArray("d", trial.writers)
    writers = list(range(trial.writers))
    children = [
        context.Process(target=run_writers, args=(trial, it, barrier, states, waits), daemon=True)
        for it in ([writers] if trial.threads else [[writer] for writer in writers])
    ]
    proxy(trial, "config", latency_ms=trial.latency_ms)
    for child in children:
        child.start()
    while barrier.n_waiting < trial.writers and all(child.is_alive() for child in children):
        time.sleep(0.01)
    take_request_count(trial)
    barrier.wait(120)
    start = time.perf_counter()
    while 0 in bytes(states) and time.perf_counter() - start < trial.seconds:
        time.sleep(0.01)
    seconds = time.perf_counter() - start
    for child in children:
        child.kill()
        child.join()
    acknowledged = {number for number, state in enumerate(states) if state == ACKNOWLEDGED}
    figures = {"rate": len(acknowledged) / seconds, "failed": states[:].count(FAILED)}
    figures |= {"requests": take_request_count(trial) / len(acknowledged), "wait": max(waits)}
    return figures | audit(trial, acknowledged)


def prepared(trial: Trial) -> Figures:
    """Threads commit tasks whose files are already written, through one of Lakelatch's handles."""
    job = connect(trial, create=True).table.begin("job")  # type: ignore[attr-defined]
    with ThreadPoolExecutor(16) as pool:
        tasks = list(pool.map(lambda it: job.prepare(str(it), batch(it)), range(trial.appends)))
    barrier = threading.Barrier(IN_FLIGHT + 1)

    def commit(first: int) -> None:
        barrier.wait(120)
        for task in tasks[first::IN_FLIGHT]:
            job.commit(task)

    proxy(trial, "config", latency_ms=trial.latency_ms)
    take_request_count(trial)
    with ThreadPoolExecutor(IN_FLIGHT) as pool:
        done = pool.map(commit, range(IN_FLIGHT))
        barrier.wait(120)
        start = time.perf_counter()
        list(done)
        rate = len(tasks) / (time.perf_counter() - start)
    figures = {"rate": rate, "requests": take_request_count(trial) / len(tasks)}
    return figures | audit(trial, set(range(len(tasks))))


def bulk_rows() -> pa.Table:
    starts = range(0, BULK_ROWS, 100_000)
    return pa.concat_tables(rows(np.arange(at, at + starts.step)) for at in starts)


def timed(call: Callable[[pa.Table], None], data: pa.Table) -> Figures:
    start = time.perf_counter()
    call(data)
    return {"rate": data.num_rows / (time.perf_counter() - start)}


def compare_values(trial: Trial, expected: pa.Table) -> Figures:
    """Reads the table afresh, and compares every value. An expected row's id is its position."""
    peer, start = connect(trial), time.perf_counter()
    found = peer.read()
    scan = time.perf_counter() - start
    found = found.select(expected.column_names).cast(expected.schema)
    distinct = int(np.count_nonzero(np.bincount(found["id"].to_numpy())))
    figures = {"lost": expected.num_rows - distinct, "doubled": found.num_rows - distinct}
    if any(figures.values()):
        return figures
    wanted = expected.take(found["id"])
    wrong = [name for name in expected.column_names if not found[name].equals(wanted[name])]
    return {"error": f"wrong values in {', '.join(wrong)}"} if wrong else figures | {"scan": scan}


def merged(old: pa.Table, changes: pa.Table) -> pa.Table:
    """What a merge should leave."""
    ids = changes["id"].to_numpy()
    picks = np.arange(max(old.num_rows, ids.max() + 1))
    picks[ids] = old.num_rows + np.arange(len(ids))
    columns = dict(zip(old.column_names, old.columns, strict=True))
    for name in changes.column_names:
        columns[name] = pa.chunked_array(old[name].chunks + changes[name].chunks).take(picks)
    return pa.table(columns)


def bulk(trial: Trial) -> Figures:
    data = bulk_rows()
    figures = timed(connect(trial, create=True).append, data)
    size = sum(file.stat().st_size for file in Path(trial.uri).rglob("*") if file.is_file())
    return figures | {"megabytes": size / 1e6} | compare_values(trial, data)


def merge(trial: Trial) -> Figures:
    """An upsert with half of its keys new, or an update of one column. Old keys are scattered."""
    old, is_upsert = bulk_rows(), trial.case == "upsert"
    connect(trial, create=True).append(old)
    new = MERGED_ROWS // 2 if is_upsert else 0
    known = np.random.default_rng(0).choice(BULK_ROWS, MERGED_ROWS - new, replace=False)
    changes = rows(np.concatenate([known, BULK_ROWS + np.arange(new)]), seed=1)
    changes = changes if is_upsert else changes.select(["id", "amount"])
    peer = connect(trial)
    figures = timed(peer.upsert if is_upsert else peer.update, changes)
    return figures | compare_values(trial, merged(old, changes))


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
    deadline = time.monotonic() + PATIENCE_S
    while not proxy(trial, "stats")["faults"]:
        if time.monotonic() > deadline:
            sys.exit("the fault was never met")
        time.sleep(0.05)
    if rule is stall:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            acknowledged.update(pool.apply_async(rival, (trial,)).get(PATIENCE_S))
        proxy(trial, "release")
    writer.join(PATIENCE_S)
    return audit(trial, set(acknowledged))


def replay(trial: Trial) -> Figures:
    """One task runs again under its name, after its snapshot has expired."""
    peer = connect(trial, create=True)
    peer.append(batch(0), "task")
    peer.append(batch(1))
    peer.expire()
    attempt(connect(trial), 0, "task")
    return audit(trial, {0, 1})


WORKLOADS = {it.__name__: it for it in (serial, contention, prepared, bulk, merge, fault, replay)}

if __name__ == "__main__":
    asked = Trial(**json.loads(sys.argv[1]))
    proxy(asked, "config", latency_ms=0, faults=[])
    print(json.dumps(WORKLOADS[asked.workload](asked)), flush=True)
