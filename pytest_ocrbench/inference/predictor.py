"""Answers for samples: from the cache where it has them, else from the model.

Identical questions of one run, of which only the first goes to the model.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import lru_cache, partial
from typing import get_args

from pytest_ocrbench.errors import InputError, explain
from pytest_ocrbench.files import digest
from pytest_ocrbench.images import image_digest, image_stamp, short_digest
from pytest_ocrbench.inference.questions import Question, finished, question_for
from pytest_ocrbench.inference.scheduler import Job
from pytest_ocrbench.models import NOTE, SHAPING_OPTIONS, Choice, backend, chat, secrets_of
from pytest_ocrbench.models.base import Identity
from pytest_ocrbench.models.identity import are_current
from pytest_ocrbench.models.server.protocol import base_urls
from pytest_ocrbench.options import Options
from pytest_ocrbench.records import ImageRef, Prediction, Result, Sample, Task
from pytest_ocrbench.redaction import Secrets, is_login
from pytest_ocrbench.scoring import Scorers
from pytest_ocrbench.stored.cache import FORMAT, Cache
from pytest_ocrbench.stored.upgrade import OldAnswers


class Twins:
    def __init__(self) -> None:
        self._firsts: dict[str, tuple[ImageRef, Future[Prediction]]] = {}
        self._followed: list[Future[Prediction]] = []

    @property
    def count(self) -> int:
        """The questions that have taken another's answer."""
        return sum(first.done() for first in self._followed)

    def follow(self, key: str, image: ImageRef, deliver: Callable[[Prediction], None]) -> bool:
        """If this question was asked before, hand its answer on, now or when it comes."""
        if key not in self._firsts:
            return False
        firsts_image, first = self._firsts[key]

        def hand_on(_: object) -> None:
            answer = first.result()
            if answer.error and answer.error.startswith(f"{firsts_image}:"):
                own = str(image) + answer.error.removeprefix(str(firsts_image))
                answer = replace(answer, error=own)
            deliver(answer)

        self._followed.append(first)
        first.add_done_callback(hand_on)
        return True

    def lead(self, key: str, image: ImageRef) -> Callable[[Prediction], None]:
        """Note that this question is being asked, and return where its answer goes."""
        first: Future[Prediction] = Future()
        self._firsts[key] = image, first
        return first.set_result


Answers = Callable[[str], "Future[Prediction]"]
"""Gives the answer to a sample id, now or later."""
Listener = Callable[[str, str, "Future[Prediction]"], None]
"""Takes a benchmark's name, a sample id and its answer."""
_UNKNOWN_CODE = (
    "nothing would show that the model is still the same: its source can't be found, or it is a "
    "live object that holds what can't be pickled. Give it as python:MODULE:ATTR."
)
_ADOPTED = (
    "Some answers were cached by an earlier release, which kept neither code nor endpoints. "
    "If those have changed since, give a new revision."
)
_TWIN_CHANGED = "{image} was read for this sample too, but it changed during the run. Run again."


class Answerer(ABC):
    """Where a run's answers come from."""

    fingerprint: str
    knows_weights: bool
    """Whether the fingerprint is sure to change with the weights."""
    why_uncached = "the weights are unknown. Name them with --ocr-model-option=revision=NAME."
    cache_key: str
    """Of all that decides its answers. It is made from secrets too, so it stays in the cache."""
    decoding: Mapping[str, str]
    """As it may be shown."""
    options: Options
    secrets: Secrets

    @property
    def notes(self) -> Sequence[str]:
        """What the summary should say about the model."""
        return ()

    @property
    def prompts(self) -> dict[str, str]:
        """The model's options that replace the benchmarks' prompts."""
        return {key: self.options.text(key) for key in chat.PROMPTS if key in self.options}

    @abstractmethod
    def start(
        self, benchmark: str, samples: Sequence[Sample], earlier: Mapping[str, Result]
    ) -> Answers:
        """Begin to answer these samples, in this order. `earlier` is the baseline."""

    def tell(self, listener: Listener) -> None:  # noqa: B027 - stored answers take no time
        """Have `listener` hear of each answer as it comes, which may be long before it is used."""

    @abstractmethod
    def key(self, sample: Sample) -> str | None:
        """Identify all that the model is shown for a sample, or None if that can't be read."""

    @property
    def fault(self) -> str | None:
        """Why no more answers can come."""
        return None

    @property
    def usage(self) -> Mapping[str, float]:
        return {}

    @abstractmethod
    def close(self) -> None: ...


