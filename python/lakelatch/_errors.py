"""One exception for each kind of failure. All can be pickled."""

from typing import ClassVar, Literal

Certainty = Literal["never_committed", "not_by_this_call", "unknown"]
"""What is known of a commit that failed; see :class:`LakelatchError`."""


class LakelatchError(Exception):
    """A failure, with a message that names the cause and the next step.

    Running a task again under the same job and key is safe after any of them.

    Attributes:
        kind: A name for programs, such as ``"evidence_missing"``.
        certainty: What is known of the commit that failed. ``"never_committed"``: this run can no
            longer commit it. ``"not_by_this_call"``: another attempt may have, or still may.
            ``"unknown"``: it may be in the table.
        is_transient: Whether the store or the coordinator failed in a way that may pass.
        task: The key of the task at fault, if there is one.
        row: The row that does not fit the table, counted from 0 within its task.
    """

    kind: ClassVar[str] = "other"
    certainty: Certainty = "not_by_this_call"
    is_transient: bool = False
    task: str | None = None
    row: int | None = None


class InvalidInputError(LakelatchError, ValueError):
    """An argument, an option or a row is not valid."""

    kind = "invalid_input"


class UnsupportedError(LakelatchError):
    """The table, the store or the call needs a feature that Lakelatch lacks."""

    kind = "unsupported"


class NotFoundError(LakelatchError):
    """There is no such table, snapshot or job."""

    kind = "not_found"


class AlreadyExistsError(LakelatchError):
    """The table exists already, or has another coordinator."""

    kind = "already_exists"


class CorruptError(LakelatchError):
    """A file of the table is missing or cannot be decoded."""

    kind = "corrupt"


class StorageError(LakelatchError):
    """The store failed."""

    kind = "storage"


class CoordinatorError(LakelatchError):
    """The table's commit coordinator cannot be reached, or has refused."""

    kind = "coordinator"


class SnapshotExpiredError(LakelatchError):
    """The snapshot has expired."""

    kind = "snapshot_expired"


class FencedError(LakelatchError):
    """The table was rolled back after the run began."""

    kind = "fenced"


class AbortedError(LakelatchError):
    """The job was aborted after the run began."""

    kind = "aborted"


class EvidenceMissingError(LakelatchError):
    """The job's receipts may be lost, so nothing of it is committed any more."""

    kind = "evidence_missing"


class HistoryChangedError(LakelatchError):
    """Another tool rolled the table back past the job's start or its commits."""

    kind = "history_changed"


class ContentChangedError(LakelatchError):
    """The job has committed other rows under this key, or another overwrite."""

    kind = "content_changed"


class FilesMissingError(LakelatchError):
    """A prepared file is not in the store."""

    kind = "files_missing"


class ConflictError(LakelatchError):
    """Other commits got in the way."""

    kind = "conflict"


class CommitterInterruptedError(LakelatchError):
    """The committer stopped before it answered."""

    kind = "interrupted"


class PositionError(LakelatchError):
    """A batch does not start at its stream's positions.

    Attributes:
        positions: Where each source of the stream must be read next.
    """

    kind = "position"
    positions: dict[str, int]


_CLASSES = {error.kind: error for error in LakelatchError.__subclasses__()}

# Tracebacks then show the name by which they are caught.
for _class in (LakelatchError, *_CLASSES.values()):
    _class.__module__ = "lakelatch"


def _of_kind(
    kind: str,
    message: str,
    certainty: Certainty,
    is_transient: bool,
    task: str | None,
    row: int | None,
    positions: dict[str, int] | None,
) -> LakelatchError:
    """The exception that the native module raises."""
    error = _CLASSES.get(kind, LakelatchError)(message)
    error.certainty, error.is_transient, error.task, error.row = certainty, is_transient, task, row
    if isinstance(error, PositionError):
        error.positions = positions or {}
    return error
