"""Answers for samples. A model is asked only what neither the cache nor this run has answered."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from typing import get_args

from pytest_ocrbench.errors import InputError, explain
from pytest_ocrbench.files import digest
from pytest_ocrbench.images import image_stamp, short_digest
from pytest_ocrbench.inference.documents import joined, pages_to_ask
from pytest_ocrbench.inference.progress import Progress
from pytest_ocrbench.inference.questions import Question, finished, page_by_page, question_for
from pytest_ocrbench.models import SHAPING_OPTIONS, Choice, backend, chat, secrets_of
from pytest_ocrbench.models.base import Identity, Spec
from pytest_ocrbench.models.identity import are_current
from pytest_ocrbench.models.server.protocol import STRUCTURED, base_urls
from pytest_ocrbench.records import ImageRef, Prediction, Result, Runtime, Sample, Task
from pytest_ocrbench.redaction import is_login
from pytest_ocrbench.scoring import Scorers
from pytest_ocrbench.stored.cache import FORMAT, Cache
from pytest_ocrbench.stored.upgrade import OldAnswers

LookUp = Callable[[], Question | None]
"""Settles one sample's answer if it can, and else returns what to ask the model."""

_USAGE = ("loads", "answers", "seconds", "tokens", "drafted", "accepted", "sent", "places")
_UNKNOWN_WEIGHTS = (
    "Answers were not cached, because the weights are unknown. Name them with "
    "--ocr-model-option=revision=NAME."
)
_UNKNOWN_CODE = (
    "Answers were not cached, because nothing would show that the model is still the same: its "
    "source can't be found, or it is a live object that holds what can't be pickled. Give it as "
    "python:MODULE:ATTR."
)
_ADOPTED = (
    "Some answers were cached by an earlier release, which kept neither code nor endpoints. "
    "If those have changed since, give a new revision."
)

Answer = Future[Prediction] | Prediction
"""A future takes as much memory as a page's text, so it is kept only until its answer has come."""


class Answerer:
    """Where a run's answers come from. This one has none."""

    def __init__(self, spec: Spec) -> None:
        self._spec, self.options, self.secrets = spec, spec.options, secrets_of(spec)
        self.fingerprint = ""
        self.knows_weights = True
        """Whether the fingerprint is sure to change with the weights."""
        self.decoding = {k: spec.options.text(k) for k in SHAPING_OPTIONS if k in spec.options}
        """As it may be shown."""
        self.prompts = {k: spec.options.text(k) for k in chat.PROMPTS if k in spec.options}
        """The model's options that replace the benchmarks' prompts."""
        self.fault: str | None = None
        """Why no more answers can come."""
        self.notes: list[str] = []
        self.usage: dict[str, float] = {}
        self.runtime: Runtime | None = None
        """What is to give the answers, and once there are any, what gave them."""

    def prepare(self, samples: Iterable[Sample]) -> None:
        """Take note of all that the run will ask, before it asks anything."""

    def look_ahead(
        self, benchmark: str, samples: Sequence[Sample], baseline: Mapping[str, Result]
    ) -> None:
        """Begin on these samples, in this order."""

    def answer(self, benchmark: str, sample: Sample) -> Prediction:
        """Wait for the answer to one of them."""
        raise NotImplementedError

    def stored(self, benchmark: str, sample: Sample) -> Prediction | None:
        """Return the answer to any sample, if it can be had without the model."""
        return None

    def predict(self, image: ImageRef, prompt: str) -> Prediction:
        """Ask the model about an image of a test's own."""
        raise InputError("replay: has no model to ask. Run this test with a real one.")

    def has_more(self) -> bool:
        """Tell that the model has given answers that no test has taken yet."""
        return False

    def close(self) -> None:
        """End the model. The notes and the usage are complete afterwards."""


