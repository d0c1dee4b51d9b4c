"""Turns requests into tokens for a loaded model, and its tokens into answers."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from pytest_ocrbench.models.base import Request
from pytest_ocrbench.models.chat import token_limit
from pytest_ocrbench.models.hf import stock
from pytest_ocrbench.models.hf.batches import Halving
from pytest_ocrbench.models.hf.jobs import Job, Written
from pytest_ocrbench.models.hf.loop import Loop, is_proven
from pytest_ocrbench.models.hf.processing import Processing
from pytest_ocrbench.models.hf.settings import Settings
from pytest_ocrbench.records import Prediction, Size

_CHARACTERS_A_TOKEN = 16  # at most, in any draft that is worth tokenizing


class Reader:
    def __init__(
        self,
        model: Any,
        processor: Any,
        settings: Settings,
        batch_size: int,
        may_draft: bool = True,
    ) -> None:
        self._model, self._processing = model, Processing(model.config, processor, settings)
        self._stops = frozenset(model.generation_config.eos_token_id or ())
        text = model.config.get_text_config()
        self._context: int | None = getattr(text, "max_position_embeddings", None)
        self._loop = Loop(model, self._stops) if may_draft and is_proven(model.config) else None
        self._batches = Halving(batch_size)
        self._busy = threading.Lock()
        self.drafting = settings.draft and self._loop is not None

    def answer(self, requests: Sequence[Request]) -> Iterator[tuple[int, Prediction]]:
        # One batch at a time, whatever `concurrency` says: Qwen keeps positions on the model.
        with self._busy:
            yield from self._batches.run(requests, self._answer_batch)

    def resized(self, size: Size) -> Size | None:
        return self._processing.resized(size)

    def _answer_batch(self, requests: Sequence[Request]) -> Iterator[tuple[int, Prediction]]:
        for written in self._by_loop(self._loop, requests) if self._loop else self._stock(requests):
            yield (
                written.index,
                Prediction(
                    self._processing.text(
                        written.tokens[:-1] if written.stopped else written.tokens
                    ),
                    finish_reason="stop" if written.stopped else "length",
                    tokens=len(written.tokens),
                    drafted=written.drafted,
                    accepted=written.accepted,
                ),
            )

    def _by_loop(self, loop: Loop, requests: Sequence[Request]) -> Iterator[Written]:
        """The processor prepares the next page while the model reads this one."""
        with ThreadPoolExecutor(1) as thread:
            yield from loop.run(thread.map(self._job, requests), len(requests))

    def _job(self, request: Request) -> Job:
        inputs = self._processing.inputs([request])
        limit = self._limit(request, inputs["input_ids"].shape[1])
        return Job(inputs, limit, self._drafts(request.draft, limit) if self.drafting else None)

    def _drafts(self, draft: str | None, limit: int) -> list[list[int]]:
        """Tokenize a draft as it is and with its lines joined, as many models write them."""
        text = (draft or "")[: limit * _CHARACTERS_A_TOKEN].encode(errors="replace").decode()
        spellings = filter(None, dict.fromkeys([text, " ".join(text.split())]))
        known = self._model.get_input_embeddings().num_embeddings
        return [[token for token in self._processing.tokens(s) if token < known] for s in spellings]

    def _stock(self, requests: Sequence[Request]) -> Iterator[Written]:
        inputs = self._processing.inputs(requests)
        if self._model.config.is_encoder_decoder:
            lengths = [1] * len(requests)
        else:
            lengths = inputs["attention_mask"].sum(dim=1).tolist()
        limits = [self._limit(*row) for row in zip(requests, lengths, strict=True)]
        if 0 not in limits:
            yield from stock.generate(self._model, inputs, limits, self._stops)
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
