"""Spark and Flink, as scripts/test-engines has installed them. Both listen on loopback alone."""

from __future__ import annotations

import json
import os
import subprocess
import uuid
from dataclasses import dataclass
from datetime import date, datetime, time
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import SparkSession

ENGINES = Path(__file__).parents[2] / ".tools" / "engines"
# The tests are short, so the JVM's second compiler would only take a core from them.
JVM_OPTIONS = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Duser.timezone=UTC", "-Xmx2g"]


class Spark:
    """A local session with Delta's connector, and the catalogs ``paimon`` and ``iceberg``."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.warehouse = folder, folder / "paimon"
        os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
        extensions = [
            "io.delta.sql.DeltaSparkSessionExtension",
            "org.apache.paimon.spark.extensions.PaimonSparkSessionExtensions",
        ]
        settings = {
            "master": "local[2]",
            "driver.host": "127.0.0.1",
            "driver.bindAddress": "127.0.0.1",
            "driver.memory": "2g",
            "driver.extraClassPath": f"{ENGINES}/connectors/*",
            "driver.extraJavaOptions": " ".join(JVM_OPTIONS[:-1]),
            "ui.enabled": "false",
            "ui.showConsoleProgress": "false",
            "log.level": "OFF",
            "default.parallelism": "1",
            "sql.extensions": ",".join(extensions),
            "sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
            "sql.catalog.paimon": "org.apache.paimon.spark.SparkCatalog",
            "sql.catalog.paimon.warehouse": str(self.warehouse),
            "sql.catalog.paimon.cache-enabled": "false",
            "sql.catalog.iceberg": "org.apache.iceberg.spark.SparkCatalog",
            "sql.catalog.iceberg.type": "rest",
            "sql.catalog.iceberg.uri": os.environ["LAKELATCH_TEST_CATALOG"],
            "sql.catalog.iceberg.cache-enabled": "false",
            "sql.warehouse.dir": str(folder / "spark"),
            "sql.session.timeZone": "UTC",
            "sql.shuffle.partitions": "1",
            "sql.adaptive.enabled": "false",
            "sql.codegen.wholeStage": "false",
            "databricks.delta.snapshotPartitions": "1",
            "databricks.delta.retentionDurationCheck.enabled": "false",
            "databricks.delta.vacuum.parallelDelete.parallelism": "1",
            "sql.sources.parallelPartitionDiscovery.parallelism": "1",
        }
        named = {f"spark.{key}": value for key, value in settings.items()}
        self.session = SparkSession.builder.config(map=named).getOrCreate()

    def run(self, *statements: str) -> None:
        for statement in statements:
            self.session.sql(statement).collect()

    def query(self, text: str) -> pa.Table:
        return self.session.sql(text).toArrow()

    def source(self, rows: pa.Table) -> str:
        """What SQL calls these rows."""
        path = self.folder / f"{uuid.uuid4().hex}.parquet"
        pq.write_table(rows, path)
        self.session.read.parquet(str(path)).createTempView(f"rows_{path.stem}")
        return f"rows_{path.stem}"

    def follow(self, format: str, table: Path, folder: Path) -> pa.Table:
        """Lets a stream from a table catch up, and returns all that it has ever read."""
        stream = (
            self.session.readStream.format(format).load(str(table)).writeStream.format("parquet")
        )
        stream = stream.option("checkpointLocation", str(folder / "progress"))
        running = stream.start(str(folder / "rows"))
        try:
            running.processAllAvailable()
        finally:
            running.stop()
        return self.session.read.parquet(str(folder / "rows")).toArrow()


@dataclass
class Flink:
    """An embedded Flink, whose current catalog is a Paimon warehouse."""

    process: subprocess.Popen[str]
    warehouse: Path

    @classmethod
    def start(cls, connector: str, warehouse: Path) -> Flink:
        classes = [ENGINES / "flink", ENGINES / "flink/*", ENGINES / connector / "*"]
        command = ["java", *JVM_OPTIONS, "-cp", os.pathsep.join(map(str, classes)), "FlinkSql"]
        pipe = subprocess.PIPE
        return cls(subprocess.Popen(command, stdin=pipe, stdout=pipe, encoding="utf-8"), warehouse)

    def stop(self) -> None:
        self.process.communicate()

    def ask(self, sql: str, **more: int) -> list[Any]:
        request = {"warehouse": str(self.warehouse), "sql": sql} | more
        print(json.dumps(request), file=self.process.stdin, flush=True)
        answer = json.loads(self.process.stdout.readline())
        assert "error" not in answer, f"{sql}\n{answer['error']}"
        return answer["rows"]

    def run(self, *statements: str) -> None:
        for statement in statements:
            self.ask(statement)

    def query(self, sql: str, schema: pa.Schema) -> pa.Table:
        row = pa.struct(list(schema))
        return pa.Table.from_pylist([parse(it, row) for it in self.ask(sql)], schema)


def parse(value: Any, kind: pa.DataType) -> Any:
    """The value that FlinkSql has printed."""
    if value is None:
        return None
    if pa.types.is_struct(kind):
        return {field.name: parse(it, field.type) for field, it in zip(kind, value, strict=True)}
    if pa.types.is_map(kind):
        return sorted((parse(key, kind.key_type), parse(it, kind.item_type)) for key, it in value)
    if pa.types.is_list(kind):
        return [parse(it, kind.value_type) for it in value]
    parsers = [
        (pa.types.is_floating, float),
        (pa.types.is_decimal, Decimal),
        (pa.types.is_binary, bytes.fromhex),
        (pa.types.is_date, date.fromisoformat),
        (pa.types.is_time, time.fromisoformat),
        (pa.types.is_timestamp, datetime.fromisoformat),
    ]
    return next((parser(value) for is_kind, parser in parsers if is_kind(kind)), value)
