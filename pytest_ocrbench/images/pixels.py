"""Turns an image of any mode and orientation into upright 8-bit RGB on which its ink shows."""

from __future__ import annotations

from PIL import ExifTags, Image, ImageStat

from pytest_ocrbench.records import Size

_LEAST_CONTRAST = 24
_DARK, _LIGHT = 100, 200
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def is_blank(image: Image.Image) -> bool:
    ranges = ImageStat.Stat(image).extrema
    return all(high - low < _LEAST_CONTRAST for low, high in ranges)


def upright_size(image: Image.Image) -> Size:
    return (image.height, image.width) if _pending(image) in (5, 6, 7, 8) else image.size


def upright_rgb(image: Image.Image) -> Image.Image:
    """Decode an image that was just opened. Of its metadata, only `dpi` is kept."""
    turn, dpi = _TURNS.get(_pending(image)), image.info.get("dpi")
    if image.mode.startswith(("I", "F")):
        image = _eight_bit(image)
    if turn is not None:
        image = image.transpose(turn)
    if image.has_transparency_data:
        layer = image.convert("RGBA")
        image = Image.new("RGB", layer.size, "black" if _has_light_ink(layer) else "white")
        image.paste(layer, mask=layer)
    else:
        image = image.convert("RGB")
    # A TIFF without a resolution claims 1 dpi, or 0/0.
    dpi = tuple(map(float, dpi or ()))
    image.info = {"dpi": dpi} if dpi and all(each > 1 for each in dpi) else {}
    return image


def _pending(image: Image.Image) -> int:
    """Pillow turns a TIFF by itself, size included."""
    return 1 if image.format == "TIFF" else orientation(image)


def orientation(image: Image.Image) -> int:
    try:
        # PNG's own getexif decodes the pixels, in search of a chunk behind them.
        return int(Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1))
    except (SyntaxError, TypeError, ValueError):  # Viewers show a page with damaged EXIF as it is.
        return 1


def needs_mending(image: Image.Image) -> bool:
    """Tell whether an image that was just opened would be blank if it were taken at its word."""
    if image.mode.startswith(("I", "F")):
        stated, used = _whites(image)
        return stated != used
    return image.has_transparency_data and _has_light_ink(image.convert("RGBA"))


def _has_light_ink(layer: Image.Image) -> bool:
    """Tell whether an RGBA image is mostly clear, with only marks that white would swallow."""
    alpha = layer.getchannel("A")
    counts = alpha.histogram()
    clear = sum(counts[:128])
    if not alpha.getbbox() or 2 * clear < layer.width * layer.height:
        return False
    densest = max(level for level, count in enumerate(counts) if count)
    marks = alpha.point(lambda opacity: 255 * (2 * opacity >= densest))
    ink = ImageStat.Stat(layer.convert("L"), marks)
    darkest, _ = ink.extrema[0]
    return darkest >= _DARK and ink.mean[0] >= _LIGHT


def _whites(image: Image.Image) -> tuple[float, float]:
    """Return the value of white in deep grey: by the file's word, and as it is used."""
    import numpy as np

    peak = float(np.nanmax(np.asarray(image)))
    if image.mode.startswith("I;16"):
        white = 2 ** getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample, (16,))[0] - 1
    else:  # 32-bit and float files state no range.
        white = next((top for top in (1, 255, 65535) if peak <= top), peak)
    # Scanners store 10, 12 or 14 bits in 16 without saying so, and such a page looks black.
    is_dim = white > 255 and 0 < peak < (white + 1) / 4
    return white, 2 ** max(int(peak).bit_length(), 8) - 1 if is_dim else white


def _eight_bit(image: Image.Image) -> Image.Image:
    """Scale deep grey, which Pillow's own conversion would clip to white."""
    import numpy as np

    tags = getattr(image, "tag_v2", {})
    values = np.asarray(image)
    grey = values.astype(np.float32)
    grey *= 255 / _whites(image)[1]
    if tags.get(ExifTags.Base.PhotometricInterpretation) == 0:  # White is zero.
        np.subtract(255, grey, out=grey)
    if (clear := image.info.get("transparency")) is not None:
        grey[values == clear] = 255
    np.nan_to_num(grey, copy=False, nan=255).round(out=grey).clip(0, 255, out=grey)
    return Image.fromarray(grey.astype(np.uint8))
