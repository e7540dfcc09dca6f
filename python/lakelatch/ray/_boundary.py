"""What every call into Ray checks on the way in, and unwraps on the way out."""

import ray.data

from lakelatch import LakelatchError, Table


def to_table(table: object) -> Table:
    if not isinstance(table, Table):
        raise TypeError(
            f"table must be a lakelatch.Table, not {type(table).__name__}; use Table.open"
        )
    return table


def to_dataset(name: str, dataset: object) -> ray.data.Dataset:
    if not isinstance(dataset, ray.data.Dataset):
        raise TypeError(
            f"{name} must be a Ray dataset, not {type(dataset).__name__}; for Arrow data, use the "
            "table's own methods"
        )
    return dataset


def library_error(error: BaseException) -> LakelatchError | None:
    """The library's error, which Ray may have wrapped on its way from a task or actor."""
    cause: BaseException | None = error
    while isinstance(cause, ray.exceptions.RayTaskError):
        cause = cause.cause
    if isinstance(cause, LakelatchError):
        return cause
    return library_error(cause.__cause__) if cause and cause.__cause__ else None
