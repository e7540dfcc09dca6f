"""Runs the manual's examples, follows its links, and holds its table of errors to the code."""

import re
from pathlib import Path
from typing import get_args

import lakelatch
import pytest
from manual import FENCE, PAGES, ROOT, WITH_KAFKA, WITH_SPARK, examples, follow

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
# The others are run by tests/kafka and tests/engines.
RUN_HERE = [it for it in PAGES if examples(it.read_text()) and it not in WITH_KAFKA + WITH_SPARK]


@pytest.mark.parametrize("page", RUN_HERE, ids=lambda page: str(page.relative_to(ROOT)))
def test_examples_run_and_print_what_is_shown(page, request):
    follow(page, request)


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
    """The cells of the table in errors.md whose first column is called ``heading``."""
    text = (ROOT / "docs/errors.md").read_text()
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
