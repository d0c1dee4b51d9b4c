"""The README's commands, with Tesseract on real Arabic, Fraktur and receipt pages as one set."""

import json
import re
import shlex
import shutil

from support import ROOT, need_tesseract, real_data

TESSERACT = "--ocr-model=tesseract", "--ocr-model-option=lang=ara+frk+eng"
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
    first, accept, weekly = readme_commands()
    accepted = bench(*TESSERACT, *first)
    assert (accepted.ret, len(accepted.samples("scans"))) == (0, 9)
    assert ocrbench(*accept)[0] == 0

    answers = {name: one["prediction"] for name, one in accepted.samples("scans").items()}
    hardest = sorted(answers, key=lambda name: accepted.samples("scans")[name]["scores"]["cer"])[
        -3:
    ]
    answers |= zip(hardest, ["", "", "I'm sorry, but I can't read this image."], strict=True)
    lines = (json.dumps({"id": name, "prediction": text}) for name, text in answers.items())
    (pytester.path / "worse.jsonl").write_text("\n".join(lines))
    for workers in ("-n0", "-n2"):
        assert bench(*TESSERACT, *weekly, workers).ret == 0
        worse = bench("--ocr-model=replay:worse.jsonl", *weekly, workers)
        assert (worse.ret, worse.run["reasons"][0]) == (1, "scans: 3 samples failed")

    receipt = scans / "receipts" / "326.csv"
    receipt.write_text(receipt.read_text().replace("TATAL", "TOTAL"))
    for suffix in (".jpg", ".csv"):
        shutil.copyfile(scans / "receipts" / f"074{suffix}", scans / "receipts" / f"new{suffix}")
    for workers in ("-n0", "-n2"):
        done = bench(*TESSERACT, *weekly, workers)
        pairing = {"added": ["receipts/new"], "corrected": ["receipts/326"]}
        assert (done.ret, done.run["benchmarks"]["scans"]["pairing"]) == (0, pairing)
