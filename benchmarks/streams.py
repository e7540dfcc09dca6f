"""The benchmarks of streams. `docs/performance.md` has the method and the figures.

scripts/with-kafka .tools/peers/bin/python benchmarks/streams.py ingest
.tools/peers/bin/python benchmarks/streams.py soak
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
import uuid
from pathlib import Path

import lakelatch
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic
from deltalake import CommitProperties, Transaction, write_deltalake
from run import command_line

RECORDS, PARTITIONS, ROUNDS = 3_000_000, 4, 3
COLUMNS = "id BIGINT, kind INT, amount DOUBLE, name STRING, flag BOOLEAN, ts TIMESTAMP(6)"
SCHEMA = pa.schema(
    {"id": pa.int64(), "kind": pa.int32(), "amount": pa.float64(), "name": pa.string()}
    | {"flag": pa.bool_(), "ts": pa.timestamp("us")}
)
PEER_BATCH = 250_000
COMMITS, SOURCES, COMMITS_PER_PASS = 100_000, 4, 100


def fill_topic(brokers: str, records: int = RECORDS) -> str:
    topic, generator = f"t{uuid.uuid4().hex}", random.Random(1)
    admin = AdminClient({"bootstrap.servers": brokers})
    admin.create_topics([NewTopic(topic, PARTITIONS, 1)])[topic].result()
    settings = {"enable.idempotence": True, "linger.ms": 50, "compression.type": "lz4"}
    producer = Producer({"bootstrap.servers": brokers} | settings)
    for id in range(records):
        bits = generator.getrandbits(64)
        value = (
            f'{{"id":{id},"kind":{bits % 1000},"amount":{bits % 99_991 / 100},'
            f'"name":"n{bits % 10**12}","flag":{"true" if bits >> 63 else "false"},'
            f'"ts":"2026-03-01T12:{id // 60_000 % 60:02}:{id // 1000 % 60:02}.{id % 1000:03}"}}'
        )
        producer.produce(topic, value, partition=id % PARTITIONS)
        if id % 50_000 == 0:
            producer.flush()
    producer.flush()
    return topic


def consume_with_peers(brokers: str, topic: str, table: str) -> None:
    """It parses whole batches in pyarrow, and keeps its offsets in Delta's transactions."""
    settings = {"group.id": topic, "enable.auto.commit": False, "fetch.queue.backoff.ms": 10}
    consumer = Consumer(
        {"bootstrap.servers": brokers, "enable.auto.offset.store": False} | settings
    )
    assigned = [TopicPartition(topic, partition, 0) for partition in range(PARTITIONS)]
    consumer.assign(assigned)
    parsing, left = pyarrow.json.ParseOptions(explicit_schema=SCHEMA), RECORDS
    while left:
        batches, due = [], min(left, PEER_BATCH)
        left -= due
        while due:
            messages = consumer.consume(min(due, 10_000), 10)
            lines = pa.BufferReader(b"\n".join([message.value() for message in messages]))
            serial = pyarrow.json.ReadOptions(use_threads=False)
            batches.append(pyarrow.json.read_json(lines, serial, parsing))
            due -= len(messages)
        positions = [it for it in consumer.position(assigned) if it.offset >= 0]
        offsets = [Transaction(f"{topic}-{it.partition}", it.offset) for it in positions]
        properties = CommitProperties(app_transactions=offsets)
        write_deltalake(
            table, pa.concat_tables(batches), mode="append", commit_properties=properties
        )
    consumer.close()


def measure(command: list[str]) -> tuple[float, float]:
    """The processor seconds and the peak MB of a consumer."""
    # A process inherits the peak of the one that starts it, so a small one does.
    reporter = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
        "it = resource.getrusage(resource.RUSAGE_CHILDREN);"
        "print(it.ru_utime + it.ru_stime, it.ru_maxrss * 1024 / 1e6)"
    )
    output = subprocess.check_output([sys.executable, "-c", reporter, *command], text=True)
    *printed, last = output.splitlines()
    seconds, megabytes = map(float, last.split())
    return seconds - json.loads(printed[-1]).get("imports", 0), megabytes


