"""Exactly-once writes and merges from Ray Data, and reads of one snapshot."""

import importlib.util

if importlib.util.find_spec("ray") is None:
    raise ModuleNotFoundError("lakelatch.ray needs Ray: install lakelatch[ray]", name="ray")

from lakelatch.ray._merge import merge_into
from lakelatch.ray._modes import WriteResult
from lakelatch.ray._read import read
from lakelatch.ray._write import CommitMode, Datasink, write

__all__ = ["CommitMode", "Datasink", "WriteResult", "merge_into", "read", "write"]
