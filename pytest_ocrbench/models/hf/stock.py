"""Greedy decoding by the model's own `generate`, for architectures that `loop` is not proven on."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any

import torch

from pytest_ocrbench.errors import ModelError
from pytest_ocrbench.models.hf.jobs import Written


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