class Predictor(Answerer):
    """What a hosted and a live model share: their identity, the cache, and the open questions."""

    def __init__(
        self,
        choice: Choice,
        identity: Identity,
        cache: Cache | None,
        scorers: Scorers,
        progress: Progress,
    ) -> None:
        super().__init__(spec := replace(choice.spec, found=identity.found))
        self._name, self._scorers, self._progress = choice.name, scorers, progress
        self._kind = kind = backend(spec.backend)
        # To a python: model, an option named like a chat model's is its own argument.
        theirs = {*chat.TASK_PROMPTS, STRUCTURED} - kind.OPTIONS.keys()
        ours = {key: value for key, value in self.options.values.items() if key not in theirs}
        self._asking = replace(self.options, values=ours)
        self.prompts = {key: ours[key] for key in chat.PROMPTS if key in ours}
        allowed = self.options.choices("tasks", get_args(Task), kind.TASKS)
        self._tasks = [task for task in allowed if task in kind.TASKS]
        self._identify(identity, cache)
        self.runtime, self._runtimes = identity.runtime, set[Runtime]()
        self._uncollected: set[Future[Prediction]] = set()
        """The model's own answers, until a test has them."""
        self.usage = dict.fromkeys([*_USAGE, "cache_hits"], 0)
        self._answers: dict[tuple[str, str], Answer] = {}
        """By benchmark and sample id."""
        self._pages: dict[tuple[str, str], list[Sample]] = {}
        """Likewise: the pages of each whole document."""
        self._asked: dict[str, tuple[ImageRef, tuple[int, ...] | None, Answer]] = {}
        """By key, of the first such question: its image, the stamp from before that was hashed, and
        its answer."""
        self._waiting: deque[Question] = deque()
        self._handed_out: dict[int, Question] = {}

    def _identify(self, identity: Identity, cache: Cache | None) -> None:
        """Work out the fingerprint, and the key under which the cache has this model's answers."""
        spec, decoding = self._spec, {**identity.decoding, **self.decoding}
        self.decoding = {
            key: self.secrets.stored(key, value) if key in spec.options else value
            for key, value in decoding.items()
        }
        weights = [spec.backend, identity.weights or spec.target, *filter(None, [identity.code])]
        prompts: list[object] = [self.options.values.get(key) for key in ("prompt", "system")]
        prompts += [item for item in self.prompts.items() if item[0] in chat.TASK_PROMPTS]
        self.fingerprint = digest(weights, self.decoding, prompts)[:16]

        # The token limit is part of each question, and markup is converted after the cache.
        shared = {k: v for k, v in decoding.items() if k not in ("markup", "max_new_tokens")}
        self._old_answers = OldAnswers(spec, weights[1], shared)
        shared = {key: value for key, value in shared.items() if not is_login(key)}
        # Shards may each have a server of their own, so the endpoints are not in the fingerprint.
        endpoints = sorted(base_urls(spec.endpoints)) if spec.endpoints else []
        self._key = digest(FORMAT, weights, shared, endpoints)[:32]
        self._claim = None
        if cache and (identity.code or endpoints):
            self._claim = lru_cache(partial(cache.claim, heir=self._key))
        self._are_current = lru_cache(partial(are_current, code=identity.code))

        self.knows_weights = identity.weights is not None and identity.code is not None
        self._cache = cache if self.knows_weights else None
        self.notes += identity.notes
        if not self.knows_weights:
            self.notes.append(_UNKNOWN_WEIGHTS if identity.weights is None else _UNKNOWN_CODE)

    def prepare(self, samples: Iterable[Sample]) -> None:
        """A test may ask a question of its own too. No token is shorter than a byte."""
        own = Sample("", ImageRef(""), "")
        asked = [one for one in (own, *samples) if one.image]
        has_a_schema = any(one.context.get("schema") for one in asked)
        if self._asking.switch(STRUCTURED, False) and not has_a_schema:
            why = "it needs a schema. Give --ocr-option=schema=FILE."
            raise self._asking.refuse(STRUCTURED, why)
        questions = (question_for(one, self._asking) for one in asked)
        lengths = (
            len(f"{one.system}{one.prompt}".encode(errors="replace"))
            + (one.max_new_tokens or chat.DEFAULT_TOKEN_LIMIT)
            for one in questions
        )
        self._spec = replace(self._spec, longest_text=max(lengths))

    def look_ahead(
        self, benchmark: str, samples: Sequence[Sample], baseline: Mapping[str, Result]
    ) -> None:
        asked = {(benchmark, sample.id): pages_to_ask(sample) for sample in samples}
        self._pages |= {key: pages for key, pages in asked.items() if len(pages) > 1}
        pages = [page for some in asked.values() for page in some]
        self._progress.expect(pages)
        look_ups = []
        for sample in page_by_page(pages):
            answer = self._answers[benchmark, sample.id] = Future()
            answer.add_done_callback(partial(self._count, sample))
            look_ups.append(partial(self._look_up, sample, baseline.get(sample.id), answer))
        self._submit(look_ups)

    def answer(self, benchmark: str, sample: Sample) -> Prediction:
        keys = [(benchmark, page.id) for page in self._pages.get((benchmark, sample.id), [sample])]
        awaited = [_as_a_future(self._answers[key]) for key in keys]
        answers = list(map(self._wait, awaited))
        self._uncollected.difference_update(awaited)
        self._answers.update(zip(keys, answers, strict=True))
        return joined(sample, answers, self.fault)

    def has_more(self) -> bool:
        return bool(self._uncollected)

    def stored(self, benchmark: str, sample: Sample) -> Prediction | None:
        if self._cache and sample.task in self._tasks:
            with suppress(InputError):  # Its image is gone, or was not downloaded.
                pages = pages_to_ask(sample)
                cached = (self._cached(question_for(page, self._asking), page) for page in pages)
                answers = [finished(one, self.options, sample) for one in cached if one]
                if len(answers) == len(pages):
                    return joined(sample, answers)
        return None

    def predict(self, image: ImageRef, prompt: str) -> Prediction:
        answer: Future[Prediction] = Future()
        self._submit([partial(self._look_up, Sample("", image, "", prompt=prompt), None, answer)])
        return self._wait(answer)

    def _submit(self, look_ups: Sequence[LookUp]) -> None:
        """See to it that these are called in order, and their questions put in `_waiting`."""
        raise NotImplementedError

    def _wait(self, answer: Future[Prediction]) -> Prediction:
        return answer.result()

    def _count(self, sample: Sample, answer: Future[Prediction]) -> None:
        self._progress.count(sample, given := answer.result())
        # An earlier release's cache doesn't say what gave an answer.
        runtime = given.runtime or (self.runtime and Runtime(self.runtime.engine))
        if given.error is None and runtime and runtime not in self._runtimes:
            self._runtimes.add(runtime)
            self.runtime = Runtime.of_all(self._runtimes)

    def _look_up(
        self, sample: Sample, old: Result | None, answer: Future[Prediction]
    ) -> Question | None:
        try:
            if sample.task not in self._tasks:
                raise InputError(
                    f'{self._name} cannot do the task "{sample.task}" (it can: '
                    f"{', '.join(self._tasks)}). Leave it out with --ocr-option=tasks=..."
                )
            question = question_for(sample, self._asking)
            stamp, shown = image_stamp(question.image), short_digest(question.image)
            # A sample without an id is a test's own question, which may be asked twice on purpose.
            asked = self._asked.get(question.key) if sample.id else None
            if asked is None and (cached := self._cached(question, sample)):
                self.usage["cache_hits"] += 1
                cached = replace(cached, image_digest=shown)
                answer.set_result(finished(cached, self.options, sample))
                return None
            gold = self._scorers[sample.protocol].draft(sample.gold)
        except Exception as error:  # Whatever it is, the test must not wait for ever.
            answer.set_result(Prediction(error=explain(error)))
            return None
        read, stamp, first = asked or (question.image, stamp, question.answer)

        def pass_on(done: Future[Prediction]) -> None:
            try:
                # The host reads the image up to hours after it was hashed.
                own, is_unchanged = done.result(), image_stamp(read) == stamp
                if asked:
                    self.usage["repeated"] = self.usage.get("repeated", 0) + 1
                    own = _shared(own, read, question.image, is_unchanged)
                elif sample.id:
                    self._asked[question.key] = read, stamp, own
                final = finished(replace(own, image_digest=shown), self.options, sample)
                if self._cache and not asked and is_unchanged and final.error is None:
                    self._cache.put(question.key, self._key, own)
            except Exception as error:
                final = Prediction(error=f"the answer can't be used: {error!r}")
            if sample.id and final.error is None:
                self._uncollected.add(answer)
            answer.set_result(final)

        _as_a_future(first).add_done_callback(pass_on)
        if asked:
            return None
        if sample.id:
            self._asked[question.key] = read, stamp, first
        last = old and (old.prediction.raw or old.prediction.text)
        question.draft, question.length = last or gold or None, len(gold)
        return question

    def _cached(self, question: Question, sample: Sample) -> Prediction | None:
        if (cache := self._cache) is None:
            return None
        found, read = cache.get(question.key, self._key), partial(cache.content, question.key)
        if found is None and (found := self._old_answers.find(sample, read, self._claim)):
            cache.put(question.key, self._key, found)
            if self._claim and _ADOPTED not in self.notes:
                self.notes.append(_ADOPTED)
        if found and self._kind.gave(self._spec, found) and self._are_current(found.sources):
            return found
        return None

    def _hand_out(self, questions: Iterable[Question], with_drafts: bool) -> dict[int, Question]:
        """Give each a ticket. The best draft is the last answer to it from any model."""
        batch = {id(question): question for question in questions}
        self._handed_out |= batch
        for question in batch.values():
            if not with_drafts:
                question.draft = None
            elif self._cache:
                question.draft = self._cache.latest(question.key) or question.draft
        return batch

    def _deliver(self, ticket: int, answer: Prediction) -> None:
        self.usage["answers"] += answer.error is None
        for key in ("tokens", "drafted", "accepted"):
            self.usage[key] += int(getattr(answer, key) or 0)
        self._handed_out.pop(ticket).answer.set_result(answer)

    def _fail(self, why: str) -> None:
        """Give up on the model, and on every question that is open."""
        self.fault = self.fault or why
        unanswered = [*self._handed_out.values(), *self._waiting]
        self._handed_out.clear()
        self._waiting.clear()
        for question in unanswered:
            question.answer.set_result(Prediction(error=self.fault))


def _as_a_future(answer: Answer) -> Future[Prediction]:
    if isinstance(answer, Future):
        return answer
    done: Future[Prediction] = Future()
    done.set_result(answer)
    return done


def _shared(answer: Prediction, read: ImageRef, own: ImageRef, is_unchanged: bool) -> Prediction:
    """Hand the answer about the image that was `read` on to a sample with an equal one."""
    if not is_unchanged:
        why = f"{read} was read for this sample too, but it changed during the run. Run again."
        return Prediction(error=why)
    if answer.error and answer.error.startswith(f"{read}:"):
        return replace(answer, error=str(own) + answer.error.removeprefix(str(read)))
    return answer
