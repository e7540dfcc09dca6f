"""One workload on one library, and the rows that it writes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

ROWS = 100


@dataclass(frozen=True)
class Trial:
    workload: str
    peer: str
    uri: str
    scratch: str
    """A local folder, for a catalog."""
    appends: int = 0
    seconds: int = 20
    """When the appends are cut short."""
    writers: int = 16
    threads: bool = False
    patient: bool = False
    latency_ms: int = 0
    evolving: bool = False
    """Whether a Paimon table has row tracking and data evolution."""
    case: str = ""


def rows(ids: np.ndarray, seed: int = 0) -> pa.Table:
    rng = np.random.default_rng([seed, int(ids[0])])
    n = len(ids)
    return pa.table(
        {
            "id": ids,
            "kind": rng.integers(0, 1000, n, dtype=np.int32),
            "amount": rng.random(n),
            "name": pa.array(rng.integers(0, 10**12, n)).cast(pa.string()),
            "flag": rng.random(n) < 0.5,
            "ts": pa.array(1_700_000_000_000_000 + ids * 1000, pa.timestamp("us")),
        }
    )


def batch(number: int) -> pa.Table:
    return rows(np.arange(number * ROWS, (number + 1) * ROWS))
