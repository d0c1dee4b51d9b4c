"""What a model is: a cheap look at its identity, a costly load, and answers in batches."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, get_args

from pytest_ocrbench.options import Options
from pytest_ocrbench.records import Prediction, Runtime, Size, Task

if TYPE_CHECKING:
    from PIL.Image import Image


@dataclass(frozen=True)
class Request:
    """One question to a model."""

    image: Image
    """Upright and RGB."""
    prompt: str
    system: str = ""
    task: Task = "text"
    query: str | None = None
    pointer: tuple[int, ...] | None = None
    """The point or box in the prompt, in the model's coordinates."""
    max_new_tokens: int | None = None
    """The user's limit, else the benchmark's. None leaves it to the model."""
    draft: str | None = None
    """A guess at the answer. Only a model that sets `wants_drafts` gets one."""
    schema: Mapping[str, Any] | None = None
    """The JSON Schema that a server is to hold its answer to."""


@dataclass(frozen=True)
class Spec:
    """What --ocr-model and its options come to, with any preset filled in."""

    backend: str
    target: str = ""
    options: Options = field(default_factory=lambda: Options(flag="--ocr-model-option"))
    endpoints: Sequence[str] = ()
    import_paths: Sequence[str] = ()
    """Where a python: model's module is, if not in the current folder or installed."""
    preset_repo: str = ""
    """That of the preset in whose place the target runs."""
    found: object = None
    """As `Identity.found`."""
    longest_text: int = 0
    """The most tokens that a question's prompts and its answer can take together."""
    scratch: str = ""
    """A folder that goes when the host does."""

    @property
    def search_path(self) -> list[str]:
        """Where its module is looked for, both to digest it and to import it."""
        return [*self.import_paths, str(Path.cwd()), *sys.path]


@dataclass(frozen=True)
class Identity:
    weights: str | None
    """Changes whenever the weights do. None where that can't be known: nothing is cached then."""
    decoding: Mapping[str, str] = field(default_factory=dict)
    """The back end's own settings that can change an answer."""
    code: str | None = ""
    """A digest of the user's code that gives the answers. None where that can't be known."""
    found: object = None
    """What `load` needs in order to load these very weights, such as a resolved revision."""
    notes: Sequence[str] = ()
    runtime: Runtime | None = None
    """What is to run the weights, if that is ours to choose."""


class Backend(ABC):
    """A kind of model, as pytest's own process sees it. Its module imports nothing heavy."""

    OPTIONS: ClassVar[Mapping[str, str]] = {}
    """The keys that it takes beside the common ones, each with a line of help."""
    TASKS: ClassVar[Collection[Task]] = get_args(Task)

    @classmethod
    @abstractmethod
    def identify(cls, spec: Spec, cache: Path | None) -> Identity:
        """Check the spec and name the weights, without loading them.

        `cache` is a folder in which to remember digests. Raises InputError.
        """

    @classmethod
    def gave(cls, spec: Spec, stored: Prediction) -> bool:
        """Tell whether a cached answer is this model's. Any other is asked for again."""
        return True

    @classmethod
    def to_download(cls, spec: Spec) -> int:
        """Return the bytes that `load` will fetch, as far as that can be known."""
        return 0

    @classmethod
    @abstractmethod
    def load(cls, spec: Spec) -> Model:
        """Only a host calls this."""


class Model(ABC):
    wants_drafts: bool = False
    refills: bool = False
    """It has `answer_queue` and `filled`, and is asked through those."""
    notes: Sequence[str] = ()
    """What the user should know about how it was loaded."""
    runtime: Runtime | None = None
    is_served: bool = False
    """A server gets its images, at the size that `sent_size` gives."""
    replicas: Sequence[Mapping[str, str]] = ()
    """Options for each further host to start, such as one for each other GPU."""

    def __init__(self, spec: Spec, batch_size: int = 1, concurrency: int = 1) -> None:
        """The user's options win over these defaults."""
        self.spec = spec
        self.batch_size = spec.options.integer("batch_size", max(batch_size, 1))
        self.concurrency = spec.options.integer("concurrency", max(concurrency, 1))
        """How many threads may be in `answer` at once."""

    @abstractmethod
    def answer(self, requests: Sequence[Request]) -> Iterator[tuple[int, Prediction]]:
        """Yield each request's index and answer as soon as it is ready, in any order.

        ModelError stops the run. After any other exception the unanswered requests are tried
        one by one, and each that raises again is that sample's error.
        """

    def answer_queue(self, take: Callable[[], Request | None]) -> Iterator[tuple[int, Prediction]]:
        """Like `answer`, but take a request whenever a place in the batch is free.

        `take` gives None while no request is waiting. Indices count the requests taken.
        """
        raise NotImplementedError

    def filled(self) -> tuple[int, int]:
        """Return the rows in all passes so far, and the rows that would have filled them."""
        return 0, 0

    def resized(self, size: Size) -> Size | None:
        """Return the size at which the model sees an image, if the back end can tell."""
        return None
