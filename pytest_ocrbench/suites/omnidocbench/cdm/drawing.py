"""Runs pdflatex and pdftoppm on a rewritten formula, and finds each symbol by its colour."""

from __future__ import annotations

import os
import subprocess
import tempfile
from dataclasses import dataclass
from functools import lru_cache
from itertools import compress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps
from scipy.ndimage import find_objects

from pytest_ocrbench.errors import InputError
from pytest_ocrbench.suites.omnidocbench.cdm.latex import (
    COLOUR_LEVELS,
    COLOUR_STEP,
    ColouredLatex,
    Unusable,
)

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


@dataclass(frozen=True)
class Drawing:
    """The symbols that left ink, in an image cropped to the formula."""

    tokens: tuple[str, ...]
    boxes: NDArray[np.float64]
    size: tuple[int, int]


_BLANK = Drawing((), np.empty((0, 4)), (1, 1))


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
