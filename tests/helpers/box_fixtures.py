"""Small data sets in the layouts of GutenOCR, TABMEpp, Fox and OmniDocBench."""

import csv
import io
import json
import tarfile
import zipfile

from PIL import Image
from runs import aggregate_of

from pytest_ocrbench.benchmarks import named_benchmarks, open_benchmark
from pytest_ocrbench.benchmarks.base import Setup
from pytest_ocrbench.options import Options
from pytest_ocrbench.records import Prediction, Result
from pytest_ocrbench.scoring import scorer_for, scorers

SIZE = (612, 792)
LINES = [
    {"text": "MEMORANDUM", "box": [240, 60, 372, 78]},
    {"text": "To: Plant managers", "box": [72, 510, 180, 522]},
    {"text": "From: R. Okafor", "box": [72, 628, 166, 640]},
    {"text": "memorandum", "box": [72, 700, 160, 712]},
    {"text": "7", "box": [300, 760, 308, 772]},
]
PARAGRAPHS = [{"text": "To: Plant managers From: R. Okafor", "box": [72, 510, 180, 640]}]


def load(name, data=None, replay=None, seed=0, gated=(), **options):
    setup = Setup(name, data, Options(options), seed, replay, frozenset(gated), scorers=scorers())
    return open_benchmark(named_benchmarks()[name], setup)


def aggregates(benchmark, answer=None):
    """Score the benchmark's stored answers, or those of a function, and aggregate them."""
    results = []
    for sample in benchmark.samples:
        prediction = Prediction(answer(sample)) if answer else benchmark.answers[sample.id]
        protocol = scorer_for(sample, prediction)
        measured = protocol.measure(protocol.prepare(prediction.text, sample.gold))
        results.append(Result(sample, prediction, measured.scores, measured.counts))
    return {metric.name: aggregate_of(metric, results) for metric in benchmark.metrics}, results


def the_gold(sample):
    return sample.gold if isinstance(sample.gold, str) else json.dumps(sample.gold)


def picture(size=SIZE, kind="PNG"):
    stream = io.BytesIO()
    Image.new("RGB", size, "white").save(stream, kind)
    return stream.getvalue()


def pair(stem, size=SIZE, **text):
    record = {"text": text or {"lines": LINES}, "image": {"width": size[0], "height": size[1]}}
    return {f"{stem}.json": json.dumps(record).encode(), f"{stem}.png": picture(size)}


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def write_shard(path, files):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w:gz" if path.name.endswith("gz") else "w") as shard:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            shard.addfile(member, io.BytesIO(content))
    return path


def write_csv(path, rows, **dialect):
    with path.open("w", newline="", encoding="utf-8") as stream:
        csv.writer(stream, **dialect).writerows(rows)
    return path


def tabme_parquet(pages):
    import pyarrow as pa
    import pyarrow.parquet as pq

    corners = {"X1": 0.1, "X2": 0.5, "X3": 0.51, "X4": 0.11, "Y1": 0.2, "Y2": 0.21, "Y3": 0.25}
    ocr = json.dumps({"lines_data": [{"Word": "Dear Sir", "Y4": 0.24, **corners}]})
    rows = [
        {"doc_id": "ffbb", "pg_id": page, "ocr": ocr, "img": picture(kind="JPEG")}
        for page in range(pages)
    ]
    stream = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows), stream, row_group_size=2)
    return stream.getvalue()


FOX_QUESTIONS = {
    "page": ("OCR this image: ", "The whole page, all of it"),
    "box": ("Give the OCR results of the box [100,200, 999,1200]", "Inside the box"),
    "line": ("OCR the line [57, 333]", "Along one line"),
    "onbox": ("OCR red box", "Framed in red"),
}


def fox_files():
    files = {}
    for language in ("en", "cn"):
        for folder in ("pdf_png", "pdf_png_onbox"):
            files[f"{language}_{folder}/{language}_1.png"] = picture((1275, 1650))
        for word, (prompt, gold) in FOX_QUESTIONS.items():
            turns = [{"value": f"<image>\n{prompt}"}, {"value": gold}]
            records = [{"image": f"{language}_1.png", "conversations": turns}] * 2
            files[f"{language}_{word}_ocr.json"] = json.dumps(records).encode()
    return {f"focus_benchmark_test/{name}": content for name, content in files.items()}


def zipped(files):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return stream.getvalue()


def poly(x1, y1, x2, y2):
    return [x1, y1, x2, y1, x2, y2, x1, y2]


def omni_page(name="a.pdf_1.png", language="english", text_pred=None, formula_pred=None):
    def span(top, category="text_span", **more):
        return {"category_type": category, "poly": poly(50.5, top, 300, top + 20), **more}

    text = {
        "category_type": "text_block",
        "poly": poly(50, 100, 300, 160),
        "text": "Hello, world",
        "attribute": {"text_background": "white", "text_language": "text_english"},
        "line_with_spans": [span(100), span(120, "equation_inline"), span(140, ignore=True)],
    }
    merged = {
        "category_type": "text_block",
        "poly": poly(50, 200, 300, 220),
        "text": "12",
        "attribute": {"text_language": "text_simplified_chinese"},
        "merge_list": [{"line_with_spans": [span(200)]}],
    }
    formula = {"category_type": "equation_isolated", "poly": poly(50, 300, 200, 340)}
    formula["latex"] = "$$\na+b=c\n$$"
    ignored = span(400, "abandon", ignore=True, line_with_spans=[span(400)])
    for block, pred in ((text, text_pred), (merged, text_pred and "12"), (formula, formula_pred)):
        if pred is not None:
            block["pred"] = pred
    attributes = {"language": language, "data_source": "book", "layout": "single_column"}
    return {
        "page_info": {
            "image_path": name,
            "width": 792,
            "height": 612,
            "page_attribute": attributes,
        },
        "layout_dets": [text, merged, formula, ignored],
    }


def omni_files():
    pages = [omni_page(), omni_page("b.png", "en"), omni_page("c.png", "simplified_chinese")]
    images = {f"images/{page['page_info']['image_path']}": picture() for page in pages}
    return {"OmniDocBench.json": json.dumps(pages).encode(), **images}
