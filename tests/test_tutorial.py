"""The tutorial's commands, typed into a shell in an empty folder."""

import os
import re
import subprocess
import sysconfig

from support import ROOT, need_module

STEP = re.compile(r"^```sh\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.DOTALL | re.MULTILINE)
# What the engine misreads depends on its release and on the CPU, but this much doesn't.
OF_A_FAILURE = re.compile(
    r"^(?:model: .*|verdict: fail|exit code .*|  folder receipts)", re.MULTILINE
)


def without_figures(text):
    """Exit codes stay. Fingerprints and scores go, and so does the wrapping of lines."""
    return " ".join(re.sub(r"(?<!exit code )\b[\da-f]*\d[\da-f]*\b", "0", text).split())


def test_each_command_of_the_tutorial_prints_what_it_shows(tmp_path):
    need_module("rapidocr", "rapidocr")
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    environment = {key: value for key, value in os.environ.items() if "PYTEST" not in key}
    environment |= {"PATH": path, "COLUMNS": "100", "GITHUB_STEP_SUMMARY": ""}
    install, *steps = STEP.findall((ROOT / "docs/tutorial.md").read_text(encoding="utf-8"))
    assert "pip install" in install[0]  # .ci/installs runs this test on an installed wheel.

    for command, shown in steps:
        done = subprocess.run(
            ["/bin/sh", "-c", command],
            cwd=tmp_path,
            env=environment,
            capture_output=True,
            text=True,
            check=True,
        )
        printed = without_figures(done.stdout)
        lines = OF_A_FAILURE.findall(shown) if "verdict: fail" in shown else shown.splitlines()
        for line in set(lines) - {"[...]"}:
            assert without_figures(line) in printed, done.stdout
    assert "receipts/" in (tmp_path / "junit.xml").read_text()
    assert "data:image/" in (tmp_path / "week-2.html").read_text()
