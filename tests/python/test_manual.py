"""Runs the manual's examples, follows its links, and holds its table of errors to the code.

docs/testing.md has the rules for writing an example.
"""

import contextlib
import doctest
import functools
import io
import json
import os
import re
import shutil
import subprocess
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import lakelatch
import pytest

from harness import PATIENCE_S

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)

FENCE = re.compile(r"^([ >]*)(```+|~~~+)(.*)\n((?:.*\n)*?)\1\2$", re.MULTILINE)
# Rust blocks are doctests. The others are no programs.
NOT_RUN = {"rust", "json", "toml", "mermaid"}
# A whole line that builds, installs, tests or benchmarks the project itself, and does nothing else.
LEFT_OUT = re.compile(
    r"""^(?:[A-Z_]+=\S*\ )*
    (?:scripts/with-\w+\ )*
    (?: scripts/(?!with-) | \S*python3?\ benchmarks/ | \S*pip\ install\ | cargo\ test
      | cargo\ install\ | cargo\ run\ --release\ -p\ lakelatch-model\ )
    [^\n;&|#]* (?:\#.*)? \n""",
    re.MULTILINE | re.VERBOSE,
)
# What `cargo run` would build is built already. No other use of cargo may pass for an example.
CARGO = """
cargo() {
    case "$*" in
        "run -- "*) lakelatch "${@:3}" ;;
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
        shutil.copytree(ROOT / "examples/data", self.folder / "examples/data")

    def run(self, example: Example) -> str:
        """What it prints."""
        run = self._shell if example.language == "sh" else self._python
        # With the page's own line numbers in tracebacks.
        return run("\n" * example.line + self._on_our_servers(example.code))

    def _on_our_servers(self, code: str) -> str:
        assert not re.search(r"\b(?!s3://bucket/|postgres://)\w+://", code), "it names another host"
        if "s3://" in code:
            s3 = self.fixture("s3")
            for name, value in s3.variables.items():
                self.patch.setenv(name, value)
            code = code.replace("s3://bucket/", f"s3://{s3.bucket}/{self.prefix}/")
        if "postgres://" in code:
            code = re.sub(r"""postgres://[^\s"']*""", self.fixture("postgres").url, code)
        return code

    def _shell(self, code: str) -> str:
        path = os.pathsep.join([str(self.fixture("executable").parent), os.environ["PATH"]])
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


@pytest.mark.parametrize(
    "page", [page for page in PAGES if examples(page.read_text())], ids=lambda page: page.name
)
def test_examples_run_and_print_what_is_shown(page, request):
    reader = Reader(page, request)
    for example in examples(page.read_text()):
        printed = reader.run(example)
        if example.output is not None:
            is_shown = doctest.OutputChecker().check_output(
                example.output, printed, doctest.ELLIPSIS
            )
            assert is_shown, f"{page.name}:{example.line} printed:\n{printed}"


def test_only_the_projects_own_commands_are_left_out():
    left_out = ["scripts/test", "A=1 scripts/with-minio cargo test -p a  # all", "pip install ."]
    kept = ["scripts/with-minio lakelatch check t", "cargo test && lakelatch check t", "cargo run"]
    (example,) = examples("```sh\n" + "\n".join(left_out + kept) + "\n```\n")
    assert example.code.strip().splitlines() == kept
    for escaping in ("```bash\nls\n```\n", "```\nls\n```\n", "Prose.\n\n```text\nls\n```\n"):
        with pytest.raises(AssertionError, match="line"):
            examples(escaping)


def test_rust_examples_are_doctests():
    included = re.findall(r'/([\w.-]+\.md)"', (ROOT / "crates/lakelatch/src/manual.rs").read_text())
    with_rust = {page.name for page in PAGES if "```rust" in page.read_text()}
    assert with_rust <= set(included)


def anchors(page: Path) -> set[str]:
    """Of its headings, as GitHub makes them."""
    headings = re.findall(r"(?m)^#+ (.*)", FENCE.sub("", page.read_text()))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page: Path) -> list[tuple[Path, str]]:
    """The file and the anchor of each link within the repository."""
    targets = re.findall(r"\]\((?!https?://)([^)#]*)#?([^)]*)\)", FENCE.sub("", page.read_text()))
    return [((page.parent / file).resolve() if file else page, anchor) for file, anchor in targets]


@each_page
def test_links_and_paths_resolve(page):
    for file, anchor in links(page):
        assert file.exists(), f"{file} is missing"
        assert not anchor or anchor in anchors(file), f"{file.name} has no heading {anchor!r}"
    # Those in prose, and in the commands that are left out.
    paths = r"(?<![\w/.-])(?:benchmarks|crates|docs|examples|scripts|tests)/[\w./-]*\w"
    assert [it for it in re.findall(paths, page.read_text()) if not (ROOT / it).exists()] == []


def test_the_readme_leads_to_every_page():
    assert {page.resolve() for page in PAGES[1:]} <= {file for file, _ in links(PAGES[0])}


def rows_of_table(heading: str) -> list[list[str]]:
    """The cells of the table in production.md whose first column is called ``heading``."""
    text = (ROOT / "docs/production.md").read_text()
    lines = text[text.index(f"| {heading} |") :].split("\n\n")[0].splitlines()[2:]
    return [[cell.strip(' `"') for cell in line.split("|")[1:-1]] for line in lines]


def variants(path: str, enum: str) -> list[str]:
    body = re.search(rf"(?s)enum {enum} {{(.*?)\n}}", (ROOT / path).read_text())[1]
    return re.findall(r"(?m)^    (\w+(?: = \d+)?),", body)


def snake_case(name: str) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower()


def test_every_kind_of_error_is_explained():
    classes = {it.kind: it.__name__ for it in lakelatch.LakelatchError.__subclasses__()}
    library = variants("crates/core/src/error.rs", "ErrorKind")
    command = variants("crates/cli/src/failure.rs", "Kind")
    expected = [[snake_case(name), name, classes.pop(snake_case(name))] for name in library]
    expected += [[snake_case(name), "", ""] for name in command if name != "ClosedPipe"]
    rows = rows_of_table("Kind in JSON")
    assert (sorted(row[:3] for row in rows), classes) == (sorted(expected), {})
    assert all(meaning and advice for *_, meaning, advice in rows)


def test_every_exit_status_and_certainty_is_explained():
    statuses, in_rust, in_python, _ = map(set, zip(*rows_of_table("Exit status"), strict=True))
    failures = {it.split(" = ")[1] for it in variants("crates/cli/src/failure.rs", "Status")}
    assert statuses == {"0", *failures}
    assert in_rust == {"", *variants("crates/protocol/src/error.rs", "Certainty")}
    assert in_python == {"", *get_args(lakelatch.Certainty)}
