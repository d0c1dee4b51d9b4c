import base64
import io
import struct
import subprocess
import sys
import tarfile
import time
import zipfile
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from own_files import PNG, book, encoded, write
from PIL import Image, ImageOps, TiffImagePlugin

from pytest_ocrbench.errors import InputError
from pytest_ocrbench.images import (
    image_digest,
    image_size,
    load_image,
    loader,
    page_indices,
    read_image_bytes,
    sources,
)
from pytest_ocrbench.records import ImageRef

NOISE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (20, 30, 3), dtype=np.uint8))


def held(data, **how):
    return ImageRef("label", data=data, **how)


def grey_of(ref):
    return load_image(ref).getpixel((5, 5))[0]


def test_every_kind_of_source_gives_the_same_image_and_digest(tmp_path):
    data = encoded(NOISE)
    text = base64.b64encode(data)
    write(tmp_path, {"a.png": data, "blob": b"xyz" + data + b"!", "tsv": b"1\t" + text + b"\t"})
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("../in/a.png", data)
    with tarfile.open(tmp_path / "a.tgz", "w:gz") as archive:
        archive.add(tmp_path / "a.png", "in/a.png")
    columns = {
        "raw": [PNG, PNG, PNG, data],
        "hub": [None, None, {"bytes": None, "path": "a.png"}, {"bytes": data, "path": None}],
    }
    pq.write_table(pa.table(columns), tmp_path / "a.parquet", row_group_size=2)
    refs = [
        ImageRef(str(tmp_path / "a.png")),
        ImageRef(str(tmp_path / "a.zip"), member="../in/a.png"),
        ImageRef(str(tmp_path / "a.tgz"), member="in/a.png"),
        ImageRef(str(tmp_path / "blob"), span=(3, len(data))),
        ImageRef(str(tmp_path / "tsv"), span=(2, len(text)), base64=True),
        ImageRef(str(tmp_path / "a.parquet"), cell=("raw", 1, 1)),
        ImageRef(str(tmp_path / "a.parquet"), cell=("hub", 1, 0)),
        ImageRef(str(tmp_path / "a.parquet"), cell=("hub", 1, 1)),
        held(data),
    ]
    with ThreadPoolExecutor(4) as pool:
        assert {image.tobytes() for image in pool.map(load_image, refs * 8)} == {NOISE.tobytes()}
    assert set(map(read_image_bytes, refs)) == {data}
    assert set(map(image_size, refs)) == {(30, 20)}
    assert len(set(map(image_digest, refs))) == 1
    for ref, message in [
        (ImageRef(str(tmp_path / "a.zip"), member="b.png"), "no such member"),
        (ImageRef(str(tmp_path / "blob"), span=(3, 10**6)), "ends before"),
        (ImageRef(str(tmp_path / "a.parquet"), cell=("hub", 0, 0)), "holds no image"),
        (ImageRef(str(tmp_path / "a.parquet"), cell=("raw", 0, 2)), "no such row"),
        (ImageRef(str(tmp_path / "b.png")), "no such image"),
        (ImageRef(str(tmp_path)), "not a file"),
    ]:
        for function in (load_image, image_size, image_digest, read_image_bytes):
            with pytest.raises(InputError, match=message):
                function(ref)


def test_a_large_row_group_is_read_through_a_window_in_any_order(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "_PARQUET_WINDOW", 300)
    cells = [encoded(Image.new("L", (8, 8), grey)) for grey in range(30)]
    pq.write_table(pa.table({"image": cells}), tmp_path / "a.parquet")
    order = [0, 1, 29, 3, 17, 16, 18]
    refs = [ImageRef(str(tmp_path / "a.parquet"), cell=("image", 0, row)) for row in order]
    assert list(map(grey_of, refs)) == order


def test_a_rewritten_file_is_read_again(tmp_path):
    ref = ImageRef(str(tmp_path / "a.png"), crop=(0, 0, 9, 9))
    seen = []
    for grey, size in ((10, 10), (200, 90)):
        Image.new("L", (size, size), grey).save(ref.path)
        seen.append((grey_of(ref), image_digest(ref)))
    assert [grey for grey, _ in seen] == [10, 200]
    assert seen[0][1] != seen[1][1]


