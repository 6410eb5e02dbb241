"""MkDocs hooks that bring files from outside docs/ into the site.

Links are written for GitHub, relative to the file that holds them. In the site README.md is the
home page, CHANGELOG.md is a page too, and any other file or folder that a page links to, such as an
example, gets a page that shows it. A link to something missing is left for MkDocs to report.
"""

import posixpath
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel

ROOT = Path(__file__).parents[2]
ROOT_PAGES = {"README.md": "index.md", "CHANGELOG.md": "changelog.md"}
# Code comes first, so that `f[0](x)` is matched as code and not as a link.
CODE_OR_LINK = re.compile(r"```.*?```|`[^`]*`|\]\((?!\w+:)(?P<target>[^)#\s]+)", re.DOTALL)


def site_path(path: str) -> str:
    """Return where the site keeps a file of the repository."""
    if path.startswith("docs/"):
        return path.removeprefix("docs/")
    return ROOT_PAGES.get(path, f"source/{path}.md")


def markdown(path: str) -> str:
    """Return the page for a file or folder of the repository."""
    source = ROOT / path
    if source.suffix == ".md":
        return source.read_text()
    if source.is_dir():
        names = sorted(child.name for child in source.iterdir() if child.is_file())
        return f"# {path}\n\n" + "".join(f"- [{name}]({source.name}/{name})\n" for name in names)
    language = "python" if source.suffix == ".py" else "text"
    return f"# {path}\n\n````{language}\n{source.read_text()}````\n"


def relink(path: str) -> tuple[str, list[str]]:
    """Return a page with its links rewritten for the site, and the paths that they lead to."""
    targets = []

    def rewrite(match: re.Match[str]) -> str:
        if not match["target"]:
            return match[0]
        target = posixpath.normpath(posixpath.join(posixpath.dirname(path), match["target"]))
        if (ROOT / target).exists():
            targets.append(target)
        return "](" + posixpath.relpath(site_path(target), posixpath.dirname(site_path(path)))

    return CODE_OR_LINK.sub(rewrite, markdown(path)), targets


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Rewrite the links of every page, and add a page for each file that they reach."""
    paths = [*ROOT_PAGES, *(f"docs/{file.src_uri}" for file in files.documentation_pages())]
    for path in paths:  # The list grows as links are found.
        text, targets = relink(path)
        if file := files.get_file_from_path(site_path(path)):
            file.content_string = text
        else:
            inclusion = InclusionLevel.INCLUDED if path in ROOT_PAGES else InclusionLevel.NOT_IN_NAV
            files.append(File.generated(config, site_path(path), content=text, inclusion=inclusion))
        outside_docs = {target for target in targets if not target.startswith("docs/")}
        paths += sorted(outside_docs.difference(paths))
    return files
