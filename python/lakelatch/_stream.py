"""Streams: batches that commit their rows and their sources' positions together."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from lakelatch import _native
from lakelatch._arguments import Data, in_memory, is_small, to_count, to_input
from lakelatch._dispatch import dispatch
from lakelatch._errors import InvalidInputError
from lakelatch._handles import PerProcess

if TYPE_CHECKING:
    from lakelatch._table import Table


@dataclass(frozen=True)
class Advanced:
    """Proof that a batch's offsets are in the table.

    Attributes:
        snapshot_id: The snapshot that added them. For a replay, one that holds them.
        rows: How many rows the batch has.
        replayed: Whether they were there already, or the call cannot tell because a later batch
            has followed.
    """

    snapshot_id: int
    rows: int
    replayed: bool


@dataclass(frozen=True)
class Source:
    """What a table holds of one source of a stream.

    Attributes:
        first: Where its first batch began, or where it was last sought to.
        position: The offset to read next. All from ``first`` up to here are in the table.
        note: The last note that was committed for it.
    """

    first: int
    position: int
    note: str | None


class Stream:
    """A named reader of some sources, whose positions the table keeps. From :meth:`Table.stream`.

    Keep one for each consumer. It remembers the sources that it has seen, so that it notices when a
    rollback removes one. It can be pickled, and used after a fork; call :meth:`positions` there.

    Attributes:
        table: The table that it writes to.
        name: Its name.
    """

    def __init__(self, table: Table, name: str) -> None:
        self.table, self.name = table, name
        self._stream = PerProcess(table._handle().stream(name))
        self._turns = WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Lock]()

    def __reduce__(self) -> tuple[type[Stream], tuple[Table, str]]:
        return Stream, (self.table, self.name)

    def __repr__(self) -> str:
        return f"Stream({self.table!r}, {self.name!r})"

    def _handle(self) -> _native.Stream:
        return self._stream.get(lambda: self.table._handle().stream(self.name))

    def positions(self) -> dict[str, int]:
        """Where to read each source next, as of now. One that is absent may start anywhere.

        Raises :class:`EvidenceMissingError` if another tool may have destroyed them.
        """
        return {name: source.position for name, source in self.sources().items()}

    def sources(self) -> dict[str, Source]:
        """Like :meth:`positions`, with all that the table keeps of each source."""
        return {name: Source(*fields) for name, fields in self._handle().sources().items()}

    def write(
        self,
        data: Data,
        offsets: Mapping[str, tuple[int, int]],
        *,
        notes: Mapping[str, str] | None = None,
        evolve: bool = False,
    ) -> Advanced:
        """Commit rows, and move each source to the end of its offsets, together or not at all.

        If all of those offsets are in the table, it is a replay. If they neither are nor come next,
        it raises :class:`PositionError`. After any other error it is safe to write the batch again.

        Args:
            data: The rows. There may be none, as in ``[]``.
            offsets: For each source, the first offset of the batch and the one after its last.
            notes: For some of them, up to 256 bytes to keep with the new position.
            evolve: As for :meth:`Table.append`.
        """
        ranges, rows = _to_ranges(offsets, notes), to_input(data, lambda: self.table.schema)
        return Advanced(*self._handle().write(rows, is_small(rows), ranges, evolve))

    async def write_async(
        self,
        data: Data,
        offsets: Mapping[str, tuple[int, int]],
        *,
        notes: Mapping[str, str] | None = None,
        evolve: bool = False,
    ) -> Advanced:
        """:meth:`write`, in the way of :meth:`Table.append_async`, but in call order."""
        async with self._turns.setdefault(asyncio.get_running_loop(), asyncio.Lock()):
            if (rows := in_memory(data, lambda: self.table.schema)) is None:
                return await asyncio.to_thread(
                    self.write, data, offsets, notes=notes, evolve=evolve
                )
            stream, ranges = self._handle(), _to_ranges(offsets, notes)
            done = await dispatch(lambda it, at: it.advance(at, stream, rows, ranges, evolve))
            return Advanced(*done)

    def seek(self, positions: Mapping[str, int]) -> None:
        """Set the positions of some sources. Offsets that are read again are in the table twice."""
        checked = {
            _to_source(it): to_count(f"the position of {it!r}", at) for it, at in positions.items()
        }
        self._handle().seek(checked)

    def drop(self) -> None:
        """Remove all of its positions, after which each source is new. Its rows stay."""
        self._handle().drop()


def _to_ranges(
    offsets: Mapping[str, tuple[int, int]], notes: Mapping[str, str] | None
) -> list[tuple[str, int, int, str | None]]:
    notes = notes or {}
    if stray := notes.keys() - offsets.keys():
        raise InvalidInputError(f"{min(stray)!r} has a note but no offsets; give both")
    return [(_to_source(it), *_to_range(it, offsets[it]), notes.get(it)) for it in offsets]


def _to_source(source: object) -> str:
    if not isinstance(source, str):
        raise TypeError(f"a source's name must be text, such as {str(source)!r} for {source!r}")
    return source


def _to_range(source: str, offsets: object) -> tuple[int, int]:
    if not isinstance(offsets, tuple | list) or len(offsets) != 2:
        raise TypeError(f"the offsets of {source!r} must be a pair of a start and an end")
    start, end = (to_count(f"an offset of {source!r}", offset) for offset in offsets)
    return start, end
