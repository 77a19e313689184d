"""Every link, anchor and picture of the Markdown pages, and every page that code cites."""

import re
import subprocess
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
MARKDOWN = MarkdownIt().enable("table")


def git(*arguments):
    return subprocess.check_output(["git", *arguments], cwd=ROOT, text=True).splitlines()


PAGES = git("ls-files", "--cached", "--others", "--exclude-standard", "*.md")


def links_in(page):
    spans = (span for block in MARKDOWN.parse(page.read_text()) for span in block.children or [])
    return [link for span in spans if (link := span.attrs.get("href") or span.attrs.get("src"))]


def anchors_in(page):
    """As GitHub makes them from the headings."""
    blocks = MARKDOWN.parse(page.read_text())
    titles = [blocks[at + 1].content for at, it in enumerate(blocks) if it.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def target_of(page, link):
    """The file and the anchor, or None for another site."""
    url = urlsplit(link)
    if url.scheme:
        return None
    return (page.parent / unquote(url.path)).resolve() if url.path else page, url.fragment


def exists(file, anchor):
    return file.exists() and (not anchor or anchor in anchors_in(file))


def broken_links(page):
    return [it for it in links_in(page) if (to := target_of(page, it)) and not exists(*to)]


@pytest.mark.parametrize("page", PAGES)
def test_the_links_of_a_page_lead_somewhere(page):
    assert broken_links(ROOT / page) == []


def test_a_broken_link_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# A `b`, c\n\n[1](#a-b-c) [2](page.md#d) ![3](gone.png)\n\n| x |\n|---|\n| [4](gone.md) |"
    )
    assert broken_links(page) == ["page.md#d", "gone.png", "gone.md"]


def test_the_readme_leads_to_every_page_of_the_manual():
    readme = ROOT / "README.md"
    linked = {to[0] for link in links_in(readme) if (to := target_of(readme, link))}
    assert set((ROOT / "docs").resolve().rglob("*.md")) - linked == set()


def test_the_pages_that_code_cites_exist():
    pattern = r"\bdocs/[a-z/-]+\.md(#[a-z0-9-]+)?"
    cited = git("grep", "--only-matching", "-h", "--extended-regexp", pattern, "--", ":!*.md")
    assert cited
    assert [it for it in cited if not exists(*target_of(ROOT / "README.md", it))] == []
