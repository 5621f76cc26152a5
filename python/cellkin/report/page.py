"""Rendering of a template to one self-contained page, with every value escaped."""

import base64
import math
from functools import cache
from numbers import Integral, Real
from typing import TYPE_CHECKING

import jinja2

from cellkin import _core

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def render_page(template: str, **context: object) -> str:
    """Render `template`, which extends base.html and takes its tables and figures from parts.html."""
    return _create_environment().get_template(template).render(version=_core.__version__, **context)


def format_value(value: object) -> str:
    """Format a table entry: numbers to three significant digits, and a dash for a missing value."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, Integral):
        return f"{int(value):,}"
    if value is None or (isinstance(value, Real) and math.isnan(value)):
        return "\N{EN DASH}"
    if isinstance(value, Real):
        return f"{float(value):,.0f}" if 1000 <= abs(float(value)) < 1e15 else f"{float(value):.3g}"
    return str(value)


def _encode_data_url(figure: Figure | str) -> str:
    if isinstance(figure, str):
        svg = figure
    else:
        # Imported here so that pages without plots do not load matplotlib.
        from cellkin.plot.style import render_svg

        svg = render_svg(figure)
    return "data:image/svg+xml;base64," + base64.b64encode(svg.encode()).decode()


@cache
def _create_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("cellkin.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(format_value=format_value, image_source=_encode_data_url)
    return environment
