"""Cuts a page's annotation into blocks, and an answer's Markdown into pieces, as the toolkit does.

Here and in the matching, the toolkit's bugs are kept, since the leaderboard's scores have them.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

from pytest_ocrbench.scoring.delimiters import Delimited, cut_out, delimited

FORMULA, TABLE = "equation_isolated", "table"
TEXT = ("text_block", "title", "code_txt", "code_txt_caption", "reference")
FURNITURE = (
    *("equation_caption", "figure_caption", "figure_footnote", "table_caption", "table_footnote"),
    *("code_algorithm", "code_algorithm_caption", "header", "footer", "page_footnote"),
    "page_number",
)
"""An answer may have these or not."""
_CATEGORIES = (*TEXT, *FURNITURE, FORMULA, TABLE)

Kind = Literal["text", "display", "inline", "html", "latex"]

# An opening that its line never closes is matched too, and left as it is, to stay linear.
_IMAGE = re.compile(r"!\[.*?\]\(.*?\)|(?P<unclosed>!\[.*)")
_FORMULAS = {"$$": "$$", "\\[": "\\]", "$": "$", "\\(": "\\)"}
_INLINE = {"$": "$", "\\(": "\\)"}
_CODE = re.compile(r"```\w*+\n(.*?)```", re.DOTALL)


class Block(NamedTuple):
    category: str
    content: str
    order: float | None


class Piece(NamedTuple):
    kind: Kind
    content: str
    position: int


def _key(block: Mapping[str, Any]) -> str:
    return {FORMULA: "latex", TABLE: "html"}.get(block["category_type"], "text")


def trimmed(page: Mapping[str, Any]) -> dict[str, Any]:
    """Return all that scoring reads of an annotation. Raises LookupError or TypeError."""
    relations = [
        {key: relation[key] for key in ("source_anno_id", "target_anno_id", "relation_type")}
        for relation in (page.get("extra") or {}).get("relation") or ()
        if relation.get("relation_type") == "truncated"
    ]
    blocks = []
    for number, block in enumerate(page["layout_dets"], 1):
        content, order = block.get(_key(block)) or "", block.get("order")
        if not (isinstance(content, str) and isinstance(order, int | float | None)):
            raise TypeError(f"block {number} has a wrong kind of {_key(block)} or order")
        if block["category_type"] in _CATEGORIES or relations:
            kept = {"category_type": block["category_type"], "anno_id": block.get("anno_id")}
            blocks.append(kept | {"order": order, _key(block): content})
    return {"layout_dets": blocks, "extra": {"relation": relations}}


def blocks_of(page: Mapping[str, Any], repeats_parts: bool = False) -> list[Block]:
    """Return them in reading order, with the parts of a cut paragraph joined.

    The toolkit `repeats_parts`: it joins A, B and C to ABBC.
    """
    page = trimmed(page)
    chains: list[list[Any]] = []
    for relation in page["extra"]["relation"]:
        ids = [relation["source_anno_id"], relation["target_anno_id"]]
        touched = [chain for chain in chains if ids[0] in chain or ids[1] in chain]
        for chain in touched:
            chain += ids if repeats_parts else [one for one in ids if one not in chain]
        chains += [] if touched else [ids]

    found = [
        (block["anno_id"], Block(block["category_type"], block[_key(block)], block["order"]))
        for block in page["layout_dets"]
    ]
    by_id, chained = dict(found), {one for chain in chains for one in chain}
    blocks = [block for anno_id, block in found if anno_id not in chained]
    for chain in chains:
        parts = sorted((by_id[one] for one in chain if one in by_id), key=lambda b: b.order or 0)
        if parts:
            blocks.append(parts[0]._replace(content="".join(part.content for part in parts)))
    read = [block for block in blocks if block.category in _CATEGORIES]
    return sorted(read, key=lambda block: (block.order or 0, _CATEGORIES.index(block.category)))


def pieces_of(page: str) -> list[Piece]:
    """Each step takes its pieces, and overwrites them with spaces for the next."""
    pieces: list[Piece] = []

    def take(kind: Kind, found: list[Delimited]) -> str:
        pieces.extend(Piece(kind, page[one.start : one.end].strip(), one.start) for one in found)
        return cut_out(page, found, blank=True)

    page = _cleaned(page)
    page = take("latex", list(delimited(page, {"\\begin{table}": "\\end{table}"})))
    page = take("latex", _outermost(page, r"\\begin\{tabular\}", r"\\end\{tabular\}", more=1))
    page = take("html", _outermost(page, r"<table\b[^>]*+>", "</table>"))

    formulas = [(found, _formula(found)) for found in delimited(page, _FORMULAS)]
    pieces += [piece for _, piece in formulas]
    page = cut_out(page, [found for found, piece in formulas if piece.kind == "display"], True)

    if (converted := _with_html_tables(page)) is not None:
        page = converted
        page = take("html", list(delimited(page, {"<table": "</table>"})))
    code = [Delimited(*found.span(), "", found[1]) for found in _CODE.finditer(page)]
    pieces += [Piece("text", found.body.strip(), found.start) for found in code]
    page = _without_headings(cut_out(page, code, blank=True))
    return [*pieces, *_paragraphs(page)]


def _cleaned(page: str) -> str:
    page = page.replace("\r\n", "\n").replace("\r", "\n")
    page = _IMAGE.sub(lambda image: image["unclosed"] or "", page)
    for language in ("markdown", "html", "latex"):
        page = re.sub(rf"^```{language}\n", "", page, flags=re.MULTILINE)
    page = re.sub(r"```\n?$", "", page, flags=re.MULTILINE)
    page = re.sub(" {5,}", "    ", re.sub("_{5,}", "____", page))
    return re.sub("</?(?:html|body)>", "", page)


def _outermost(page: str, opening: str, closing: str, more: int = 0) -> list[Delimited]:
    found: list[Delimited] = []
    depth = start = 0
    for tag in re.finditer(f"({opening})|{closing}", page[: page.rfind(closing[-1]) + 1]):
        if tag[1]:
            start = start if depth else tag.start()
            depth += 1
        elif depth and not (depth := depth - 1):
            start = max(start, found[-1].end) if found else start
            found.append(Delimited(start, min(tag.end() + more, len(page)), "", ""))
    return found


def _formula(found: Delimited) -> Piece:
    body = found.body.replace("\n", " ")
    is_display = found.opening == "\\[" or (found.opening == "$$" and found.body != "")
    if found.opening == "\\[" and (inner := list(delimited(body, _INLINE))):
        parts: list[str] = []
        at = 0
        for one in inner:
            parts += body[at : one.start], f"\\[{one.body}\\]"
            at = one.end
        body, is_display = "".join(parts) + body[at:], False
    return Piece("display" if is_display else "inline", f"\\[{body}\\]", found.start)


def _with_html_tables(page: str) -> str | None:
    """Write the pipe tables as HTML. Return None where the toolkit sees none."""
    page += "\n"
    matches = list(delimited(page, {"|": "|\n"}))
    if len(matches) < 2:
        return None
    tables: list[list[Delimited]] = []
    for match in matches:
        if tables and "\n" not in page[tables[-1][-1].end : match.start]:
            tables[-1].append(match)
        else:
            tables.append([match])

    written: list[str] = []
    at = 0
    for table in tables:
        above = "\n" * (at == 0) + page[at : table[0].start]
        kept = "".join(f"{line}\n" for line in above.split("\n")[:-2])  # It loses a line.
        rows = [row for match in table for row in _rows(page[match.start : match.end])]
        written += kept, '\n\n<table border="1" >\n', *map(_row_as_html, rows), "</table>\n\n\n"
        at = table[-1].end
    return "".join(written) + page[at:]


def _rows(match: str) -> Iterator[list[str]]:
    lines = match.removesuffix("\n").split("\n")
    for line in (lines[0], *lines[2:]):
        cells = [cell.strip() for cell in line.split("|")[1:-1]]
        kept = [cell for cell in cells if ":" not in cell and "---" not in cell]
        if kept or len(lines) > 2:
            yield kept


def _row_as_html(cells: list[str]) -> str:
    written = "".join(f'      <td colspan="1" rowspan="1">{cell}</td>\n' for cell in cells)
    return f"    <tr>\n{written}    </tr>\n"


def _without_headings(page: str) -> str:
    end = page.rfind("}") + 1
    closed = page[:end]
    for command in (r"title\s*", r"text\s*", "section", r"section\*"):
        pattern = rf"\\{command}\{{([^}}]*+)(\}})?"
        closed = re.sub(pattern, lambda found: found[1].strip() if found[2] else found[0], closed)
    return closed + page[end:]


def _paragraphs(page: str) -> Iterator[Piece]:
    separator = "\n\n" if "\n\n" in page else "\n"
    position = 0
    for part in page.split(separator):
        text = "\n".join(filter(None, (line.strip() for line in part.split("\n"))))
        if text.startswith("<table") and text.endswith("</table>"):
            yield Piece("html", text, position)
        elif text.startswith("$") and text.endswith("$"):
            if text.replace("$", "").strip():
                yield Piece("display", text, position)
        elif text:
            yield Piece("text", text, position)
        position += len(part)  # The toolkit forgets the separator.
