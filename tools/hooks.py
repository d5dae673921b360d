"""MkDocs' hooks: they add the repository's top-level pages, and fill in the reference."""

import re
from pathlib import Path
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from reference import PAGES  # MkDocs puts this folder on the path

ROOT = Path(__file__).parents[1]
TOP_LEVEL = ("README.md", "CONTRIBUTING.md", "CHANGELOG.md")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for name in TOP_LEVEL:
        text = (ROOT / name).read_text("utf-8").replace("](docs/", "](")
        files.append(File.generated(config, name, content=text))
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    """Replace all that follows `<!-- generated: NAME -->` with that part of the reference."""
    if found := re.search(r"<!-- generated: (\w+) -->", markdown):
        return markdown[: found.start()] + PAGES[found[1]]()
    return markdown
