"""Typesets the pages of demo-markdown, and writes their gold: python tests/make_demo_markdown.py

Needs pdflatex. The texts are invented. A block is a heading (# ...), a formula ($$...$$), a table
(a list of rows) or a paragraph.
"""

import subprocess
import tempfile
from pathlib import Path

import pypdfium2

FOLDER = Path(__file__).parent.parent / "pytest_ocrbench" / "benchmarks" / "demo" / "documents"
PAGES = {
    "harvest": [
        "# Harvest of the Lower Fields",
        "The grain was weighed at the mill on the day that it was cut. Oats did poorly, because "
        "the field beside the river stood under water for most of April.",
        [
            ["Crop", "Field", "Hectares", "Tonnes"],
            ["Barley", "North", "8.5", "41.5"],
            ["Oats", "River", "6.0", "12.0"],
            ["Rye", "South", "2.5", "7.25"],
            ["Wheat", "Church", "11.0", "68.0"],
        ],
        "The yield of a field is the weight of its grain over its area:",
        r"$$y = \frac{w}{A}$$",
    ],
    "pendulum": [
        "# Timing a Pendulum",
        "A weight on a long thread swings with a period that depends on the length of the thread, "
        "and hardly at all on the weight. For small swings it is",
        r"$$T = 2\pi \sqrt{\frac{L}{g}}$$",
        "# Measurements",
        "Each time is the mean of twenty swings, taken with a stopwatch.",
        [
            ["Thread", "Length in cm", "Period in s"],
            ["Short", "25", "1.01"],
            ["Middle", "50", "1.42"],
            ["Long", "100", "2.00"],
        ],
    ],
    "savings": [
        "# How Savings Grow",
        "Interest is added at the end of each year, and from then on it earns interest too. "
        "After some years the first payment has grown to",
        r"$$S = P (1 + r)^{n}$$",
        "The table follows a payment of 500 pounds at two rates.",
        [
            ["Years", "Low rate", "High rate"],
            ["1", "510.00", "525.00"],
            ["5", "552.04", "638.14"],
            ["10", "609.50", "814.45"],
        ],
        "No tax has been taken from these sums.",
    ],
    "tank": [
        "# Choosing a Water Tank",
        "All our tanks are upright cylinders of steel, with a lid and a tap.",
        [
            ["Model", "Radius", "Height", "Litres"],
            ["Garden", "30", "90", "254"],
            ["Stable", "50", "120", "942"],
            ["Farm", "80", "200", "4021"],
        ],
        "# Other Sizes",
        "We also build to order. The volume follows from the radius and the height:",
        r"$$V = \pi r^{2} h$$",
        "Allow three weeks for delivery.",
    ],
}
PREAMBLE = r"""\documentclass[11pt]{article}
\usepackage[paperwidth=14cm,paperheight=14cm,margin=1.2cm]{geometry}
\pagestyle{empty}\parindent0pt\parskip8pt\hyphenpenalty10000\renewcommand\arraystretch{1.25}
\begin{document}
"""


def as_markdown(block):
    if isinstance(block, str):
        return block
    rows = [block[0], ["---"] * len(block[0]), *block[1:]]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def as_latex(block):
    if isinstance(block, str):
        return rf"\section*{{{block[2:]}}}" if block.startswith("# ") else block
    rows = "".join(rf"{' & '.join(row)} \\ \hline " for row in block)
    table = rf"\begin{{tabular}}{{|{'l|' * len(block[0])}}} \hline {rows}\end{{tabular}}"
    return rf"\begin{{center}}{table}\end{{center}}"


def main():
    FOLDER.mkdir(exist_ok=True)
    for name, blocks in PAGES.items():
        (FOLDER / f"{name}.md").write_text("\n\n".join(map(as_markdown, blocks)) + "\n")
        with tempfile.TemporaryDirectory() as scratch:
            body = "\n\n".join(map(as_latex, blocks))
            Path(scratch, "page.tex").write_text(rf"{PREAMBLE}{body}\end{{document}}")
            command = ["pdflatex", "-interaction=batchmode", "page.tex"]
            subprocess.run(command, cwd=scratch, check=True, capture_output=True)
            (page,) = pypdfium2.PdfDocument(Path(scratch, "page.pdf"))
            image = page.render(scale=2.4).to_pil().convert("L").quantize(16)
            image.save(FOLDER / f"{name}.png", optimize=True)


if __name__ == "__main__":
    main()
