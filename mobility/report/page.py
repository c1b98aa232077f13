"""Puts a report's parts into one HTML file."""

import base64
import hashlib
from importlib.metadata import distribution
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from ..version import __version__
from . import overview
from .parts import ReportInputs, Section

_HERE = Path(__file__).parent
# Bokeh's scripts are all that is used of it. Importing it would take longer than writing the page.
_BOKEH = [f"bokeh/server/static/js/{name}.min.js" for name in ("bokeh", "bokeh-api")]
_OWN = ("page.js", "charts.js", "maps.js", "details.js")


def render_page(inputs: ReportInputs, studies: dict[str, Any], digest: str) -> str:
    content = inputs.task.report_content(inputs)
    sections = [*content.sections, overview.curves(inputs)]
    sections += [
        Section(f"Study: {name}", list(overview.study_figures(inputs.task, rows))) for name, rows in studies.items()
    ]
    scripts = [Path(str(distribution("bokeh").locate_file(name))).read_text(encoding="utf-8") for name in _BOKEH]
    scripts.append("\n".join((_HERE / name).read_text(encoding="utf-8") for name in _OWN))
    templates = Environment(loader=FileSystemLoader(_HERE), autoescape=True, undefined=StrictUndefined)
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False, "allow_nan": False}
    return templates.get_template("page.html").render(
        inputs=inputs,
        digest=digest,
        version=__version__,
        verdict=overview.verdict(inputs),
        account=overview.account(inputs, content),
        content=content,
        sections=[section for section in sections if section.figures],
        places=content.places and content.places.data() | {"tiles": inputs.settings.tiles},
        scripts=map(Markup, scripts),
        policy=_policy(scripts, inputs.settings.tiles),
    )


def _policy(scripts: list[str], tiles: str | None) -> str:
    """The browser itself refuses any request, and any script but ours."""
    digests = (base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts)
    allowed = " ".join(f"'sha256-{digest}'" for digest in digests)
    images = "data:" + (" {0.scheme}://{0.netloc}".format(urlsplit(tiles)) if tiles else "")
    return f"default-src 'none'; style-src 'unsafe-inline'; script-src {allowed}; img-src {images}"
