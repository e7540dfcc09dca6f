"""Fixtures for the tests against Kafka. Run them with scripts/test-kafka."""

import os
from collections.abc import Callable, Iterator

import pytest
from topics import Topic

from command import Command, Running


@pytest.fixture(scope="session")
def broker() -> dict[str, str]:
    """What scripts/with-kafka says of its broker."""
    prefix = "LAKELATCH_TEST_KAFKA_"
    found = {k.removeprefix(prefix).lower(): v for k, v in os.environ.items() if prefix in k}
    if not found:
        pytest.fail("this test needs Kafka: run it with scripts/test-kafka", pytrace=False)
    return found


@pytest.fixture
def topic(broker: dict[str, str]) -> Topic:
    """An empty topic of two partitions."""
    return Topic(broker["brokers"]).create(2)


@pytest.fixture
def start() -> Iterator[Callable[..., Running]]:
    """Starts an `ingest` that commits and rebalances quickly, and ends with the test."""
    started = []

    def start(cli: Command, topic: Topic, *flags: object) -> Running:
        quick = ["session.timeout.ms=2000", "heartbeat.interval.ms=200"]
        quick += ["topic.metadata.refresh.interval.ms=500"]
        options = [word for setting in quick for word in ("--kafka-option", setting)]
        started.append(cli.start("ingest", *topic.flags, *options, "--commit-every=200ms", *flags))
        return started[-1]

    yield start
    for running in started:
        running.process.kill()
        running.process.wait()
