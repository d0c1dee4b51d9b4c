"""Greedy decoding that checks guesses in bulk, and gives a finished row's place to the next job."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import islice
from typing import Any

import torch

from pytest_ocrbench.models.hf.batches import TOO_LARGE, Places, fits
from pytest_ocrbench.models.hf.jobs import Job, Written
from pytest_ocrbench.models.hf.passes import Passes
from pytest_ocrbench.models.hf.readings import Reading
from pytest_ocrbench.models.hf.rows import Row

PROVEN = {
    "idefics3": "llama",
    "qwen2_vl": "qwen2_vl_text",
    "qwen2_5_vl": "qwen2_5_vl_text",
    "qwen3_vl": "qwen3_vl_text",
}
"""Each architecture, with its text decoder, on which the tests get `generate`'s very tokens."""

# How many more tokens double the time of a pass. Measured for the CPU; for CUDA, estimated
# from a 7B model's arithmetic against the time to read its weights and launch its kernels.
_TOKENS_A_PASS = {"cpu": 24, "mps": 24, "cuda": 384}


def is_proven(config: Any) -> bool:
    text = config.get_text_config()
    rope = getattr(text, "rope_parameters", None) or {}
    return (
        # The class's own type: older releases saved the whole model's type in the text config.
        PROVEN.get(config.model_type) == type(text).model_type
        and set(getattr(text, "layer_types", None) or ()) <= {"full_attention"}
        # These two change with the length of the sequence, which guessed tokens add to.
        and rope.get("rope_type") not in ("dynamic", "longrope")
    )


class Loop:
    def __init__(self, model: Any, stops: Collection[int], batch_size: int) -> None:
        self._passes, self._stops, self._places = Passes(model), stops, Places(batch_size)
        self._image_token = model.config.image_token_id
        self._tokens_a_pass = _TOKENS_A_PASS.get(model.device.type, _TOKENS_A_PASS["cpu"])
        self._example: Sequence[int] = ()
        self._reading: Reading | None = None
        self._rows: list[Row] = []
        self._aside: deque[Row] = deque()
        """Rows that found no memory. They get the next free places."""
        self.rows_fed = self.places_offered = 0
        """Summed over all passes but those that read a prompt."""

    @torch.inference_mode()  # type: ignore[untyped-decorator]
    def run(self, next_job: Callable[[], Job | None]) -> Iterator[Written]:
        """Ask for a job whenever a place is free. End when there is none and all are answered."""
        try:
            with self._passes.rewired():
                while True:
                    if len(self._rows) < self._places.open and (row := self._next_row(next_job)):
                        self._admit(row)
                    elif self._rows:
                        self._advance()
                    else:
                        return
                    yield from self._finished()
        finally:
            self._rows.clear()
            self._aside.clear()

    def _next_row(self, next_job: Callable[[], Job | None]) -> Row | None:
        if self._aside:
            return self._aside.popleft()
        job = next_job()
        return Row(job, self._stops, self._example) if job else None

    def _admit(self, row: Row) -> None:
        self._rows.append(row)
        started = time.perf_counter()
        done = row.room <= 0 or fits(lambda: self._read_prompt(row))
        row.written.seconds += time.perf_counter() - started
        if not done:
            self._set_aside(row)

    def _read_prompt(self, row: Row) -> None:
        job = row.job
        if self._reading and (keys := self._reading.shared_with(job, self._image_token)):
            row.start(keys, self._reading.offset)
            return
        self._reading = None  # Its memory is free before the next is taken.
        keys, offset, logits = self._passes.prefill(job.inputs)
        self._reading = Reading(job.image, job.prompt, keys, offset)
        row.start(keys.beginning(keys.length), offset, int(logits.argmax()))

    def _advance(self) -> None:
        rows, started = self._rows, time.perf_counter()
        price = len(rows) / (self._tokens_a_pass + len(rows))
        feeds = [row.feed(price) for row in rows]
        choices: list[int] = []
        if not fits(lambda: choices.extend(self._passes.advance(feeds).argmax(-1).tolist())):
            self._set_aside(min(reversed(rows), key=lambda row: len(row.written.tokens)))
            return
        chosen, share = iter(choices), (time.perf_counter() - started) / len(rows)
        for row, feed in zip(rows, feeds, strict=True):
            row.take(feed, list(islice(chosen, feed.choices)))
            row.written.seconds += share
        self.rows_fed += len(rows)
        self.places_offered += self._places.most

    def _set_aside(self, row: Row) -> None:
        """Memory ran out. The row gives up its keys, and keeps the tokens that it has written."""
        self._reading = None
        if not self._places.shrink(len(self._rows)):
            row.written.error = TOO_LARGE
            return
        self._rows.remove(row)
        self._passes.release(row.keys)
        self._aside.appendleft(row)

    def _finished(self) -> Iterator[Written]:
        for row in [row for row in self._rows if row.room <= 0]:
            self._rows.remove(row)
            self._passes.release(row.keys)
            self._places.count_answer()
            self._example = row.written.tokens or self._example
            yield row.written
