"""A topic on the test broker, and what a table has of it."""

from __future__ import annotations

import json
import uuid
from collections.abc import Iterable
from typing import Any

from confluent_kafka import KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic

from command import Command
from harness import PATIENCE_S, wait_until


class Topic:
    def __init__(self, brokers: str, name: str | None = None) -> None:
        self.brokers, self.name = brokers, name or f"t{uuid.uuid4().hex[:8]}"
        self.admin = AdminClient({"bootstrap.servers": brokers})
        self.flags = ["--kafka", brokers, "--topic", self.name, "--stream", "s"]

    def create(self, partitions: int, **config: str) -> Topic:
        settings = {key.replace("_", "."): value for key, value in config.items()}

        def is_created() -> bool:
            new = NewTopic(self.name, partitions, 1, config=settings)
            try:
                return self.admin.create_topics([new])[self.name].result() is None
            except KafkaException:  # The broker has only just started.
                return False

        wait_until(is_created)
        return self._await(partitions)

    def grow(self, partitions: int) -> Topic:
        self.admin.create_partitions([NewPartitions(self.name, partitions)])[self.name].result()
        return self._await(partitions)

    def _await(self, partitions: int) -> Topic:
        wait_until(lambda: len(self._partitions()) == partitions)
        self.partitions, self.producer = partitions, self.new_producer()
        return self

    def _partitions(self) -> dict[int, Any]:
        return self.admin.list_topics(self.name).topics[self.name].partitions

    def new_producer(self, **config: str) -> Producer:
        settings = {key.replace("_", "."): value for key, value in config.items()}
        return Producer({"bootstrap.servers": self.brokers, "enable.idempotence": True} | settings)

    def delete(self) -> None:
        self.admin.delete_topics([self.name])[self.name].result()
        wait_until(lambda: not self._partitions())

    def delete_below(self, partition: int, offset: int) -> None:
        for done in self.admin.delete_records(
            [TopicPartition(self.name, partition, offset)]
        ).values():
            done.result()

    def send(self, *values: object, partition: int = 0, **record: Any) -> None:
        """Bytes and None go as they are, and anything else as JSON."""
        errors = []
        record["on_delivery"] = lambda error, _: errors.append(error)
        for value in values:
            raw = value if value is None or isinstance(value, bytes) else json.dumps(value)
            self.producer.produce(self.name, raw, partition=partition, **record)
        assert (self.producer.flush(PATIENCE_S), any(errors)) == (0, False), errors

    def send_ids(self, ids: Iterable[int]) -> None:
        for id in ids:
            self.producer.produce(self.name, f'{{"id": {id}}}', partition=id % self.partitions)
        assert self.producer.flush(PATIENCE_S) == 0

    def positions(self, cli: Command) -> list[int]:
        """By partition. There are none while the table or the stream is absent."""
        _, output, _ = cli.start("streams").output()
        streams = json.loads(output).get("streams", [])
        return [at for stream in streams for at in stream["positions"].values()]


def ids(cli: Command) -> list[int]:
    """The table's ids, on which Lakelatch and the format's own readers must agree."""
    own, *others = (
        sorted(rows["id"].to_pylist()) if rows.num_rows else []
        for rows in [cli.scan(), *(read() for read in cli.place.readers())]
    )
    assert all(other == own for other in others)
    assert cli.run("check")["problems"] == []
    return own
