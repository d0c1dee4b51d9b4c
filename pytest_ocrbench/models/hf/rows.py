"""One answer in the making: what it feeds to the next pass, and what it keeps of the outcome."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from pytest_ocrbench.models.hf.drafts import Drafter
from pytest_ocrbench.models.hf.jobs import Job, Written
from pytest_ocrbench.models.hf.memory import Keys
from pytest_ocrbench.models.hf.passes import Feed

_WIDEST = 256  # known tokens in one pass; the mask grows with this times the row's length


class Row:
    def __init__(self, job: Job, stops: Collection[int], example: Sequence[int]) -> None:
        self.job, self._stops = job, stops
        self.written = Written(job.index)
        self._drafter = None if job.drafts is None else Drafter(job.drafts, example)
        self.keys, self._offset = Keys(), 0
        self._unread: list[int] = []
        """Tokens that are settled but have no keys yet: as a rule, only the answer's newest."""

    @property
    def room(self) -> int:
        ended = self.written.stopped or self.written.error
        return 0 if ended else self.job.limit - len(self.written.tokens)

    def start(self, keys: Keys, offset: int, first: int | None = None) -> None:
        """`keys` are of the prompt or its beginning, and `first` is the choice after all of it.

        A row that had to give up its place starts again here, with the answer that it has so far.
        """
        self.keys, self._offset = keys, offset
        if first is not None and not self.written.tokens:
            self._write(first)
        self._unread = [*self.job.prompt[keys.length :], *self.written.tokens]

    def feed(self, price: float) -> Feed:
        if len(self._unread) > _WIDEST:
            return Feed(self.keys, self._offset, self._unread[:_WIDEST], choices=0)
        guess = self._drafter.guess(self.room - 1, price) if self._drafter else []
        return Feed(self.keys, self._offset, [*self._unread, *guess], choices=len(guess) + 1)

    def take(self, feed: Feed, chosen: Sequence[int]) -> None:
        """Keep the model's choices up to the first that was not guessed.

        The choices after that one were made on a wrong prefix. No token comes from the guess.
        """
        if not feed.choices:
            self.keys.length += len(feed.tokens)
            del self._unread[: len(feed.tokens)]
            return
        guess = feed.tokens[len(self._unread) :]
        self.written.drafted += len(guess)
        for token, guessed in zip(chosen, [*guess, None], strict=True):
            self._write(token)
            self.written.accepted += token == guessed
            self.keys.length += len(self._unread)
            self._unread = [token]
            if token != guessed or self.written.stopped:
                break

    def _write(self, token: int) -> None:
        self.written.tokens.append(token)
        self.written.stopped = token in self._stops
        if self._drafter:
            self._drafter.saw(token)
