"""Sets a benchmark against its baseline, for pytest and the command alike.

Scores a baseline's answers against today's ground truth and settings.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath
from typing import Any

from pytest_ocrbench.diagnosis.causes import RULES
from pytest_ocrbench.errors import InputError
from pytest_ocrbench.evaluation.scoring import Scoring, costs_of
from pytest_ocrbench.evaluation.snapshots import snapshot_path
from pytest_ocrbench.files import digest
from pytest_ocrbench.gates.baseline import differing, with_baseline
from pytest_ocrbench.gates.collapse import is_collapsed, leading_metric, loss_of
from pytest_ocrbench.images.loader import is_mended
from pytest_ocrbench.models.markup import converted_again
from pytest_ocrbench.records import BenchmarkRun, ImageRef, Result, Run, Sample
from pytest_ocrbench.scoring import BUILT_IN
from pytest_ocrbench.scoring.edits import edit_share, shared_ids, word_ids

NOT_OF_THE_SCORER = ("data", "prompt", "decoding", "revision", "metrics", "degrade")
_OF_THE_PROMPT = ("tag",)
"""Keys of a sample's context that tell how it was asked, and so stay with the old answer."""
_MOST_CORRECTED = 0.5
_SAME_WORDS = 0.9
_CLEARLY_LESS = 0.7
_MENDS_IMAGES = 2
"""The first edition of the rules whose runs mended the images that would be blank."""


def truth_of(sample: Sample) -> str:
    """Digest what a sample is scored against: its gold, checks, and slices that a scorer reads."""
    # Git on Windows changes line ends, which must not make the same data look different.
    gold = sample.gold.replace("\r\n", "\n") if isinstance(sample.gold, str) else sample.gold
    read = sorted(pair for pair in sample.slices.items() if pair[0] in sample.context)
    return digest(sample.id, gold, *read, *sample.checks)


def rescored(
    benchmark: BenchmarkRun,
    samples: Iterable[Sample],
    old_run: BenchmarkRun,
    running: Scoring | None,
    progress: Callable[[str], None] = lambda line: None,
    keeps_errors: bool = False,
) -> BenchmarkRun:
    """Bring the baseline's results for these samples up to date. Unchanged ones cost little.

    `running` is None for a stored run, whose user's functions and scorers are not at hand.
    """
    scoring = running or Scoring()
    new_scores = _scorers_metrics(benchmark) - _scorers_metrics(old_run)
    other_scorer = new_scores or differing(old_run.settings, benchmark.settings, NOT_OF_THE_SCORER)
    # A third party's scorer may have changed in a way that its digest doesn't show.
    doubt_theirs = running is not None or any(
        _changed_unseen(benchmark, m.score) for m in benchmark.metrics if m.kind == "score"
    )
    users = [metric.name for metric in benchmark.metrics if metric.kind == "user"]
    reusable = _unchanged_functions(benchmark, old_run)
    baseline = dict(benchmark.baseline)
    originals = (result.sample for result in baseline.values() if not result.sample.original)
    old_golds = Counter(sample.gold for sample in originals if isinstance(sample.gold, str))
    corrected: list[str] = []
    replaced: set[str] = set()
    for sample in samples:
        if (old := baseline.pop(sample.id, None)) is None:
            continue
        other_truth = old.sample.gold != sample.gold and truth_of(old.sample) != truth_of(sample)
        again = replace(old, sample=sample, scores={**old.scores, **costs_of(old.prediction)})
        may_have_changed = doubt_theirs and sample.protocol not in BUILT_IN
        if other_truth or other_scorer or may_have_changed or _scored_otherwise(old.sample, sample):
            if running is None and sample.protocol not in BUILT_IN:
                raise InputError(
                    f"The baseline's answer to {sample.id} must be scored again, which needs the "
                    f'scorer "{sample.protocol}". Run pytest with --ocr-baseline.'
                )
            progress(f"{benchmark.name}: scoring the baseline's answer to {sample.id} again")
            again = _score_again(old, sample, scoring)
        else:
            again = scoring.with_user_scores(again)
            if old_run.diagnosis != benchmark.diagnosis == RULES:
                again = _by_todays_rules(old, again, scoring)
        if absent := [name for name in users if name not in scoring.functions]:
            same_sample = not other_truth and old.sample.slices == sample.slices
            kept = {n: old.scores.get(n) if same_sample and n in reusable else None for n in absent}
            again = replace(again, scores={**again.scores, **kept})
        if sample.original in replaced:  # A copy follows its original, which comes before it.
            continue
        if old_run.diagnosis < _MENDS_IMAGES and _was_shown_blank(benchmark, again):
            replaced.add(sample.id)
            continue
        if other_truth and sample.original is None:
            if _is_another_page(benchmark, old, again, old_golds):
                replaced.add(sample.id)
                continue
            corrected.append(sample.id)
        elif sample.original is None and list(old.sample.checks) != list(sample.checks):
            corrected.append(sample.id)
        if keeps_errors or again.prediction.error is None:
            baseline[sample.id] = again
    pairing = replace(benchmark.pairing, corrected=sorted(corrected), replaced=sorted(replaced))
    return replace(benchmark, baseline=baseline, pairing=pairing)


