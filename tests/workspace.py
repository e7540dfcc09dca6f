"""A folder in which tests save input files and run commands on them, as a user would."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from harness import PATIENCE_S


@dataclass
class Workspace:
    executable: Path
    folder: Path
    notes: str = ""
    """What the last command wrote to standard error."""

    def path(self, name: str) -> Path:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def save(self, name: str, content: str | bytes | pa.Table, **options: Any) -> Path:
        path = self.path(name)
        if isinstance(content, pa.Table):
            pq.write_table(content, path, **options)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def start(self, *words: object, within: str = ".") -> subprocess.Popen[str]:
        return subprocess.Popen(
            [self.executable, *map(str, words), "--json"],
            cwd=self.folder / within,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def finish(self, process: subprocess.Popen[str], status: int = 0) -> dict[str, Any]:
        stdout, self.notes = process.communicate(timeout=PATIENCE_S)
        assert process.returncode == status, f"{process.args}\n{stdout}\n{self.notes}"
        return json.loads(stdout)

    def run(self, *words: object, within: str = ".", status: int = 0) -> dict[str, Any]:
        return self.finish(self.start(*words, within=within), status)

    def fail(self, *words: object) -> str:
        return self.run(*words, status=1)["error"]["message"]

    def load(self, *words: object, within: str = ".") -> tuple[int, int]:
        """Loads into the table ``t``, and tells how many files were committed and replayed."""
        result = self.run("load", self.folder / "t", *words, within=within)
        return result["committed"], result["replayed"]

    def scan(self, table: str = "t") -> pa.Table:
        """A table's rows, by their first column."""
        path = self.path(".scanned.parquet")
        self.finish(self.start("scan", table, "--to", path))
        rows = pq.read_table(path)
        path.unlink()
        return rows.sort_by(rows.column_names[0])

    def columns(self, table: str = "t") -> dict[str, list[Any]]:
        return self.scan(table).to_pydict()
