"""Holds the code to the listings of its public interface in ``api/``.

A listing has one fact on each line, so an addition only adds lines. Whatever could break a program
takes a line away, even a new required argument or trait method: those are listed together.
"""

import argparse
import os
import sys
from pathlib import Path

import command_line
import python_package
import rust_crates

ROOT = Path(__file__).resolve().parents[2]


def compare(path: Path, found: set[str], *, is_updating: bool) -> bool:
    """Report how ``found`` differs from a listing, and return whether all is well."""
    listed = set(path.read_text().splitlines()) if path.exists() else set()
    gone, new, name = sorted(listed - found), sorted(found - listed), path.relative_to(ROOT)
    if gone:
        print(f"{name}: these were removed or changed, which breaks programs. Bring them back:")
        print("".join(f"  - {line}\n" for line in gone), end="")
    if new and is_updating:
        path.write_text("".join(f"{line}\n" for line in sorted(listed | found)))
        print(f"{name}: added {len(new)} lines")
    elif new:
        print(f"{name}: these are new. To promise them for good, run scripts/check-api --update:")
        print("".join(f"  + {line}\n" for line in new), end="")
    elif not gone:
        print(f"{name}: all {len(listed)} lines hold")
    return not gone and (is_updating or not new)


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/check-api", description=__doc__)
    parser.add_argument("--update", action="store_true", help="add new lines; none is removed")
    is_updating = parser.parse_args().update
    target = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")
    listings = {
        "rust": rust_crates.listing(ROOT, target / "doc"),
        "python": python_package.listing(),
        "command": command_line.listing(target / "debug" / "lakelatch"),
    }
    verdicts = [
        compare(ROOT / "api" / f"{name}.txt", set(lines), is_updating=is_updating)
        for name, lines in listings.items()
    ]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
