"""Identical questions of one run, of which only the first goes to the model."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future

from pytest_ocrbench.records import Prediction


class Twins:
    def __init__(self) -> None:
        self._firsts: dict[str, Future[Prediction]] = {}
        self.count = 0
        """The questions that took another's answer."""

    def follow(self, key: str, deliver: Callable[[Prediction], None]) -> bool:
        """If this question was asked before, hand its answer on, now or when it comes."""
        if key not in self._firsts:
            return False
        self.count += 1
        self._firsts[key].add_done_callback(lambda first: deliver(first.result()))
        return True

    def lead(self, key: str) -> Callable[[Prediction], None]:
        """Note that this question is being asked, and return where its answer goes."""
        first = self._firsts[key] = Future()
        return first.set_result
