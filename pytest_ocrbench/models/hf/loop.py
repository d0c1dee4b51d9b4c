"""Greedy decoding that checks guessed tokens in bulk, and drops each row as it ends."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import BatchFeature

from pytest_ocrbench.models.hf import attention
from pytest_ocrbench.models.hf.drafts import Drafter
from pytest_ocrbench.models.hf.jobs import Job, Written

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
# All but cuDNN's, which builds a plan for each new shape, and nearly every pass has one.
_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


def is_proven(config: Any) -> bool:
    text = config.get_text_config()
    rope = getattr(text, "rope_parameters", None) or {}
    return (
        PROVEN.get(config.model_type) == text.model_type
        and set(getattr(text, "layer_types", None) or ()) <= {"full_attention"}
        # These two change with the length of the sequence, which guessed tokens add to.
        and rope.get("rope_type") not in ("dynamic", "longrope")
    )


@dataclass
class _Row:
    written: Written
    limit: int
    drafter: Drafter | None
    length: int
    """Tokens whose keys are stored: the prompt, and the answer but for its newest token."""
    offset: int
    """Position less length. Qwen gives an image fewer positions than it has tokens."""

    @property
    def room(self) -> int:
        return 0 if self.written.stopped else self.limit - len(self.written.tokens)

    def guess(self, price: float) -> list[int]:
        return self.drafter.guess(self.room - 1, price) if self.drafter else []

    def take(self, chosen: Sequence[int], guess: Sequence[int], stops: Collection[int]) -> None:
        """Keep the model's choices up to the first that was not guessed.

        The choices after that one were made on a wrong prefix. No token comes from `guess`.
        """
        self.written.drafted += len(guess)
        for token, guessed in zip(chosen, [*guess, None], strict=True):
            self.written.tokens.append(token)
            self.written.accepted += token == guessed
            self.written.stopped = token in stops
            self.length += 1
            if self.drafter:
                self.drafter.saw(token)
            if token != guessed or self.written.stopped:
                break


class Loop:
    """Replaces the text decoder's attention. Until that is set back, `generate` doesn't work."""

    def __init__(self, model: Any, stops: Collection[int]) -> None:
        model.set_attn_implementation({"text_config": attention.NAME})
        self._model, self._stops = model, stops
        self._decoder, self._head = model.get_decoder(), model.get_output_embeddings()
        self._example: Sequence[int] = ()
        self._tokens_a_pass = _TOKENS_A_PASS.get(model.device.type, _TOKENS_A_PASS["cpu"])

    @torch.inference_mode()  # type: ignore[untyped-decorator]
    def run(self, jobs: Iterable[Job], count: int) -> Iterator[Written]:
        """Answer `count` jobs as one batch. Each job is needed only when its turn comes."""
        memory = attention.Memory(count)
        rows = [self._prefill(index, job, memory) for index, job in enumerate(jobs)]
        while True:
            for place in reversed(range(len(rows))):
                if rows[place].room <= 0:
                    self._example = rows[place].written.tokens
                    yield rows[place].written
                    rows[place] = rows[-1]
                    rows.pop()
                    memory.remove(place)
            if not rows:
                return
            with sdpa_kernel(_KERNELS):
                self._advance(rows, memory)

    def _prefill(self, index: int, job: Job, memory: attention.Memory) -> _Row:
        """Read one prompt alone: nothing is padded, and one image's activations are held."""
        drafter = None if job.drafts is None else Drafter(job.drafts, self._example)
        length = job.inputs["input_ids"].shape[1]
        row = _Row(Written(index), job.limit, drafter, length - 1, offset=0)
        if job.limit > 0:
            inputs = BatchFeature(dict(job.inputs)).to(self._model.device, self._model.dtype)
            step = attention.Prefill(memory, index)
            logits = self._model(**inputs, use_cache=False, logits_to_keep=1, step=step).logits
            row.offset = int(getattr(self._model.base_model, "rope_deltas", 0))
            row.take(logits[0].argmax(-1).tolist(), (), self._stops)
        return row

    def _advance(self, rows: Sequence[_Row], memory: attention.Memory) -> None:
        price = len(rows) / (self._tokens_a_pass + len(rows))
        guesses = [row.guess(price) for row in rows]
        tokens: list[int] = []
        positions: list[int] = []
        for row, guess in zip(rows, guesses, strict=True):
            tokens += [row.written.tokens[-1], *guess]
            positions += range(row.length + row.offset, row.length + row.offset + len(guess) + 1)
        hidden = self._decoder(
            input_ids=torch.tensor([tokens], device=self._model.device),
            position_ids=torch.tensor([positions], device=self._model.device),
            use_cache=False,
            step=attention.Advance(memory, [r.length for r in rows], [len(g) + 1 for g in guesses]),
        ).last_hidden_state
        chosen = iter(self._head(hidden)[0].argmax(-1).tolist())
        for row, guess in zip(rows, guesses, strict=True):
            row.take(list(islice(chosen, len(guess) + 1)), guess, self._stops)
