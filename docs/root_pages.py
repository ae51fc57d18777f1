"""An MkDocs hook that makes the README and the changelog pages of the site."""

from pathlib import Path
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

PAGES = {"README.md": "index.md", "CHANGELOG.md": "changelog.md"}


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for source, page in PAGES.items():
        text = (Path(config.docs_dir).parent / source).read_text(encoding="utf-8")
        files.append(File.generated(config, page, content=text.replace("](docs/", "](")))
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    """Links are written for the repository, where the changelog lies above the other pages."""
    for link in ("](CHANGELOG.md", "](../CHANGELOG.md"):
        markdown = markdown.replace(link, "](changelog.md")
    return markdown
