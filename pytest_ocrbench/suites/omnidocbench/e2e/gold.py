"""The blocks of a page's annotation that the end-to-end task reads."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from pytest_ocrbench.suites.omnidocbench.e2e.bugs import Bug, Bugs

FORMULA, TABLE = "equation_isolated", "table"
TEXT = ("text_block", "title", "code_txt", "code_txt_caption", "reference")
FURNITURE = (
    *("equation_caption", "figure_caption", "figure_footnote", "table_caption", "table_footnote"),
    *("code_algorithm", "code_algorithm_caption", "header", "footer", "page_footnote"),
    "page_number",
)
"""An answer may have these or not."""
_CATEGORIES = (*TEXT, *FURNITURE, FORMULA, TABLE)


class Block(NamedTuple):
    category: str
    content: str
    order: float | None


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


def blocks_of(page: Mapping[str, Any], bugs: Bugs) -> list[Block]:
    """Return them in reading order, with the parts of a cut paragraph joined."""
    page = trimmed(page)
    chains: list[list[Any]] = []
    for relation in page["extra"]["relation"]:
        ids = [relation["source_anno_id"], relation["target_anno_id"]]
        touched = [chain for chain in chains if ids[0] in chain or ids[1] in chain]
        for chain in touched:
            chain += ids if bugs.keeps(Bug.CHAINS) else [one for one in ids if one not in chain]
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
