"""Brings what earlier releases stored up to today's format. No other module knows format 1.

Format 1 grew from release to release under one number, so an absent key tells a file's age.
Thresholds and snapshots of format 1 are valid as they are.
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, get_args

import msgspec

from pytest_ocrbench.errors import InputError
from pytest_ocrbench.files import digest
from pytest_ocrbench.images.loader import is_mended
from pytest_ocrbench.model_names import default_label
from pytest_ocrbench.models import ENGINES, plain_options
from pytest_ocrbench.models.base import Spec
from pytest_ocrbench.models.chat import CLOSING
from pytest_ocrbench.models.geometry import area_bounds, convention
from pytest_ocrbench.models.markup.doctags import doctags
from pytest_ocrbench.models.presets import PRESETS
from pytest_ocrbench.paths import Places
from pytest_ocrbench.records import BOX_TASKS, FLAGS, Form, ImageRef, ModelInfo, Prediction, Sample
from pytest_ocrbench.redaction import Secrets, is_login

Json = dict[str, Any]

_MISS = re.compile(r"(\S+) \S+ is (above|below) the \w+ (\S+) \(.*?limit from (.*)\)", re.DOTALL)
_SNAPSHOT_MISS = re.compile(r"the answer differs from its snapshot by (\S+)|it has no snapshot")
_UNKNOWN_WEIGHTS = "Answers were not cached, because the weights are unknown"
_ON_THE_BASELINE = "Against the baseline"
_WAS_SECRET = re.compile(r"(?i)(^|[_-])(api_?key|key|token|secret|password)$")
_CHANGE = re.compile(r"decoding \(.*?\)(?=; \w+ \(|\.$)", re.DOTALL)
_OPTION = "--ocr-model-option="
_MENDS_IMAGES = 2
"""The first `diagnosis` of the releases that show 12-bit scans and light ink as they are meant."""
_RATES = [f"{name}_rate" for name in ("pass", *FLAGS)]


def upgrade_run(run: Json, places: Places) -> None:
    """Change a parsed run file of format 1 into format 2."""
    model, baseline, command = run["model"], run.get("baseline"), run.get("command") or ""
    _label(model, command)
    if baseline:
        _label(baseline, command if baseline["fingerprint"] == model["fingerprint"] else "")
    _hide_secrets(run)
    model["knows_weights"] = not any(n.startswith(_UNKNOWN_WEIGHTS) for n in run.get("notes", ()))
    for gate in run["gates"]:
        gate["waits"] = gate.get("within_noise", False)
    for name, benchmark in run["benchmarks"].items():
        # A run's notes are written anew when it gets another baseline, and a benchmark's are not.
        for note in [note for note in benchmark["notes"] if note.startswith(_ON_THE_BASELINE)]:
            benchmark["notes"].remove(note)
            run.setdefault("notes", []).append(f"{name}: {note}")
        benchmark["compared"] = bool(baseline)
        benchmark["lost"] = [] if run.get("shard") else list(benchmark["missing"])
        for metric in benchmark["metrics"]:
            metric.setdefault("kind", "rate" if metric["name"] in _RATES else "score")
        for sample in benchmark["samples"]:
            for answer in filter(None, [sample, sample.get("baseline")]):
                _upgrade_answer(answer)
            if benchmark.get("diagnosis", 1) < _MENDS_IMAGES and _was_shown_blank(sample, places):
                sample["error"] = "the release that made this run showed the model a blank image"


def _label(model: Json, command: str) -> None:
    """Make up a missing label from the SPEC and the options in the run's command."""
    if model.get("label"):
        return
    words = []
    with suppress(ValueError):
        words = shlex.split(command)
    pairs = (word.removeprefix(_OPTION).partition("=") for word in words if _OPTION in word)
    options = {key.strip(): value.strip() for key, _, value in pairs}
    model["label"] = default_label(msgspec.convert(model, ModelInfo), options)


def _hide_secrets(run: Json) -> None:
    """Format 1 has the values of a model's own options, and they would pass into later files."""
    kind = run["model"].get("spec", "").partition(":")[0].lower()
    # Any other name is a plugin's, whose model is a python: one.
    backends = (
        ["hf", "openai"] if kind in ("hf", "openai", *PRESETS) else [kind] * (kind in ENGINES)
    )
    known = plain_options(backends)
    run["old_notes"] = [_CHANGE.sub("decoding", note) for note in run.get("old_notes", ())]
    for benchmark in run["benchmarks"].values():
        # A note on what changed has the baseline's values too.
        benchmark["notes"] = [_CHANGE.sub("decoding", note) for note in benchmark.get("notes", ())]
        typed = re.split(r",(?=\w+=)", benchmark["settings"].get("decoding", ""))
        options = {key: value for key, equals, value in (p.partition("=") for p in typed) if equals}
        secrets = Secrets(options, known)
        with suppress(ValueError):
            run["command"] = secrets.in_command(run.get("command") or "")
        if not any(secrets.hides(*option) for option in options.items()):
            continue
        shown = (f"{key}={secrets.stored(key, value)}" for key, value in options.items())
        benchmark["settings"]["decoding"] = ",".join(shown)
        for holder, key in ((run, "reasons"), (run, "faults"), (benchmark, "notes")):
            holder[key] = list(map(secrets.scrub, holder.get(key, ())))
        for sample in benchmark["samples"]:
            sample["error"] = sample.get("error") and secrets.scrub(sample["error"])