def check_ids(table: str, ids: pa.ChunkedArray, records: int = RECORDS) -> None:
    if not len(ids) == pc.count_distinct(ids).as_py() == records:
        sys.exit(f"{table} holds {len(ids)} rows instead of each of {records} once")


def ingest_command(executable: str, brokers: str, topic: str) -> list[str]:
    ours = [executable, "ingest", "--kafka", brokers, "--topic", topic, "--stream", "s", "--json"]
    return [*ours, "--until-end", "--no-fsync", "--no-maintain", "--schema", COLUMNS]


def ingest(executable: str) -> None:
    brokers = os.environ["LAKELATCH_TEST_KAFKA_BROKERS"]
    topic = fill_topic(brokers)
    ours = ingest_command(executable, brokers, topic)
    consumers = {
        "peers": [sys.executable, __file__, "peers", brokers, topic],
        "lakelatch": ours,
        "lakelatch, Delta": [*ours, "--format", "delta"],
    }
    found: dict[str, list[tuple[float, float]]] = {name: [] for name in consumers}
    for _ in range(ROUNDS):
        for name, command in consumers.items():
            with tempfile.TemporaryDirectory() as table:
                found[name].append(measure([*command, table]))
                check_ids(table, lakelatch.Table.open(table).to_arrow("id")["id"])
    rates = {name: RECORDS / statistics.median(it[0] for it in found[name]) for name in found}
    for name, rate in rates.items():
        ratio, peak = rate / rates["peers"], max(it[1] for it in found[name])
        print(f"{name}: {rate:,.0f} rows a processor second, {ratio:.2f} times, {peak:.0f} MB")


def soak(table_format: str, folder: Path) -> None:
    table = lakelatch.Table.create(folder, "id BIGINT", format=table_format, fsync=False)
    stream, times, upkeep = table.stream("s"), [], 0.0
    for commit in range(COMMITS):
        rows, offset = pa.table({"id": [commit]}), commit // SOURCES
        start = time.perf_counter()
        stream.write(rows, {str(commit % SOURCES): (offset, offset + 1)})
        times.append((end := time.perf_counter()) - start)
        if (commit + 1) % COMMITS_PER_PASS == 0:
            table.maintain(keep=COMMITS_PER_PASS)
            upkeep += time.perf_counter() - end
        if len(times) == COMMITS // 10:
            files = [path for path in folder.rglob("*") if path.is_file()]
            metadata = sum(it.stat().st_size for it in files if not it.name.startswith("data-"))
            resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf(
                "SC_PAGESIZE"
            )
            print(
                f"{table_format}, commit {commit + 1:,}:",
                f"{statistics.mean(times) * 1e3:.2f} ms a commit,",
                f"{upkeep / len(times) * 1e3:.2f} ms of maintenance, {resident / 1e6:.0f} MB,",
                f"{len(files)} files, {metadata / 1e3:.0f} kB of metadata",
                flush=True,
            )
            times, upkeep = [], 0.0
    if sorted(table.to_arrow()["id"].to_pylist()) != list(range(COMMITS)):
        sys.exit(f"{folder} does not hold each row once")


def main() -> None:
    if sys.argv[1:2] == ["peers"]:
        print(json.dumps({"imports": time.process_time()}))
        return consume_with_peers(*sys.argv[2:])
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=["ingest", "soak"])
    parser.add_argument("--format", default="paimon", help="the format of the soak's table")
    parser.add_argument("--executable", help="a lakelatch to run, instead of building one")
    arguments = parser.parse_args()
    if arguments.benchmark == "ingest":
        return ingest(arguments.executable or command_line())
    with tempfile.TemporaryDirectory() as folder:
        return soak(arguments.format, Path(folder))


if __name__ == "__main__":
    main()
