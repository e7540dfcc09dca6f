"""Sinks and committers that die once, at a chosen moment. Ray's workers import this."""

import os
import signal
from dataclasses import dataclass
from pathlib import Path

from lakelatch.ray import Datasink, _modes
from lakelatch.ray._merge_tasks import Work


def is_first(marker: Path) -> bool:
    try:
        marker.touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def die_once(marker: Path) -> None:
    if is_first(marker):
        os.kill(os.getpid(), signal.SIGKILL)


class DyingSink(Datasink):
    """Kills one worker: when its files are written, or when all of its write is done."""

    def __init__(self, table, commit_mode, moment: str, marker: Path):
        super().__init__(table, commit_mode=commit_mode)
        self.moment, self.marker = moment, marker

    def write(self, blocks, ctx):
        if self.moment == "before_commit":
            job = self._mode.job
            job.prepare = lambda *given, **named: self._after(
                type(job).prepare(job, *given, **named)
            )
        return self._after(super().write(blocks, ctx))

    def _after(self, result):
        die_once(self.marker)
        return result


@dataclass(frozen=True)
class DyingWork(Work):
    """Kills one worker of a merge, when it has written a unit's files."""

    marker: Path

    def edit(self, pairs):
        report = super().edit(pairs)
        die_once(self.marker)
        return report


def dying_committer(moment: str, marker: Path) -> type:
    class Dying(_modes.Committer):
        async def commit(self, tasks):
            if moment == "before_put":
                die_once(marker)
            await super().commit(tasks)
            die_once(marker)

    return Dying


def announced_committer(marker: Path) -> type:
    """It writes its process id to ``marker``, so that the test can kill it."""

    class Announced(_modes.Committer):
        def __init__(self, *given):
            super().__init__(*given)
            marker.write_text(str(os.getpid()))

    return Announced
