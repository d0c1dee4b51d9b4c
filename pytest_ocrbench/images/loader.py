"""Opens an image or a PDF, picks its page, crops it, shrinks it and degrades it."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import cache, lru_cache, partial
from typing import IO, Any

from PIL import ExifTags, Image, ImageSequence, UnidentifiedImageError

from pytest_ocrbench.errors import InputError
from pytest_ocrbench.images import pixels
from pytest_ocrbench.images.degrading import Movement, degraded
from pytest_ocrbench.images.sources import Stamp, open_source, plain_errors, stamp
from pytest_ocrbench.records import Box, ImageRef, Size

MAX_PIXELS = 300_000_000
"""A broadsheet page of 600 x 750 mm has 251 million at 600 dpi."""
PDF_DPI = 300
PDF_LONGEST_SIDE = 7200
"""Scanners that write one point a pixel give pages two metres high."""

# Pillow would also hand PostScript to Ghostscript.
_FORMATS = ("PNG", "JPEG", "TIFF", "WEBP", "JPEG2000", "BMP", "GIF", "PPM", "AVIF")

_looking_up = threading.Lock()
# PDFium allows one call at a time in a process, even on different documents.
_pdfium = threading.Lock()

# Pillow's own limit is lower, and it can only be set for the whole process.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


def load_image(ref: ImageRef) -> Image.Image:
    """Return the image upright and in RGB, cropped and then shrunk. It is the caller's own."""
    with plain_errors(ref):
        if ref.degradation is not None:
            image_size(ref)  # Refuses a copy that turning would make too large.
            return degraded(load_image(replace(ref, degradation=None)), ref.degradation)
        if ref.crop is None:
            image = _decode(ref)
        else:
            _cropped_size(ref, ref.crop)
            with _looking_up:
                decoding, page = _shared_page(replace(ref, crop=None, max_side=None), stamp(ref))
            with decoding:
                image = page().crop(ref.crop)
        if (size := _shrunk(image.size, ref.max_side)) != image.size:
            image = image.resize(size, Image.Resampling.LANCZOS)
            image.info.pop("dpi", None)
        return image


def image_size(ref: ImageRef) -> Size:
    """Return the size that `load_image` would give, without decoding any pixels."""
    with _page(ref) as page:
        if ref.crop is not None:
            width, height = _cropped_size(ref, ref.crop)
        elif isinstance(page, Image.Image):
            width, height = pixels.upright_size(page)
        else:
            width, height = (math.ceil(side * _pdf_scale(page)) for side in page.get_size())
        size = _shrunk((width, height), ref.max_side)
        if ref.degradation is not None:
            size = _within_the_limit(ref, Movement.of(ref.degradation, size).after)
        return size


def image_orientation(ref: ImageRef) -> int:
    """Return the EXIF orientation that `load_image` applies; 1 is none."""
    with _page(ref) as page:
        return pixels.orientation(page) if isinstance(page, Image.Image) else 1


def is_mended(ref: ImageRef) -> bool:
    """Tell whether `load_image` keeps this image from being blank."""
    with _page(ref) as page:
        return isinstance(page, Image.Image) and pixels.needs_mending(page)


def page_indices(ref: ImageRef) -> list[int]:
    """List the values of `ImageRef.page` that are pages, which a TIFF's thumbnails are not."""
    with _document(ref) as document:
        return _indices(document)


def pages_in(ref: ImageRef) -> list[ImageRef]:
    """List a whole document's pages. Any other image is its one page, and so is a damaged file."""
    with suppress(InputError):
        if ref.all_pages and len(indices := page_indices(ref)) > 1:
            return [replace(ref, page=index, all_pages=False) for index in indices]
    return [ref]


def _decode(ref: ImageRef) -> Image.Image:
    with _page(ref) as page:
        if isinstance(page, Image.Image):
            return pixels.upright_rgb(page)
        with closing(page.render(scale=_pdf_scale(page))) as bitmap:
            image: Image.Image = bitmap.to_pil().convert("RGB")
        image.info["dpi"] = (round(72 * _pdf_scale(page), 3),) * 2
        return image


