"""Runs the manual's examples. docs/testing.md has the rules for writing one."""

import contextlib
import doctest
import functools
import io
import json
import os
import re
import shutil
import subprocess
import sys
import uuid
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness import PATIENCE_S

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]
BROKER = "localhost:9092"
CATALOG = "http://localhost:8181"
WITH_KAFKA = [page for page in PAGES if BROKER in page.read_text()]
WITH_SPARK = [page for page in PAGES if "import SparkSession" in page.read_text()]

FENCE = re.compile(r"^([ >]*)(```+|~~~+)(.*)\n((?:.*\n)*?)\1\2$", re.MULTILINE)
# Rust blocks are doctests. The others are no programs.
NOT_RUN = {"rust", "json", "toml", "mermaid"}
# A whole line that builds, installs, tests or benchmarks the project itself, and does nothing else.
LEFT_OUT = re.compile(
    r"""^(?:[A-Z_]+=\S*\ )*
    (?:scripts/with-\w+\ )*
    (?: scripts/(?!with-) | \.ci/run | \S*python3?\ benchmarks/ | \S*pip\ install\ | cargo\ test
      | cargo\ install\ | cargo\ run\ --release\ -p\ lakelatch-model\ )
    [^\n;&|#]* (?:\#.*)? \n""",
    re.MULTILINE | re.VERBOSE,
)
# What `cargo run` would build is built already. No other use of cargo may pass for an example.
CARGO = """
cargo() {
    case "$*" in
        "run -p lakelatch-cli --no-default-features -- "*) lakelatch "${@:6}" ;;
        *) echo "the manual's test cannot run: cargo $*" >&2 && return 1 ;;
    esac
}
"""


@dataclass
class Example:
    line: int
    language: str
    code: str
    output: str | None = None


def examples(text: str) -> list[Example]:
    """The blocks to run. One that would escape being run or compared is an error."""
    found, end_of_last = [], None
    for block in FENCE.finditer(text):
        indent, _, label, body = block.groups()
        line, language = text.count("\n", 0, block.start()) + 1, label.split(",")[0]
        body = re.sub(f"(?m)^{indent}", "", body)
        if language in ("sh", "python"):
            found.append(Example(line, language, body))
        elif language == "text":
            is_output = end_of_last is not None and not text[end_of_last : block.start()].strip()
            assert is_output, f"line {line}: a text block must follow the example that prints it"
            found[-1].output = body
        else:
            assert language in NOT_RUN, f"line {line}: no test runs a block marked {label!r}"
            if language == "json":
                json.loads(body)
        end_of_last = block.end() if language in ("sh", "python") else None
    for example in found:
        if example.language == "sh":
            example.code = LEFT_OUT.sub("\n", example.code.replace("\\\n", " "))
    return [example for example in found if example.code.strip() or example.output]


class Reader:
    """Someone who pastes a page's examples, one after the other, at the root of a checkout."""

    def __init__(self, page: Path, request: pytest.FixtureRequest) -> None:
        self.page, self.fixture = page, request.getfixturevalue
        self.patch, self.folder = self.fixture("monkeypatch"), self.fixture("tmp_path")
        self.prefix, self.names = uuid.uuid4().hex, {"__name__": "__main__"}
        shutil.copytree(ROOT / "examples", self.folder / "examples")

    def run(self, example: Example) -> str:
        """What it prints."""
        run = self._shell if example.language == "sh" else self._python
        # With the page's own line numbers in tracebacks.
        return run("\n" * example.line + self._on_our_servers(example.code))

    def _on_our_servers(self, code: str) -> str:
        ours = f"s3://bucket/|az://container/|postgres://|sqlite:///|{CATALOG}"
        assert not re.search(rf"\b(?!{ours})\w+://", code), "it names another host"
        if CATALOG in code:
            code = code.replace(CATALOG, os.environ["LAKELATCH_TEST_CATALOG"])
        if "az://" in code:
            azure = self.fixture("azure")
            for name, value in azure.variables.items():
                self.patch.setenv(name, value)
            code = code.replace("az://container/", f"{azure.url}/{self.prefix}/")
        if "s3://" in code:
            s3 = self.fixture("s3")
            for name, value in s3.variables.items():
                self.patch.setenv(name, value)
            code = code.replace("s3://bucket/", f"s3://{s3.bucket}/{self.prefix}/")
        if "postgres://" in code:
            code = re.sub(r"""postgres://[^\s"']*""", self.fixture("postgres").url, code)
        if BROKER in code:
            code = code.replace(BROKER, self.fixture("broker")["brokers"])
        return code

    def _shell(self, code: str) -> str:
        path = os.pathsep.join(
            [
                str(self.fixture("executable").parent),
                os.path.dirname(sys.executable),
                os.environ["PATH"],
            ]
        )
        done = subprocess.run(
            ["bash", "-euo", "pipefail", "-c", CARGO + code],
            cwd=self.folder,
            env=os.environ | {"PATH": path, "HOME": str(self.folder)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=PATIENCE_S,
        )
        assert done.returncode == 0, f"{code.strip()}\n{done.stdout}{done.stderr}"
        return done.stdout

    def _python(self, code: str) -> str:
        # Otherwise Ray would start a cluster by itself, which does not stay on loopback.
        if re.search(r"\bray\b", code):
            self.fixture("cluster")
        printed = io.StringIO()
        # Not all of standard output, to which Ray's threads also write.
        self.names["print"] = functools.partial(print, file=printed)
        with contextlib.chdir(self.folder):
            exec(compile(code, self.page, "exec"), self.names)
        return printed.getvalue()


def follow(page: Path, request: pytest.FixtureRequest) -> None:
    """Runs the examples of a page, and compares what they print."""
    reader = Reader(page, request)
    for example in examples(page.read_text()):
        printed = reader.run(example)
        if example.output is not None:
            is_shown = doctest.OutputChecker().check_output(
                example.output, printed, doctest.ELLIPSIS
            )
            assert is_shown, f"{page.name}:{example.line} printed:\n{printed}"
