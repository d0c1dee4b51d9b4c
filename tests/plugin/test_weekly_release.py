"""The README's commands, with Tesseract on real Arabic, Fraktur and receipt pages as one set."""

import re
import shlex
import shutil

from backend_support import option
from support import ROOT, need_tesseract, real_data

# Large scans and further languages are slow.
TESSERACT = "--ocr-model=tesseract", *option(lang="frk+ara", longest_edge=1400)
SETS = {
    "arabic": ("muqtabas-arabic-pages", "transkribus/*/*.tif", "transkribus/*/txt/*"),
    "fraktur": ("ocrd-page-prints", "data/clauren*/GT-PAGE/*.jpg", "data/clauren*/GT-PAGE/*.xml"),
    "receipts": ("sroie-receipts", "data/img/[03][27]*", "data/box/[03][27]*"),
}
PAGES_OF_EACH = 3


def readme_commands():
    section = (ROOT / "README.md").read_text(encoding="utf-8").partition("## Gating")[2]
    block = re.search(r"```sh\n(.*?)```", section, re.DOTALL)[1].replace("\\\n", "")
    commands = [shlex.split(line, comments=True)[1:] for line in block.splitlines()]
    left_to_the_test = ("--ocr-model=", "--ocr-json=", "--ocr-report=")
    return [[word for word in words if not word.startswith(left_to_the_test)] for words in commands]


def test_the_readmes_flow_on_real_pages(bench, ocrbench, pytester):
    need_tesseract("ara", "frk", "eng")
    scans = pytester.path / "scans"
    for folder, (name, *patterns) in SETS.items():
        (scans / folder).mkdir(parents=True)
        for pattern in patterns:
            for path in sorted(real_data(name).glob(pattern))[:PAGES_OF_EACH]:
                shutil.copyfile(path, scans / folder / path.name)
    first, weekly, accept = readme_commands()
    accepted = bench(*TESSERACT, *first)
    assert (accepted.ret, len(accepted.samples("scans"))) == (0, 9)
    assert bench(*TESSERACT, *weekly).ret == 0
    assert ocrbench(*accept)[0] == 0
    for shard in (1, 2):
        assert bench(*TESSERACT, *weekly, f"--ocr-shard={shard}/2", to=f"{shard}.json").ret == 0
    assert ocrbench("merge", "1.json", "2.json", "-o", "all.json")[0] == 0

    worse = bench(*TESSERACT, *option(longest_edge=300), *weekly, "-k", "arabic")
    assert (worse.ret, worse.gates["scans.accepted.folder.arabic.cer"]) == (1, "failed")

    receipt = scans / "receipts" / "326.csv"
    receipt.write_text(receipt.read_text().replace("TATAL", "TOTAL"))
    for suffix in (".jpg", ".csv"):
        shutil.copyfile(scans / "receipts" / f"074{suffix}", scans / "receipts" / f"new{suffix}")
    done = bench(*TESSERACT, *weekly)
    pairing = {"added": ["receipts/new"], "corrected": ["receipts/326"]}
    assert (done.ret, done.run["benchmarks"]["scans"]["pairing"]) == (0, pairing)
