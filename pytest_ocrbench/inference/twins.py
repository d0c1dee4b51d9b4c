"""Identical questions of one run, of which only the first goes to the model."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace

from pytest_ocrbench.records import ImageRef, Prediction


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
