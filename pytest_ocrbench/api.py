"""The door for Python: evaluate a model from a script or a notebook, and work with the run."""

from __future__ import annotations

import os
import pkgutil
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from pytest_ocrbench.errors import InputError
from pytest_ocrbench.evaluation import settings as parsing
from pytest_ocrbench.evaluation.loading import Evaluation
from pytest_ocrbench.evaluation.loop import Loop
from pytest_ocrbench.evaluation.outputs import check_output
from pytest_ocrbench.evaluation.settings import Extensions, Settings
from pytest_ocrbench.files import typed_path
from pytest_ocrbench.models.live import LiveFunction, LiveModel, live_model
from pytest_ocrbench.options import as_text
from pytest_ocrbench.records import Run, Verdict
from pytest_ocrbench.report import export as flat
from pytest_ocrbench.report.terminal import summary_lines
from pytest_ocrbench.stored import run_file as run_reading
from pytest_ocrbench.stored import run_file as run_writing

Place = str | os.PathLike[str]


class OcrRun:
    """A finished run. `print` shows the summary that pytest would."""

    def __init__(self, run: Run, inputs: Mapping[Path, str] | None = None) -> None:
        self._run, self._inputs = run, inputs or {}
        self.verdict: Verdict = run.verdict
        self.reasons: list[str] = list(run.reasons)
        self.label: str = run.model.called

    def metrics(self) -> dict[str, float]:
        """Return every figure, with keys such as "scans/cer" and "scans/language=ar/cer"."""
        return flat.figures(self._run)

    def rows(self) -> list[dict[str, Any]]:
        """Return a flat dict for each sample, as `pandas.DataFrame` takes them."""
        return flat.rows(self._run)

    def save(self, path: Place) -> None:
        """Write the run file."""
        check_output(typed_path(path), "run file", f"save({str(path)!r})", self._inputs)
        run_writing.write_run(self._run, typed_path(path))

    def report(self, path: Place, data: Place | Mapping[str, Place] | None = None) -> None:
        """Write the HTML report. `data` says where the images are, if they have moved."""
        from pytest_ocrbench.report.html import write_report

        check_output(typed_path(path), "report", f"report({str(path)!r})", self._inputs)
        given = _pairs("data", data) if isinstance(data, Mapping) else _texts("data", data)
        write_report(self._run, typed_path(path), parsing.data_copies(given, self._run.benchmarks))

    def summary(self, verbose: bool = False, width: int | None = None) -> str:
        """Return what pytest prints at its end, with or without -v."""
        return "\n".join(text for text, _ in summary_lines(self._run, verbose, width))

    def __str__(self) -> str:
        return self.summary()

    def __repr__(self) -> str:
        return f"<OcrRun of {self.label!r} on {list(self._run.benchmarks)}: {self.verdict}>"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))  # What a notebook shows.


def read_run(path: Place) -> OcrRun:
    """Open a run file, from `--ocr-json` or `save`."""
    return OcrRun(run_reading.read_run(_path("path", path)))


