"""Sets a benchmark against its baseline, so that both have one scorer and one ground truth."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath
from typing import Any

from pytest_ocrbench.errors import InputError
from pytest_ocrbench.evaluation.scoring import Scoring, our_source
from pytest_ocrbench.evaluation.snapshots import snapshot_path
from pytest_ocrbench.files import digest
from pytest_ocrbench.gates.baseline import differing, with_baseline
from pytest_ocrbench.gates.collapse import leading_metric
from pytest_ocrbench.models.markup import converted_for
from pytest_ocrbench.records import BenchmarkRun, ImageRef, Result, Run, Sample
from pytest_ocrbench.scoring import BUILT_IN
from pytest_ocrbench.scoring.edits import edit_share, shared_ids, word_ids
from pytest_ocrbench.stats.aggregate import loss_of
from pytest_ocrbench.stored.run_file import read_run

NOT_OF_THE_SCORER = ("data", "prompt", "decoding", "revision", "metrics", "degrade")
_OF_THE_PROMPT = ("tag",)
"""Keys of a sample's context that tell how it was asked, and so stay with the old answer."""
_OF_THE_JUDGEMENT = ("misses", "outcome", "test", "failure", "snapshot")
"""Fields of a result that scoring doesn't give."""
_MOST_CORRECTED = 0.5
_SAME_WORDS = 0.9
_CLEARLY_LESS = 0.7


@dataclass(frozen=True)
class Baseline:
    run: Run
    path: Path
    home: Path
    """The folder of the snapshots."""

    @classmethod
    def read(cls, path: Path, home: Path, later: Run | None = None) -> Baseline:
        """A `later` run may have its answers already, and then memory holds them once."""
        olds = (one.baseline.values() for one in (later.benchmarks.values() if later else ()))
        known = {old.prediction.text: old.prediction.text for some in olds for old in some}

        def slimmed(sample: dict[str, Any]) -> dict[str, Any]:
            if isinstance(text := sample.get("prediction"), str):
                sample["prediction"] = known.get(text, text)
            return sample | {"baseline": None}  # Its own baseline is of no use.

        return cls(read_run(path, slimmed), path, home)

    def pair(
        self,
        benchmark: BenchmarkRun,
        samples: Iterable[Sample],
        model: str,
        scoring: Scoring | None = None,
        progress: Callable[[str], None] = lambda line: None,
    ) -> BenchmarkRun:
        """`samples` are those that run, which in a shard are not all that are planned."""
        benchmark = with_baseline(benchmark, self.run, self.path)
        old = self.run.benchmarks[benchmark.name]
        try:
            benchmark = rescored(benchmark, samples, old, scoring, progress)
        except InputError as why:
            raise InputError(f"{self.path}: {why}. Run pytest with --ocr-baseline.") from None
        usable = {n: one for n, one in benchmark.baseline.items() if one.prediction.error is None}
        lost = self._loses_snapshots(old, benchmark, model)
        pairing = replace(benchmark.pairing, lost_snapshots=lost)
        return replace(benchmark, baseline=usable, pairing=pairing)

    def pair_run(self, run: Run, only: Collection[str] | None = None) -> Run:
        """Set a stored run against it: all of its benchmarks, or `only` these."""
        is_paired = (run.baseline, run.baseline_created) == (self.run.model, self.run.created)
        benchmarks = dict(run.benchmarks)
        for name, one in run.benchmarks.items():
            # The run itself had the user's functions at hand to score the baseline's answers.
            if (only is None or name in only) and not (is_paired and one.compared):
                samples = [result.sample for result in one.results]
                benchmarks[name] = self.pair(up_to_date(one), samples, run.model.name)
        return self.with_old_notes(self.named_in(replace(run, benchmarks=benchmarks)))

    def without_samples_of(self, name: str) -> Baseline:
        """Once a benchmark is paired, they only take up memory."""
        bare = replace(self.run.benchmarks[name], planned={}, results=())
        return replace(self, run=replace(self.run, benchmarks={**self.run.benchmarks, name: bare}))

    def named_in(self, run: Run) -> Run:
        return replace(
            run,
            baseline=self.run.model,
            baseline_created=self.run.created,
            baseline_benchmarks=self.run.benchmark_names,
        )

    def with_old_notes(self, run: Run) -> Run:
        def notes(one: Run) -> list[str]:
            return [*(note for its in one.benchmarks.values() for note in its.notes), *one.notes]

        had = set(notes(self.run))
        return replace(run, old_notes=[note for note in notes(run) if note in had])

    def _loses_snapshots(self, old: BenchmarkRun, new: BenchmarkRun, model: str) -> bool:
        theirs = snapshot_path(self.home, self.run.model.name, old.name, old.settings)
        if theirs == snapshot_path(self.home, model, new.name, new.settings):
            return old.snapshots != "none" and new.snapshots == "none"
        return (old.snapshots != "none" or theirs.exists()) and new.snapshots != "checked"


