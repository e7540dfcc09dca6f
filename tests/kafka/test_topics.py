"""Topics that have gaps, grow, lose records or are made anew, and brokers that refuse."""

import os
import signal
import time

import pytest
from confluent_kafka import Consumer, TopicPartition
from iceberg_lake import Lake
from topics import Topic, ids

from harness import wait_until


def test_only_committed_transactions_are_loaded(disk_cli, topic):
    topic.producer = producer = topic.new_producer(transactional_id=topic.name)
    producer.init_transactions()
    ends = [producer.commit_transaction, producer.abort_transaction] * 2
    for id, end in enumerate(ends):
        producer.begin_transaction()
        topic.send({"id": id})
        end()
    # An open one holds back all that follows it.
    producer.begin_transaction()
    topic.send({"id": 4})
    disk_cli.run("ingest", *topic.flags, "--until-end")
    assert (ids(disk_cli), topic.positions(disk_cli)) == ([0, 2], [8, 0])
    producer.commit_transaction()
    wait_until(lambda: disk_cli.run("ingest", *topic.flags, "--until-end")["rows"])
    assert ids(disk_cli) == [0, 2, 4]


def test_a_compacted_topic_has_gaps(disk_cli, broker):
    eager = {"segment_ms": "100", "min_cleanable_dirty_ratio": "0"}
    topic = Topic(broker["brokers"]).create(1, cleanup_policy="compact", **eager)
    topic.send({"id": 0}, key="kept")
    topic.send({"id": 1}, key="again")
    disk_cli.run("ingest", *topic.flags, "--until-end")
    topic.send({"id": 2}, {"id": 3}, key="again")
    time.sleep(0.2)
    topic.send({"id": 4}, key="last")

    def is_compacted():
        consumer = Consumer({"bootstrap.servers": topic.brokers, "group.id": "none"})
        consumer.assign([TopicPartition(topic.name, 0, 1)])
        return consumer.poll(10).offset() == 3

    wait_until(is_compacted)
    disk_cli.run("ingest", *topic.flags, "--until-end")
    assert (ids(disk_cli), topic.positions(disk_cli)) == ([0, 1, 3, 4], [5])


def test_offsets_lost_to_retention_stop_it(disk_cli, topic):
    topic.send_ids(range(4))
    topic.delete_below(0, 1)
    disk_cli.run("ingest", *topic.flags, "--until-end")
    topic.send_ids(range(4, 10))
    topic.delete_below(1, 4)
    error = disk_cli.fail("ingest", *topic.flags, "--until-end")
    assert (error["kind"], ids(disk_cli)) == ("position", [1, 2, 3])
    assert f'deleted offsets 2..4 of "{topic.name}-1"' in error["message"]
    disk_cli.run("streams", "s", f"--seek={topic.name}-1=4")
    disk_cli.run("ingest", *topic.flags, "--until-end")
    assert ids(disk_cli) == [1, 2, 3, 4, 6, 8, 9]


@pytest.mark.parametrize(("partitions", "count"), [(2, 2), (2, 4), (2, 40), (1, 40)])
def test_a_topic_that_was_made_anew_stops_it(disk_cli, topic, partitions, count):
    topic.send_ids(range(4))
    disk_cli.run("ingest", *topic.flags, "--until-end")
    topic.delete()
    assert disk_cli.fail("ingest", *topic.flags, "--until-end")["kind"] == "not_found"
    topic.create(partitions).send_ids(range(count))
    assert "made anew" in disk_cli.fail("ingest", *topic.flags, "--until-end")["message"]
    assert ids(disk_cli) == [0, 1, 2, 3]


def test_a_new_topic_is_noticed_where_its_last_record_cannot_be_compared(disk_cli, topic):
    topic.send({"id": 1}, {"id": 2})
    disk_cli.run("ingest", *topic.flags, "--until-end")
    topic.delete()
    topic.create(2).send({"id": 11}, {"id": 12}, {"id": 13})
    topic.delete_below(0, 2)
    assert "id has changed" in disk_cli.fail("ingest", *topic.flags, "--until-end")["message"]
    disk_cli.run("streams", "s", f"--seek={topic.name}-0=2", f"--seek={topic.name}-9=0")
    disk_cli.run("ingest", *topic.flags, "--until-end")
    assert ids(disk_cli) == [1, 2, 13]


