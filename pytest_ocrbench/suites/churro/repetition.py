"""CHURRO's test for an answer that ends by repeating itself."""

from __future__ import annotations


def ends_in_copies(text: str) -> bool:
    """Tell whether a head of up to 80% of the text is followed only by copies of one block."""
    shortest = len(text) - int(0.8 * len(text))
    backwards = text[:0:-1]
    # The prefix function: borders[n] is the longest proper prefix that the first n letters end in.
    borders, border = [0, 0], 0
    for length, letter in enumerate(backwards[1:], 2):
        while border and letter != backwards[border]:
            border = borders[border]
        if letter == backwards[border]:
            border += 1
            if length >= shortest and length % (length - border) == 0:
                return True
        borders.append(border)
    return False
