"""A page that would reach the model blank is mended or named."""

import numpy as np
import pytest
from own_files import encoded, write
from PIL import Image

from pytest_ocrbench import ImageRef, load_image

LOOK = """
def look(image, prompt):
    low, high = image.convert("L").getextrema()
    return "words" if high - low > 100 else ""
"""
RUN = "--ocr-model=python:m:look", "--ocr-model-option=revision=1", "--ocr-data=scans"


def deep(paper, ink, dtype=np.uint16):
    values = np.full((20, 40), paper, dtype)
    values[5:9, 5:30] = ink
    return Image.fromarray(values)


def on_clear(ink, mode="RGBA", size=(25, 4)):
    image = Image.new("RGBA", (40, 20), (255, 255, 255, 0))
    image.paste(ink, (5, 5, 5 + size[0], 5 + size[1]))
    return image.convert(mode)


def paper_and_ink(image, kind="PNG"):
    grey = load_image(ImageRef("page", data=encoded(image, kind))).convert("L")
    return grey.getpixel((0, 0)), grey.getpixel((6, 6))


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_fewer_bits_stored_in_sixteen_are_scaled_by_their_own_range(kind, bits):
    assert paper_and_ink(deep(2**bits - 1, 0), kind) == (255, 0)


def test_twelve_bits_stored_in_thirty_two():
    assert paper_and_ink(deep(4095, 0, np.int32), "TIFF") == (255, 0)


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        (on_clear((255, 255, 255, 255)), (0, 255)),
        (on_clear((255, 255, 255, 255), "LA"), (0, 255)),
        (on_clear((255, 255, 255, 100)), (0, 100)),
        (on_clear((0, 0, 0, 255)), (255, 0)),
        (on_clear((250, 250, 250, 255), size=(35, 15)), (255, 250)),
    ],
    ids=["white", "grey and alpha", "faint", "black", "paper with clear edges"],
)
def test_only_light_ink_is_laid_on_black(image, expected):
    assert paper_and_ink(image) == expected


def test_a_dark_title_above_a_pale_box_stays_on_white():
    image = on_clear((240, 240, 240, 255), size=(25, 10))
    image.paste((0, 0, 0, 255), (5, 1, 10, 2))
    assert paper_and_ink(image) == (255, 240)


def test_an_image_that_stays_blank_is_named_also_from_the_cache(bench, pytester):
    blank = encoded(Image.new("L", (40, 20), 250))
    files = {"a.png": blank, "a.txt": "words", "b.png": blank, "b.txt": ""}
    write(pytester.path / "scans", files | {"c.png": encoded(deep(4095, 0)), "c.txt": "words"})
    write(pytester.path, {"m.py": LOOK})
    for _ in range(2):
        output = bench(*RUN).output
        assert "1 image reached the model blank, though the ground truth is not: a." in output