def test_the_digest_covers_what_is_cut_from_the_file():
    cuts = [{}, {"page": 1}, {"crop": (0, 0, 5, 5)}, {"max_side": 9}]
    assert len({image_digest(held(PNG, **cut)) for cut in cuts}) == 4


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "TIFF", "WEBP"])
@pytest.mark.parametrize("turn", range(1, 9))
def test_exif_rotation_is_applied_once(kind, turn):
    exif = Image.Exif()
    exif[0x0112] = turn
    data = encoded(NOISE, kind, exif=exif)
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    image = load_image(held(data))
    assert image.size == image_size(held(data)) == ((20, 30) if turn > 4 else (30, 20))
    assert image.tobytes() == expected.tobytes()
    assert ImageOps.exif_transpose(image).tobytes() == image.tobytes()


def _palette():
    image = Image.new("P", (8, 8), 1)
    image.putpalette([0, 0, 0, 10, 20, 30])
    return image


@pytest.mark.parametrize(
    ("image", "kind", "how", "expected"),
    [
        (Image.new("I;16", (8, 8), 0x8080), "PNG", {}, (128,) * 3),
        (Image.new("I;16", (8, 8), 0x4040), "TIFF", {}, (64,) * 3),
        (Image.new("I;16", (8, 8), 0x4040), "PPM", {}, (64,) * 3),
        (Image.new("I;16", (8, 8), 7), "PNG", {"transparency": 7}, (255,) * 3),
        (Image.new("F", (8, 8), 0.2), "TIFF", {}, (51,) * 3),
        (Image.new("RGBA", (8, 8), (0, 0, 0, 0)), "PNG", {}, (255,) * 3),
        (Image.new("LA", (8, 8), (0, 128)), "PNG", {}, (127,) * 3),
        (Image.new("CMYK", (8, 8), (255, 0, 0, 0)), "TIFF", {}, (0, 255, 255)),
        (Image.new("CMYK", (8, 8), (0, 0, 0, 255)), "JPEG", {}, (0, 0, 0)),
        (Image.new("1", (8, 8), 1), "TIFF", {"compression": "group4"}, (255,) * 3),
        (_palette(), "PNG", {}, (10, 20, 30)),
        (_palette(), "PNG", {"transparency": 1}, (255,) * 3),
    ],
)
def test_every_mode_becomes_rgb_on_white(image, kind, how, expected):
    loaded = load_image(held(encoded(image, kind, **how)))
    assert (loaded.mode, loaded.getpixel((3, 3))) == ("RGB", expected)


def test_the_resolution_is_kept_unless_the_image_shrinks():
    data = encoded(NOISE, "TIFF", dpi=(600, 600))
    assert load_image(held(data)).info == {"dpi": (600, 600)}
    unknown = TiffImagePlugin.IFDRational(0, 0)
    for across in (300, unknown):
        data = encoded(NOISE, "TIFF", x_resolution=across, y_resolution=unknown)
        assert load_image(held(data)).info == {}
    assert load_image(held(data, max_side=10)).info == {}


def test_crop_comes_before_shrinking_and_leaves_the_page_alone():
    box = (0.5, 1.5, 25.6, 12.4)
    ref = held(encoded(NOISE), crop=box, max_side=10)
    expected = NOISE.crop(box).resize((10, 3), Image.Resampling.LANCZOS)
    load_image(held(ref.data, crop=(0, 0, 30, 20))).paste("red", (0, 0, 30, 20))
    assert load_image(ref).tobytes() == expected.tobytes()
    assert image_size(ref) == (10, 3)
    assert load_image(held(ref.data, max_side=2500)).size == (30, 20)
    with pytest.raises(InputError, match="holds no pixel"):
        load_image(held(ref.data, crop=(5, 5, 5.2, 9)))