def evaluate(
    model: Any,
    data: Place | Sequence[Place] | Mapping[str, Place] | None = None,
    *,
    benchmarks: str | Sequence[str] | Mapping[str, Any] = (),
    thresholds: Place | None = None,
    baseline: Place | None = None,
    new_images: bool = False,
    label: str = "",
    name: str | None = None,
    model_options: Mapping[str, Any] | None = None,
    endpoints: str | Sequence[str] = (),
    options: Mapping[str, Any] | None = None,
    limit: int | None = None,
    seed: int = 0,
    cache: Place | bool | None = True,
    metrics: Mapping[str, Any] | None = None,
    scorers: Mapping[str, Any] | None = None,
    progress: Callable[[str], None] = lambda line: None,
) -> OcrRun:
    """Run benchmarks as pytest would. A failed gate is a verdict; bad input raises OcrbenchError.

    `model` is a SPEC, as for --ocr-model. Or it runs in this process: a function `(image, prompt)`,
    an object with `predict(requests)`, or transformers' `(model, processor)`. The other arguments
    mirror the options; docs/python.md has them all.
    """
    here, live = Path.cwd(), _live(model)
    if thresholds is None and os.path.lexists("thresholds.toml"):
        thresholds = "thresholds.toml"
    typed = {
        "model": [model] if isinstance(model, str) else [],
        "model_option": _pairs("model_options", model_options),
        "name": [] if name is None else _texts("name", name),
        "endpoint": _texts("endpoints", endpoints),
        "benchmark": _texts("benchmarks", benchmarks),
        "data": _pairs("data", data) if isinstance(data, Mapping) else _texts("data", data),
        "option": _pairs("options", options),
        "thresholds": _texts("thresholds", thresholds),
        "baseline": _texts("baseline", baseline),
        "seed": [str(seed)] if seed else [],
    }
    places = parsing.data_places(typed["data"], here)
    names = list(dict.fromkeys([*parsing.benchmark_names(typed["benchmark"], places), *places]))
    if not names:
        raise InputError('evaluate has nothing to run. Give data="scans/" or benchmarks=["demo"].')
    if live and endpoints:
        raise InputError('endpoints go with a preset or "openai:NAME", not with a model object.')
    settings = Settings(
        model=model if isinstance(model, str) else "",
        live=live,
        label=str(label or "").strip(),
        model_options=parsing.pairs("model-option", typed["model_option"]),
        name=next(iter(typed["name"]), None),
        endpoints=typed["endpoint"],
        data=places,
        options=parsing.pairs("option", typed["option"]),
        home=here,
        thresholds=None if thresholds is None else _path("thresholds", thresholds),
        baseline=None if baseline is None else _path("baseline", baseline),
        cache=_path("cache", ".ocrbench" if cache is True else cache) if cache else None,
        limit=None if limit is None else parsing.whole_number("limit", str(limit), 1),
        seed=parsing.whole_number("seed", str(seed), 0),
        command=""
        if live
        else parsing.rerun_command(["--ocr-new-images"] * bool(new_images), typed),
        folder=here,
        new_images=bool(new_images),
    )
    extensions = Extensions(
        benchmarks=benchmarks if isinstance(benchmarks, Mapping) else {},
        scorers=_mapping("scorers", scorers),
        metrics=_mapping("metrics", metrics),
    )
    try:
        evaluation = Evaluation(settings, extensions, progress)
        with closing(evaluation.answerer):
            outlines = filter(None, [evaluation.load(one, one, {}) for one in names])
            selected = {outline.name: list(outline.samples) for outline in outlines}
            evaluation.prepare(selected)
            return OcrRun(Loop(evaluation, selected).run(), settings.inputs())
    except OSError as error:
        raise InputError(str(error)) from error


def _live(model: Any) -> LiveModel | None:
    if not isinstance(model, str):
        return live_model(model)
    # A host would import the module afresh, and so score its first weights in place of today's.
    kind, _, target = model.partition(":")
    if kind.lower() == "python" and ":" in target and target.partition(":")[0] in sys.modules:
        try:
            return LiveFunction(pkgutil.resolve_name(target), target)
        except (AttributeError, ValueError) as error:
            raise InputError(f"{model} can't be found: {error}. Check the name.") from None
    return None


def _path(argument: str, given: Any) -> Path:
    if not isinstance(given, str | os.PathLike) or not str(given).strip():
        raise InputError(f"{argument}={given!r:.80}: expected the path of a file or folder.")
    return parsing.absolute(Path.cwd(), os.fspath(given))


def _texts(argument: str, given: Any) -> list[str]:
    some = [given] if isinstance(given, str | os.PathLike) else given or ()
    is_many = isinstance(some, list | tuple | Mapping)
    if not is_many or not all(isinstance(s, str | os.PathLike) and str(s).strip() for s in some):
        raise InputError(f"{argument}={given!r:.80}: expected a name or path, or a list of them.")
    return [os.fspath(one).strip() for one in some]


def _mapping(argument: str, given: Any) -> Mapping[str, Any]:
    if not isinstance(given, Mapping | None):
        raise InputError(f'{argument}={given!r:.80}: expected a dict, as in {{"name": ...}}.')
    return given or {}


def _pairs(argument: str, given: Any) -> list[str]:
    values = _mapping(argument, given).items()
    return [f"{key}={as_text(value)}" for key, value in values if value is not None]
