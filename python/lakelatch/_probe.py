"""Testing a catalog."""

from dataclasses import replace

from lakelatch import _native
from lakelatch._arguments import Options, to_options
from lakelatch._handles import place


def probe(
    namespace: str,
    *,
    catalog: str,
    catalog_options: Options | None = None,
    storage_options: Options | None = None,
) -> list[str]:
    """Try whether a catalog is safe to commit through, and return what it got wrong.

    Args:
        namespace: Where a table is created, raced on, and dropped again.
        catalog: As for :meth:`Table.open`.
        catalog_options: As for :meth:`Table.create`.
        storage_options: As for :meth:`Table.open`.
    """
    settings = place(namespace, catalog, to_options(catalog_options))
    return _native.Table.probe(replace(settings, storage_options=to_options(storage_options)))
