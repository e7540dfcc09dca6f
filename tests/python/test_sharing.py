"""Real processes that commit each other's tasks, while they are killed and paused."""

import multiprocessing
import os
import random
import signal
import time

from lakelatch import Table
from samples import create, ids, rows

from harness import BOTH_FORMATS, PATIENCE_S, wait_until

WRITERS, TASKS = 5, 16


def write(place, writer, done, guests):
    table = Table.open(place.uri, storage_options=place.storage_options)
    job = table.begin(f"writer-{writer}")
    for task in range(done[writer], TASKS):
        job.write(str(task), rows(writer * TASKS + task))
        done[writer] = task + 1
        guests[writer] = max(guests[writer], table.metrics().guest_tasks)


@BOTH_FORMATS
def test_every_row_is_there_once_whoever_is_killed_or_paused(on_s3, proxy):
    table, chance = create(on_s3), random.Random(7)
    proxy.delay(10)
    context = multiprocessing.get_context("fork")
    done, guests = context.RawArray("i", WRITERS), context.RawArray("i", WRITERS)

    def start(writer):
        arguments = (on_s3.through(proxy), writer, done, guests)
        process = context.Process(target=write, args=arguments, daemon=True)
        process.start()
        return process

    processes = [start(writer) for writer in range(WRITERS)]
    wait_until(lambda: any(guests))
    leader = guests[:].index(max(guests))
    for step, writer in enumerate([leader, *chance.choices(range(WRITERS), k=4)]):
        if step % 2 == 0:
            processes[writer].kill()
            processes[writer].join()
            processes[writer] = start(writer)
        elif processes[writer].is_alive():
            os.kill(processes[writer].pid, signal.SIGSTOP)
            time.sleep(0.7)
            os.kill(processes[writer].pid, signal.SIGCONT)
        time.sleep(chance.random() / 2)
    for process in processes:
        process.join(PATIENCE_S)
    assert [process.exitcode for process in processes] == [0] * WRITERS
    for read in on_s3.readers():
        assert ids(read()) == list(range(WRITERS * TASKS))
    assert table.check() == []
