"""`--ocr-data=hf:OWNER/NAME` through pytest itself, against the stand-in for the hub."""

import io

import hub_standin
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from own_files import book, encoded, simple_page
from PIL import Image

MODEL = "--ocr-model=python:grey:read"
DATA = "--ocr-data=hf:owner/bills"


@pytest.fixture
def hub(monkeypatch, tmp_path, pytester):
    pytester.makepyfile(grey="def read(image, prompt):\n    return str(image.getpixel((0, 0))[0])")
    with hub_standin.serving(monkeypatch, tmp_path) as hub:
        yield hub


def grey(value):
    return encoded(Image.new("L", (4, 4), value))


def shard(*values):
    rows = [{"image": {"bytes": grey(v), "path": f"{v}.png"}, "text": str(v)} for v in values]
    stream = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows), stream, row_group_size=2)
    return stream.getvalue()


def answers(done):
    """The model reads each page's grey, which is also its text."""
    assert (done.ret, [reason[:15] for reason in done.run["reasons"]]) == (0, ["nothing was jud"])
    assert done.run["benchmarks"]["bills"]["aggregate"]["cer"] == 0
    return {name: sample["prediction"] for name, sample in done.samples("bills").items()}


def test_the_test_split_runs_and_then_needs_no_network(bench, hub, workers):
    shards = {"test": shard(1, 2, 3), "train": shard(4), "handwritten": shard(5)}
    files = {f"data/{split}-00000-of-00001.parquet": data for split, data in shards.items()}
    commit = hub.publish("owner/bills", files | {"README.md": b"", ".gitattributes": b""})
    done = bench(MODEL, DATA, workers)
    assert answers(done) == {"1": "1", "2": "2", "3": "3"}
    assert commit in done.run["benchmarks"]["bills"]["signature"]
    assert "split=NAME chooses) 1 split: test." in done.output
    hub.down = True
    assert answers(bench(MODEL, DATA, workers)) == answers(done)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (
            {
                "metadata.csv": b"file_name,text\ntest/a.png,1\ntrain/a.png,2",
                "test/a.png": grey(1),
                "train/a.png": grey(2),
            },
            {"test/a": "1"},
        ),
        (
            {"metadata.csv": b"file_name,text\na.png,1", "a.png": grey(1), "eval/run.py": b""},
            {"a": "1"},
        ),
        (
            {
                "blood_test.png": grey(1),
                "blood_test.txt": b"1",
                "train_ticket.png": grey(2),
                "train_ticket.xml": simple_page("2").encode(),
                "doc.tiff": book("TIFF", 3, 4),
                "doc.txt": b"3\f4",
            },
            {"blood_test": "1", "train_ticket": "2", "doc/1": "3", "doc/2": "4"},
        ),
    ],
    ids=["split-folders", "flat", "pairs"],
)
def test_other_layouts(bench, hub, files, expected):
    hub.publish("owner/bills", files)
    assert answers(bench(MODEL, DATA)) == expected


def test_an_image_that_the_repository_lacks_is_its_samples_error(bench, hub):
    hub.publish("owner/bills", {"m.csv": b"image,text\na.png,1\nb.png,2", "a.png": grey(1)})
    done = bench(MODEL, DATA)
    done.result.assert_outcomes(passed=1, errors=1)
    assert "no such image" in done.samples("bills")["b"]["error"]


def test_an_unknown_data_set_is_a_usage_error(bench, hub, workers):
    done = bench(MODEL, DATA, workers)
    assert (done.ret, done.run) == (4, None)
    assert "owner/bills" in done.output
    assert "Traceback" not in done.output
