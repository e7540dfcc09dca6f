"""The clauses of a merge, and what it returns."""

from __future__ import annotations

import json
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from lakelatch._arguments import to_names, to_pairs
from lakelatch._errors import InvalidInputError

Values: TypeAlias = str | Iterable[str] | Mapping[str, str]


@dataclass(frozen=True)
class _Clause:
    _action: object
    condition: str | None

    def __post_init__(self) -> None:
        if not isinstance(self.condition, str | None):
            raise TypeError(f"a condition must be SQL text, not {type(self.condition).__name__}")


def _to_action(values: Values) -> object:
    if not isinstance(values, Mapping):
        return "all" if isinstance(values, str) and values == "*" else {"copy": _names(values)}
    for column, value in values.items():
        if not isinstance(value, str):
            raise TypeError(f'the value of {column!r} must be SQL text, such as "1" or "\'a\'"')
    return {"set": [[column, values[column]] for column in sorted(_names(values))]}


def _names(names: str | Iterable[str]) -> list[str]:
    listed = to_names(names)
    if not all(isinstance(name, str) for name in listed):
        raise TypeError(f"column names must be text, not {listed!r}")
    return listed


class WhenMatched(_Clause):
    """What to do with a row of the table that a source row matches."""

    @classmethod
    def update(cls, values: Values, *, condition: str | None = None) -> WhenMatched:
        """Set columns of the row, if the SQL ``condition`` holds.

        Args:
            values: ``"*"`` for every column of the source, names of some of its columns, or SQL
                expressions by column, such as ``{"n": "t.n + s.n"}``.
            condition: Such as ``"s.version > t.version"``. The source is ``s``, the table ``t``.
        """
        return cls(_to_action(values), condition)

    @classmethod
    def delete(cls, *, condition: str | None = None) -> WhenMatched:
        """Remove the row, if the SQL ``condition`` holds."""
        return cls("delete", condition)


class WhenNotMatched(_Clause):
    """What to do with a source row that matches none of the table's."""

    @classmethod
    def insert(cls, values: Values, *, condition: str | None = None) -> WhenNotMatched:
        """Add a row, if the SQL ``condition`` holds. Columns that ``values`` leaves out are null.

        The arguments are those of :meth:`WhenMatched.update`, without the table ``t``.
        """
        return cls(_to_action(values), condition)


class WhenNotMatchedBySource(_Clause):
    """What to do with a row of the table that no source row matches. Its SQL sees only ``t``."""

    @classmethod
    def update(
        cls, values: Mapping[str, str], *, condition: str | None = None
    ) -> WhenNotMatchedBySource:
        """Set columns of the row to SQL expressions, if the SQL ``condition`` holds."""
        return cls(_to_action(dict(to_pairs("values", values))), condition)

    @classmethod
    def delete(cls, *, condition: str | None = None) -> WhenNotMatchedBySource:
        """Remove the row, if the SQL ``condition`` holds."""
        return cls("delete", condition)


@dataclass(frozen=True)
class Merged:
    """What a merge, an update or a delete did. A replay does nothing, so its counts are 0.

    Attributes:
        num_matched: The table's rows that a source row or a condition matched.
        num_inserted: The source's rows that were inserted.
        num_unchanged: The matched rows to which no clause applied, or one that sets only keys.
        num_updated: The matched rows that a clause updated.
        num_deleted: The matched rows that a clause deleted.
        snapshot_id: The snapshot that this call made, if it made one.
        replayed: Whether an earlier run of the job had committed it.
    """

    num_matched: int
    num_inserted: int
    num_unchanged: int
    num_updated: int
    num_deleted: int
    snapshot_id: int | None
    replayed: bool


def to_spec(
    on: str | Iterable[str],
    when_matched: WhenMatched | Iterable[WhenMatched] | None,
    when_not_matched: WhenNotMatched | Iterable[WhenNotMatched] | None,
    by_source: WhenNotMatchedBySource | Iterable[WhenNotMatchedBySource] | None = None,
    evolve: bool = False,
) -> str:
    """A merge as the native module takes it. ``now()`` in it is the time of this call."""
    matched = _clauses("when_matched", WhenMatched, when_matched)
    not_matched = _clauses("when_not_matched", WhenNotMatched, when_not_matched)
    unmatched = _clauses("when_not_matched_by_source", WhenNotMatchedBySource, by_source)
    given = (when_matched, when_not_matched, by_source)
    if not (matched or not_matched or unmatched) and given != (None, None, None):
        raise InvalidInputError("the merge has no clause; give one, or omit both lists to upsert")
    spec = {"on": _names(on), "when_matched": matched, "when_not_matched": not_matched}
    more = {"when_not_matched_by_source": unmatched, "evolve": bool(evolve)}
    return json.dumps(spec | more | {"now_ms": time.time_ns() // 1_000_000})


def _clauses(
    argument: str, kind: type[_Clause], given: _Clause | Iterable[_Clause] | None
) -> list[dict[str, object]]:
    clauses = [given] if isinstance(given, _Clause) else list(given or ())
    if not all(isinstance(clause, kind) for clause in clauses):
        raise TypeError(f"{argument} takes a list of lakelatch.{kind.__name__} clauses")
    return [{"condition": clause.condition, "action": clause._action} for clause in clauses]
