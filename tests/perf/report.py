"""Size and opening time of a report of 10,000 pages with a baseline, and the cost of the causes.

python tests/perf/report.py [SAMPLES]
"""

import random
import shutil
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image, ImageChops, ImageDraw, ImageFont

sys.path.insert(0, str(Path(__file__).parents[1] / "helpers"))

from triage_runs import benchmark_of, chromium, run_of
from triage_texts import misread, page

from pytest_ocrbench.diagnosis.causes import diagnose
from pytest_ocrbench.records import ImageRef, Prediction, Sample
from pytest_ocrbench.report.html import write_report
from pytest_ocrbench.scoring import score
from pytest_ocrbench.scoring.edits import char_edits

THRESHOLDS = '[scans.sample]\ncer = { max = 0.1 }\n[scans.by.shelf."*"]\ncer = { max = 0.1 }'


def cpu_ms(call, times):
    start = time.process_time()
    for _ in range(times):
        char_edits.cache_clear()
        call()
    return (time.process_time() - start) / times * 1000


def measure_causes():
    gold = page(2000)
    for name, answer, times in [
        ("exact", gold, 500),
        ("2% misread", misread(gold, 0.02), 500),
        ("20% misread", misread(gold, 0.2), 50),
        ("loop of 10,000", gold[:500] + " and so on" * 1000, 20),
        ("loop of 100,000", gold[:500] + " and so on" * 10_000, 5),
    ]:
        causes = cpu_ms(lambda answer=answer: diagnose(gold, answer, False), times)
        scoring = cpu_ms(lambda answer=answer: score("text", answer, gold), times)
        print(f"causes, {name}: {causes:.3f} ms, {causes / scoring:.2f} times the scoring")


def scan(path):
    """A full page of print on grainy paper, at 200 dpi."""
    image = Image.new("L", (1700, 2200), 225)
    lines = "\n".join(page(95, seed) for seed in range(45))
    ImageDraw.Draw(image).text((120, 120), lines, 30, ImageFont.load_default(32), spacing=13)
    ImageChops.add(image, Image.effect_noise(image.size, 6), offset=-128).save(path, quality=85)


def large_run(count, folder):
    scan(folder / "scan.jpg")
    draw = random.Random(0)
    vocabulary = ["".join(draw.choices("etaoinshrdlucmfw", k=2 + n % 8)) for n in range(5000)]
    rows = []
    for n in range(count):
        words = draw.choices(vocabulary, k=308)
        gold = "\n".join(" ".join(words[at : at + 11]) for at in range(0, 308, 11))
        # Each crop is another image to the report.
        image = ImageRef(str(folder / "scan.jpg"), crop=(n % 100, n // 100 % 100, 1700, 2200))
        answer = misread(gold, 0.02, n)
        if n % 100 == 0:
            answer = Prediction(answer[:700] + " and so on" * 1500, finish_reason="length")
        sample = Sample(f"volume-{n // 100}/page-{n}", image, gold, {"shelf": f"s{n % 20}"})
        rows.append((sample, answer, misread(gold, 0.02, -n - 1)))
    return run_of(benchmark_of("scans", rows), thresholds=THRESHOLDS)


def measure_report(count, folder):
    run, path = large_run(count, folder), folder / "report.html"
    writing = cpu_ms(lambda: write_report(run, path), 1) / 1000
    print(f"writing {count:,} samples: {writing:.0f} s of CPU")
    print(f"size: {path.stat().st_size / 1e6:.1f} MB")
    (folder / "blank.html").write_text("<p>blank")
    with chromium(shutil.which("chromium")) as browser:
        tab, session = browser.new_page(), browser.new_browser_cdp_session()
        tab.goto((folder / "blank.html").as_uri())

        def browser_cpu():
            processes = session.send("SystemInfo.getProcessInfo")["processInfo"]
            return sum(process["cpuTime"] for process in processes)

        def measure(what, action, selector):
            clock, cpu = time.perf_counter(), browser_cpu()
            action()
            tab.wait_for_selector(selector)
            clock, cpu = time.perf_counter() - clock, browser_cpu() - cpu
            print(f"{what}: {clock:.2f} s, {cpu:.2f} s of the browser's CPU")

        measure("opening, until the list is there", lambda: tab.goto(path.as_uri()), "#list a")
        measure("opening a sample", lambda: tab.click("#list a"), "#texts .line")
        tab.keyboard.press("Escape")
        found = f"#count:text-matches('^{len(range(0, count, 100)):,} of')"
        measure("first search", lambda: tab.fill("[name=search]", "and so on"), found)
        print(*tab.locator("#left-out li").all_inner_texts(), sep="\n")


if __name__ == "__main__":
    measure_causes()
    with tempfile.TemporaryDirectory() as scratch:
        measure_report(int(sys.argv[1]) if sys.argv[1:] else 10_000, Path(scratch))
