"""The docs show real output, leave out no code, option or launcher, and link to what exists."""

import re

import pytest

from rankbind.findings.catalogue import CONSEQUENCES
from rankbind.flags import OPTIONS
from rankbind.launchers.rows import NAMES
from support import docs, local, sites
from support.local import rankbind, succeeded
from support.needs import PROJECT

RUN_ELSEWHERE = [*docs.IN_THE_VM, *docs.commands([docs.TUTORIAL]), docs.CRASH]


@pytest.mark.parametrize("command", [c for c in docs.commands() if c not in RUN_ELSEWHERE])
def test_shown_output(command):
    docs.check_shown(command, local.run("sh", "-c", f"{command} 2>&1", cwd=PROJECT).stdout)


def test_the_example_machine_and_its_picture(tree, tmp_path):
    root = tree(sites.lumi())
    docs.check_file("examples/lumi.json", succeeded(rankbind("snapshot", "--machine", root)).stdout)
    succeeded(rankbind("plan", "--machine", root, "--svg", tmp_path / "node.svg"))
    docs.check_file("docs/lumi.svg", (tmp_path / "node.svg").read_text())


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("findings", list(CONSEQUENCES)),
        ("options", [f"--{name}" for name in OPTIONS]),
        ("launchers", NAMES),
    ],
)
def test_a_reference_page_is_complete(page, names):
    text = (PROJECT / f"docs/{page}.md").read_text()
    assert [name for name in names if not re.search(f"`{name}[` ]", text)] == []


@pytest.mark.parametrize(
    "page", [*docs.PAGES, PROJECT / "CHANGELOG.md"], ids=lambda page: page.name
)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall("^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
