"""Runs Lakelatch beside its peers, and checks the rows. `docs/performance.md` has the method.

python3 -m venv .tools/peers && .tools/peers/bin/pip install . -r benchmarks/peers/requirements.txt
scripts/with-minio .tools/peers/bin/python benchmarks/compare.py --chart docs/peers.svg
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from store import LATENCY_MS, Store, slow_store

Figures = dict[str, Any]
OURS = "lakelatch"
PACKAGES = {
    "pypaimon": "pypaimon",
    "paimon-rust": "pypaimon-rust",
    "deltalake": "deltalake",
    "pyiceberg": "pyiceberg",
    "lance": "pylance",
}
TIMEOUT_S = 300
# A trial this long has averaged out the machine's noise, and is not repeated.
LONG_TRIAL_S = 15


@dataclass(frozen=True)
class Row:
    """One line of the comparison."""

    title: str
    unit: str
    """What its rate counts. A row without one only checks the table."""
    is_remote: bool
    trial: dict[str, Any]
    variants: tuple[str, ...] = ("Delta", "Iceberg")
    """The settings in which Lakelatch runs, beside its plain Paimon table."""
    unable: tuple[str, ...] = ()
    """The peers that are left out."""
    rounds: int = 1


CROWD = {"workload": "contention", "appends": 20, "patient": True}
ON_DISK = ("synced", "Delta", "Iceberg")
ROWS = {
    "threads": Row("S3, 16 threads", "appends", True, CROWD | {"threads": True, "appends": 500}),
    "processes": Row("S3, 16 processes", "appends", True, CROWD | {"seconds": 30}),
    "crowd": Row(
        "S3, 64 processes",
        "appends",
        True,
        CROWD | {"writers": 64, "seconds": 30},
        unable=("pypaimon", "paimon-rust", "deltalake", "pyiceberg"),
    ),
    "prepared": Row(
        "S3, 512 prepared tasks in flight",
        "appends",
        True,
        {"workload": "prepared", "appends": 10_240},
        unable=tuple(PACKAGES),
    ),
    "writer": Row(
        "S3, one writer", "appends", True, {"workload": "serial", "appends": 50}, rounds=3
    ),
    "local": Row(
        "Disk, 1,000 appends",
        "appends",
        False,
        {"workload": "serial", "appends": 1000},
        ON_DISK,
        rounds=5,
    ),
    "bulk": Row(
        "Disk, 5 million rows at once",
        "rows",
        False,
        {"workload": "bulk"},
        (*ON_DISK, "Parquet v2"),
        rounds=3,
    ),
    "upsert": Row(
        "Disk, upsert of 100,000 rows",
        "rows",
        False,
        {"workload": "merge", "case": "upsert", "evolving": True},
        (*ON_DISK, "vectors", "Delta vectors", "data evolution", "primary key"),
        unable=("pyiceberg",),
        rounds=3,
    ),
    "column": Row(
        "Disk, one column of 100,000 rows",
        "rows",
        False,
        {"workload": "merge", "case": "update"},
        ("data evolution",),
        unable=("pypaimon", "paimon-rust", "pyiceberg"),
        rounds=3,
    ),
    "reply": Row("A commit's reply is lost", "", True, {"workload": "fault"}),
    "stall": Row("A commit stalls across expiry", "", True, {"workload": "fault", "case": "stall"}),
    "replay": Row("A task runs again after expiry", "", False, {"workload": "replay"}),
}


def measure(row: Row, peer: str, store: Store) -> Figures:
    """Runs one trial on a new table. A peer that fails gets its error for a result."""
    with tempfile.TemporaryDirectory() as scratch:
        uri = store.new_table() if row.is_remote else f"{scratch}/table"
        trial = row.trial | {"peer": peer, "uri": uri, "scratch": scratch, "latency_ms": LATENCY_MS}
        command = [sys.executable, Path(__file__).parent / "peers/workloads.py", json.dumps(trial)]
        env = store.env | {"AWS_REGION": "us-east-1", "AWS_EC2_METADATA_DISABLED": "true"}
        try:
            done = subprocess.run(
                command, env=env, capture_output=True, text=True, timeout=TIMEOUT_S
            )
        except subprocess.TimeoutExpired:
            return {"error": f"no result in {TIMEOUT_S} s"}
    if not done.stdout.strip():
        return {"error": (done.stderr.strip().splitlines() or ["it died"])[-1][:120]}
    return dict(json.loads(done.stdout.splitlines()[-1]))


def is_wrong(figures: Figures) -> bool:
    return any(figures.get(fault) for fault in ("error", "lost", "doubled"))


def compare(row: Row, peers: list[str], store: Store) -> dict[str, Figures]:
    """Each peer's median round, unless one went wrong. The peers take turns."""
    able = [OURS, *(f"{OURS}, {variant}" for variant in row.variants)]
    able += [peer for peer in peers if peer not in row.unable]
    rounds: dict[str, list[Figures]] = {peer: [] for peer in able}
    for _ in range(row.rounds):
        for peer in list(able):
            start = time.monotonic()
            rounds[peer].append(measure(row, peer, store))
            if time.monotonic() - start > LONG_TRIAL_S:
                able.remove(peer)

    def typical(results: list[Figures]) -> Figures:
        results = sorted(results, key=lambda it: it.get("rate", 0))
        return next(filter(is_wrong, results), results[len(results) // 2])

    return {peer: typical(results) for peer, results in rounds.items()}


def describe(peer: str, found: dict[str, Figures]) -> str:
    figures = found[peer]
    forms = {
        "rate": "{:,.1f} a second",
        "requests": "{:.3g} requests each",
        "wait": "longest wait {:.2f} s",
        "scan": "scan afterwards {:.2f} s",
        "slowing": "slowing {:.2f} times",
        "megabytes": "{:.0f} MB",
        "failed": "{} failed",
        "lost": "{} rows lost",
        "doubled": "{} rows doubled",
        "error": "{}",
    }
    parts = [form.format(figures[name]) for name, form in forms.items() if figures.get(name)]
    if not peer.startswith(OURS) and figures.get("rate") and found[OURS].get("rate"):
        parts.append(f"Lakelatch's rate is {found[OURS]['rate'] / figures['rate']:.2f} times that")
    return ", ".join(parts) or "every row once"


def remark(figures: Figures) -> str:
    if "rate" not in figures:
        return " (no result)"
    return " (wrong rows)" if is_wrong(figures) else ""


def rounded(rate: float) -> str:
    return f"{rate:,.0f}" if rate >= 20 else f"{rate:.1f}"


def draw(results: dict[str, dict[str, Figures]], path: str) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "lakelatch", "font.size": 9}
    rated = {name: found for name, found in results.items() if ROWS[name].unit}
    rated = {name: found for name, found in rated.items() if set(found) & set(PACKAGES)}
    figure = Figure(figsize=(9, 2.4 * ((len(rated) + 1) // 2)), layout="constrained")
    for number, (name, found) in enumerate(rated.items(), 1):
        scale, unit = (1e3, "thousand rows") if ROWS[name].unit == "rows" else (1, "appends")
        axes = figure.add_subplot((len(rated) + 1) // 2, 2, number)
        labels = [peer + remark(figures) for peer, figures in found.items()]
        rates = [it.get("rate", 0) / scale for it in found.values()]
        colours = ["#1f6feb" if peer.startswith(OURS) else "#9aa0a6" for peer in found]
        axes.bar_label(
            axes.barh(labels, rates, color=colours), [rounded(it) for it in rates], padding=2
        )
        axes.set_title(f"{ROWS[name].title}\n{unit} a second", loc="left", fontsize=9)
        axes.invert_yaxis()
        axes.margins(x=0.15)
        axes.set_xticks([])
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None, "Creator": None} if path.endswith("svg") else None)


def main() -> None:
    parser = argparse.ArgumentParser(description="Runs Lakelatch beside its peers.")
    parser.add_argument("--row", action="append", choices=ROWS, help="only this workload")
    parser.add_argument("--peer", action="append", choices=PACKAGES, help="only this peer")
    parser.add_argument("--chart", help="draw the rates into this file")
    parser.add_argument("--json", help="write all figures into this file")
    arguments = parser.parse_args()
    peers, results = arguments.peer or list(PACKAGES), {}
    print(", ".join(f"{PACKAGES[peer]} {version(PACKAGES[peer])}" for peer in peers))
    with slow_store() as store:
        for name in arguments.row or ROWS:
            found = results[name] = compare(ROWS[name], peers, store)
            print(ROWS[name].title)
            for peer in found:
                print(f"  {peer:<26} {describe(peer, found)}", flush=True)
    if arguments.json:
        Path(arguments.json).write_text(json.dumps(results, indent=1))
    if arguments.chart:
        draw(results, arguments.chart)
    ours = [it for found in results.values() for peer, it in found.items() if peer.startswith(OURS)]
    if any(is_wrong(figures) or figures.get("failed") for figures in ours):
        sys.exit("Lakelatch failed, or left wrong rows")


if __name__ == "__main__":
    main()
