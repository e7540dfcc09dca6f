"""The commands and their flags, from what ``-h`` prints."""

import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

# Its short form, its name, its value, and its description, which may be on lines of its own.
_FLAG = re.compile(r"^ {2,6}(?:(-\w), )?(--[\w-]+)\.*( <.*?>)?(.*(?:\n {8,}.*)*)", re.M)


def listing(executable: Path, words: tuple[str, ...] = ()) -> Iterator[str]:
    done = subprocess.run([executable, *words, "-h"], capture_output=True, text=True, check=True)
    name = " ".join(["lakelatch", *words])
    usage = re.findall(rf"^Usage: {name}(.*)", done.stdout, re.M)[0]
    yield f"{name} takes: {usage.replace('[OPTIONS]', '').strip() or 'nothing'}"
    for short, flag, value, text in _FLAG.findall(done.stdout):
        yield f"{name} {flag}{' VALUE' if value else ''}"
        if short:
            yield f"{name} {flag} is also {short}"
        # A default of several words is a description, and may be put better.
        for default in re.findall(r"\[default: (\S+)\]", text):
            yield f"{name} {flag} defaults to {default}"
        for choices in re.findall(r"\[possible values: (.*?)\]", text):
            yield from (f"{name} {flag} accepts {choice}" for choice in choices.split(", "))
    for section in re.findall(r"^Commands:\n((?:  .*\n)+)", done.stdout, re.M):
        for word in set(re.findall(r"^  (\S+)", section, re.M)) - {"help"}:
            yield from listing(executable, (*words, word))
