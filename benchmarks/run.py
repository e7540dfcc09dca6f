"""Lakelatch's benchmarks. `docs/performance.md` has the method and the figures.

python3 benchmarks/run.py history
python3 benchmarks/run.py memory
python3 benchmarks/run.py keyed
python3 benchmarks/run.py merge
scripts/with-minio python3 benchmarks/run.py batching
scripts/with-minio python3 benchmarks/run.py processes
"""

from __future__ import annotations

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from store import ROOT, slow_store

ROWS_PER_TASK = 100
KEYED_BUDGET_MIB = 64
MERGE_LIMITS_MIB = (32, 256, 1024)


def build(*target: str) -> str:
    """Builds one release executable, and returns its path."""
    command = ["cargo", "build", "--release", "--message-format=json-render-diagnostics", *target]
    lines = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout
    built = (json.loads(line).get("executable") for line in lines.splitlines())
    return str([path for path in built if path][-1])


def commits_bench() -> str:
    return build("-p", "lakelatch", "--bench", "commits")


def command_line() -> str:
    return build("-p", "lakelatch-cli")


def figures(*command: object, env: dict[str, str] | None = None) -> Any:
    words = [str(word) for word in command]
    return json.loads(subprocess.run(words, env=env, check=True, stdout=subprocess.PIPE).stdout)


def check_rows(table: str, expected: int, env: dict[str, str] | None = None) -> None:
    lakelatch = command_line()
    head = figures(lakelatch, "history", table, "--limit", 1, "--json", env=env)["snapshots"][0]
    if head["total_rows"] != expected:
        sys.exit(f"{table} holds {head['total_rows']} rows instead of {expected}")


def history() -> None:
    bench = commits_bench()
    for job, sync, table_format in [
        ("named", "fsync", "paimon"),
        ("named", "no-fsync", "paimon"),
        ("anonymous", "no-fsync", "paimon"),
        ("named", "fsync", "delta"),
        ("named", "no-fsync", "delta"),
    ]:
        with tempfile.TemporaryDirectory() as folder:
            found = figures(bench, "history", folder, job, sync, table_format)
        print(
            f"{table_format}, {job} jobs, {sync}:",
            f"commit 100 takes {found['commit_100_ms']:.2f} ms,",
            f"commit 10,000 takes {found['commit_10000_ms']:.2f} ms, ratio {found['ratio']:.2f}",
        )


def write_csv(path: Path, size: int) -> int:
    """Writes about `size` bytes of rows that do not repeat, and returns their count."""
    generator, count = random.Random(1), 0
    with path.open("w") as file:
        file.write("id,shard,price,day,note\n")
        while file.tell() < size:
            for row in range(count, count + 10_000):
                bits = generator.getrandbits(192)
                price, day = bits % 100_000 / 100, bits % 28 + 1
                file.write(f"{row},{bits % 1000},{price:.2f},2026-03-{day:02},n{bits:048x}\n")
            count += 10_000
    return count


def peak_megabytes(*command: object) -> float:
    process = subprocess.Popen([str(word) for word in command], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"{command} failed")
    return usage.ru_maxrss * 1024 / 1e6


def memory() -> None:
    lakelatch = command_line()
    layouts = {"unpartitioned": [], "1,000 partitions": ["--partition-by", "shard"]}
    peaks: dict[str, list[float]] = {name: [] for name in layouts}
    for size in [200_000_000, 2_000_000_000]:
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder, "rows.csv")
            rows = write_csv(source, size)
            for name, flags in layouts.items():
                table = str(Path(folder, name))
                peaks[name].append(peak_megabytes(lakelatch, "load", table, source, *flags))
                check_rows(table, rows)
    for name, (small, large) in peaks.items():
        print(
            f"{name}: {small:.0f} MB for 200 MB, {large:.0f} MB for 2 GB, ratio {large / small:.2f}"
        )


def write_upserts(path: Path, keys: range) -> None:
    """Writes a row for each key, out of order. A row takes over 100 bytes however it is packed."""
    generator = random.Random(keys.start)
    with path.open("w") as file:
        file.write("id,amount,note\n")
        for row in range(len(keys)):
            key = keys[row * 1_000_003 % len(keys)]
            file.write(f"{key},{row % 1000},n{generator.randbytes(100).hex()}\n")


