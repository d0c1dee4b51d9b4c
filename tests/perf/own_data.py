"""The cost of loading own data, against a bare loop over it: python tests/perf/own_data.py"""

import json
import tempfile
import time
from pathlib import Path

from pytest_ocrbench.benchmarks.base import Setup
from pytest_ocrbench.benchmarks.own import OWN

TEXT = "a line of ordinary words " * 8


def manifest(folder, count):
    path = folder / "pages.jsonl"
    rows = ({"image": f"img/{n}.png", "text": TEXT, "kind": f"k{n % 7}"} for n in range(count))
    (folder / "img").mkdir()
    (folder / "img" / "0.png").touch()
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path, lambda: [json.loads(line) for line in path.read_text().splitlines()]


def sibling_folders(folder, count):
    """The hardest pairing: a hundred names, each in every one of many folders."""
    for n in range(count):
        for name in (f"images/{n // 100}/{n % 100}.png", f"labels/{n // 100}/{n % 100}.txt"):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(TEXT)
    return folder, lambda: [path.read_text() for path in folder.rglob("*.txt")]


def seconds(work, *args):
    start = time.process_time()
    work(*args)
    return time.process_time() - start


def main():
    for make, counts in ((manifest, (10_000, 100_000)), (sibling_folders, (2_000, 20_000))):
        for count in counts:
            with tempfile.TemporaryDirectory() as folder:
                path, bare = make(Path(folder), count)
                ours, theirs = seconds(OWN.load, Setup("own", path)), seconds(bare)
            print(f"{make.__name__}, {count:,} pages: {ours:.2f} s, {ours / theirs:.1f} x bare")


if __name__ == "__main__":
    main()