def test_it_notices_a_topic_that_was_made_anew_while_it_was_paused(disk_cli, topic, start):
    topic.send_ids(range(4))
    running = start(disk_cli, topic)
    wait_until(lambda: topic.positions(disk_cli) == [2, 2])
    running.process.send_signal(signal.SIGSTOP)
    topic.delete()
    topic.create(2).send_ids(range(100, 140))
    running.process.send_signal(signal.SIGCONT)
    assert "made anew" in running.finish(1)["error"]["message"]
    assert ids(disk_cli) == [0, 1, 2, 3]


def test_it_follows_new_partitions_a_rollback_and_an_absent_broker(disk_cli, topic, start, broker):
    running = start(disk_cli, topic, "--schema=id BIGINT", "--report-every=100ms")
    wait_until(lambda: topic.positions(disk_cli) == [0, 0])
    topic.send_ids(range(4))
    topic.grow(3).send_ids([5])
    wait_until(lambda: topic.positions(disk_cli) == [2, 2, 1])
    disk_cli.run("rollback", "--to=1")
    os.kill(int(broker["pid"]), signal.SIGSTOP)
    time.sleep(4)
    os.kill(int(broker["pid"]), signal.SIGCONT)
    topic.send_ids([4])
    wait_until(lambda: topic.positions(disk_cli) == [2, 3, 1])
    running.process.terminate()
    status, _, log = running.output()
    assert (status, ids(disk_cli)) == (0, list(range(6)))
    assert "The lag is 0 offsets" in log


def test_sigterm_commits_the_open_batch(disk_cli, topic):
    topic.send_ids(range(4))
    running = disk_cli.start("ingest", *topic.flags, "--commit-every=1h", "--report-every=100ms")
    next(line for line in running.process.stderr if "The lag is 4 offsets" in line)
    time.sleep(1)
    running.process.terminate()
    assert (running.finish()["rows"], ids(disk_cli)) == (4, [0, 1, 2, 3])


def test_tls_and_sasl_work_and_no_secret_is_shown(disk_cli, topic, broker, tmp_path):
    def ingest(password, *more):
        lines = [
            "# The broker",
            "security.protocol = sasl_ssl",
            "sasl.mechanism=PLAIN",
            "debug=all",
        ]
        lines += ["sasl.username=test", f"sasl.password={password}", *more]
        (tmp_path / "kafka.conf").write_text("\r\n".join(lines))
        flags = ["--kafka", broker["secure_brokers"], *topic.flags[2:], "--until-end", "-vv"]
        running = disk_cli.start("ingest", *flags, "--kafka-config", tmp_path / "kafka.conf")
        status, output, log = running.output()
        assert password not in output + log
        return status, output

    topic.send_ids([1])
    trust = f"ssl.ca.location={broker['cert']}"
    for refused, cause in [
        (ingest("wrong-secret", trust), "Authentication failed"),
        (ingest(broker["password"]), "certificate"),
        (ingest(broker["password"], f"sasl.pasword={broker['password']}"), "sasl.pasword"),
        (ingest(broker["password"], broker["password"]), "line 7"),
        (ingest("Secret", "sasl.password: Secret=="), "line 7"),
        (ingest(broker["password"], "auto.offset.reset=latest"), "cannot be changed"),
    ]:
        assert refused[0] == 1
        assert cause in refused[1]
    assert (ingest(broker["password"], trust)[0], ids(disk_cli)) == (0, [1])


def test_a_topic_goes_to_a_table_in_a_catalog(work, topic, tmp_path):
    lake = Lake.on_sqlite(tmp_path)
    for new in (range(4), range(4, 7)):
        topic.send_ids(new)
        loaded = work.run("ingest", lake.name, *topic.flags, *lake.flags, "--until-end")
        assert loaded["rows"] == len(new)
    assert sorted(lake.theirs.scan().to_arrow()["id"].to_pylist()) == list(range(7))