def keyed() -> None:
    """One task with half of a bucket's rows, then 40 that each reach across all of its keys."""
    lakelatch, budget, commits = command_line(), KEYED_BUDGET_MIB << 20, 40
    half = budget * 5 // 100 // commits * commits
    flags = ["--primary-key", "id", "--schema", "id BIGINT, amount BIGINT, note STRING"]
    flags += ["--option", "bucket=1", "--option", f"write-buffer-size={budget}"]
    peaks: dict[str, list[float]] = {"load": [], "scan": [], "compact": []}
    for rows in [commits, half]:
        with tempfile.TemporaryDirectory() as folder:
            source, table = Path(folder, "rows.csv"), str(Path(folder, "table"))
            figures(lakelatch, "create", table, *flags, "--json")
            write_upserts(source, range(rows))
            peaks["load"].append(peak_megabytes(lakelatch, "load", table, source))
            for commit in range(commits if rows == half else 1):
                write_upserts(source, range(2 * commit, 2 * rows, 2 * commits))
                figures(lakelatch, "load", table, source, "--json")
            stored = sum(path.stat().st_size for path in Path(table).glob("bucket-0/*"))
            for command in ["scan", "compact"]:
                peaks[command].append(peak_megabytes(lakelatch, command, table))
            check_rows(table, rows * 3 // 2 if rows == half else rows)
    print(f"the bucket takes {stored / 1e6:.0f} MB, {stored / budget:.1f} times the budget")
    for command, (idle, peak) in peaks.items():
        print(
            f"{command}: {idle:.0f} MB for {commits} rows, {peak:.0f} MB for the bucket,",
            f"{(peak - idle) * 1e6 / budget:.2f} of the budget more",
        )


def merge() -> None:
    """Upserts a source of ten times the lowest limit, half of it new, and sorts the result."""
    lakelatch, rows = command_line(), (MERGE_LIMITS_MIB[0] << 20) * 10 // 200 // 2 * 2
    with tempfile.TemporaryDirectory() as folder:
        old, new = Path(folder, "old.csv"), Path(folder, "new.csv")
        write_upserts(old, range(0, 2 * rows, 2))
        write_upserts(new, range(rows))
        print(f"The source has {new.stat().st_size / 1e6:.0f} MB.")
        for limit in MERGE_LIMITS_MIB:
            table, costs = str(Path(folder, f"table-{limit}")), []
            figures(lakelatch, "load", table, old, "--json")
            sort = ["SELECT * FROM t ORDER BY note", "--to", Path(folder, "sorted.parquet")]
            for words in (
                ["merge", table, new, "--on", "id"],
                ["sql", "--table", f"t={table}", *sort],
            ):
                start = time.perf_counter()
                peak = peak_megabytes(lakelatch, *words, "--memory-limit", limit << 20)
                costs.append(f"{time.perf_counter() - start:.1f} s, {peak:.0f} MB")
            check_rows(table, rows * 3 // 2)
            print(f"| {limit} MiB | {' | '.join(costs)} |")


def batching() -> None:
    bench, rates = commits_bench(), []
    with slow_store() as store:
        for tasks, in_flight in [(100, 1), (20_480, 512), (20_480, 2048)]:
            table = store.new_table()
            store.take_request_count()
            found = figures(bench, "batching", table, store.direct, tasks, in_flight, env=store.env)
            requests = store.take_request_count()
            check_rows(table, tasks * ROWS_PER_TASK, store.env)
            rates.append(found["committed"] / found["seconds"])
            print(
                f"{in_flight} in flight: {rates[-1]:.0f} task commits a second,",
                f"{requests / tasks:.3f} requests a task, {found['batches']} batches",
            )
    print("ratios", *(f"{rate / rates[0]:.0f}" for rate in rates[1:]))


def race(table: str, tasks: list[int], seconds: int, env: dict[str, str] | None) -> str:
    """Runs a process for each count of `tasks`, each of which appends without a break."""
    bench, start_ms = commits_bench(), int(time.time() * 1000) + 3000
    commands = [[bench, "writer", table, str(start_ms), str(seconds), str(n)] for n in tasks]
    processes = [subprocess.Popen(it, env=env, stdout=subprocess.PIPE) for it in commands]
    outputs = [process.communicate()[0] for process in processes]
    if any(process.returncode for process in processes):
        sys.exit("a writer failed")
    writers = [json.loads(output) for output in outputs]
    counts = [len(writer["waits"]) for writer in writers]
    waits = [wait for writer in writers for wait in writer["waits"]]
    check_rows(table, sum(counts) * ROWS_PER_TASK, env)
    return (
        f"{sum(counts) / max(writer['seconds'] for writer in writers):.1f} appends a second,"
        f" {min(counts)} to {max(counts)} a process,"
        f" median wait {statistics.median(waits):.3f} s, longest {max(waits):.2f} s"
    )


def processes() -> None:
    crowds = {
        "1 writer": [1],
        "16 tasks on one handle": [16],
        "16 processes": [1] * 16,
        "1 process beside one with 64 tasks": [1, 64],
    }
    with slow_store() as store:
        for name, tasks in crowds.items():
            seconds = 30 if len(tasks) > 1 else 10
            print(f"S3, {name}: {race(store.new_table(), tasks, seconds, store.env)}")
    for name, tasks in crowds.items():
        with tempfile.TemporaryDirectory() as folder:
            print(f"disk, {name}: {race(folder, tasks, 5, None)}")


def main() -> None:
    benchmarks = {run.__name__: run for run in [history, memory, keyed, merge, batching, processes]}
    parser = argparse.ArgumentParser(description="Runs one of Lakelatch's benchmarks.")
    parser.add_argument("name", choices=benchmarks)
    benchmarks[parser.parse_args().name]()


if __name__ == "__main__":
    main()
