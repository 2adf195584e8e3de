"""Sphinx's settings for `make docs`.

The source folder is the repository's root, so a link has the same path here as on GitHub. The
pages are plain Markdown. What only Sphinx understands is added to them while they are read.
"""

import re
import shutil
import sys
from pathlib import Path

from docutils import nodes
from sphinx import addnodes
from sphinx.util import logging

ROOT = Path(__file__).parents[1]
sys.path[:0] = [str(ROOT), str(ROOT / "docs")]

import api_reference  # noqa: E402

import warmjit  # noqa: E402

logger = logging.getLogger(__name__)

project = "warmjit"
release = warmjit.__version__
copyright = "The warmjit contributors"

extensions = ["myst_parser"]
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs/*.md"]
myst_heading_anchors = 6
highlight_language = "text"
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"warmjit {release}"
html_copy_source = False


def table_of_contents(readme):
    """Return a sidebar with one group for each table of pages under "Documentation".

    Sphinx warns of a page that is in no group, so the README must list every page.
    """
    section = readme.partition("\n## Documentation\n")[2].partition("\n## ")[0]
    groups = []
    for caption, rows in re.findall(r"^\| (.+?) \|.*\n\|---.*\n((?:\|.*\n)+)", section, re.M):
        pages = "\n".join(re.findall(r"^\| \[.+?\]\((.+?)\.md\)", rows, re.M))
        groups.append(f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{pages}\n```\n")
    return "".join(groups)


def add_generated_text(app, page, source):
    """Append the sidebar to the README, and the API reference to its page."""
    if page == root_doc:
        source[0] += table_of_contents(source[0])
    elif page == "docs/api":
        source[0] += api_reference.markdown()


def check_other_links(app, doctree):
    """Handle the links that lead to neither a page nor a file.

    A link to a folder becomes plain text, since only GitHub can show folders. Any other such link
    is broken on GitHub, even if Sphinx could take it for the name of a page or a Python object.
    """
    here = (ROOT / app.env.docname).parent
    for link in [*doctree.findall(addnodes.pending_xref)]:
        if link["reftype"] == "myst" and link.get("refdomain") != "doc":
            if not (here / link["reftarget"]).is_dir():
                logger.warning("broken link: %s", link["reftarget"], location=link)
            link.replace_self(nodes.inline("", "", *link.children))


def write_index(app, error):
    """Make the README the page that a web server shows first."""
    if error is None:
        shutil.copy(app.outdir / "README.html", app.outdir / "index.html")


def setup(app):
    """Connect the hooks above. Sphinx calls this."""
    app.connect("source-read", add_generated_text)
    app.connect("doctree-read", check_other_links)
    app.connect("build-finished", write_index)
