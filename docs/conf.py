"""The manual as a site: ``sphinx-build -W docs site``. It needs no network, to build or to read."""

import inspect
from pathlib import Path

from docutils import nodes
from latex2mathml.converter import convert

import mrjax

project, release = "mrjax", mrjax.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 4
highlight_language = "text"
html_theme, html_title, html_math_renderer = "furo", f"mrjax {release}", "mathml"
html_show_copyright = False
html_static_path, html_css_files = ["manual.css"], ["manual.css"]
autodoc_member_order, autodoc_typehints = "bysource", "none"
napoleon_use_ivar, napoleon_use_param, napoleon_use_rtype = True, False, False
toc_object_entries_show_parents = "hide"

# A public name goes on the first page that has a part of its module's path.
API_PAGES = {
    "Your own methods and scenarios": (".custom", "methods.base", ".estimate.", "kernels.", "simulate."),
    "Analyses, screens and studies": ("workflows.", "report."),
    "Checks, sensitivity and posteriors": (".diagnostics.", ".posterior."),
    "CATE and clustered instruments": (".cate.", ".clusters."),
    "Estimators": ("methods.", "background."),
    "GWAS files and references": ("gwas.",),
    "Statuses and errors": ("",),
}


def write_api_pages(app):
    """A page of the reference for each group of the names that the package exports."""
    pages = {title: [] for title in API_PAGES}
    for name in sorted(mrjax.__all__, key=lambda name: (name[0].isupper(), name)):
        value = getattr(mrjax, name)
        path = f"{value.__module__}."
        title = next(title for title, parts in API_PAGES.items() if any(part in path for part in parts))
        entry = f".. autofunction:: mrjax.{name}"
        if inspect.isclass(value):
            # Most classes are results, which users read but do not construct.
            made_by_users = name in ("Background", "CauseNuisance", "Effects", "Estimate")
            entry = f".. autoclass:: mrjax.{name}{'' if made_by_users else '()'}"
            entry += "\n   :members:\n   :show-inheritance:" * (not issubclass(value, tuple))
        pages[title].append(entry)
    folder = Path(app.srcdir, "api")
    folder.mkdir(exist_ok=True)
    for title, entries in pages.items():
        text = "\n\n".join([f"{title}\n{'=' * len(title)}", *entries])
        (folder / f"{title.split()[0].strip(',').lower()}.rst").write_text(text + "\n", encoding="utf-8")


def write_mathml(translator, node):
    """Browsers draw MathML themselves, so formulas need no script."""
    block = isinstance(node, nodes.math_block)
    formula = convert(node.astext(), display="block" if block else "inline")
    translator.body.append(
        f'<div style="overflow-x: auto; padding: 0.6em">{formula}</div>' if block else formula
    )
    raise nodes.SkipNode


def setup(app):
    app.add_html_math_renderer("mathml", (write_mathml, None), (write_mathml, None))
    app.connect("builder-inited", write_api_pages)