def _pdf_scale(page: Any) -> float:
    # A hair less, or rounding up would make 11 inches 3,301 pixels.
    return float(min(PDF_DPI / 72, PDF_LONGEST_SIDE / max(page.get_size())) * (1 - 1e-9))


@lru_cache(maxsize=4)
def _shared_page(ref: ImageRef, when: Stamp) -> tuple[threading.Lock, Callable[[], Image.Image]]:
    """Under its lock, a page is decoded once for a run of crops, however many threads want it."""
    return threading.Lock(), cache(partial(_decode, ref))


@contextmanager
def _page(ref: ImageRef) -> Iterator[Any]:
    """Yield Pillow's image, turned to the page but not decoded, or PDFium's page."""
    with _document(ref) as document:
        indices = _indices(document) if ref.page is None else [ref.page]
        if len(indices) != 1:
            raise InputError(
                f"{ref}: the file has {len(indices)} pages, but one is needed here. End each "
                'page of its text with a form feed, or give a manifest a "page" column.'
            )
        no_such_page = InputError(f"{ref}: the file has no such page. Pages count from 1.")
        if isinstance(document, Image.Image):
            try:
                document.seek(indices[0])
            except EOFError:
                raise no_such_page from None
            _within_the_limit(ref, document.size)
            yield document
        elif 0 <= indices[0] < len(document):
            with closing(document[indices[0]]) as page:
                yield page
        else:
            raise no_such_page


@contextmanager
def _document(ref: ImageRef) -> Iterator[Any]:
    with plain_errors(ref), open_source(ref) as stream:
        if (image := _open_image(stream, ref)) is not None:
            with image:
                yield image
            return
        import pypdfium2

        with _pdfium, closing(pypdfium2.PdfDocument(stream)) as pdf:
            pdf.init_forms()
            yield pdf


def _open_image(stream: IO[bytes], ref: ImageRef) -> Image.Image | None:
    """Return None for a PDF."""
    Image.init()
    formats = [name for name in _FORMATS if name in Image.OPEN]
    try:
        return Image.open(stream, formats=formats)
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise _too_large(ref) from None
    except UnidentifiedImageError:
        stream.seek(0)
    if b"%PDF-" in stream.read(1024):
        return None
    raise InputError(
        f"{ref}: the file is damaged, or is not a PDF or an image in one of the formats "
        f"{', '.join(formats)}. Convert or replace it."
    )


def _indices(document: Any) -> list[int]:
    if not isinstance(document, Image.Image):
        return list(range(len(document)))
    if document.format != "TIFF" or not getattr(document, "is_animated", False):
        return [0]
    thumbnail_or_mask = 0b101
    return [
        index
        for index, frame in enumerate(ImageSequence.Iterator(document))
        if not getattr(frame, "tag_v2", {}).get(ExifTags.Base.NewSubfileType, 0) & thumbnail_or_mask
    ] or [0]


def _within_the_limit(ref: ImageRef, size: Size) -> Size:
    if size[0] * size[1] > MAX_PIXELS:
        raise _too_large(ref)
    return size


def _too_large(ref: ImageRef) -> InputError:
    return InputError(
        f"{ref}: the image is over the limit of {MAX_PIXELS // 10**6} million pixels. "
        "Scale it down or cut it up."
    )


def _cropped_size(ref: ImageRef, crop: Box) -> Size:
    left, top, right, bottom = map(round, crop)  # As Pillow's crop rounds.
    if right <= left or bottom <= top:
        raise InputError(f"{ref}: the box holds no pixel. Mend it in the ground truth.")
    return _within_the_limit(ref, (right - left, bottom - top))


def _shrunk(size: Size, max_side: int | None) -> Size:
    if max_side is None or max(size) <= max_side:
        return size
    scale = max_side / max(size)
    return max(1, int(size[0] * scale)), max(1, int(size[1] * scale))
