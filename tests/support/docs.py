"""Output that the docs show. With UPDATE_DOCS=1 the tests rewrite it instead of comparing."""

import os
import re

from .needs import PROJECT

PAGES = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))]
UPDATE = bool(os.environ.get("UPDATE_DOCS"))
IN_THE_VM = {"mpiexec -n 4 -bind-to core rankbind check": "checked", "rankbind inspect": "squeezed"}
TUTORIAL = PROJECT / "docs/tutorial.md"
CRASH = "rankbind run --per-node 2 --watch crash.py"  # run beside the tutorial's commands
_SESSION = re.compile(r"^```console\n\$ (.*?)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def commands(pages=PAGES):
    found = [match[1] for page in pages for match in _SESSION.finditer(page.read_text())]
    return list(dict.fromkeys(found))


def steady_in_the_vm(text):
    """Without what differs between runs: process ids, ports, shares of time, and so widths."""
    # The VM has no runtime, but may be too slow to say so.
    text = re.sub(r"(not confirmed by \w+):.*?\n\n", r"\1 ", text, flags=re.DOTALL)
    return re.sub(r"\b\d+%|\b\d{3,}\b|python[\d.]*|(?<=\.py:)\d+", "N", text).split()


def check_shown(command, output, steady=str):
    """On every page that shows the command. `steady` takes out what differs between runs."""
    output = output.strip("\n") + "\n"
    found = [
        (page, match)
        for page in PAGES
        for match in _SESSION.finditer(page.read_text())
        if match[1] == command
    ]
    assert found, f"no page shows {command}"
    for page, match in reversed(found):
        if UPDATE:
            text = page.read_text()
            page.write_text(text[: match.start(2)] + output + text[match.end(2) :])
        else:
            assert steady(match[2]) == steady(output), f"{page.name} differs from:\n{output}"


def check_file(path, text):
    if UPDATE:
        (PROJECT / path).write_text(text)
    assert (PROJECT / path).read_text() == text
