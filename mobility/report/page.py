"""Puts a report's parts into one HTML file."""

import base64
import hashlib
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from ..version import __version__
from . import overview
from .parts import ReportInputs, Section

_HERE = Path(__file__).parent


def render_page(inputs: ReportInputs, studies: dict[str, Any], digest: str) -> str:
    content = inputs.task.report_content(inputs)
    sections = [*content.sections, overview.curves(inputs)]
    sections += [
        Section(f"Study: {name}", list(overview.study_figures(inputs.task, rows))) for name, rows in studies.items()
    ]
    script = (_HERE / "page.js").read_text(encoding="utf-8")
    templates = Environment(loader=FileSystemLoader(_HERE), autoescape=True, undefined=StrictUndefined)
    return templates.get_template("page.html").render(
        inputs=inputs,
        digest=digest,
        version=__version__,
        verdict=overview.verdict(inputs),
        account=overview.account(inputs, content),
        content=content,
        sections=[section for section in sections if section.figures],
        script=Markup(script),
        policy=_policy(script, inputs.settings.tiles),
    )


def _policy(script: str, tiles: str | None) -> str:
    """The browser itself refuses any request, and any script but ours."""
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    images = "data:" + (" {0.scheme}://{0.netloc}".format(urlsplit(tiles)) if tiles else "")
    return f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'; img-src {images}"
