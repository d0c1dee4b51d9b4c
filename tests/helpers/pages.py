"""A small page with a heading, a formula and a table, and ways to put it on disk."""

import json

from PIL import Image

ROWS = [["Crop", "Field", "Tonnes"], ["Barley", "North", "41.5"], ["Oats", "Mill", "12"]]
OPENING = "The grain was weighed at the mill on the day that it was cut."
CLOSING = "Oats did poorly, because the river stood on the field for most of April."
FORMULA = r"$$y = \frac{w}{r^2}$$"


def as_html(rows):
    cells = ("".join(f"<td>{cell}</td>" for cell in row) for row in rows)
    return f"<table><tr>{'</tr><tr>'.join(cells)}</tr></table>"


def as_pipes(rows):
    lines = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def as_latex(rows):
    body = " \\\\\n".join(" & ".join(row) for row in rows)
    return f"\\begin{{tabular}}{{{'l' * len(rows[0])}}}\n{body}\n\\end{{tabular}}"


def page(heading="# Harvest", table=None, formula=FORMULA, opening=OPENING, closing=CLOSING):
    table = as_html(ROWS) if table is None else table
    return "\n\n".join([heading, opening, table, formula, closing])


def write(folder, files):
    """Write texts, lists of JSON records, and for None a blank image. Return the folder."""
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            Image.new("L", (40, 30), 255).save(path)
        elif isinstance(content, list):
            path.write_text("".join(f"{json.dumps(row)}\n" for row in content), encoding="utf-8")
        else:
            path.write_bytes(content.encode())
    return folder


def write_pdf(path, pages=1):
    path.parent.mkdir(parents=True, exist_ok=True)
    first, *rest = [Image.new("L", (40, 30), 255) for _ in range(pages)]
    first.save(path, save_all=True, append_images=rest)
