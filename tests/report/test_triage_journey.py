import json

from triage_texts import HOSTILE

from pytest_ocrbench.benchmarks.demo import demo_dataset


def test_a_looping_page_is_flagged_gated_and_reported(bench, pytester, workers):
    answers = {page.id: page.text for page in demo_dataset().pages}

    def replay(name, *args):
        lines = (json.dumps({"id": key, "prediction": text}) for key, text in answers.items())
        (pytester.path / f"{name}.jsonl").write_text("\n".join(lines))
        model = f"--ocr-model=replay:{name}.jsonl"
        return bench(model, "--ocr-benchmark=demo", *args, to=f"{name}.json")

    pytester.makefile(".toml", thresholds="[demo.aggregate]\nloop_rate = { max = 0 }")
    replay("old")
    answers["clean/01"] += " until further notice" * 200
    answers["clean/02"] += HOSTILE
    new = replay("new", workers, "--ocr-baseline=old.json", "--ocr-report=report.html")

    assert new.gates == {"demo.aggregate.loop_rate": "failed"}
    assert new.samples("demo")["clean/01"]["flags"] == ["loop"]
    report = (pytester.path / "report.html").read_text(encoding="utf-8")
    for view in (new.output, report):
        assert "100% of the error is 1 looping page." in view
