"""A whole connector: it follows an outbox table in SQLite, and each row reaches the lake once.

    python3 examples/follow_outbox.py shop.db lake/default.db/events

The outbox is `outbox(id INTEGER PRIMARY KEY AUTOINCREMENT, event TEXT)`, and its ids are the
offsets. Kill the connector at any point, or run several at once.
"""

import contextlib
import sqlite3
import sys
import time
from datetime import timedelta

import lakelatch
import pyarrow as pa

BATCH_ROWS = 10_000


def follow(database: str, address: str) -> None:
    outbox = sqlite3.connect(database)
    table = lakelatch.Table.create(address, "id BIGINT, event STRING", exist_ok=True)
    stream = table.stream("shop")
    while True:
        # The table alone says where to read, also after a crash or a rollback.
        start = stream.positions().get("outbox", 0)
        query = "SELECT id, event FROM outbox WHERE id >= ? ORDER BY id LIMIT ?"
        found = outbox.execute(query, (start, BATCH_ROWS)).fetchall()
        if not found:
            time.sleep(1)
            continue
        rows = pa.Table.from_pylist([{"id": id, "event": event} for id, event in found])
        # If another instance was faster, the next round reads on from where that one ended.
        with contextlib.suppress(lakelatch.PositionError):
            stream.write(rows, {"outbox": (start, found[-1][0] + 1)})
        table.maintain(older_than=timedelta(days=7))


if __name__ == "__main__":
    follow(*sys.argv[1:])
