"""Native handles, which each process opens for itself from settings that can be pickled."""

import atexit
import functools
import os
import re
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from lakelatch import _native

_T = TypeVar("_T")
_RELATIVE_SQLITE = re.compile(r"sqlite:(?:///)?([^/].*)", re.IGNORECASE | re.DOTALL)

atexit.register(_native.flush_all)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_native.prepare_fork,
        after_in_parent=_native.resume_parent,
        after_in_child=_native.forget_runtime,
    )


@dataclass(frozen=True, repr=False)
class Settings:
    """All that opening a table takes. Its URLs and options may hold secrets.

    Only copies of one handle's settings are equal, since a path may hold another table later.
    """

    address: str
    storage_options: dict[str, str] = field(compare=False)
    options: dict[str, str] = field(compare=False)
    branch: str | None
    fsync: bool
    coordinator: str | None = None
    backfill_batch: int | None = None
    catalog: str | None = None
    catalog_options: dict[str, str] = field(default_factory=dict, compare=False)
    identity: uuid.UUID = field(default_factory=uuid.uuid4, init=False)


def absolute(uri: str | os.PathLike[str]) -> str:
    """The address of ``uri`` from any working directory."""
    address = os.fsdecode(uri)
    if os.path.isabs(address) or not _native.is_path(address):
        return address
    # Not abspath, which would resolve ".." without regard to links.
    return os.path.join(os.getcwd(), address)


def place(
    uri: str | os.PathLike[str], catalog: str | None, catalog_options: dict[str, str]
) -> Settings:
    """The default settings of a table, which find it from any working directory."""
    address = absolute(uri) if catalog is None else os.fsdecode(uri)
    if catalog is not None and (file := _RELATIVE_SQLITE.fullmatch(catalog)):
        catalog = f"sqlite:{absolute(file[1])}"
    return Settings(address, {}, {}, None, True, catalog=catalog, catalog_options=catalog_options)


class PerProcess(Generic[_T]):
    """A value that is made again after a fork. It has no lock, which a fork could find held."""

    def __init__(self, value: _T | None = None) -> None:
        self._values = {} if value is None else {_native.generation(): value}

    def get(self, make: Callable[[], _T]) -> _T:
        generation = _native.generation()
        if generation not in self._values:
            self._values.setdefault(generation, make())
        return self._values[generation]


@functools.lru_cache(maxsize=32)
def shared(settings: Settings, columns: str) -> PerProcess[_native.Table]:
    """The handle of all unpickled copies of a table, as long as its columns stay the same."""
    return PerProcess()
