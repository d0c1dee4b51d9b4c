"""`replay:PATH`: stored answers in place of a model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial

from pytest_ocrbench.datasets.answers import read_answers
from pytest_ocrbench.datasets.source import LocalCopy
from pytest_ocrbench.errors import InputError, listed
from pytest_ocrbench.files import digest, file_digest, typed_path
from pytest_ocrbench.images import image_size, short_digest
from pytest_ocrbench.inference.documents import joined, pages_to_ask
from pytest_ocrbench.inference.predictor import Answerer
from pytest_ocrbench.inference.questions import finished
from pytest_ocrbench.models.base import Spec
from pytest_ocrbench.models.geometry import convention, frame_of
from pytest_ocrbench.records import BOX_TASKS, BenchmarkRun, Prediction, Sample
from pytest_ocrbench.stored.run_file import is_run_file, read_run


class Replay(Answerer):
    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self.path = typed_path(spec.target).absolute()
        self._answers: dict[str, Mapping[str, Prediction]] = {}
        self._digest = lru_cache(short_digest)  # A page may have many questions.
        # Path.rglob would pass over linked folders, from which answers are read too.
        names = LocalCopy(self.path).files() if self.path.is_dir() else ["."]
        try:
            contents = [(name, file_digest(self.path / name)) for name in names]
        except OSError as error:
            raise InputError(
                f"replay:{spec.target}: {error.filename} can't be read ({error.strerror}). "
                "Check the path."
            ) from None
        self.fingerprint = digest("replay", contents, self.decoding)[:16]

    def read(
        self,
        run: BenchmarkRun,
        samples: Sequence[Sample],
        official: Mapping[str, Prediction] | None,
    ) -> None:
        """Read a benchmark's answers now, so that a bad file is a usage error."""
        benchmark = run.name
        if official is not None:
            self._answers[benchmark] = official
        elif is_run_file(self.path):
            runs = read_run(self.path).benchmarks
            if benchmark not in runs:
                raise InputError(
                    f"{self.path}: no run of {benchmark} (it has: {listed(runs) or 'none'}). "
                    "Give the benchmark the name that it had there: --ocr-data=NAME=PATH."
                )
            stored = runs[benchmark]
            if not set(run.degradations) <= set(stored.degradations):
                raise InputError(
                    f"{self.path}: it has no answers to these degraded copies of {benchmark}, "
                    f"only to: {stored.settings.get('degrade', 'none')}. Give its degrade option "
                    "and its --ocr-seed, or run the model."
                )
            self._answers[benchmark] = {r.sample.id: r.prediction for r in stored.results}
        else:
            self._answers[benchmark] = self._from_files(samples)

    def _from_files(self, samples: Sequence[Sample]) -> dict[str, Prediction]:
        """A whole document has one answer, or one for each page: report/1, report/2, ..."""
        read = partial(read_answers, self.path, as_json=any(s.form == "json" for s in samples))
        answers = read(sample.id for sample in samples)
        documents = [
            (sample, [f"{sample.id}/{number}" for number in range(1, count + 1)])
            for sample in samples
            if sample.id not in answers and (count := len(pages_to_ask(sample))) > 1
        ]
        pages = read(name for _, ids in documents for name in ids) if documents else {}
        for sample, ids in documents:
            answers[sample.id] = joined(sample, [pages.get(name, self._absent) for name in ids])
        return answers

    @property
    def _absent(self) -> Prediction:
        return Prediction(error=f"no stored answer for this id in {self.path}")

    def answer(self, benchmark: str, sample: Sample) -> Prediction:
        stored = self._answers[benchmark].get(sample.id) or self._absent
        # An answer that names no image is taken for one to today's, if that is at hand.
        if stored.image_digest is None and sample.image is not None:
            with suppress(InputError):
                stored = replace(stored, image_digest=self._digest(sample.image))
        return finished(self._placed(sample, stored), self.options, sample)

    stored = answer

    def _placed(self, sample: Sample, stored: Prediction) -> Prediction:
        """Add the image's size and the answer's coordinates, which boxes need."""
        if sample.task not in BOX_TASKS or (stored.frame and "coordinates" not in self.options):
            return stored
        size = stored.size or sample.context.get("size")
        if size is None and sample.image is not None:
            try:
                size = image_size(sample.image)
            except InputError as error:
                return replace(stored, error=stored.error or str(error))
        if size is not None:
            size = int(size[0]), int(size[1])
            seen = stored.frame if stored.reduced_image and stored.frame else size
            return replace(stored, size=size, frame=frame_of(self.options, seen))
        if convention(self.options) != "pixels":
            why = "converting its coordinates needs the image's size. Give the data with --ocr-data"
            return replace(stored, error=why)
        return stored
