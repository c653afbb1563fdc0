"""HTML pages from the templates in resources/templates. Every value is escaped."""

from typing import Any

import jinja2

from qmon.model import units
from qmon.model.files import RESOURCES

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(RESOURCES / "templates"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.filters.update(bytes=units.format_bytes, ns=units.format_ns)


def render_page(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(values)
