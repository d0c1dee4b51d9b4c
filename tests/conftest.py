"""pytest loads this for every run in the checkout, so importing it must need and change nothing."""

import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from browser import browser, show, visit  # noqa: F401
from fakes import Site
from production import Production
from weekly import Weekly

_UNUSED_PLUGINS = "-pno:hypothesispytest -pno:anyio -pno:huggingface_hub"
"""These would only slow the inner runs down."""


@pytest.hookimpl(tryfirst=True)
def pytest_pycollect_makemodule():
    from hypothesis import HealthCheck, settings

    settings.register_profile(
        "seeded",
        derandomize=True,
        database=None,
        deadline=None,
        max_examples=60,
        suppress_health_check=list(HealthCheck),
    )
    settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _environment():
    with pytest.MonkeyPatch.context() as patch:
        # pytester moves HOME, and models would be downloaded again for every test.
        patch.setenv("HF_HOME", os.environ.get("HF_HOME", str(Path.home() / ".cache/huggingface")))
        # Inner runs must not write into the summary of the CI job that tests the plugin.
        patch.delenv("GITHUB_STEP_SUMMARY", raising=False)
        # Tests look for whole sentences, which a terminal's width would break.
        patch.setenv("COLUMNS", "1000")
        # Without stored bytecode, each of the many inner runs would compile the package again.
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
        yield


class _Libraries:
    """pytester forgets the modules that a run imported, but NumPy and torch load only once."""

    def __init__(self, folder):
        self._folder, self._before, self._imported = str(folder), set(sys.modules), {}

    @pytest.hookimpl(trylast=True)
    def pytest_unconfigure(self):
        for name in sys.modules.keys() - self._before:
            if self._folder not in str(vars(sys.modules[name]).get("__file__")):
                self._imported[name] = sys.modules[name]

    def restore(self):
        sys.modules.update(self._imported)


@pytest.fixture(autouse=True)
def _kept_libraries(tmp_path_factory):
    libraries = _Libraries(tmp_path_factory.getbasetemp())
    yield libraries
    libraries.restore()


@pytest.fixture
def pytester(_kept_libraries, pytester, monkeypatch):
    monkeypatch.setenv("PYTEST_ADDOPTS", _UNUSED_PLUGINS)
    yield pytester
    _kept_libraries.pytest_unconfigure()


@dataclass
class Finished:
    """An inner pytest run, with the run file that it wrote."""

    result: pytest.RunResult
    run: dict | None

    @property
    def ret(self):
        return self.result.ret

    @property
    def output(self):
        return f"{self.result.stdout}\n{self.result.stderr}"

    @property
    def gates(self):
        return {gate["id"]: gate["outcome"] for gate in self.run["gates"]}

    def samples(self, benchmark):
        return {sample["id"]: sample for sample in self.run["benchmarks"][benchmark]["samples"]}


def _run_here(pytester, words):
    """Run pytest in this process, with the import path that `python -m pytest` would have."""
    libraries = _Libraries(pytester.path)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "path", [str(Path.cwd()), *sys.path])
        patch.setenv("PYTHONPATH", str(Path.cwd()), prepend=os.pathsep)
        try:
            return pytester.runpytest_inprocess(*words, plugins=[libraries])
        finally:
            libraries.restore()


def _has_limits(folder, words):
    flags = ("--ocr-thresholds", "--ocr-accept", "--ocr-require-pass", "--snapshot-update")
    files = (folder / "thresholds.toml", Path("thresholds.toml"), folder / "ocr_snapshots")
    return any(word.startswith(flags) for word in words) or any(map(Path.exists, files))


@pytest.fixture
def bench(pytester):
    """Run pytest in an empty folder. Workers and model hosts are real processes.

    pytest's own is this one, unless a test of signals or imports asks for one `apart`.
    With nothing to judge a run by, it is only scored, unless the test wants it `judged`.
    """

    def run(*args, to="run.json", apart=False, judged=False):
        path = pytester.path / to
        path.unlink(missing_ok=True)
        words = [*map(str, args), f"--ocr-json={path}"]
        if not (judged or _has_limits(pytester.path, words)):
            words.append("--ocr-score-only")
        if apart:
            result = pytester.runpytest_subprocess(*words, timeout=600)
        else:
            result = _run_here(pytester, words)
        finished = Finished(result, json.loads(path.read_text()) if path.exists() else None)
        assert "INTERNALERROR" not in finished.output
        return finished

    return run


@pytest.fixture(params=["-n0", "-n2"])
def workers(request):
    """Run a test serially and with two workers, which costs twenty times as much."""
    return request.param


@pytest.fixture
def site(pytester):
    return Site(pytester.path)


@pytest.fixture
def ocrbench(pytester, capsys):
    """Run the command in the test's folder, and return its exit code and output."""
    from pytest_ocrbench.cli import main

    def run(*args):
        capsys.readouterr()
        code = main(list(map(str, args)))
        return code, "".join(capsys.readouterr())

    return run


@pytest.fixture
def weekly(pytester, bench):
    return Weekly(pytester.path, bench)


@pytest.fixture
def prod(pytester, bench, ocrbench):
    return Production(pytester.path, bench, ocrbench)
