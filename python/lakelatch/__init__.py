"""Exactly-once commits from parallel, retrying writers to Paimon, Delta Lake and Iceberg tables.

Start at :class:`Table`. Writes from Ray Data are in :mod:`lakelatch.ray`.
"""

from lakelatch import _native
from lakelatch._arguments import Data, Overwrite
from lakelatch._errors import (
    AbortedError,
    AlreadyExistsError,
    Certainty,
    CommitterInterruptedError,
    ConflictError,
    ContentChangedError,
    CoordinatorError,
    CorruptError,
    EvidenceMissingError,
    FencedError,
    FilesMissingError,
    HistoryChangedError,
    InvalidInputError,
    LakelatchError,
    NotFoundError,
    PositionError,
    SnapshotExpiredError,
    StorageError,
    UnsupportedError,
)
from lakelatch._job import Job, Prepared, Split
from lakelatch._merge import Merged, WhenMatched, WhenNotMatched, WhenNotMatchedBySource
from lakelatch._probe import probe
from lakelatch._results import (
    Altered,
    Committed,
    Compacted,
    CoordinatorStatus,
    Description,
    JobInfo,
    Maintained,
    Metrics,
    Problem,
    Receipt,
    Removed,
    SnapshotInfo,
)
from lakelatch._scan import Scan
from lakelatch._sql import Inserted, sql
from lakelatch._stream import Advanced, Source, Stream
from lakelatch._table import Table

__version__: str = _native.VERSION

__all__ = [
    "AbortedError",
    "Advanced",
    "AlreadyExistsError",
    "Altered",
    "Certainty",
    "Committed",
    "CommitterInterruptedError",
    "Compacted",
    "ConflictError",
    "ContentChangedError",
    "CoordinatorError",
    "CoordinatorStatus",
    "CorruptError",
    "Data",
    "Description",
    "EvidenceMissingError",
    "FencedError",
    "FilesMissingError",
    "HistoryChangedError",
    "Inserted",
    "InvalidInputError",
    "Job",
    "JobInfo",
    "LakelatchError",
    "Maintained",
    "Merged",
    "Metrics",
    "NotFoundError",
    "Overwrite",
    "PositionError",
    "Prepared",
    "Problem",
    "Receipt",
    "Removed",
    "Scan",
    "SnapshotExpiredError",
    "SnapshotInfo",
    "Source",
    "Split",
    "StorageError",
    "Stream",
    "Table",
    "UnsupportedError",
    "WhenMatched",
    "WhenNotMatched",
    "WhenNotMatchedBySource",
    "probe",
    "sql",
]
