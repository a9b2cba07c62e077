"""Converting a report's markdown to the HTML of its page.

A line `<!-- class: name -->` gives the next block that CSS class. A paragraph of images becomes
a grid of inline SVG plots.
"""

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise

from markdown_it import MarkdownIt
from markdown_it.token import Token

from logitflow.report.plots.figure import FIGURE_WIDTH, Figure
from logitflow.report.plots.svg import render_svg

CLASS_COMMENT_PATTERN = re.compile(r"^<!-- class: ([a-z ]+) -->\n+", re.MULTILINE)

_MAX_PLAIN_COLUMN_COUNT = 2  # a phone shows a wider table as one card for each row
_MAX_SHORT_CELL_LENGTH = 24
_INTERVAL_PATTERN = re.compile(r"\([-\d.,]+(?:–| to )[-\d.,%]+\)(?=</td>)")


def render_html(markdown: str, figures: Mapping[str, Figure]) -> str:
    """Return the overview, a table of contents and the sections. `figures` are by image path."""
    parser = MarkdownIt("commonmark").enable("table")
    tokens = parser.parse(markdown)
    _apply_class_comments(tokens)
    _label_table_cells(tokens)
    _inline_figures(tokens, figures)
    heading_indices = [
        index for index, token in enumerate(tokens) if (token.tag, token.nesting) == ("h2", 1)
    ]
    links = []
    for number, index in enumerate(heading_indices, 1):
        tokens[index].attrSet("id", f"section-{number}")
        title = parser.renderInline(tokens[index + 1].content)
        links.append(f'<li><a href="#section-{number}">{title}</a></li>\n')
    overview_end = min(heading_indices, default=len(tokens))
    overview, sections = (
        parser.renderer.render(part, parser.options, {})
        for part in (tokens[:overview_end], tokens[overview_end:])
    )
    contents = f'<nav class="contents" aria-label="Contents"><ol>\n{"".join(links)}</ol></nav>\n'
    html = f"<header>\n{overview}</header>\n{contents if links else ''}<main>\n{sections}</main>"
    return _INTERVAL_PATTERN.sub(r'<span class="range">\g<0></span>', html)


def _apply_class_comments(tokens: Sequence[Token]) -> None:
    for token, next_token in pairwise(tokens):
        if token.type == "html_block" and (match := CLASS_COMMENT_PATTERN.match(token.content)):
            next_token.attrSet("class", match[1])
            token.content = ""


def _inline_figures(tokens: Sequence[Token], figures: Mapping[str, Figure]) -> None:
    for index, token in enumerate(tokens):
        images = [child for child in token.children or () if child.type == "image"]
        if not images:
            continue
        plots = [(figures[str(image.attrs["src"])], image.content) for image in images]
        content = "".join(f"<figure>{render_svg(*plot)}</figure>\n" for plot in plots)
        token.children = [Token("html_inline", "", 0, content=content)]
        opening, closing = tokens[index - 1], tokens[index + 1]
        opening.tag = closing.tag = "div"
        opening.attrSet("class", "plots small" if plots[0][0].width < FIGURE_WIDTH else "plots")


def _label_table_cells(tokens: Sequence[Token]) -> None:
    """Give each cell of a wide table its column's header, which the card layout shows."""
    headers: list[str] = []
    for token, next_token in pairwise(tokens):
        match token.type:
            case "table_open":
                table, headers, has_class = token, [], "class" in token.attrs
            case "th_open":
                headers.append("".join(child.content for child in next_token.children or ()))
            case "tr_open":
                remaining_headers = iter(headers)
            case "td_open" if len(headers) > _MAX_PLAIN_COLUMN_COUNT and not has_class:
                table.attrSet("class", "cards")
                token.attrSet("data-label", next(remaining_headers))
                if len(next_token.content) > _MAX_SHORT_CELL_LENGTH:
                    token.attrSet("class", "long")
