"""Instances that are killed and paused through rebalances and faults of the store.

LAKELATCH_CHAOS_ROUNDS and LAKELATCH_CHAOS_SEED give a longer or another run.
"""

import os
import random
import signal
import time
from dataclasses import replace

import pytest
from topics import Topic, ids

from harness import wait_until

ROUNDS = int(os.environ.get("LAKELATCH_CHAOS_ROUNDS", 25))
SEED = int(os.environ.get("LAKELATCH_CHAOS_SEED", 1))
FAULTS = [
    {"kind": "lose-reply", "verb": "PUT", "probability": 0.03},
    {"kind": "refuse", "probability": 0.02},
    {"kind": "stall", "verb": "PUT", "ms": 700, "probability": 0.01},
]


@pytest.mark.parametrize("table_format", ["paimon", "delta"])
def test_every_record_is_in_one_of_the_tables_once(s3_cli, proxy, broker, start):
    rng, topic = random.Random(SEED), Topic(broker["brokers"]).create(6)
    rejects = replace(
        s3_cli, place=replace(s3_cli.place, warehouse=f"{s3_cli.place.warehouse}-bad")
    )
    flags = ["--schema=id BIGINT", "--rejects", rejects.place.uri, "--keep=5"]
    topic.send_ids(range(6))
    s3_cli.run("ingest", *topic.flags, *flags, "--until-end")
    proxy.inject(*FAULTS, seed=SEED)
    instances = [start(s3_cli.through(proxy), topic, *flags) for _ in range(3)]
    count, paused = 6, set()
    for round in range(ROUNDS):
        for _ in range(4):
            topic.send_ids(range(count, count := count + 50))
            time.sleep(0.15)
        topic.send(b"bad %d" % round, partition=round % 6)
        at, act = rng.randrange(3), rng.choice(["kill", "terminate", "pause", "nothing", "nothing"])
        process = instances[at].process
        assert process.poll() is None, instances[at].output()
        if at in paused:
            process.send_signal(signal.SIGCONT)
            paused.remove(at)
        elif act == "pause":
            process.send_signal(signal.SIGSTOP)
            paused.add(at)
        elif act != "nothing":
            getattr(process, act)()
            instances[at] = start(s3_cli.through(proxy), topic, *flags)
    for at in paused:
        instances[at].process.send_signal(signal.SIGCONT)
    wait_until(lambda: sum(topic.positions(s3_cli)) == count + ROUNDS)
    assert proxy.fired("lose-reply") > 0
    proxy.inject()
    for instance in instances:
        instance.process.terminate()
        instance.finish()
    assert ids(s3_cli) == list(range(count))
    for read in rejects.place.readers():
        assert sorted(read()["value"].to_pylist()) == sorted(b"bad %d" % it for it in range(ROUNDS))


def test_it_rides_out_an_absent_store_and_maintains_the_table(s3_cli, proxy, topic, start):
    running = start(s3_cli.through(proxy), topic, "--schema=id BIGINT", "--keep=1")
    for id in range(10):
        topic.send_ids([id])
        wait_until(lambda sent=id + 1: sum(topic.positions(s3_cli)) == sent)
    wait_until(lambda: len(s3_cli.place.data_files()) < 8)
    proxy.inject({"kind": "refuse"})
    topic.send_ids([10])
    next(line for line in running.process.stderr if "trying again" in line)
    proxy.inject()
    wait_until(lambda: sum(topic.positions(s3_cli)) == 11)
    running.process.terminate()
    running.finish()
    assert ids(s3_cli) == list(range(11))
