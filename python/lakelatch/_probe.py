"""Testing a store or a catalog."""

import os
from dataclasses import replace

from lakelatch import _native
from lakelatch._arguments import Options, to_options
from lakelatch._handles import place


def probe(
    uri: str | os.PathLike[str],
    *,
    catalog: str | None = None,
    catalog_options: Options | None = None,
    storage_options: Options | None = None,
) -> list[str]:
    """Try whether a store or a catalog is safe for tables, and return what it got wrong.

    Args:
        uri: A folder or a place in a bucket, or with ``catalog`` a namespace. What the test writes
            there is removed again.
        catalog: As for :meth:`Table.open`.
        catalog_options: As for :meth:`Table.create`.
        storage_options: As for :meth:`Table.open`.
    """
    settings = place(uri, catalog, to_options(catalog_options))
    return _native.Table.probe(replace(settings, storage_options=to_options(storage_options)))
