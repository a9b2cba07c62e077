"""Rendering templates into sections, and sections into a markdown and HTML document."""

import base64
import html
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib import resources
from typing import Any

import jinja2

from logitflow.report.escaping import Markup, escape_markdown
from logitflow.report.html_page import CLASS_COMMENT_PATTERN, render_html
from logitflow.report.number_formats import (
    format_estimate,
    format_fixed,
    format_mean_and_sd,
    format_rate,
    format_rate_like,
)
from logitflow.report.plots.figure import Figure
from logitflow.report.plots.png import render_png
from logitflow.report.plots.svg import format_color_variables
from logitflow.text import format_count, format_list, format_number, format_percent

_IMAGE_PATTERN = re.compile(r"^(!\[.*\])\((plots/[\w-]+\.png)\)$", re.MULTILINE)
_FILTERS = {
    "format_count": format_count,
    "format_estimate": format_estimate,
    "format_fixed": format_fixed,
    "format_list": format_list,
    "format_mean_and_sd": format_mean_and_sd,
    "format_number": format_number,
    "format_percent": format_percent,
    "format_rate": format_rate,
    "format_rate_like": format_rate_like,
    "format_integer": "{:,}".format,
}


@dataclass(frozen=True)
class Section:
    markdown: str  # from `render_template`
    charts: Mapping[str, Figure] = field(default_factory=dict)  # by file name, without ".png"
    summary_label: str = ""
    summary: str = ""  # a sentence for the overview


@dataclass(frozen=True)
class Document:
    title: str
    markdown: str
    plots: dict[str, bytes]  # PNG files, by the path that the markdown links to
    advice: str = ""  # the verdict on the model's quality, which does not depend on its status
    html_body: str = ""

    def inline_plots(self) -> str:
        """Return the markdown with its plots as data URLs, which the Prefect UI can show."""
        return _IMAGE_PATTERN.sub(
            lambda match: f"{match[1]}({self._encode_plot(match[2])})", self.markdown
        )

    def render_files(self) -> dict[str, bytes]:
        """Return report.md, the self-contained report.html and the plots, by relative path."""
        page = render_template(
            "logitflow.report",
            "page.html",
            title=Markup(html.escape(self.title)),
            body=Markup(self.html_body),
            color_variables=Markup(format_color_variables()),
        )
        return {"report.md": self.markdown.encode(), "report.html": page.encode(), **self.plots}

    def _encode_plot(self, path: str) -> str:
        return "data:image/png;base64," + base64.b64encode(self.plots[path]).decode()


def build_document(title: str, body: Section, advice: str = "") -> Document:
    figures = {f"plots/{name}.png": figure for name, figure in body.charts.items()}
    source = re.sub(r"\n{3,}", "\n\n", f"# {escape_markdown(title)}\n\n{body.markdown}")
    markdown = CLASS_COMMENT_PATTERN.sub("", source).strip() + "\n"
    return Document(title, markdown, render_charts(figures), advice, render_html(source, figures))


def render_charts(figures: Mapping[str, Figure]) -> dict[str, bytes]:
    return {path: render_png(figure) for path, figure in figures.items()}


def join_sections(sections: Iterable[Section | None]) -> Section:
    present = [section for section in sections if section]
    return Section(
        Markup("\n\n".join(section.markdown for section in present)),
        {name: chart for section in present for name, chart in section.charts.items()},
    )


def render_template(package: str, template_name: str, **variables: Any) -> str:
    """Render a template from the directory of `package`, or from its templates/ directory.

    Every inserted value is escaped, except the result of another `render_template` call.
    """
    return Markup(_get_environment(package).get_template(template_name).render(**variables))


def render_string(template: str, **variables: Any) -> str:
    """Render a template that is short enough to keep in its module, with the same escaping."""
    return Markup(_get_environment("logitflow.report").from_string(template).render(**variables))


@cache
def _get_environment(package: str) -> jinja2.Environment:
    directory = resources.files(package)
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([str(directory), str(directory / "templates")]),
        undefined=jinja2.StrictUndefined,
        finalize=escape_markdown,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= _FILTERS
    return environment
