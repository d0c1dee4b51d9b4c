"""A close variant of CDM (Character Detection Matching, arXiv 2409.03643).

Both formulas are typeset with each symbol in its own colour, and the symbols are then matched by
name and position. This follows the OmniDocBench v1.5 toolkit, with pdflatex and poppler in place
of XeTeX and ImageMagick, and its own tokeniser in place of KaTeX.
"""

from __future__ import annotations

import math
import os
import re
import subprocess
import tempfile
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import compress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps
from scipy.ndimage import find_objects
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from pytest_ocrbench.benchmarks.omnidocbench.cdm.latex import (
    COLOUR_LEVELS,
    COLOUR_STEP,
    ColouredLatex,
    Unusable,
    rewrite,
)
from pytest_ocrbench.errors import InputError

INSTALL = "apt-get install texlive-latex-recommended texlive-latex-extra poppler-utils"
_SECONDS = 30
_MARGIN = 8
# The page is cut to fit, up to about the area of A3. On fixed paper the end of a long formula
# would fall off the edge, and its errors would go uncounted.
_DOCUMENT = r"""\documentclass[12pt]{article}
\usepackage{amsmath,amssymb,upgreek,xcolor}
\newsavebox\formula
\begin{document}
\sbox\formula{$\displaystyle
%s
$}
\pdfhorigin=20pt \pdfpagewidth=\dimexpr\wd\formula+40pt\relax
\pdfvorigin=20pt \pdfpageheight=\dimexpr\ht\formula+\dp\formula+40pt\relax
\ifnum\numexpr(\pdfpagewidth/65536)*(\pdfpageheight/65536)\relax<1200000
\shipout\box\formula \else\errmessage{The formula is larger than A3}\fi
\end{document}
"""
# The rewritten source has no command that could use files or a shell. This is a second fence.
_CONFINED = {"openin_any": "p", "openout_any": "p", "shell_escape": "f", "MKTEXTFM": "0"}
_PDFLATEX = ("pdflatex", "-no-shell-escape", "-interaction=nonstopmode", "formula.tex")
_PDFTOPPM = ("pdftoppm", "-r", "200", "-aa", "no", "-aaVector", "no", "-singlefile")
_KNOWN = r"\frac{\upalpha}{\sqrt{x}}+\left(\mathbb{R}\right)^2"
_KNOWN_SYMBOLS = 9

_Points = NDArray[np.float64]

_ALIKE = {
    r"\cdot": ".",
    r"\mid": "|",
    r"\to": r"\rightarrow",
    r"\top": "T",
    r"\prime": "'",
    r"\ast": "*",
    r"\left<": r"\langle",
    r"\right>": r"\rangle",
}
_SHORTER = {
    r"\leq": r"\le",
    r"\geq": r"\ge",
    **dict.fromkeys((r"\lVert", r"\rVert", r"\Vert"), r"\|"),
    **dict.fromkeys((r"\lvert", r"\rvert", r"\vert"), "|"),
}
_ROUNDS = 3
_TRIALS = 50
_PAIRS = 3
_PIXELS = 25
_TINY = 2.0**-52


@dataclass(frozen=True)
class Drawing:
    """The symbols that left ink, in an image cropped to the formula."""

    tokens: tuple[str, ...]
    boxes: NDArray[np.float64]
    size: tuple[int, int]


_BLANK = Drawing((), np.empty((0, 4)), (1, 1))


def cdm(gold: str, prediction: str) -> tuple[float, str]:
    """Return the score, and why it is 0 if a side can't be typeset.

    Raises InputError where the tool chain is missing or broken.
    """
    check_tool_chain()
    _, fenced, rest = prediction.rpartition("```latex")
    sides = {"gold": gold, "answer": rest.partition("```")[0] if fenced else prediction}
    drawings = []
    for side, latex in sides.items():
        try:
            drawings.append(typeset_remembering(rewrite(latex)))
        except Unusable as failure:
            # A tool chain that broke during the run is not the formula's fault.
            check_tool_chain.cache_clear()
            check_tool_chain()
            return 0.0, f"CDM is 0 because the {side} can't be typeset: {failure}"
    wanted, found = drawings
    if not (wanted.tokens and found.tokens):
        return 0.0, "" if wanted.tokens else "CDM is 0 because the gold draws no symbol."
    symbols = len(wanted.tokens) + len(found.tokens)
    return round(2 * matched_symbols(wanted, found) / symbols, 3), ""


@cache
def check_tool_chain() -> None:
    """Typeset a known formula, and raise InputError unless every symbol is found again."""
    try:
        count = len(typeset(rewrite(_KNOWN)).tokens)
        if count != _KNOWN_SYMBOLS:
            raise Unusable(f"{count} of its {_KNOWN_SYMBOLS} symbols were found")
    except Unusable as failure:
        raise InputError(
            f"CDM's tool chain fails on a known formula ({failure}). It needs LaTeX 2022-06 or "
            f"later and poppler: {INSTALL}"
        ) from None


def typeset(source: ColouredLatex) -> Drawing:
    if not source.tokens:
        return _BLANK
    try:
        with tempfile.TemporaryDirectory(prefix="ocrbench-cdm-") as name:
            folder = Path(name)
            (folder / "formula.tex").write_text(_DOCUMENT % source.tex, "ascii")
            _run(_PDFLATEX, folder, "formula.pdf")
            _run((*_PDFTOPPM, "formula.pdf", "formula"), folder, "formula.ppm")
            with Image.open(folder / "formula.ppm") as page:
                drawing = _locate(page, source.tokens)
    except OSError as error:
        raise InputError(f"CDM can't typeset ({error}). Check the temporary folder.") from None
    if 2 * len(drawing.tokens) < len(source.tokens):  # TeX's lengths overflow at about 6 metres.
        raise Unusable("most of its symbols fall off the page")
    return drawing


