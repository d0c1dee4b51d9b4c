"""Scores of earlier runs, with which a gate can be judged when only some samples run again."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from importlib.metadata import version

from pytest_ocrbench.files import digest
from pytest_ocrbench.inference.predictor import Answerer
from pytest_ocrbench.records import BenchmarkRun, Prediction, Result, Sample
from pytest_ocrbench.stored.cache import FORMAT, Cache


class Ledger:
    """One file for the very same weights, data, settings and release of the scorers."""

    def __init__(self, cache: Cache, answerer: Answerer, benchmark: BenchmarkRun) -> None:
        self._cache, self._answerer = cache, answerer
        # A user's function may have changed unseen, so it gets the answers to score again.
        self._keeps_answers = any(metric.kind == "user" for metric in benchmark.metrics)
        scoring = dict(benchmark.settings), [metric.name for metric in benchmark.metrics]
        release = version("pytest-ocrbench"), benchmark.diagnosis, FORMAT
        key = digest(answerer.fingerprint, answerer.cache_key, benchmark.name, scoring, release)
        self._path = cache.folder / "scores" / f"{key[:32]}.json"

    def recall(self, samples: Iterable[Sample]) -> list[Result]:
        entries = self._cache.read(self._path) or {}
        results = []
        for sample in samples:
            if sample.id in entries:
                key, answer, scores, counts, flags = entries[sample.id]
                if key == self._answerer.key(sample):
                    results.append(Result(sample, Prediction(answer), scores, counts, flags))
        return results

    def record(self, results: Sequence[Result]) -> None:
        entries = self._cache.read(self._path) or {}
        for result in results:
            entries.pop(result.sample.id, None)
            if result.prediction.error is None and (key := self._answerer.key(result.sample)):
                answer = result.prediction.text if self._keeps_answers else ""
                entries[result.sample.id] = key, answer, result.scores, result.counts, result.flags
        self._cache.write(self._path, entries)