def shaping(options: Options) -> dict[str, str]:
    return {key: options.text(key) for key in SHAPING_OPTIONS if key in options}


class Predictor(Answerer):
    """What a hosted and a live model share: their identity, and the cache."""

    def __init__(
        self, choice: Choice, identity: Identity, cache: Cache | None, scorers: Scorers
    ) -> None:
        self._scorers = scorers
        spec, kind = choice.spec, backend(choice.spec.backend)
        self.options = options = replace(
            spec.options, values={**spec.options.values, **identity.pinned}
        )
        self.knows_weights = identity.weights is not None and identity.code is not None
        if identity.weights is not None and identity.code is None:
            self.why_uncached = _UNKNOWN_CODE
        self.secrets, decoding = secrets_of(spec), {**identity.decoding, **shaping(spec.options)}
        self.decoding = {
            key: self.secrets.stored(key, value) if key in spec.options else value
            for key, value in decoding.items()
        }
        self._notes = [identity.pinned[NOTE]] if NOTE in identity.pinned else []
        # To a python: model, an option named like a chat model's prompt is its own argument.
        theirs = set(chat.TASK_PROMPTS) - kind.OPTIONS.keys()
        self._asking = replace(
            options, values={k: v for k, v in options.values.items() if k not in theirs}
        )
        weights = [spec.backend, identity.weights or spec.target]
        # The token limit is part of each question, and markup is converted after the cache.
        shared = {k: v for k, v in decoding.items() if k not in ("markup", "max_new_tokens")}
        self._old_answers = OldAnswers(spec, weights[1], shared)
        shared = {key: value for key, value in shared.items() if not is_login(key)}
        weights += filter(None, [identity.code])
        # Shards may each have a server of their own, so the endpoints are not in the fingerprint.
        endpoints = sorted(base_urls(spec.endpoints)) if spec.endpoints else []
        self.cache_key = digest(FORMAT, weights, shared, endpoints)[:32]
        prompts: list[object] = [options.values.get(key) for key in ("prompt", "system")]
        prompts += [item for item in self.prompts.items() if item[0] in chat.TASK_PROMPTS]
        self.fingerprint = digest(weights, self.decoding, prompts)[:16]

        self._name, self._cache = choice.name, cache if self.knows_weights else None
        needs_a_claim = identity.code or endpoints
        claim = partial(cache.claim, heir=self.cache_key) if cache and needs_a_claim else None
        self._claim = lru_cache(claim) if claim else None
        able = kind.TASKS or get_args(Task)
        self._tasks = [t for t in options.choices("tasks", get_args(Task), able) if t in able]
        self._asked: dict[Question, str | None] = {}
        """The key of each question when it was answered: its image may change afterwards."""
        self._hits, self._twins = 0, Twins()
        self._gave = partial(kind.gave, spec)
        self._are_current = lru_cache(partial(are_current, code=identity.code))
        self._listener: Listener | None = None

    @property
    def notes(self) -> Sequence[str]:
        return self._notes

    @property
    def prompts(self) -> dict[str, str]:
        return {key: text for key, text in super().prompts.items() if key in self._asking}

    def key(self, sample: Sample) -> str | None:
        question = question_for(sample, self._asking)
        try:
            return self._asked[question] if question in self._asked else _key(question)
        except InputError:
            return None

    def tell(self, listener: Listener) -> None:
        self._listener = listener

    def _futures(self, benchmark: str, samples: Sequence[Sample]) -> dict[str, Future[Prediction]]:
        futures: dict[str, Future[Prediction]] = {sample.id: Future() for sample in samples}
        if benchmark and self._listener:  # A test's own question has no benchmark.
            for sample_id, future in futures.items():
                future.add_done_callback(partial(self._listener, benchmark, sample_id))
        return futures

    def _job(
        self, sample: Sample, earlier: Result | None, future: Future[Prediction]
    ) -> Job | None:
        """Return what to ask the model, or None once `future` has a stored answer or an error."""
        try:
            return self._look_up(sample, earlier, future)
        except Exception as error:  # Whatever it is, the test must not wait for ever.
            future.set_result(Prediction(error=explain(error)))
            return None

    def _look_up(
        self, sample: Sample, earlier: Result | None, future: Future[Prediction]
    ) -> Job | None:
        if sample.task not in self._tasks:
            raise InputError(
                f'{self._name} cannot do the task "{sample.task}" (it can: '
                f"{', '.join(self._tasks)}). Leave it out with --ocr-option=tasks=..."
            )
        question, cache = question_for(sample, self._asking), self._cache
        before = image_stamp(question.image)
        key = self._asked[question] = _key(question)
        shown = short_digest(question.image)

        def deliver(prediction: Prediction) -> None:
            try:
                answer = finished(replace(prediction, image_digest=shown), self.options, sample)
                # The host reads the image up to hours after it was hashed.
                if image_stamp(question.image) != before:
                    self._asked[question] = None
                elif cache and answer.error is None:
                    cache.put(key, self.cache_key, prediction)
                    self._note_sources(question, prediction)
            except Exception as error:
                answer = Prediction(error=f"the answer can't be used: {error!r}")
            future.set_result(answer)

        # A sample without an id is a test's own question, which may be asked twice on purpose.
        if sample.id and self._twins.follow(key, question.image, deliver):
            return None
        if cache and (stored := self._stored(cache, key, sample)) and self._is_its_own(stored):
            self._hits += 1
            self._note_sources(question, stored)
            future.set_result(finished(replace(stored, image_digest=shown), self.options, sample))
            return None
        gold = self._scorers[sample.protocol].draft(sample.gold)
        pass_on = self._twins.lead(key, question.image) if sample.id else lambda _: None

        def draft() -> str | None:
            last = earlier and (earlier.prediction.raw or earlier.prediction.text)
            return (cache and cache.latest(key)) or last or gold or None

        def deliver_to_all(prediction: Prediction) -> None:
            deliver(prediction)
            if image_stamp(question.image) != before:
                prediction = Prediction(error=_TWIN_CHANGED.format(image=question.image))
            pass_on(prediction)

        return Job(question, len(gold), draft, deliver_to_all)

    def _is_its_own(self, stored: Prediction) -> bool:
        return self._gave(stored) and self._are_current(stored.sources)

    def _note_sources(self, question: Question, answer: Prediction) -> None:
        """Stored scores don't say what made them, so keep none that `cache_key` doesn't cover."""
        if any(name for name, _ in answer.sources) or not self._are_current(answer.sources):
            self._asked[question] = None

    def _stored(self, cache: Cache, key: str, sample: Sample) -> Prediction | None:
        if stored := cache.get(key, self.cache_key):
            return stored
        if old := self._old_answers.find(sample, partial(cache.content, key), self._claim):
            cache.put(key, self.cache_key, old)
            if self._claim and _ADOPTED not in self._notes:
                self._notes.append(_ADOPTED)
        return old

    def _spared(self) -> dict[str, float]:
        """Count the samples that the model was not asked for."""
        twins = {"repeated": self._twins.count} if self._twins.count else {}
        return {"cache_hits": self._hits, **twins}


def _key(question: Question) -> str:
    asked = question.prompt, question.system, question.task, question.query
    limits = question.pointers, question.max_new_tokens
    return digest(image_digest(question.image), asked, limits)[:32]
