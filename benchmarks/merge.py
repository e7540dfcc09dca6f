"""Merges against deltalake. `docs/performance.md` has the method and the figures.

python benchmarks/merge.py

It needs numpy, pyarrow and deltalake, which `tests/requirements.txt` pins.
"""

from __future__ import annotations

import argparse
import importlib
import multiprocessing
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

ROOT = Path(__file__).resolve().parent.parent
TABLE_ROWS, SOURCE_ROWS, ROUNDS = 5_000_000, 100_000, 5
MEMORY_LIMIT, SPILLED_ROWS = 32 << 20, 8_000_000
EVOLVING = {"row-tracking.enabled": True, "data-evolution.enabled": True}


def rows(ids: np.ndarray, seed: int) -> pa.Table:
    random, count = np.random.default_rng(seed), len(ids)
    columns = {
        "id": ids,
        "kind": random.integers(0, 1000, count, dtype=np.int32),
        "amount": random.random(count),
        "name": pa.array(random.integers(0, 10**12, count)).cast(pa.string()),
        "flag": random.random(count) < 0.5,
        "ts": pa.array(1_700_000_000_000_000 + ids * 1000, pa.timestamp("us")),
    }
    return pa.table(columns)


def old_rows() -> pa.Table:
    return rows(np.arange(TABLE_ROWS), seed=0)


def source(is_upsert: bool) -> pa.Table:
    """Half old keys and half new ones, or only old keys and one column. The old are scattered."""
    new = SOURCE_ROWS // 2 if is_upsert else 0
    old = np.random.default_rng(1).choice(TABLE_ROWS, SOURCE_ROWS - new, replace=False)
    changes = rows(np.concatenate([old, TABLE_ROWS + np.arange(new)]), seed=2)
    return changes if is_upsert else changes.select(["id", "amount"])


def check(found: pa.Table, changes: pa.Table) -> None:
    """Compares every value. A row's id is its position, so numpy can do the merge."""
    old, ids = old_rows(), changes["id"].to_numpy()
    picks = np.arange(max(TABLE_ROWS, ids.max() + 1))
    picks[ids] = TABLE_ROWS + np.arange(len(ids))
    found = found.select(old.column_names).cast(old.schema).sort_by("id")
    for name in old.column_names:
        expected = old[name]
        if name in changes.column_names:
            expected = pa.chunked_array(expected.chunks + changes[name].chunks).take(picks)
        if not found[name].equals(expected):
            raise AssertionError(f"the column {name} is wrong")


def create(engine: str, path: Path, options: dict[str, bool]) -> None:
    library, old = importlib.import_module(engine), old_rows()
    if engine == "deltalake":
        library.write_deltalake(path, old)
    else:
        library.Table.create(path, old.schema, options=options).append(old)


def measure(engine: str, path: Path, is_upsert: bool) -> tuple[float, float]:
    """The seconds and the CPU seconds from opening the table to the commit."""
    library, changes = importlib.import_module(engine), source(is_upsert)
    start, cpu_start = time.perf_counter(), time.process_time()
    if engine == "deltalake":
        merge = library.DeltaTable(path).merge(changes, "t.id = s.id", "s", "t")
        if is_upsert:
            merge.when_matched_update_all().when_not_matched_insert_all().execute()
        else:
            merge.when_matched_update({"amount": "s.amount"}).execute()
    else:
        clauses = {} if is_upsert else {"when_matched": [library.WhenMatched.update(["amount"])]}
        library.Table.open(path).merge(changes, on=["id"], **clauses)
    spent = time.perf_counter() - start, time.process_time() - cpu_start
    if engine == "deltalake":
        query = library.QueryBuilder().register("t", library.DeltaTable(path))
        check(pa.table(query.execute("SELECT * FROM t").read_all()), changes)
    else:
        check(library.Table.open(path).to_arrow(), changes)
    return spent


def spill(path: Path) -> str:
    """Upserts a stream, in scattered order, that takes in all of the table's keys."""
    table, size = importlib.import_module("lakelatch").Table.open(path), 0
    starts = range(0, SPILLED_ROWS, 50_000)

    def batch(start: int) -> pa.Table:
        nonlocal size
        part = rows(
            np.arange(start, start + starts.step) * 1_000_003 % SPILLED_ROWS, seed=start + 1
        )
        size += part.nbytes
        return part

    before, start = peak_megabytes(), time.perf_counter()
    table.merge(map(batch, starts), on=["id"], memory_limit=MEMORY_LIMIT)
    report = (
        f"a source of {size / 1e6:.0f} MB, {size / MEMORY_LIMIT:.1f} times the limit:"
        f" {time.perf_counter() - start:.1f} s, peak memory {before:.0f} MB before"
        f" and {peak_megabytes():.0f} MB after"
    )
    check(table.to_arrow(), pa.concat_tables(map(batch, starts)))
    return report


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def apart(work: Callable[..., Any], *arguments: object) -> Any:
    """Runs `work` in a new process, which no earlier work has warmed up."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def compare(folder: Path, title: str, table: str, is_upsert: bool) -> None:
    runs: dict[str, list[tuple[float, float]]] = {"lakelatch": [], "deltalake": []}
    for _ in range(ROUNDS):
        for engine, name in [("lakelatch", table), ("deltalake", "delta")]:
            copy = shutil.copytree(folder / name, folder / "copy", copy_function=os.link)
            runs[engine].append(apart(measure, engine, copy, is_upsert))
            shutil.rmtree(copy)
    ours, theirs = (
        [statistics.median(it) for it in zip(*run, strict=True)] for run in runs.values()
    )
    print(
        f"{title}: {ours[0]:.2f} s against {theirs[0]:.2f} s, {theirs[0] / ours[0]:.2f} times as"
        f" fast; CPU {ours[1]:.2f} s against {theirs[1]:.2f} s, ratio {theirs[1] / ours[1]:.2f}",
        flush=True,
    )


def build() -> Path:
    command = ["cargo", "build", "--release", "-p", "lakelatch-python"]
    variables = {"PYO3_BUILD_EXTENSION_MODULE": "1", "PYO3_PYTHON": sys.executable}
    subprocess.run(command, cwd=ROOT, env=os.environ | variables, check=True)
    return ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "release/liblakelatch_python.so"


def main() -> None:
    parser = argparse.ArgumentParser(description="Compares merges with deltalake's.")
    parser.add_argument("--library", type=Path, help="a release build of the native module")
    library = parser.parse_args().library or build()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shutil.copytree(ROOT / "python/lakelatch", folder / "lakelatch")
        shutil.copy(library, folder / "lakelatch/_native.abi3.so")
        sys.path.insert(0, name)
        apart(create, "deltalake", folder / "delta", {})
        apart(create, "lakelatch", folder / "plain", {})
        apart(create, "lakelatch", folder / "evolving", EVOLVING)
        compare(folder, "upsert, append table", "plain", is_upsert=True)
        compare(folder, "upsert, data evolution", "evolving", is_upsert=True)
        compare(folder, "one column, data evolution", "evolving", is_upsert=False)
        print(apart(spill, folder / "plain"))


if __name__ == "__main__":
    main()
