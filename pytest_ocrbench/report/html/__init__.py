"""The HTML reports, each one offline file made from runs alone. This is that of one run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from pytest_ocrbench.diagnosis.swaps import swaps
from pytest_ocrbench.model_names import both_labels
from pytest_ocrbench.records import BenchmarkRun, Gate, Part, Run
from pytest_ocrbench.report.blame import CAUSES, Blame
from pytest_ocrbench.report.explain import Triage, severity
from pytest_ocrbench.report.fields import field_rows
from pytest_ocrbench.report.figures import OUTCOMES
from pytest_ocrbench.report.html.charts import charts_of
from pytest_ocrbench.report.html.details import run_detail
from pytest_ocrbench.report.html.payload import Listed, pack
from pytest_ocrbench.report.html.rendering import link, render
from pytest_ocrbench.report.html.sample_list import Entry, SampleList
from pytest_ocrbench.report.next_step import kind_of, next_step
from pytest_ocrbench.report.rerun import Rerun


class Overview:
    """What the page says about a whole benchmark."""

    def __init__(self, triage: Triage, benchmark: BenchmarkRun, entries: Sequence[Entry]) -> None:
        self.benchmark, self.name = benchmark, benchmark.name
        self.blamer, self.figures = triage.blamers[self.name], triage.figures[self.name]
        self.failures, self.headline = triage.failures_in(benchmark), triage.headline(benchmark)
        self.outcomes = Counter[str](result.outcome for result in benchmark.results)
        self.outcomes.update("better" if one.gain > 0 else "worse" for one in entries if one.gain)
        self.swaps, self.fields = swaps(benchmark.results), field_rows(self.figures)
        self.charts = list(charts_of(self.figures))
        self.lost, self.won = Counter[str](), Counter[str]()
        for shift in (one.shift for one in entries if one.shift and not one.original):
            self.lost.update(shift.lost)
            self.won.update(shift.won)


class Links:
    """Addresses of the lists behind failures and gates."""

    def __init__(self, triage: Triage, keys: Mapping[Blame, str]) -> None:
        self._keys, self._benchmarks = keys, triage.run.benchmarks
        self._of_gates = {one.id: one.blame for one in triage.failures if one.kind == "gate"}

    def blame(self, blame: Blame, **state: str) -> str:
        """Lead to its samples, or to its whole slice if none is to blame."""
        if not blame.culprits:
            return self.slice(blame.benchmark, blame.part)
        return link(blame=self._keys[blame], **state)

    def gate(self, gate: Gate) -> str:
        whole = Blame(self._benchmarks[gate.benchmark], "error", part=gate.slice)
        return self.blame(self._of_gates.get(gate.id, whole))

    @staticmethod
    def slice(benchmark: BenchmarkRun, part: Part) -> str:
        order = "loss" * (part in benchmark.copies)
        return link(benchmark=benchmark.name, slice="=".join(part or ()), order=order)


def write_report(run: Run, path: Path, data: Mapping[str, Path] | None = None) -> int:
    """Return how many images could not be read. `data` is as for `pack`."""
    triage, rerun = Triage(run), Rerun.in_run(run)
    samples = SampleList(triage)
    listed = [
        Listed(one.benchmark, one.result.sample, samples.row(one), partial(run_detail, one, rerun))
        for one in samples.by_need_of_room()
    ]
    own_flags = {flag: why for one in run.benchmarks.values() for flag, why in one.flags.items()}
    index = samples.index() | {"causes": CAUSES | own_flags, "rerun": rerun.start}
    payload = pack(listed, index, run.folder, data or {})

    overviews = [
        Overview(triage, benchmark, list(samples.entries[name].values()))
        for name, benchmark in run.benchmarks.items()
    ]
    overviews.sort(key=lambda one: (not one.failures, list(map(severity, one.failures[:1]))))
    links, labels = Links(triage, samples.keys), both_labels(run.model, run.baseline)
    context = {"triage": triage, "overviews": overviews, "links": links, "labels": labels}
    gates = sorted(run.gates, key=lambda one: OUTCOMES.index(one.outcome))
    context |= {"gates": gates, "kind": kind_of(run), "next_step": next_step(triage)}
    render("run", path, payload=payload, run=run, **context)
    return payload.unreadable
