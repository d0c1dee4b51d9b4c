"""The Python interface: evaluate a model from a script or a notebook, and work with the run."""

from __future__ import annotations

import os
import pkgutil
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from pytest_ocrbench.errors import InputError
from pytest_ocrbench.evaluation.loading import Evaluation
from pytest_ocrbench.evaluation.loop import Loop
from pytest_ocrbench.evaluation.outputs import check_output, write_report
from pytest_ocrbench.evaluation.settings import Extensions, Given, Settings, absolute, data_copies
from pytest_ocrbench.files import typed_path
from pytest_ocrbench.inference.progress import Progress
from pytest_ocrbench.models.live import LiveFunction, LiveModel, live_model
from pytest_ocrbench.options import as_text
from pytest_ocrbench.records import Run, Verdict
from pytest_ocrbench.report import export
from pytest_ocrbench.report.terminal import summary_lines
from pytest_ocrbench.stored import run_file

Place = str | os.PathLike[str]


class OcrRun:
    """A finished run. `print` shows the summary that pytest would."""

    def __init__(self, run: Run, inputs: Mapping[Path, str] | None = None) -> None:
        self._run, self._inputs = run, inputs or {}
        self.verdict: Verdict = run.verdict
        self.reasons: list[str] = list(run.reasons)
        self.label: str = run.model.called

    def metrics(self, plain: bool = False) -> dict[str, float]:
        """Return every aggregate, with keys such as "scans/cer" and "scans/language=ar/cer".

        `plain` keys, such as "scans__language_ar__cer", are the ones that MLflow and W&B take.
        """
        found = export.aggregates(self._run)
        return export.with_plain_names(found) if plain else found

    def rows(self) -> list[dict[str, Any]]:
        """Return a flat dict for each sample, as `pandas.DataFrame` takes them."""
        return export.rows(self._run)

    def save(self, path: Place) -> None:
        """Write the run file."""
        check_output(typed_path(path), "run file", f"save({str(path)!r})", self._inputs)
        run_file.write_run(self._run, typed_path(path))

    def report(self, path: Place, data: Place | Mapping[str, Place] | None = None) -> None:
        """Write the HTML report, or to a .md file the summary. `data` is where the images are."""
        check_output(typed_path(path), "report", f"report({str(path)!r})", self._inputs)
        write_report(self._run, typed_path(path), data_copies(_data(data), self._run.benchmarks))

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
    return OcrRun(run_file.read_run(absolute(Path.cwd(), _path("path", path))))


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
    values = {
        "model": [model] if isinstance(model, str) else [],
        "model-option": _pairs("model_options", model_options),
        "name": _texts("name", name)[:1],
        "label": [str(label)] if str(label or "").strip() else [],
        "endpoint": _texts("endpoints", endpoints),
        "benchmark": _texts("benchmarks", benchmarks),
        "data": _data(data),
        "option": _pairs("options", options),
        "thresholds": [] if thresholds is None else [_path("thresholds", thresholds)],
        "baseline": [] if baseline is None else [_path("baseline", baseline)],
        "limit": [] if limit is None else [str(limit)],
        "seed": [] if seed == 0 else [str(seed)],
        "cache": [_path("cache", cache)] if cache and cache is not True else [],
    }
    values = {key: texts for key, texts in values.items() if texts}
    switches = {"new-images": new_images, "no-cache": not cache}
    given = Given(here, values | {switch: [] for switch, is_on in switches.items() if is_on})
    settings = Settings(given, ini=Given(here), home=here)
    if not (names := given.benchmarks(settings.data)):
        raise InputError('evaluate has nothing to run. Give data="scans/" or benchmarks=["demo"].')
    if live and endpoints:
        raise InputError('endpoints go with a preset or "openai:NAME", not with a model object.')
    extensions = Extensions(
        benchmarks=benchmarks if isinstance(benchmarks, Mapping) else {},
        scorers=_mapping("scorers", scorers),
        metrics=_mapping("metrics", metrics),
    )
    try:
        with closing(Evaluation(settings, extensions, Progress(progress), live)) as evaluation:
            evaluation.load_all(names)
            return OcrRun(Loop(evaluation).run(), settings.inputs())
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


def _path(argument: str, given: Any) -> str:
    if not isinstance(given, str | os.PathLike) or not str(given).strip():
        raise InputError(f"{argument}={given!r:.80}: expected the path of a file or folder.")
    return os.fspath(given)


def _data(given: Any) -> list[str]:
    return _pairs("data", given) if isinstance(given, Mapping) else _texts("data", given)


def _texts(argument: str, given: Any) -> list[str]:
    some = [given] if isinstance(given, str | os.PathLike) else given or ()
    is_many = isinstance(some, list | tuple | Mapping)
    if not is_many or not all(isinstance(s, str | os.PathLike) and str(s).strip() for s in some):
        raise InputError(f"{argument}={given!r:.80}: expected a name or path, or a list of them.")
    return [os.fspath(one) for one in some]


def _mapping(argument: str, given: Any) -> Mapping[str, Any]:
    if not isinstance(given, Mapping | None):
        raise InputError(f'{argument}={given!r:.80}: expected a dict, as in {{"name": ...}}.')
    return given or {}


def _pairs(argument: str, given: Any) -> list[str]:
    values = _mapping(argument, given).items()
    return [f"{key}={as_text(value)}" for key, value in values if value is not None]
