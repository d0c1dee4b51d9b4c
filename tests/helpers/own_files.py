"""Small files of each format, and shorthands for reading them."""

import io
import json

from PIL import Image

from pytest_ocrbench.benchmarks.base import Setup
from pytest_ocrbench.benchmarks.own import OWN
from pytest_ocrbench.datasets.own import read_own
from pytest_ocrbench.options import Options


def encoded(image, kind="PNG", **how):
    stream = io.BytesIO()
    image.save(stream, kind, **how)
    return stream.getvalue()


def book(kind, *greys, size=(40, 20)):
    """A PDF or TIFF whose pages are told apart by their grey."""
    first, *rest = (Image.new("L", size, grey) for grey in greys)
    return encoded(first, kind, save_all=True, append_images=rest)


PNG = encoded(Image.new("L", (200, 100), 255))


def write(folder, files):
    """`files` maps names to text, bytes, or a list of JSON Lines rows."""
    for name, content in files.items():
        if isinstance(content, list):
            content = "".join(json.dumps(row) + "\n" for row in content)
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def read(path, **options):
    return read_own(path, Options(options))


def replayed(path, **options):
    """Read a manifest without its images, as a run with stored answers may."""
    return read_own(path, Options(options), replay=path.with_name("answers.jsonl"))


def texts(path, **options):
    return {page.id: page.text for page in read(path, **options).pages}


def lost(dataset):
    """Return the names in each of its gaps."""
    return [gap.rpartition(": ")[2] for gap in dataset.gaps]


def load(path, **options):
    return OWN.load(Setup("own", path, Options(options)))


def equiv(text):
    return f"<TextEquiv><Unicode>{text}</Unicode></TextEquiv>" if text is not None else ""


def line(text, y=0, x=10, more="", inside=""):
    points = f"{x},{y} {x + 50},{y} {x + 50},{y + 10} {x},{y + 10}"
    return f'<TextLine {more}><Coords points="{points}"/>{inside}{equiv(text)}</TextLine>'


def region(name, inside="", text=None, more="", tag="TextRegion"):
    coords = '<Coords points="5,0 190,0 190,95 5,95"/>'
    return f'<{tag} id="{name}" {more}>{coords}{inside}{equiv(text)}</{tag}>'


def page_xml(body, image="scan.png", size=(200, 100), year="2019-07-15"):
    return (
        '<?xml version="1.0" encoding="UTF-8"?>\n'
        f'<PcGts xmlns="http://schema.primaresearch.org/PAGE/gts/pagecontent/{year}">'
        f'<Page imageFilename="{image}" imageWidth="{size[0]}" imageHeight="{size[1]}">'
        f"{body}</Page></PcGts>"
    )


def simple_page(text, **how):
    return page_xml(region("r", line(text)), **how)


def alto_xml(*pages, unit="pixel", size='WIDTH="200" HEIGHT="100"', version=4, head=""):
    space = f' xmlns="http://www.loc.gov/standards/alto/ns-v{version}#"' if version > 1 else ""
    layout = "".join(f"<Page {size}><PrintSpace>{page}</PrintSpace></Page>" for page in pages)
    return (
        f"<alto{space}><Description><MeasurementUnit>{unit}</MeasurementUnit></Description>"
        f"{head}<Layout>{layout}</Layout></alto>"
    )


def alto_block(*lines, name="b"):
    rows = "".join(
        f'<TextLine HPOS="10" VPOS="{20 * row}" WIDTH="50" HEIGHT="10">{inside}</TextLine>'
        for row, inside in enumerate(lines)
    )
    return f'<TextBlock ID="{name}">{rows}</TextBlock>'


def hocr(*pages, images=("scan.png",)):
    body = "".join(
        f"<div class='ocr_page' title='image \"{image}\"; bbox 0 0 200 100'>{page}</div>"
        for page, image in zip(pages, images, strict=True)
    )
    return f"<html><head><title>no text</title></head><body>{body}</body></html>"


def hocr_line(inside, y=0, kind="ocr_line"):
    return f"<span class='{kind}' title='bbox 10 {y} 60 {y + 10}; baseline 0 0'>{inside}</span>"