def truth_of(sample: Sample) -> str:
    """Digest what a sample is scored against: its gold, checks, and slices that a scorer reads."""
    # Git on Windows changes line ends, which must not make the same data look different.
    gold = sample.gold.replace("\r\n", "\n") if isinstance(sample.gold, str) else sample.gold
    read = sorted(pair for pair in sample.slices.items() if pair[0] in sample.context)
    return digest(sample.id, gold, *read, *sample.checks)


def up_to_date(stored: BenchmarkRun) -> BenchmarkRun:
    """Give a stored run today's scores, and part it from its baseline, which has the old ones.

    If this machine can't give them all, as for CDM without TeX, it stays as `scored_by` says.
    """
    if stored.scored_by == our_source():
        return stored
    scoring, results = Scoring(), []
    for old in stored.results:
        again = _score_again(old, old.sample, scoring) if old.sample.protocol in BUILT_IN else old
        if again.prediction.error != old.prediction.error:
            return stored
        # What today's scorer doesn't measure, such as the user's metrics, stays.
        scores, counts = {**old.scores, **again.scores}, {**old.counts, **again.counts}
        results.append(replace(again, scores=scores, counts=counts))
    return replace(stored, results=results, scored_by=our_source(), baseline={}, compared=False)


def rescored(
    benchmark: BenchmarkRun,
    samples: Iterable[Sample],
    old_run: BenchmarkRun,
    running: Scoring | None,
    progress: Callable[[str], None] = lambda line: None,
) -> BenchmarkRun:
    """Score the baseline's answers as these samples are scored, and drop those to other pages.

    `running` is None for a stored run, whose user's functions and scorers are not at hand.
    """
    rescorer, baseline = _Rescorer(old_run, benchmark, running, progress), dict(benchmark.baseline)
    originals = (result.sample for result in baseline.values() if not result.sample.original)
    old_golds = Counter(sample.gold for sample in originals if isinstance(sample.gold, str))
    corrected, replaced = set(), set()
    for sample in samples:
        # A copy follows its original, which comes before it.
        if (old := baseline.pop(sample.id, None)) is None or sample.original in replaced:
            continue
        again, other_gold = rescorer.score(old, sample), _has_other_gold(old.sample, sample)
        is_original = sample.original is None
        if is_original and other_gold and _is_another_page(benchmark, old, again, old_golds):
            replaced.add(sample.id)
            continue
        if other_gold or list(old.sample.checks) != list(sample.checks):
            uncorrected = {name: old.scores.get(name) for name in again.scores}
            again = replace(again, uncorrected=uncorrected)
            if is_original:
                corrected.add(sample.id)
        baseline[sample.id] = again
    pairing = replace(benchmark.pairing, corrected=sorted(corrected), replaced=sorted(replaced))
    return replace(benchmark, baseline=baseline, pairing=pairing)


class _Rescorer:
    """A stored score stands only where the same code gave it, for the same sample and settings.

    The user's code may read anything, so it is called again wherever it is at hand.
    """

    def __init__(
        self,
        old: BenchmarkRun,
        new: BenchmarkRun,
        running: Scoring | None,
        progress: Callable[[str], None],
    ) -> None:
        self._new, self._running, self._progress = new, running, progress
        self._scoring = running or Scoring()
        codes, unsteady = {m.name: m.code for m in old.metrics}, _changed_unseen(new)
        of_scorers = [metric for metric in new.metrics if metric.kind == "score"]
        settings = differing(old.settings, new.settings, NOT_OF_THE_SCORER)
        other_scorer = bool(settings) or any(metric.name not in codes for metric in of_scorers)
        self._ours_changed = other_scorer or old.scored_by != new.scored_by
        self._theirs_changed = other_scorer or any(m.score in unsteady for m in of_scorers)
        self._is_same_function = {
            metric.name: metric.code == codes.get(metric.name) and metric.name not in unsteady
            for metric in new.metrics
            if metric.kind == "user"
        }

    def score(self, old: Result, sample: Sample) -> Result:
        other_gold = _has_other_gold(old.sample, sample)
        if sample.protocol in BUILT_IN:
            other_code = self._ours_changed
        else:
            other_code = self._theirs_changed or self._running is not None
        if other_code or other_gold or _scored_otherwise(old.sample, sample):
            again = self._score_anew(old, sample)
        else:
            again = self._scoring.with_user_scores(replace(old, sample=sample))
        if self._running:
            return again
        is_same_case = not other_gold and old.sample.slices == sample.slices
        of_functions = {
            name: old.scores.get(name) if is_same and is_same_case else None
            for name, is_same in self._is_same_function.items()
        }
        return replace(again, scores={**again.scores, **of_functions})

    def _score_anew(self, old: Result, sample: Sample) -> Result:
        refusal = f'the answer to {sample.id} must be scored again by "{sample.protocol}", which'
        is_at_hand = sample.protocol in BUILT_IN and self._new.scored_by == our_source()
        if not (self._running or is_at_hand):
            raise InputError(f"{refusal} can't run here")
        self._progress(f"{self._new.name}: scoring the baseline's answer to {sample.id} again")
        again = _score_again(old, sample, self._scoring)
        if not self._running and again.prediction.error != old.prediction.error:
            raise InputError(f"{refusal} fails here ({again.prediction.error})")
        return again