def _upgrade_answer(answer: Json) -> None:
    _drop_batch_time(answer)
    misses: dict[str, Json] = {}
    for found in filter(None, map(_MISS.fullmatch, answer.get("misses", ()))):
        metric, where, limit, origin = found.groups()
        miss = {"metric": metric, "value": answer["scores"][metric], "origin": origin}
        miss |= {"side": "max" if where == "above" else "min", "limit": float(limit)}
        misses.setdefault(metric, miss)  # A known failure's own limit came before the common one.
    answer["misses"] = list(misses.values())
    if "snapshot" not in answer and (changed := _SNAPSHOT_MISS.match(answer.get("failure", ""))):
        distance = float(changed[1]) if changed[1] else None
        answer["snapshot"] = {"message": answer["failure"], "distance": distance}
    if "raw" in answer and "markup" not in answer and _is_doctags(answer):
        answer["markup"] = "doctags"


def _was_shown_blank(sample: Json, places: Places) -> bool:
    """Any model would beat such an answer. Only the images of bad answers are opened."""
    is_bad = sample["flags"] or (sample["scores"].get("cer") or 0) > 0.5
    if is_bad and sample.get("size") and (image := sample["image"]):
        image = msgspec.convert(image | {"path": places.whole(image["path"])}, ImageRef)
        with suppress(InputError):  # The images may be elsewhere.
            return is_mended(image)
    return False


def _drop_batch_time(answer: Json) -> None:
    """Without `own_time`, the seconds may be those of the answer's whole batch."""
    if not answer.get("own_time"):
        answer.pop("seconds", None)


def _is_doctags(answer: Json) -> bool:
    """DocTags was the one markup without a name, and `raw` may also have lost only reasoning."""
    text, raw = answer["prediction"], answer["raw"]
    after_reasoning = raw.partition(CLOSING)[2].lstrip()
    if CLOSING in raw and after_reasoning == text:
        return False
    return any(doctags(w, form) == text for w in (raw, after_reasoning) for form in get_args(Form))


class OldAnswers:
    """One model's cached answers of format 1. A doubtful one is left to serve as a draft."""

    def __init__(self, spec: Spec, weights: str, decoding: Mapping[str, str]) -> None:
        self._spec, self._weights, self._decoding = spec, weights, decoding
        if spec.backend == "python":  # Options named like secrets were part of the weights' name.
            self._decoding = {k: v for k, v in decoding.items() if not _WAS_SECRET.search(k)}
            hidden = {k: decoding[k] for k in decoding.keys() - self._decoding if not is_login(k)}
            name = f"{spec.target}@{spec.options.text('revision')}"
            self._weights = weights.replace(name, f"{name}+{digest(hidden)}" if hidden else name, 1)

    def find(
        self,
        sample: Sample,
        read: Callable[[str], Json | None],
        claim: Callable[[str], bool] | None = None,
    ) -> Prediction | None:
        """`read` gives what the cache has for this sample under a model's key.

        Those keys hold neither code nor an endpoint. A model that has one must `claim` its key.
        """
        for weights in self._names():
            if (entry := read(self._key(weights, sample))) is None:
                continue
            if claim and not claim(digest(self._spec.backend, weights, self._decoding)[:32]):
                continue
            _drop_batch_time(entry)
            answer = msgspec.convert(entry | {"cached": True}, Prediction)
            # `blank_image` was the last key to be added, after all the faults below were mended.
            if "blank_image" in entry or not self._is_doubtful(answer, sample, weights):
                return answer
        return None

    def _names(self) -> Iterator[str]:
        """When a fault of the transformers back end was mended, the weights' name got a mark."""
        if self._spec.backend == "hf":
            name, as_, alias = self._weights.partition(" as ")
            shrunk, opened = " shrunk first", " with its opening tag"
            yield from (name + mark + as_ + alias for mark in (shrunk + opened, shrunk, opened))
        yield self._weights

    def _key(self, weights: str, sample: Sample) -> str:
        """The marks here keep out answers to an image of another size, or in other pixels."""
        kind, options = self._spec.backend, self._spec.options
        areas = area_bounds(options)
        was_capped = "max_pixels" in areas or convention(options) == "resized"
        is_marked = areas and kind != "hf" and not (kind == "openai" and was_capped)
        key = digest([kind, weights, *["resized"] * bool(is_marked)], self._decoding)[:32]
        has_positions = sample.task in BOX_TASKS or sample.pointers is not None
        is_resized = "longest_edge" in options or areas
        if has_positions and is_resized and convention(options) == "pixels":
            return digest(key, "pixels as given")[:32]
        return key

    def _is_doubtful(self, answer: Prediction, sample: Sample, weights: str) -> bool:
        if sample.image and is_mended(sample.image):  # The model was shown a blank image.
            return True
        if self._spec.backend == "hf" and weights == self._weights:
            # The size may have been taken for an area, and cut-off reasoning may lack its tag.
            return "longest_edge" in self._spec.options or answer.finish_reason == "length"
        # The releases that counted no tokens left a server's repetition penalty on, and could not
        # tell that it had shrunk an image.
        return self._spec.backend == "openai" and answer.prompt_tokens is None
