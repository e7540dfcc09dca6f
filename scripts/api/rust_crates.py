"""The stable Rust items, from the pages that ``cargo doc`` has written.

Those pages follow re-exports into other crates, leave out what is hidden, and name each type
without its module. So an item may move as long as its public path and its signature stay.
"""

import html
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path

_STABLE = ("lakelatch::", "lakelatch_sql::", "lakelatch_testkit::conformance::")
# Types of other projects that are only passed on.
_BORROWED = re.compile(r".*::(Bytes|async_trait|object_store)\b")
# The compiler works these out, and the others that it lists are not stable or say nothing.
_AUTO_TRAITS = re.compile(r"\b(Send|Sync|Unpin) for ")
_MEMBERS = ("method", "associatedconstant", "associatedtype trait-impl")
_BLOCK = re.compile(r'<section id="[^"]*" class="([^"]*)">.*?class="code-header">(.*?)</h\d>', re.S)


def listing(root: Path, docs: Path) -> Iterator[str]:
    manifest = tomllib.loads((root / "crates/lakelatch/Cargo.toml").read_text())
    yield from (f"lakelatch has the feature {name}" for name in manifest["features"])
    defaults = manifest["features"]["default"]
    yield from (f"lakelatch turns on {name} by default" for name in defaults)
    for crate in {prefix.split("::")[0] for prefix in _STABLE}:
        for index in (docs / crate).rglob("index.html"):
            module = "::".join(index.parent.relative_to(docs).parts)
            for code in re.findall(r"<code>(pub use .*?)</code>", index.read_text()):
                if f"{module}::".startswith(_STABLE) and not _BORROWED.match(module):
                    yield f"{module}: {_text(code)}"
        items = (docs / crate / "all.html").read_text()
        for page, name in re.findall(r'<li><a href="([^"#]+)">([^<]+)</a></li>', items):
            path = f"{crate}::{name}"
            if borrowed := _BORROWED.match(path):
                yield f"{borrowed[0]}: is passed on"
            elif path.startswith(_STABLE):
                facts = _item(path.rsplit("::")[-1], (docs / crate / page).read_text())
                yield from (f"{path}: {fact}" for fact in facts)


def _text(markup: str) -> str:
    """The code in some markup, on one line."""
    markup = re.sub(r'<a href="#" class="tooltip".*?</a>', "", markup)
    markup = re.sub(r"</?div[^>]*>", " ", markup)
    text = " ".join(html.unescape(re.sub(r"<[^>]*>", "", markup)).split())
    return re.sub(r",? ?\)", ")", text.replace("( ", "(")).rstrip(",;")


def _signature(markup: str, owner: str) -> str:
    """Without what a caller cannot tell: the names of arguments, and how a type is abbreviated."""
    text = re.sub(r"(?<=[( ])(mut )?(?!self\b)[a-z_][a-z_0-9]*: ", "", _text(markup))
    if "'async_trait" in text:
        text = re.sub(r"<'[^(]*>(?=\()|'life\d+ | \+ 'async_trait| where .*", "", text)
    text = re.sub(r"\bSelf\b", owner, text).replace("(mut self", "(self")
    return re.sub(r", \w*Error>", ">", text)


def _is_stable_impl(header: str) -> bool:
    """Whether it implements a trait, other than for a type that users cannot name."""
    return " for " in header and not re.search(r"StructuralPartialEq|for FsStorage", header)


def _item(name: str, page: str) -> Iterator[str]:
    page = page.partition('id="blanket-implementations"')[0].partition('id="deref-methods')[0]
    declaration = _text(re.findall(r'item-decl"><code>(.*?)</code></pre>', page, re.S)[0])
    is_closed = "non_exhaustive" not in declaration and "private fields" not in declaration
    head = declaration.removeprefix("#[non_exhaustive] ")
    is_function = re.match(r"pub (async )?fn ", head)
    yield _signature(html.escape(head), name) if is_function else head.partition(" {")[0]

    fields = re.findall(r'class="structfield section-header">.*?<code>(.*?)</code>', page, re.S)
    members = [_text(field) for field in fields]
    own, _, automatic = page.partition('id="synthetic-implementations"')
    for kind, code in _BLOCK.findall(own):
        if kind == "variant":
            members.append(_text(code))
        elif kind in _MEMBERS or (kind == "impl" and _is_stable_impl(_text(code))):
            yield _signature(code, name)
    yield from members
    if is_closed and re.match("pub (enum|struct) ", head):
        yield f"has only: {', '.join(members)}"
    if head.startswith("pub trait "):
        required = sorted(re.findall(r'<section id="tymethod\.(\w+)"', own))
        yield f"requires: {', '.join(required)}"
    traits = (_signature(code, name) for _, code in _BLOCK.findall(automatic))
    yield from (it for it in traits if _AUTO_TRAITS.search(it) and "!" not in it)
