"""Peak memory and time of `ocrbench rank` and `ocrbench report` on many large runs.

python tests/perf/many_runs.py [RUNS [PAGES]]
"""

import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "helpers"))

from triage_runs import benchmark_of, chromium, run_of, scored

from pytest_ocrbench.diagnosis.swaps import swaps
from pytest_ocrbench.records import ModelInfo, Sample
from pytest_ocrbench.stored.run_file import write_run

ARABIC = "ابتثجحخدذرزسشصضطظعغفقكلمنهوي"
THRESHOLDS = '[scans.regression]\ncer = { tolerance = 0.01, by = ["shelf"] }'


def samples(count):
    """Pages of 2,000 Arabic characters, which take twice the memory of Latin ones."""
    draw = random.Random(0)
    vocabulary = ["".join(draw.choices(ARABIC, k=2 + n % 8)) for n in range(5000)]
    golds = (" ".join(draw.choices(vocabulary, k=308)) for _ in range(count))
    return [Sample(f"p{n}", None, gold, {"shelf": f"s{n % 20}"}) for n, gold in enumerate(golds)]


def misread(gold, draw):
    """Every run misreads 2% of the letters, and other ones, so that no two answers are alike."""
    letters = list(gold)
    for place in draw.sample(range(len(letters)), len(letters) // 50):
        letters[place] = draw.choice(ARABIC)
    return "".join(letters)


def write_runs(count, pages, folder):
    draw, earlier = random.Random(1), {}
    for week in range(count):
        benchmark = benchmark_of("scans", [(page, misread(page.gold, draw)) for page in pages])
        run = run_of(replace(benchmark, baseline=earlier), thresholds=THRESHOLDS)
        model = ModelInfo("weekly", f"{week:016}", label=f"week-{week}")
        write_run(replace(run, model=model), folder / f"{week:02}.json")
        earlier = {result.sample.id: result for result in benchmark.results}


def measure(*words):
    command = subprocess.Popen(["ocrbench", *map(str, words)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(command.pid, 0)
    assert status == 0
    cpu = usage.ru_utime + usage.ru_stime
    print(f"{words[0]}: {usage.ru_maxrss / 2**20:.2f} GB at most, {cpu:.0f} s of CPU")


def measure_page(path):
    print(f"size: {path.stat().st_size / 1e6:.0f} MB")
    with chromium(shutil.which("chromium")) as browser:
        tab, start = browser.new_page(), time.perf_counter()
        tab.goto(path.as_uri(), timeout=300_000)
        tab.wait_for_selector("#list a")
        opened = time.perf_counter()
        tab.click("#list a")
        tab.wait_for_selector("#texts .line")
        print(f"opening: {opened - start:.1f} s; a sample: {time.perf_counter() - opened:.1f} s")
        print(*tab.locator("#left-out li").all_inner_texts(), sep="\n")


def measure_swaps(pages):
    """The worst case: every label is on the next page."""
    draw, seconds = random.Random(2), []
    for some in (pages[: len(pages) // 10], pages):
        answers = [misread(page.gold, draw) for page in [*some[1:], some[0]]]
        start = time.process_time()
        results = list(map(scored, some, answers))
        scoring = time.process_time() - start
        found = swaps(results)
        seconds.append(time.process_time() - start - scoring)
    print(
        f"swaps: {len(found):,} of {len(pages):,} found in {seconds[1]:.1f} s, "
        f"{seconds[1] / scoring:.2f} times their scoring and {seconds[1] / seconds[0]:.0f} times "
        "the time for a tenth"
    )


if __name__ == "__main__":
    runs, size = map(int, [*sys.argv[1:], *["20", "10000"][len(sys.argv) - 1 :]])
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if os.fork() == 0:  # A command's peak would count the memory of the process that starts it.
            write_runs(runs, samples(size), folder)
            os._exit(0)
        os.wait()
        files = sorted(folder.glob("*.json"))
        print(f"run files: {sum(file.stat().st_size for file in files) / 1e9:.1f} GB")
        measure("rank", *files)
        measure("report", *files, "-o", folder / "report.html")
        measure_page(folder / "report.html")
    measure_swaps(samples(size))
