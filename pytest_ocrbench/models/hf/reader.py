"""Turns requests into tokens for a loaded model, and its tokens into answers.

Greedy decoding by the model's own `generate`, for architectures that `loop` is not proven on.

Holds our passes against the model's own, with the weights and libraries that the user has.
"""

from __future__ import annotations

import hashlib
import threading
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from itertools import count
from queue import SimpleQueue
from typing import Any

import torch
from PIL import Image

from pytest_ocrbench.errors import ModelError, explain
from pytest_ocrbench.models.base import Request
from pytest_ocrbench.models.chat import token_limit
from pytest_ocrbench.models.hf.batches import Halving, Job, Written
from pytest_ocrbench.models.hf.decoder import Feed, Loop, Passes, is_proven
from pytest_ocrbench.models.hf.kernels import quick_kernels
from pytest_ocrbench.models.hf.processor import LastImage, Processing, with_own_image_processor
from pytest_ocrbench.models.hf.settings import Settings
from pytest_ocrbench.records import Prediction, Size


class _Watcher:
    """A stopping criterion that gives each row its own limit, and hands it over as it ends."""

    def __init__(self, limits: Sequence[int], stops: Collection[int]) -> None:
        self.ended: SimpleQueue[Written | None] = SimpleQueue()
        self.abandoned = False
        self._limits, self._stops = limits, stops
        self.open = {index: Written(index) for index in range(len(limits))}

    def __call__(self, input_ids: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
        for index, token in enumerate(input_ids[:, -1].tolist()):
            if written := self.open.get(index):
                written.tokens.append(token)
                written.stopped = token in self._stops
                if written.stopped or len(written.tokens) >= self._limits[index]:
                    self.ended.put(self.open.pop(index))
        done = [self.abandoned or index not in self.open for index in range(len(self._limits))]
        return torch.tensor(done, device=input_ids.device)


def _autocast_of_this_thread() -> Any:
    """Return a decorator that brings it along, as each thread has its own."""
    for device in ("cuda", "cpu"):
        if torch.is_autocast_enabled(device):
            return torch.autocast(device, torch.get_autocast_dtype(device), cache_enabled=False)
    return lambda function: function


def generate(
    model: Any, inputs: Any, limits: Sequence[int], stops: Collection[int]
) -> Iterator[Written]:
    """Answer a padded batch. `generate` runs on a thread, so that early rows need not wait."""
    watcher = _Watcher(limits, stops)
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(
            _autocast_of_this_thread()(model.generate),
            **inputs.to(model.device, model.dtype),
            max_new_tokens=max(limits),
            stopping_criteria=[watcher],
        )
        running.add_done_callback(lambda _: watcher.ended.put(None))
        try:
            yield from iter(watcher.ended.get, None)
        finally:
            watcher.abandoned = True
        running.result()
    if watcher.open:
        raise ModelError(
            f"{type(model).__name__}.generate ignores stopping criteria, so its answers can't be "
            "followed. Call it from a python: model."
        )


_WIDTHS = (1, 5)  # the prompt's last tokens, fed as a plain step and then as a guess is
# How far the logits may lie apart, as a share of their spread. Figures: docs/validation.md.
_FULL_PRECISION, _LOW_PRECISION = 0.01, 0.2


@torch.inference_mode()  # type: ignore[untyped-decorator]
def mismatch(model: Any, inputs: Mapping[str, Any]) -> str | None:
    """Return how our passes fail on this prompt, or None if they give the model's logits."""
    try:
        distance, tolerance = measure(model, inputs)
    except Exception as error:  # A release of transformers may rename any part that we call.
        return explain(error)
    return None if distance <= tolerance else f"the logits are {distance:.0%} apart"


def measure(model: Any, inputs: Mapping[str, Any]) -> tuple[float, float]:
    passes = Passes(model)
    own = model(**passes.placed(inputs), use_cache=False, logits_to_keep=sum(_WIDTHS) + 1).logits[0]
    with passes.rewired():
        ours = _in_steps(passes, inputs).float()
    is_exact = own.dtype == torch.float32 and not getattr(model, "is_quantized", False)
    distances = (ours - own).pow(2).mean(-1).sqrt() / own.float().std(-1)
    return float(distances.mean()), _FULL_PRECISION if is_exact else _LOW_PRECISION


def _in_steps(passes: Passes, inputs: Mapping[str, Any]) -> torch.Tensor:
    ids = inputs["input_ids"]
    beginning = {
        name: tensor[:, : -sum(_WIDTHS)] if tensor.shape == ids.shape else tensor
        for name, tensor in inputs.items()
    }
    keys, offset, first = passes.prefill(beginning)
    logits = [first]
    for width in _WIDTHS:
        tokens = ids[0, keys.length : keys.length + width].tolist()
        logits.append(passes.advance([Feed(keys, offset, tokens, choices=width)]))
        keys.length += width
    return torch.cat(logits)


_CHARACTERS_A_TOKEN = 16  # at most, in any draft that is worth tokenizing
_AHEAD = 2  # prompts that the processor prepares while the model works


class Reader:
    def __init__(
        self,
        model: Any,
        processor: Any,
        settings: Settings,
        batch_size: int,
        may_draft: bool = True,
    ) -> None:
        self._model, self._last_image = model, LastImage(processor)
        self._processing = Processing(model.config, self._last_image.processor, settings)
        self._stops = frozenset(model.generation_config.eos_token_id or ())
        text = model.config.get_text_config()
        self._context: int | None = getattr(text, "max_position_embeddings", None)
        self._batches = Halving(batch_size)
        # One caller at a time, whatever `concurrency` says: Qwen keeps positions on the model.
        self._busy = threading.Lock()
        self.loop: Loop | None = None
        self.mismatch: str | None = None
        """Why our loop is not used on an architecture that it is proven on."""
        if may_draft and is_proven(model.config):
            with quick_kernels(model):
                self.mismatch = mismatch(model, probe(model, processor, settings))
            if self.mismatch is None:
                self.loop = Loop(model, self._stops, batch_size)
        self.drafting = settings.draft and self.loop is not None

    def answer(self, requests: Sequence[Request]) -> Iterator[tuple[int, Prediction]]:
        if self.loop:
            waiting = iter(requests)
            yield from self.answer_queue(lambda: next(waiting, None))
        else:
            with self._busy, quick_kernels(self._model):
                yield from self._batches.run(requests, self._generate)

    def answer_queue(self, take: Callable[[], Request | None]) -> Iterator[tuple[int, Prediction]]:
        assert self.loop
        ahead: deque[tuple[int, Future[Job]]] = deque()
        errors: dict[int, str] = {}
        indices = count()

        def next_job() -> Job | None:
            while len(ahead) <= _AHEAD and (request := take()):
                index = next(indices)
                ahead.append((index, thread.submit(self._job, index, request)))
            if not ahead:
                return None
            index, preparing = ahead.popleft()
            if error := preparing.exception():  # It must not cost the other rows their work.
                errors[index] = explain(error)
                return Job(index, {}, limit=0)
            return preparing.result()

        with (
            self._busy,
            quick_kernels(self._model),
            ThreadPoolExecutor(1) as thread,
            closing(self.loop.run(next_job)) as answers,
        ):
            for written in answers:
                written.error = errors.pop(written.index, written.error)
                yield written.index, replace(self._prediction(written), seconds=written.seconds)

    def resized(self, size: Size) -> Size | None:
        return self._processing.resized(size)

    def _prediction(self, written: Written) -> Prediction:
        if error := written.error or self._processing.unspelled(written.tokens):
            return Prediction(error=error)
        return Prediction(
            self._processing.text(written.tokens[:-1] if written.stopped else written.tokens),
            finish_reason="stop" if written.stopped else "length",
            tokens=len(written.tokens),
            drafted=written.drafted,
            accepted=written.accepted,
        )

    def _job(self, index: int, request: Request) -> Job:
        name = f"{request.image.size} {hashlib.sha256(request.image.tobytes()).hexdigest()}"
        with self._last_image.showing(name):
            inputs = self._processing.inputs([request])
        limit = self._limit(request, inputs["input_ids"].shape[1])
        drafts = self._drafts(request.draft, limit) if self.drafting else None
        return Job(index, inputs, limit, drafts, name)

    def _drafts(self, draft: str | None, limit: int) -> list[list[int]]:
        """Tokenize a draft as it is and with its lines joined, as many models write them."""
        text = (draft or "")[: limit * _CHARACTERS_A_TOKEN].encode(errors="replace").decode()
        spellings = filter(None, dict.fromkeys([text, " ".join(text.split())]))
        known = self._model.get_input_embeddings().num_embeddings
        return [[token for token in self._processing.tokens(s) if token < known] for s in spellings]

    def _generate(self, requests: Sequence[Request]) -> Iterator[tuple[int, Prediction]]:
        for written in self._stock(requests):
            yield written.index, self._prediction(written)

    def _stock(self, requests: Sequence[Request]) -> Iterator[Written]:
        inputs = self._processing.inputs(requests)
        if self._model.config.is_encoder_decoder:
            lengths = [1] * len(requests)
        else:
            lengths = inputs["attention_mask"].sum(dim=1).tolist()
        limits = [self._limit(*row) for row in zip(requests, lengths, strict=True)]
        if 0 not in limits:
            yield from generate(self._model, inputs, limits, self._stops)
        elif len(requests) == 1:
            yield Written(0)
        else:  # A prompt that fills the context must not reach the model.
            for index, request in enumerate(requests):
                for written in self._stock([request]):
                    written.index = index
                    yield written

    def _limit(self, request: Request, prompt_length: int) -> int:
        room = self._context - prompt_length if self._context else token_limit(request)
        return max(min(token_limit(request), room), 0)


def probe(model: Any, processor: Any, settings: Settings) -> Any:
    """Return a prompt for the self-check, with windows of several sizes but a single tile."""
    processor = with_own_image_processor(processor)
    processor.image_processor.do_image_splitting = False
    image = Image.effect_mandelbrot((364, 196), (-2, -1, 1, 1), 20).convert("RGB")
    request = Request(image, "Is there any text in this picture? If so, write it down.")
    return Processing(model.config, processor, settings).inputs([request])
