"""Adds the files that the manual links to outside docs/ to the site, under repository/.

A page links to them by their path in the repository, such as ../examples/job.py, so the link works there too. A link to
a file that does not exist is left as it is, for MkDocs to report.
"""

import posixpath
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel
from mkdocs.structure.pages import Page

ROOT = Path(__file__).resolve().parents[1]
DOCS = ROOT / "docs"
# These are added even if no page links to them, so that their own links are checked.
ALWAYS_ADDED = sorted(ROOT.glob("*.md"))
# The path of a relative link, without its anchor.
LINK = re.compile(r"(?<=\]\()[^\s():#]+(?=[)#])")
# The kinds of file that a folder's page lists, each with its language.
LANGUAGES = {
    ".conf": "nginx",
    ".mjs": "javascript",
    ".proto": "protobuf",
    ".py": "python",
    ".toml": "toml",
    ".yaml": "yaml",
    ".yml": "yaml",
}
NOT_SEARCHED = "---\nsearch:\n  exclude: true\n---\n"

# The file or folder that each page was made from, by the page's path in the site.
_sources: dict[str, Path] = {}


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Adds a page for each file or folder that links lead to."""
    _sources.clear()
    waiting = list(ALWAYS_ADDED)
    for page in files.documentation_pages():
        _sources[page.src_uri] = DOCS / page.src_uri
        waiting += _linked_paths(page.content_string, DOCS / page.src_uri)
    while waiting:
        path = waiting.pop()
        uri = _site_path(path)
        if uri in _sources or path.is_relative_to(DOCS):
            continue
        _sources[uri] = path
        markdown = _markdown_of(path)
        files.append(File.generated(config, uri, content=markdown, inclusion=InclusionLevel.NOT_IN_NAV))
        if _has_links(path):
            waiting += _linked_paths(markdown, path)
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    """Points each link at the place that its target has in the site."""
    source = _sources[page.file.src_uri]

    def site_link(link: re.Match[str]) -> str:
        target = _target_of(link[0], source)
        if target is None:
            return link[0]
        return posixpath.relpath(_site_path(target), posixpath.dirname(page.file.src_uri) or ".")

    return LINK.sub(site_link, markdown) if _has_links(source) else markdown


def _has_links(path: Path) -> bool:
    return path.is_dir() or path.suffix == ".md"


def _linked_paths(markdown: str, source: Path) -> list[Path]:
    targets = [_target_of(link, source) for link in LINK.findall(markdown)]
    return [target for target in targets if target]


def _target_of(link: str, source: Path) -> Path | None:
    """Returns the file or folder of the repository that a link in `source` names, or None if there is none."""
    folder = source if source.is_dir() else source.parent
    target = (folder / link).resolve()
    return target if target.is_relative_to(ROOT) and target.exists() else None


def _site_path(path: Path) -> str:
    if path == DOCS:
        return "index.md"
    if path.is_relative_to(DOCS):
        return path.relative_to(DOCS).as_posix()
    name = path.relative_to(ROOT).as_posix()
    return f"repository/{name.removesuffix('.md')}.md"


def _markdown_of(path: Path) -> str:
    """Returns a Markdown file as it is, any other file as a block of code, and a folder as a list of its files."""
    if path.suffix == ".md":
        return path.read_text("utf-8")
    heading = f"{NOT_SEARCHED}# `{path.relative_to(ROOT).as_posix()}`\n\n"
    if path.is_dir():
        names = sorted(file.relative_to(path).as_posix() for file in path.rglob("*") if file.suffix in LANGUAGES)
        return heading + "".join(f"- [`{name}`]({name})\n" for name in names)
    return f"{heading}`````{LANGUAGES.get(path.suffix, 'text')}\n{path.read_text('utf-8')}\n`````\n"
