"""Compares `lakelatch ingest` with Apache Iceberg's Kafka Connect sink. It needs Linux and Maven.

scripts/with-kafka .tools/peers/bin/python benchmarks/connect.py
"""

from __future__ import annotations

import argparse
import http.client
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from confluent_kafka.admin import AdminClient, NewTopic
from pyiceberg.catalog.sql import SqlCatalog
from run import command_line
from streams import (
    PARTITIONS,
    RECORDS,
    ROUNDS,
    SCHEMA,
    check_ids,
    fill_topic,
    ingest_command,
    measure,
)

POM = Path(__file__).resolve().parent / "connect" / "pom.xml"
# What Lakelatch does by default.
COMPRESSION = {"write.parquet.compression-codec": "zstd", "write.parquet.compression-level": "1"}
COMMIT_MS = 10_000
IDLE_SECONDS, PATIENCE_SECONDS = 5, 600


class Worker:
    """One standalone worker for all rounds, so that they run on code that is compiled already."""

    def __init__(self, brokers: str, folder: Path) -> None:
        self.folder = folder
        maven = ["mvn", "--quiet", "--batch-mode", "--file", POM, f"-Djars={folder}/jars"]
        subprocess.run([*maven, "validate"], check=True, stdout=sys.stderr)
        admin = AdminClient({"bootstrap.servers": brokers})
        self.control = folder.name
        admin.create_topics([NewTopic(self.control, 1, 1)])[self.control].result()
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        settings = {
            "bootstrap.servers": brokers,
            "listeners": f"http://127.0.0.1:{self.port}",
            "plugin.discovery": "service_load",
            "offset.storage.file.filename": folder / "offsets",
            # An idle task answers a call to commit only this often.
            "offset.flush.interval.ms": 1000,
            "key.converter": "org.apache.kafka.connect.converters.ByteArrayConverter",
            "value.converter": "org.apache.kafka.connect.json.JsonConverter",
            "value.converter.schemas.enable": "false",
            "consumer.max.poll.records": 10_000,
            # librdkafka does not check them either.
            "consumer.check.crcs": "false",
        }
        properties = folder / "worker.properties"
        properties.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        java = ["java", "-Xms2g", "-Xmx2g", "-XX:+UseParallelGC", "-cp", f"{folder}/jars/*"]
        java += [
            "-Djava.net.preferIPv4Stack=true",
            "-Dorg.slf4j.simpleLogger.defaultLogLevel=error",
        ]
        main = "org.apache.kafka.connect.cli.ConnectStandalone"
        self.process = subprocess.Popen([*java, main, properties])

    def call(self, method: str, path: str, body: object = None) -> bool:
        connection = http.client.HTTPConnection("127.0.0.1", self.port)
        try:
            headers = {"Content-Type": "application/json"}
            connection.request(method, path, body and json.dumps(body), headers)
            return connection.getresponse().status < 300
        except ConnectionRefusedError:
            return False
        finally:
            connection.close()

    def wait_for(self, what: str, is_done: Callable[[], bool]) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not is_done():
            if self.process.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"Kafka Connect did not {what}")
            time.sleep(0.25)

    def seconds(self) -> float:
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def load(self, catalog: SqlCatalog, name: str, topic: str, records: int) -> float:
        """The processor seconds of a new connector, less those it would take to idle as long."""
        table = catalog.create_table(name, SCHEMA, properties=COMPRESSION)
        connector = {
            "connector.class": "org.apache.iceberg.connect.IcebergSinkConnector",
            "tasks.max": "1",
            "topics": topic,
            "iceberg.tables": name,
            "iceberg.control.topic": self.control,
            "iceberg.control.commit.interval-ms": str(COMMIT_MS),
            "iceberg.catalog": catalog.name,
            "iceberg.catalog.type": "jdbc",
            "iceberg.catalog.uri": f"jdbc:sqlite:{self.folder}/catalog.db",
            "iceberg.catalog.warehouse": f"{self.folder}/lake",
            "iceberg.catalog.jdbc.schema-version": "V1",
            # Hadoop's default would also write a checksum file beside each file.
            "iceberg.hadoop.fs.file.impl": "org.apache.hadoop.fs.RawLocalFileSystem",
        }

        def is_loaded() -> bool:
            snapshot = table.refresh().current_snapshot()
            return snapshot is not None and int(snapshot.summary["total-records"]) >= records

        path = f"/connectors/{self.control}-{name}"
        before, start = self.seconds(), time.monotonic()
        if not self.call("PUT", f"{path}/config", connector):
            sys.exit("Kafka Connect refused the connector")
        self.wait_for(f"load {name}", is_loaded)
        after, elapsed = self.seconds(), time.monotonic() - start
        time.sleep(IDLE_SECONDS)
        idle = (self.seconds() - after) / IDLE_SECONDS * elapsed
        self.call("DELETE", path)
        print(f"{name}: {after - before:.2f} processor seconds in {elapsed:.0f}, {idle:.2f} idle")
        return after - before - idle


def compare(executable: str, records: int, brokers: str, worker: Worker) -> None:
    topic, tiny = fill_topic(brokers, records), fill_topic(brokers, PARTITIONS)
    database, warehouse = worker.folder / "catalog.db", worker.folder / "lake"
    catalog = SqlCatalog("default", uri=f"sqlite:///{database}", warehouse=f"file://{warehouse}")
    catalog.create_namespace("db")
    ours = ingest_command(executable, brokers, topic)
    ours += ["--catalog", f"sqlite:{database}", "--catalog-option", f"warehouse={warehouse}"]
    worker.wait_for("start", lambda: worker.call("GET", "/health"))
    worker.load(catalog, "db.warm_up", topic, records)
    start_up = max(0.0, worker.load(catalog, "db.start_up", tiny, PARTITIONS))
    found: dict[str, list[float]] = {"sink": [], "lakelatch": []}
    for turn in range(ROUNDS):
        names = [f"db.{consumer}_{turn}" for consumer in found]
        found["sink"].append(worker.load(catalog, names[0], topic, records) - start_up)
        found["lakelatch"].append(measure([*ours, names[1]])[0])
        theirs, mine = (catalog.load_table(it).scan().to_arrow().sort_by("id") for it in names)
        check_ids(names[0], theirs["id"], records)
        if theirs != mine:
            sys.exit(f"{names[0]} and {names[1]} hold different rows")
    for consumer, seconds in found.items():
        median, rounds = statistics.median(seconds), ", ".join(f"{it:.2f}" for it in seconds)
        ratio = statistics.median(found["sink"]) / median
        summary = catalog.load_table(f"db.{consumer}_0").current_snapshot().summary
        megabytes, files = int(summary["total-files-size"]) / 1e6, summary["total-data-files"]
        print(
            f"{consumer}: {records / median:,.0f} rows a processor second,",
            f"{ratio:.2f} times, from rounds of {rounds} seconds,",
            f"{megabytes:.1f} MB in {files} files",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=RECORDS, help="the size of the topic")
    parser.add_argument("--executable", help="a lakelatch to run, instead of building one")
    arguments = parser.parse_args()
    executable = arguments.executable or command_line()
    brokers = os.environ["LAKELATCH_TEST_KAFKA_BROKERS"]
    with tempfile.TemporaryDirectory() as folder:
        worker = Worker(brokers, Path(folder))
        try:
            compare(executable, arguments.records, brokers, worker)
        finally:
            worker.process.kill()
            worker.process.wait()


if __name__ == "__main__":
    main()