@pytest.mark.parametrize("kind", ["PDF", "TIFF"])
def test_pages_are_picked_from_many_threads_and_never_guessed(kind):
    data = book(kind, 0, 100, 200, size=(72, 36))
    refs = [held(data, page=page) for page in range(3)] * 6
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(grey_of, refs)) == pytest.approx([0, 100, 200] * 6, abs=2)
    size = (300, 150) if kind == "PDF" else (72, 36)
    assert load_image(refs[1]).size == image_size(refs[1]) == size
    assert page_indices(held(data)) == [0, 1, 2]
    with pytest.raises(InputError, match="has 3 pages"):
        load_image(held(data))
    with pytest.raises(InputError, match="no such page"):
        load_image(held(data, page=3))


def test_a_thumbnail_in_a_tiff_is_no_page():
    stream = io.BytesIO()
    with TiffImagePlugin.AppendingTiffWriter(stream) as writer:
        for size, reduced in ((8, 1), (64, 0)):
            Image.new("L", (size, size)).save(writer, "TIFF", tiffinfo={254: reduced})
            writer.newFrame()
    assert load_image(held(stream.getvalue())).size == (64, 64)


def test_a_huge_pdf_page_is_rendered_smaller():
    assert image_size(held(book("PDF", 0, size=(14400, 2)))) == (7200, 1)


def _claiming(width, height):
    header = b"IHDR" + struct.pack(">II", width, height) + PNG[24:29]
    return PNG[:12] + header + struct.pack(">I", zlib.crc32(header)) + PNG[33:]


@pytest.mark.filterwarnings("error")
def test_the_pixel_limit_lets_a_newspaper_page_pass():
    assert image_size(held(_claiming(14173, 17717))) == (14173, 17717)


@pytest.mark.skipif(sys.platform != "linux", reason="memory is capped through RLIMIT_AS")
def test_oversized_images_are_refused_within_a_cap_on_memory_and_time(tmp_path):
    write(tmp_path, {"a.png": _claiming(20000, 20000), "b.png": _claiming(10**6, 10**6)})
    with (tmp_path / "c.png").open("wb") as sparse:
        sparse.truncate(3 << 30)
    script = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (400 << 20, 400 << 20))
resource.setrlimit(resource.RLIMIT_CPU, (10, 10))
from pytest_ocrbench import ImageRef, OcrbenchError, images
for path in sys.argv[1:]:
    try:
        images.load_image(ImageRef(path))
    except OcrbenchError as error:
        print(error)
"""
    command = [sys.executable, "-c", script, *sorted(tmp_path.iterdir())]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert output.count("over the limit of 300 million pixels") == 2
    assert "3,072 MB is over the limit of 2,048 MB" in output


@pytest.mark.parametrize(
    "data", [b"", b"text", encoded(NOISE)[:900], encoded(NOISE, "EPS"), b"%PDF-1.4 no more"]
)
def test_a_damaged_image_is_named(data):
    with pytest.raises(InputError, match=r"^label: "):
        load_image(held(data))


@pytest.mark.filterwarnings("ignore")
@given(st.sampled_from(["PNG", "JPEG", "GIF", "PDF"]), st.integers(0, 2000), st.binary(max_size=4))
def test_any_bytes_give_an_image_of_the_promised_size_or_our_error(kind, at, patch):
    data = encoded(NOISE, kind)
    at %= len(data)
    ref = held(data[:at] + patch + data[at + len(patch) :])
    try:
        size = image_size(ref)
        if size[0] * size[1] > 10**7:
            return
        image = load_image(ref)
    except InputError:
        return
    assert (image.mode, image.size) == ("RGB", size)


def test_a_page_is_decoded_once_for_crops_from_many_threads(monkeypatch):
    decoded, decode = [], loader._decode

    def slow(ref):
        decoded.append(ref)
        time.sleep(0.02)  # The other threads arrive meanwhile.
        return decode(ref)

    monkeypatch.setattr(loader, "_decode", slow)
    pages = [encoded(Image.new("L", (20, 20), grey)) for grey in range(31, 37)]
    refs = [held(page, crop=(0, 0, side, side)) for page in pages for side in range(6, 16)]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(grey_of, refs)) == [grey for grey in range(31, 37) for _ in range(10)]
    assert len(decoded) == len(pages)
