"""Small data sets in the layouts of CHURRO-DS and SARD."""

import base64
import csv
import io
from xml.sax.saxutils import escape

import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

SARD_COLUMNS = ("image_name", "chunk", "font_name", "image_base64")


def png(image=None):
    stream = io.BytesIO()
    (image or Image.new("L", (30, 20), 255)).save(stream, "PNG")
    return stream.getvalue()


def historical(text):
    lines = "".join(f"<Line>{escape(line)}</Line>" for line in text.splitlines())
    return (
        '<HistoricalDocument xmlns="http://example.com/historicaldocument">'
        f"<Page><Body><Paragraph>{lines}</Paragraph></Body></Page></HistoricalDocument>"
    )


def churro_row(name, text="Some words", language="English", kind="print", image=None):
    return {
        "image": {"bytes": image or png(), "path": None},
        "example_id": name,
        "cleaned_transcription": historical(text),
        "main_language": language,
        "document_type": kind,
        "main_script": "Arabic" if language == "Arabic" else "Latin",
        "dataset_id": "letters",
    }


def write_parquet(path, rows, group=2, rename=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    renamed = [{(rename or {}).get(key, key): value for key, value in row.items()} for row in rows]
    pq.write_table(pa.Table.from_pylist(renamed), path, row_group_size=group)
    return path


def sard_row(font, number, text=None, image=None):
    name = f"dataset_Alukah_Arabic_font_{font.replace(' ', '_')}_article_{number}_part_1.png"
    gold = f'صفحة, "رقم" {number}' if text is None else text
    return [name, gold, font, base64.b64encode(image or png()).decode()]


def write_csv(path, rows, header=SARD_COLUMNS, **dialect):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", newline="") as stream:
        csv.writer(stream, **dialect).writerows([header, *rows])
    return path


def files_in(folder):
    return {p.relative_to(folder).as_posix(): p for p in folder.rglob("*") if p.is_file()}
