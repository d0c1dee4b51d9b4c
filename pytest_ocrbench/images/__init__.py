"""The one loader, through which every image reaches every model and report.

Each function is thread-safe and raises InputError.
"""

from pytest_ocrbench.images.loader import (
    image_orientation,
    image_size,
    load_image,
    page_indices,
    pages_in,
)
from pytest_ocrbench.images.sources import image_digest, image_stamp, read_image_bytes, short_digest

__all__ = [
    "image_digest",
    "image_orientation",
    "image_size",
    "image_stamp",
    "load_image",
    "page_indices",
    "pages_in",
    "read_image_bytes",
    "short_digest",
]