def _by_todays_rules(old: Result, kept: Result, scoring: Scoring) -> Result:
    """Give `kept` today's scores, flags and causes for the old answer.

    A score that this machine can't compute, such as CDM without TeX, stays as it was.
    """
    sample = kept.sample
    is_exact = old.prediction.raw is None and old.prediction.text == sample.gold
    if is_exact or sample.protocol not in scoring.scorers:
        return kept
    new = _score_again(old, sample, replace(scoring, functions={}))
    if new.prediction.error is not None:
        return kept
    known = {score: value for score, value in new.scores.items() if value is not None}
    kept = replace(kept, scores={**kept.scores, **known}, counts={**kept.counts, **new.counts})
    return replace(kept, flags=new.flags, causes=new.causes, confusions=new.confusions)


def _scorers_metrics(benchmark: BenchmarkRun) -> set[str]:
    return {metric.name for metric in benchmark.metrics if metric.kind == "score"}


def _unchanged_functions(new: BenchmarkRun, old: BenchmarkRun) -> set[str]:
    """Name the user's metrics whose old scores may stand, where the function is not at hand."""
    codes = {metric.name: metric.code for metric in old.metrics}
    names = {m.name for m in new.metrics if m.kind == "user" and m.code == codes.get(m.name)}
    return {name for name in names if not _changed_unseen(new, name)}


def _changed_unseen(benchmark: BenchmarkRun, score: str) -> bool:
    """Another score for the same answer shows a change of code that its digest could not see."""
    return any(
        old.scores.get(score) != new.scores.get(score)
        for new in benchmark.results
        if (old := benchmark.baseline.get(new.sample.id)) and _is_the_same_case(old, new)
    )


def _is_the_same_case(old: Result, new: Result) -> bool:
    if new.prediction.error is not None or old.sample.slices != new.sample.slices:
        return False
    return (old.prediction.text, old.sample.gold) == (new.prediction.text, new.sample.gold)


def _scoring_context(sample: Sample) -> dict[str, Any]:
    return {key: value for key, value in sample.context.items() if key not in _OF_THE_PROMPT}


def _scored_otherwise(old: Sample, new: Sample) -> bool:
    if (old.protocol, old.form, list(old.checks)) != (new.protocol, new.form, list(new.checks)):
        return True
    before, now = _scoring_context(old), _scoring_context(new)
    return before != now and digest(before) != digest(now)  # A stored tuple comes back as a list.


def _score_again(old: Result, sample: Sample, scoring: Scoring) -> Result:
    context = dict(sample.context)
    if old.sample.protocol == sample.protocol:
        asked = {key: value for key, value in old.sample.context.items() if key in _OF_THE_PROMPT}
        context = _scoring_context(sample) | asked
    prediction = old.prediction
    if old.sample.form != sample.form:
        prediction = converted_again(prediction, sample.form)
    result, _ = scoring.score(replace(sample, context=context), prediction)
    return replace(result, sample=sample, test=old.test, failure=old.failure)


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
        return _lost_half(benchmark, old, again)
    was_another_pages = old_golds[now.gold] == 1
    if not was_another_pages and _is_the_same_text(before.gold, now.gold):
        return False
    # Where a label was on the wrong page, or cut short, the old answer fits the mended one better.
    return not _fits_better(benchmark, again, old)