typeset_remembering = lru_cache(maxsize=256)(typeset)


def _run(command: tuple[str, ...], folder: Path, product: str) -> None:
    """TeX's errors are tolerated as long as the product comes out."""
    try:
        done = subprocess.run(
            command,
            cwd=folder,
            env={**os.environ, **_CONFINED},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=_SECONDS,
            check=False,
        )
    except (FileNotFoundError, PermissionError):
        raise InputError(f"CDM needs the program {command[0]}. Install it: {INSTALL}") from None
    except subprocess.TimeoutExpired:
        raise Unusable(f"{command[0]} took more than {_SECONDS} seconds") from None
    if done.returncode < 0:
        raise InputError(f"CDM: {command[0]} was killed by signal {-done.returncode}. Run again.")
    if not (folder / product).is_file():
        lines = done.stdout.decode(errors="replace").splitlines() or ["nothing"]
        complaint = next((line[2:] for line in lines if line.startswith("! ")), lines[-1])
        raise Unusable(f"{command[0]} says: {complaint[:200]}")


def _locate(page: Image.Image, tokens: tuple[str, ...]) -> Drawing:
    if (ink := ImageOps.invert(page).getbbox()) is None:
        return _BLANK
    picture = ImageOps.expand(page.crop(ink), _MARGIN, "white")
    digits, rest = np.divmod(np.asarray(picture), COLOUR_STEP)
    numbers = digits @ np.array([COLOUR_LEVELS**2, COLOUR_LEVELS, 1])
    numbers[rest.any(axis=2)] = 0
    places = find_objects(numbers, len(tokens))
    boxes = [(x.start - 1, y.start - 1, x.stop, y.stop) for y, x in filter(None, places)]
    return Drawing(tuple(compress(tokens, places)), np.array(boxes, float), picture.size)


def matched_symbols(gold: Drawing, answer: Drawing) -> int:
    """Pair the symbols of two drawings, and count the pairs whose name and layout agree."""
    equal, alike = (
        np.array([*map(name, gold.tokens)])[:, None] == np.array([*map(name, answer.tokens)])
        for name in (str, _fold)
    )
    cost = np.where(equal, 0, np.where(alike, 0.05, 1.0))
    places = [side.boxes / (side.size * 2) for side in (gold, answer)]
    cost += 0.05 * cdist(places[0], places[1], "cityblock") / 4
    ranks = [np.arange(len(side.tokens)) / len(side.tokens) for side in (gold, answer)]
    cost += 0.15 * abs(ranks[0][:, None] - ranks[1])
    rows, columns = linear_sum_assignment(cost)
    passed = _in_place(_centres(gold.boxes[rows]), _centres(answer.boxes[columns]))
    return int((passed & alike[rows, columns]).sum())


def _fold(token: str) -> str:
    """Give symbols that look alike one name."""
    token = re.sub(r"^\\(left|right)", "", _ALIKE.get(token, token))
    if token.startswith((r"\big", r"\Big")):
        token = token[token.rindex("\\") :] if token.count("\\") > 1 else token[-1]
    token = re.sub(r".*((?:left|right)arrow)$", r"\\\1", _SHORTER.get(token, token))
    return token.replace(r"\wide", "\\").removeprefix(r"\var")


def _centres(boxes: _Points) -> _Points:
    return (boxes[:, :2] + boxes[:, 2:]) / 2


def _in_place(gold: _Points, answer: _Points) -> NDArray[np.bool_]:
    """Each round accepts the pairs that share one shift and scale: in effect, one line."""
    passed = np.full(len(gold), len(gold) <= _PAIRS)
    for _ in range(_ROUNDS):
        rest = np.flatnonzero(~passed)
        if len(rest) <= _PAIRS or not (inliers := _ransac(gold[rest], answer[rest])).any():
            break
        passed[rest[inliers]] = True
    return passed


def _ransac(gold: _Points, answer: _Points) -> NDArray[np.bool_]:
    random = np.random.default_rng(42)
    centre = gold.mean(axis=0)
    best, best_rank = np.zeros(len(gold), bool), (0, -math.inf)
    trial, limit = 0, _TRIALS
    while trial < limit:
        trial += 1
        chosen = random.choice(len(gold), _PAIRS, replace=False)
        shift = answer[chosen].mean(axis=0) - gold[chosen].mean(axis=0)
        scale = _spread(answer[chosen]) / (_spread(gold[chosen]) + 1e-10)
        misses = np.linalg.norm(scale * (gold - centre) + centre + shift - answer, axis=1)
        inliers = misses < _PIXELS
        rank = (int(inliers.sum()), -float(misses @ misses))
        if rank > best_rank:
            best, best_rank = inliers, rank
            if share := inliers.mean():
                enough = math.log(_TINY) / math.log(max(_TINY, 1 - share**_PAIRS))
                limit = min(limit, math.ceil(enough))
    return best


def _spread(points: _Points) -> float:
    return float(np.linalg.norm(points - points.mean(axis=0), axis=1).mean())