def _score_again(old: Result, sample: Sample, scoring: Scoring) -> Result:
    context = dict(sample.context)
    if old.sample.protocol == sample.protocol:
        asked = {key: value for key, value in old.sample.context.items() if key in _OF_THE_PROMPT}
        context = _scoring_context(sample) | asked
    prediction = converted_for(old.prediction, sample)
    result, _ = scoring.score(replace(sample, context=context), prediction)
    judged = {name: getattr(old, name) for name in _OF_THE_JUDGEMENT}
    return replace(result, sample=sample, **judged)


def _has_other_gold(old: Sample, new: Sample) -> bool:
    return old.gold != new.gold and truth_of(old) != truth_of(new)


def _scoring_context(sample: Sample) -> dict[str, Any]:
    return {key: value for key, value in sample.context.items() if key not in _OF_THE_PROMPT}


def _scored_otherwise(old: Sample, new: Sample) -> bool:
    if (old.protocol, old.form, list(old.checks)) != (new.protocol, new.form, list(new.checks)):
        return True
    before, now = _scoring_context(old), _scoring_context(new)
    return before != now and digest(before) != digest(now)  # A stored tuple comes back as a list.


def _changed_unseen(benchmark: BenchmarkRun) -> set[str]:
    """Name the scores that differ for one answer, which shows a change that no digest could see."""

    def case(result: Result) -> tuple[object, ...]:
        prediction, sample = result.prediction, result.sample
        return prediction.error, prediction.text, sample.gold, sample.slices

    return {
        name
        for new in benchmark.results
        if (old := benchmark.baseline.get(new.sample.id)) and case(old) == case(new)
        for name, score in new.scores.items()
        if old.scores.get(name) != score
    }


def is_another_question(before: Sample, now: Sample) -> bool:
    if before.image and now.image and _place(before.image) != _place(now.image):
        return True
    return before.query != now.query


def _place(image: ImageRef) -> tuple[str, int | None]:
    """Name an image as far as that holds across machines and formats."""
    return PureWindowsPath(image.member or image.path).stem, image.page


def _is_another_page(
    benchmark: BenchmarkRun, old: Result, again: Result, old_golds: Counter[str]
) -> bool:
    """Tell a new page under an old id, as when rows move, from a page whose gold was mended.

    Against another page's gold the baseline would look so bad that any model could beat it.
    """
    before, now = old.sample, again.sample
    if is_another_question(before, now):
        return True
    if not (isinstance(before.gold, str) and isinstance(now.gold, str)):
        had, has = (max(0.0, 1 - loss) for loss in _losses(benchmark, old, again) or (0, 0))
        return had - has >= max(had / 2, 0.1)  # The old answer lost half of what it had right.
    was_another_pages = old_golds[now.gold] == 1
    if not was_another_pages and _is_the_same_text(before.gold, now.gold):
        return False
    # Where a label was on the wrong page, or cut short, the old answer fits the mended one better.
    # Against two wrong golds an answer scores about the same, so the gain must be clear.
    losses = _losses(benchmark, again, old)
    return losses is None or losses[0] > _CLEARLY_LESS * min(1.0, losses[1])


def _losses(benchmark: BenchmarkRun, one: Result, other: Result) -> tuple[float, float] | None:
    """Measure both by the leading metric of the first, if both have it."""
    if (metric := leading_metric(benchmark.metrics, one)) is None:
        return None
    first, second = one.scores[metric.score], other.scores.get(metric.score)
    if first is None or second is None:
        return None
    return loss_of(metric, first), loss_of(metric, second)


def _is_the_same_text(before: str, now: str) -> bool:
    """A mended reader may give a page's words in another order, or without invented spaces."""
    old_words, new_words = word_ids(before.split(), now.split())
    if shared_ids(old_words, new_words) >= _SAME_WORDS * max(len(old_words), len(new_words)):
        return True
    unspaced = ("".join(text.split()) for text in (before, now))
    return min(edit_share(before, now), edit_share(*unspaced)) <= _MOST_CORRECTED
