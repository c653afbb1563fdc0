"""The manual's links lead somewhere, and the README leads to every page."""

import re

import pytest

from tests.manual.reader import PAGES, README, ROOT


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """The anchor of each heading, as GitHub spells it."""
    headings = re.findall(r"^#+ (.+)", prose(page), flags=re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """The file and the anchor of each link or picture that stays inside the project."""
    for target in re.findall(r"\]\(([^)\s]+)\)", prose(page)):
        if "://" not in target:
            name, _, anchor = target.partition("#")
            yield (page.parent / name).resolve() if name else page, anchor


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_every_link_resolves(page):
    broken = [
        f"{path}#{anchor}"
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert broken == []


def test_every_page_and_picture_is_reachable_from_the_readme():
    reached, pending = {README}, [README]
    while pending:
        found = {path for path, _ in links(pending.pop())} - reached
        reached |= found
        pending += found.intersection(PAGES)
    assert {*PAGES, *(ROOT / "docs" / "images").iterdir()} - reached == set()