def _lost_half(benchmark: BenchmarkRun, old: Result, again: Result) -> bool:
    """Tell whether the old answer has at most half as much right against the new gold."""
    if (losses := _losses(benchmark, old, again)) is None:
        return False
    had, has = (max(0.0, 1 - loss) for loss in losses)
    return had - has >= max(had / 2, 0.1)


def _losses(benchmark: BenchmarkRun, one: Result, other: Result) -> tuple[float, float] | None:
    """Measure both by the leading metric of the first, if both have it."""
    if (metric := leading_metric(benchmark.metrics, one)) is None:
        return None
    first, second = one.scores[metric.score], other.scores.get(metric.score)
    if first is None or second is None:
        return None
    return loss_of(metric, first), loss_of(metric, second)


def _was_shown_blank(benchmark: BenchmarkRun, old: Result) -> bool:
    """Any model beats one that saw nothing of the page."""
    image, was_shown = old.sample.image, old.prediction.size is not None
    if image and was_shown and not old.sample.original and is_collapsed(benchmark.metrics, old):
        with suppress(InputError):  # A stored run's images may be elsewhere.
            return is_mended(image)
    return False


def _is_the_same_text(before: str, now: str) -> bool:
    """A mended reader may give a page's words in another order, or without invented spaces."""
    old_words, new_words = word_ids(before.split(), now.split())
    if shared_ids(old_words, new_words) >= _SAME_WORDS * max(len(old_words), len(new_words)):
        return True
    unspaced = ("".join(text.split()) for text in (before, now))
    return min(edit_share(before, now), edit_share(*unspaced)) <= _MOST_CORRECTED


def is_another_question(before: Sample, now: Sample) -> bool:
    if before.image and now.image and _place(before.image) != _place(now.image):
        return True
    return before.query != now.query


def _fits_better(benchmark: BenchmarkRun, again: Result, old: Result) -> bool:
    if (losses := _losses(benchmark, again, old)) is None:
        return False
    now, before = losses
    # Against two wrong golds an answer scores about the same, so the gain must be clear.
    return now <= _CLEARLY_LESS * min(1.0, before)


def _place(image: ImageRef) -> tuple[str, int | None]:
    """Name an image as far as that holds across machines and formats."""
    return PureWindowsPath(image.member or image.path).stem, image.page


@dataclass(frozen=True)
class Baseline:
    run: Run
    path: Path
    home: Path
    """The folder of the snapshots."""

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
        benchmark = rescored(benchmark, samples, old, scoring, progress)
        lost = self._loses_snapshots(old, benchmark, model)
        return replace(benchmark, pairing=replace(benchmark.pairing, lost_snapshots=lost))

    def pair_run(self, run: Run, only: Collection[str] | None = None) -> Run:
        """Set a stored run against it: all of its benchmarks, or `only` these."""
        is_paired = (run.baseline, run.baseline_created) == (self.run.model, self.run.created)
        benchmarks = dict(run.benchmarks)
        for name, one in run.benchmarks.items():
            # The run itself had the user's functions at hand to score the baseline's answers.
            if (only is None or name in only) and not (is_paired and one.compared):
                samples = [result.sample for result in one.results]
                benchmarks[name] = self.pair(one, samples, run.model.name)
        return self.with_old_notes(self.named_in(replace(run, benchmarks=benchmarks)))

    def named_in(self, run: Run) -> Run:
        return replace(
            run,
            baseline=self.run.model,
            baseline_created=self.run.created,
            baseline_benchmarks=self.run.benchmark_names,
        )

    def with_old_notes(self, run: Run) -> Run:
        had = set(self.run.all_notes)
        return replace(run, old_notes=[note for note in run.all_notes if note in had])

    def _loses_snapshots(self, old: BenchmarkRun, new: BenchmarkRun, model: str) -> bool:
        theirs = snapshot_path(self.home, self.run.model.name, old.name, old.settings)
        if theirs == snapshot_path(self.home, model, new.name, new.settings):
            return old.snapshots != "none" and new.snapshots == "none"
        return (old.snapshots != "none" or theirs.exists()) and new.snapshots != "checked"
