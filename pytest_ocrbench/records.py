"""The frozen records that pass from a data set, through the model and the gates, to the reports."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, astuple, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

Box = tuple[float, float, float, float]
"""x1, y1, x2, y2 in pixels of the loaded image, from the top left."""

Size = tuple[int, int]
"""Width and height."""

Task = Literal[
    "text",  # all text of the image, plain
    "text2d",  # all text, laid out with spaces and newlines
    "lines",  # JSON records of text and box
    "paragraphs",
    "latex",
    "detect_lines",  # JSON boxes
    "detect_paragraphs",
    "detect_math",
    "find",  # JSON boxes of the lines that hold the query
    "region",  # the text inside the box in the prompt
    "point",  # the line at the point in the prompt
    "color",  # the text inside the coloured box drawn on the image
    "formula",  # LaTeX of a cropped formula
]

Form = Literal["text", "markdown", "markdown-body", "json"]
"""What an answer is to be. A body has no running header or footer."""

BOX_TASKS = frozenset(
    ("lines", "paragraphs", "latex", "detect_lines", "detect_paragraphs", "detect_math", "find")
)
"""The tasks whose answers hold boxes."""

TEXT_FLAGS = ("omission", "insertion", "reading_order", "marks_only", "format_only", "wrong_script")
"""These come of comparing two texts."""
SCORERS_FLAGS = ("invalid_json", "box_scale")
"""A built-in scorer raises these only if it declares them."""
FLAGS = ("truncated", "loop", "empty", "refusal", *TEXT_FLAGS, *SCORERS_FLAGS, "reduced_image")

EPSILON = 1e-12
"""Numbers this close are equal, so that rounding can't put a mean a hair outside its limit."""

NOTHING: Mapping[Any, Any] = {}
"""Most of a result's tables are empty, and a run may have 100,000 results. They share this one."""

Part = tuple[str, str] | None
"""A slice and one of its values, or None for all samples."""

DEGRADATION = "degradation"
"""The slice of a benchmark with degraded copies."""
UNDEGRADED = "none"
DEGRADATIONS = ("blur", "skew", "jpeg", "lowres", "noise")

UNLABELLED = ("no-truth-text", "no-truth-record")
"""The scorers of `truth=none`."""
USABLE = "usable"
"""Their score. It follows from an answer's flags, some of which no scorer can see."""

Outcome = Literal["passed", "failed", "xfailed", "skipped", "error"]
Verdict = Literal["pass", "fail", "incomplete"]
SnapshotUse = Literal["none", "recorded", "checked"]
"""What a run did with a benchmark's snapshots, the weakest evidence first."""


@dataclass(frozen=True, slots=True)
class Degradation:
    kind: str
    strength: float
    seed: int = 0

    def __str__(self) -> str:
        return f"{self.kind}:{self.strength:g}"


@dataclass(frozen=True, slots=True)
class ImageRef:
    """Where an image's bytes are, and what to cut from them. Making one reads nothing."""

    path: str
    """An absolute path: of the image, or of the archive or table that holds it."""
    member: str | None = None
    """A member of the zip or tar archive at `path`."""
    span: tuple[int, int] | None = None
    """Offset and length of the bytes within `path`."""
    base64: bool = False
    """The bytes are base64 text."""
    cell: tuple[str, int, int] | None = None
    """Column, row group and row within it, in the Parquet file at `path`."""
    page: int | None = None
    """A page of a PDF or a frame of a TIFF, from 0."""
    crop: Box | None = None
    max_side: int | None = None
    """Shrink, after cropping, until no side is longer than this."""
    data: bytes | None = field(default=None, repr=False)
    """The bytes themselves, for an image that is in no file. `path` is then only a label."""
    degradation: Degradation | None = None
    """Applied last, after cropping and shrinking."""
    all_pages: bool = False
    """The ground truth is of the whole PDF or TIFF, however many pages that has."""

    def __post_init__(self) -> None:
        """A ref is used as a key, and may be made from lists, as JSON gives them."""
        for name in ("span", "cell", "crop"):
            if not isinstance(value := getattr(self, name), tuple | None):
                object.__setattr__(self, name, tuple(value))
        if isinstance(self.data, bytearray | memoryview):
            object.__setattr__(self, "data", bytes(self.data))

    def absolute(self) -> ImageRef:
        path = self.path if self.data is not None else Path(self.path).absolute()
        return replace(self, path=str(path))

    def __str__(self) -> str:
        places = [self.path]
        if self.member is not None:
            places.append(self.member)
        if self.span is not None:
            places.append(f"byte {self.span[0]}")
        if self.cell is not None:
            places.append(f"row group {self.cell[1]}, row {self.cell[2]}")
        if self.page is not None:
            places.append(f"page {self.page + 1}")
        if self.crop is not None:
            places.append(f"box {[round(side) for side in self.crop]}")
        if self.degradation is not None:
            places.append(f"with {self.degradation}")
        return ", ".join(places)


@dataclass(frozen=True, slots=True)
class Span:
    """A piece of text and where it stands."""

    text: str
    box: Box


@dataclass(frozen=True, slots=True)
class Page:
    """An image with its ground truth, as a data set gives it."""

    id: str
    image: ImageRef
    text: str
    slices: Mapping[str, str] = field(default_factory=dict)
    lines: Sequence[Span] = ()
    paragraphs: Sequence[Span] = ()
    latex: Sequence[Span] = ()
    text2d: str | None = None
    size: Size | None = None
    prompt: str | None = None
    """Its own, in place of the benchmark's."""
    system: str = ""

    @property
    def layout(self) -> str:
        return layout_of(self.lines, self.size) if self.text and not self.image.crop else ""


def layout_of(lines: Sequence[Span], size: Size | None) -> str:
    """Write "WIDTH HEIGHT", or nothing for the image's own, and ",X1 Y1 X2 Y2 LENGTH" a line."""
    rows = [size or (), *((*line.box, len(line.text) + 1) for line in lines)]
    return ",".join(" ".join(f"{n:.0f}" for n in row) for row in rows) if len(lines) > 1 else ""


@dataclass(frozen=True, slots=True)
class Sample:
    """One question about one image, with the right answer and the way to score it."""

    id: str
    image: ImageRef | None
    """None where stored answers are scored without their data set."""
    gold: Any
    """Any plain JSON that its scorer reads: a string, boxes, records of {"text", "bbox"}, ..."""
    slices: Mapping[str, str] = field(default_factory=dict)
    protocol: str = "text"
    """The name of its scorer."""
    context: Mapping[str, Any] = field(default_factory=dict)
    """The scorer's keyword arguments, as plain JSON."""
    task: Task = "text"
    prompt: str = ""
    system: str = ""
    pointers: Literal["pixels", "0-1000"] | None = None
    """The space of the prompt's [x, y] and [x1, y1, x2, y2] groups, to convert for each model."""
    query: str | None = None
    """What the task "find" looks for."""
    max_new_tokens: int | None = None
    page: str | None = None
    """Shared by the samples of one page, which the statistics resample together."""
    form: Form = "text"
    checks: Sequence[Mapping[str, Any]] = ()
    """The user's rules for this page, which give it the score `checks`."""
    original: str | None = None
    """The id of the sample of which this is a degraded copy."""
    layout: str = field(default="", compare=False, repr=False)
    """Where the gold's lines are, for the report. A text is far smaller than their records."""

    @property
    def page_id(self) -> str:
        """A sample that names no page is one by itself."""
        return self.page or self.id

    @property
    def is_unlabelled(self) -> bool:
        return self.protocol in UNLABELLED

    @property
    def parts(self) -> list[Part]:
        return parts_of(self.slices, self.original is not None)


def parts_of(slices: Mapping[str, str], is_copy: bool) -> list[Part]:
    """List the aggregates that a sample counts in. A copy counts in its degradation's alone."""
    return [(DEGRADATION, slices[DEGRADATION])] if is_copy else [None, *slices.items()]


@dataclass(frozen=True, slots=True)
class Runtime:
    """What runs a model's weights. Its rounding can change an answer."""

    engine: str
    version: str = "unknown"
    device: str = "unknown"
    dtype: str = "unknown"

    def __str__(self) -> str:
        return f"engine: {self.engine} {self.version}, device: {self.device}, dtype: {self.dtype}"

    @classmethod
    def of_all(cls, runtimes: Iterable[Runtime | None]) -> Runtime | None:
        """Name every value that a field has among them."""
        columns = zip(*map(astuple, filter(None, runtimes)), strict=True)
        names = [
            sorted({one for some in column for one in some.split(" + ")}) for column in columns
        ]
        return cls(*map(" + ".join, names)) if names else None


@dataclass(frozen=True, slots=True)
class Prediction:
    """What a model answered, or why it didn't."""

    text: str = ""
    error: str | None = None
    finish_reason: str | None = None
    """"stop", or "length" where the token limit or the model's context cut the answer. A server
    has more: see `was_cut` and `was_refused`."""
    raw: str | None = None
    """The model's own words, where `text` leaves out reasoning or is converted from a markup."""
    size: Size | None = None
    """Of the image that the model was given."""
    frame: Size | None = None
    """The extent of the model's coordinates: x runs to frame[0] and y to frame[1]."""
    tokens: int | None = None
    seconds: float | None = None
    """This page's share of its batch's time."""
    drafted: int = 0
    accepted: int = 0
    """Of the `drafted` tokens offered to the model, those that it agreed with."""
    served: str | None = None
    """The model's name, as a server reported it."""
    cached: bool = False
    repeats: Sequence[str] = ()
    """Further answers to the same question, in official predictions that vote."""
    prompt_tokens: int | None = None
    """As a server counted them, the image's included."""
    markup: str | None = None
    """The markup of `raw`, if `text` was converted from one."""
    blank_image: bool = False
    """Nothing could be seen on the image that the model was given."""
    image_digest: str | None = None
    """Of the image that this is an answer to, if that is known."""
    sources: tuple[tuple[str, str], ...] = ()
    """Digests of what a python: model had loaded when it answered, for the cache to check."""
    runtime: Runtime | None = None
    """The cache keeps it, since a run's answers may come from several machines."""
    reduced_image: bool = False
    """A server found the image too large, and got it as JPEG or smaller."""

    @property
    def was_cut(self) -> bool:
        """By a limit, or by a server that breaks loops off."""
        return self.finish_reason in ("length", "repetition")

    @property
    def was_refused(self) -> bool:
        """On the provider's word. Gemini adds its grounds: "content_filter: RECITATION"."""
        return str(self.finish_reason).startswith(("content_filter", "refusal"))


@dataclass(frozen=True, slots=True)
class Metric:
    """A measure of a benchmark, and how the samples' scores add up to it."""

    name: str
    higher_is_better: bool
    about: str = ""
    _: KW_ONLY
    source: str = ""
    """The per-sample score that it is made from, if that has another name."""
    pooled: bool = False
    """Summed numerators over summed denominators (`Result.counts`), in place of a mean."""
    across: str | None = None
    """Aggregate within each value of this slice (or each "page"), then average those."""
    where: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Only samples with one of these values of each slice count."""
    terms: Sequence[Metric] = ()
    """A composite: the mean of these, 1 - x for one where lower is better. All must exist."""
    maximum: float | None = 1.0
    yes_or_no: bool = False
    """Each sample scores 0 or 1, which calls for another kind of interval."""
    kind: Literal["score", "rate", "cost", "user", "parity"] = "score"
    """A scorer's; a share of flagged or passing samples; seconds or tokens; a user's function; a
    distance from the baseline's answers."""
    partial: bool = False
    """It looks at a part of the page, such as its tables, to which the headline may be blind."""
    code: str = ""
    """A digest of the user's function."""
    path: str | None = None
    """The one field of a record that it measures."""

    @property
    def is_fraction(self) -> bool:
        """A perfect score and an empty answer's are 0 and 1, or the other way round."""
        return self.kind in ("score", "rate", "parity")

    @property
    def score(self) -> str:
        return self.source or self.name

    def covers(self, slices: Mapping[str, str]) -> bool:
        return all(slices.get(name) in values for name, values in self.where.items())


@dataclass(frozen=True, slots=True)
class Miss:
    """A sample's score that is past a limit."""

    metric: str
    value: float
    side: Literal["min", "max"]
    limit: float
    origin: str


@dataclass(frozen=True, slots=True)
class SnapshotMiss:
    """How an answer fails its snapshot."""

    message: str
    distance: float | None = None
    """None where the sample has no snapshot."""
    recorded: str | None = None
    causes: Mapping[str, int] = field(default_factory=dict)
    """Of the edits from the snapshot to the answer."""


@dataclass(frozen=True, slots=True)
class Result:
    """A scored sample. One that the model failed on has the scores of an empty answer."""

    sample: Sample
    prediction: Prediction
    scores: Mapping[str, float | None]
    counts: Mapping[str, Sequence[float]] = field(default_factory=lambda: NOTHING)
    """Numerator and denominator of each score that can be pooled."""
    flags: Sequence[str] = ()
    causes: Mapping[str, int] = field(default_factory=lambda: NOTHING)
    """The edits, by the kind of fault that explains them; "misread" has the rest."""
    confusions: Sequence[tuple[str, str, int]] = ()
    """The commonest (gold, answer, count) character swaps."""
    hint: str = ""
    """A next step that follows from the flags."""
    misses: Sequence[Miss] = ()
    broke: bool = False
    """It is far worse than in the baseline. That is an xfail, and a gate counts such pages."""
    outcome: Outcome = "passed"
    test: Outcome = "passed"
    """What its test made of it apart from the limits: the snapshot, a user's marks and asserts."""
    failure: str = ""
    """Why `test` failed."""
    details: Sequence[str] = ()
    """The cells, formulas and headings that are wrong, in words."""
    broken: Mapping[str, str] = field(default_factory=lambda: NOTHING)
    """Why each check failed that did, by its id."""
    snapshot: SnapshotMiss | None = None
    excused: bool = False
    """Its test failed, and its `misses` alone would not have failed it."""
    compared: tuple[str | None, str | None] | None = None
    """Gold and answer as a third party's scorer prepared them, which a report may not have."""
    added: Mapping[str, int] = field(default_factory=lambda: NOTHING)
    """How much of a pooled score's denominator the answer added to the gold's."""
    wrong_fields: Mapping[str, Mapping[str, int]] = field(default_factory=lambda: NOTHING)
    """A record's `causes`, by path."""
    uncorrected: Mapping[str, float | None] = field(default_factory=lambda: NOTHING)
    """Of a baseline's answer: the scores that it had before its ground truth was corrected."""


@dataclass(frozen=True, slots=True)
class Estimate:
    """An aggregate with its 95% interval, which one page alone doesn't give."""

    value: float
    low: float | None = None
    high: float | None = None
    driver: str | None = None
    """The page that holds most of the error, where one does."""


@dataclass(frozen=True, slots=True)
class Change:
    """An aggregate before and after, with the 95% interval of new - old."""

    old: float
    new: float
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True, slots=True)
class Group:
    """The aggregates of a whole benchmark, or of one value of a slice."""

    count: int
    estimates: Mapping[str, Estimate]
    changes: Mapping[str, Change] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Gate:
    """One line of the thresholds, for one benchmark and at most one slice value."""

    id: str
    benchmark: str
    metric: str
    origin: str
    """The file and table that it came from."""
    slice: tuple[str, str] | None = None
    min: float | None = None
    max: float | None = None
    tolerance: float | None = None
    """Set for a gate against the baseline. With a `share`, judging fills it in."""
    share: float | None = None
    """The tolerance, as a share of the baseline's error."""
    strict: bool = False
    family: int = 1
    """How many gates share this one's chance of a false alarm."""
    accepted: bool = False
    """It is a line of the `accepted` table, and so has both a limit and a tolerance."""
    cap: float | None = None
    """The most that one sample's error counts as, under an accepted limit."""


@dataclass(frozen=True, slots=True)
class Judgement:
    gate: Gate
    outcome: Literal["passed", "failed", "inconclusive"]
    value: float | None
    message: str
    change: Change | None = None
    """For a gate against the baseline."""
    waits: bool = False
    """Inconclusive only because a part of its samples ran, which says nothing against them."""


@dataclass(frozen=True, slots=True)
class Rise:
    """An estimated rise in error. Its interval holds however often one looked before going on."""

    value: float
    low: float
    high: float
    margin: float
    """So much of the interval, on each side, stays when every place is judged."""


@dataclass(frozen=True, slots=True)
class Review:
    """What a person's judgements say of the places where a run differs from its baseline."""

    error: str
    """What was estimated: "cer", or the share of wrong fields."""
    rise: Rise
    capped: Rise
    """The same, where no page counts for more than `cap` edits or fields."""
    cap: int
    tolerance: float
    places: int
    asked: int
    """The draw's first so many places count."""
    better: int
    worse: int
    """Of those, how many the new run has better, and worse."""
    skipped: int
    examples: Mapping[str, tuple[float, str]]
    """By sample: the loss in the place that got worse by most, and that place in words."""


@dataclass(frozen=True, slots=True)
class Pairing:
    """How a benchmark's samples, by id, snapshots and answers differ from the baseline's."""

    added: Sequence[str] = ()
    corrected: Sequence[str] = ()
    """Their ground truth changed, and the baseline's answers were scored against today's."""
    replaced: Sequence[str] = ()
    """Their ids now seem to mean other pages, so they are not compared."""
    removed: Sequence[str] = ()
    lost_values: Sequence[tuple[str, str]] = ()
    """Slice values that only the baseline has."""
    new_values: Sequence[tuple[str, str]] = ()
    """Those that only this run has."""
    lost_snapshots: bool = False
    moved_from: str = ""
    """The baseline's revision of a data set on the hub, if this run got another without asking."""
    lost_copies: Sequence[str] = ()
    """The baseline's degradations that this run lacks, or has at another strength or seed."""
    settings: Sequence[str] = ()
    """Those that changed, each with its two values."""
    review: Review | None = None


@dataclass(frozen=True, slots=True)
class BenchmarkRun:
    name: str
    settings: Mapping[str, str]
    """All that the numbers depend on apart from the model: data, scorer, prompt, decoding, ..."""
    metrics: Sequence[Metric]
    """The first that has a value is the headline."""
    planned: Mapping[str, Mapping[str, str]]
    """The slices of each sample that the gates cover, by id: all, or the --ocr-limit subset."""
    total: int
    """Samples before any subset was taken."""
    results: Sequence[Result] = ()
    left_out: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Slice values that the benchmark has, but that an option such as `tasks` took out."""
    overall: Group = field(default_factory=lambda: Group(0, {}))
    slices: Mapping[str, Mapping[str, Group]] = field(default_factory=dict)
    baseline: Mapping[str, Result] = field(default_factory=dict)
    notes: Sequence[str] = ()
    pairing: Pairing = Pairing()
    census: Sequence[tuple[Mapping[str, str], int]] = ()
    """For a subset: each combination of slice values in the whole benchmark, with its size."""
    snapshots: SnapshotUse = "none"
    flags: Mapping[str, str] = field(default_factory=dict)
    """What the flags mean that only its scorers have."""
    unscored: Mapping[str, str] = field(default_factory=dict)
    """The metrics that this machine could not compute, each with the reason and the next step."""
    named_revision: bool = False
    """The user chose the data set's revision."""
    degradations: Sequence[Degradation] = ()
    """Each original has a copy for each of these."""
    losses: Mapping[str, Mapping[str, Change]] = field(default_factory=dict)
    """By degradation and metric: the aggregate of the originals, and of their copies."""
    compared: bool = False
    """The run's baseline is this benchmark's too."""
    lost: Sequence[str] = ()
    """The samples that were meant to run, and did not report."""
    limits: str = ""
    """Its own tables, as TOML. They hold where the thresholds have none for it."""
    scored_by: str = ""
    """A digest of the source of pytest-ocrbench that gave its scores."""
    idle_rates: Sequence[str] = ()
    """Those of flags that its scorers never raise."""
    unlabelled: bool = False
    """None of its samples has ground truth."""

    @property
    def is_subset(self) -> bool:
        return len(self.planned) < self.total

    @property
    def sizes(self) -> Counter[Part]:
        """How many samples the whole benchmark (None) and each (slice, value) have."""
        sizes: Counter[Part] = Counter()
        for slices, size in self.census or ((one, 1) for one in self.planned.values()):
            for part in self.parts(slices):
                sizes[part] += size
        sizes[None] = self.total // (1 + len(self.degradations))
        return sizes

    @property
    def copies(self) -> list[tuple[str, str]]:
        """The slice values of its degraded copies."""
        return [(DEGRADATION, one.kind) for one in self.degradations]

    def is_copy(self, slices: Mapping[str, str]) -> bool:
        return bool(self.degradations) and slices.get(DEGRADATION) != UNDEGRADED

    def parts(self, slices: Mapping[str, str]) -> list[Part]:
        return parts_of(slices, self.is_copy(slices))

    @property
    def originals(self) -> BenchmarkRun:
        """The benchmark without the samples that are degraded copies."""
        if not self.degradations:
            return self
        planned = {name: one for name, one in self.planned.items() if not self.is_copy(one)}
        return replace(
            self,
            planned=planned,
            total=self.sizes[None],
            results=[result for result in self.results if result.sample.id in planned],
            baseline={name: old for name, old in self.baseline.items() if name in planned},
            census=[(slices, size) for slices, size in self.census if not self.is_copy(slices)],
            degradations=(),
        )

    def group(self, part: Part) -> Group:
        if part is None:
            return self.overall
        return self.slices.get(part[0], {}).get(part[1], Group(0, {}))

    @property
    def parity(self) -> list[str]:
        """Name its metrics of the distance from the baseline's answers."""
        return [metric.name for metric in self.metrics if metric.kind == "parity"]

    @property
    def fields(self) -> list[Metric]:
        return [metric for metric in self.metrics if metric.path is not None]

    @property
    def signature(self) -> str:
        return "|".join(f"{key}:{value}" for key, value in self.settings.items())

    @property
    def headline(self) -> Metric:
        return next((m for m in self.metrics if m.name in self.overall.estimates), self.metrics[0])


@dataclass(frozen=True, slots=True)
class ModelInfo:
    name: str
    fingerprint: str
    spec: str = ""
    label: str = ""
    """What people call this checkpoint."""
    knows_weights: bool = True
    """The fingerprint is sure to change with the weights."""
    runtime: Runtime | None = None
    """What is to run it, and after the run, what gave the answers."""

    @property
    def called(self) -> str:
        return self.label or self.name


@dataclass(frozen=True, slots=True)
class Run:
    model: ModelInfo
    benchmarks: Mapping[str, BenchmarkRun]
    verdict: Verdict = "incomplete"
    reasons: Sequence[str] = ()
    """Why the verdict is not "pass"."""
    part_is_fine: bool = False
    """It is incomplete only because the user chose a part, and that part was judged."""
    gates: Sequence[Judgement] = ()
    notes: Sequence[str] = ()
    faults: Sequence[str] = ()
    """What failed outside the samples and gates, such as a dead model host."""
    gaps: Sequence[str] = ()
    """What kept the run from being whole apart from missing samples, such as Ctrl-C."""
    baseline: ModelInfo | None = None
    baseline_created: str = ""
    baseline_benchmarks: Sequence[str] = ()
    new_images: bool = False
    """The user is judging a change of images, so they may differ from the baseline's."""
    kept_in: tuple[str, str, str] | None = None
    """From `folder`: the root directory, and the thresholds and baseline that `accept` writes."""
    last_failed: bool = False
    """pytest's --lf chose the tests, and may have passed over whole benchmarks."""
    shard: tuple[int, int] | None = None
    thresholds: tuple[str, str] | None = None
    """The name and text of the thresholds file, so that the run can be judged again anywhere."""
    usage: Mapping[str, int | float] = field(default_factory=dict)
    """What inference cost: answers, cache hits, tokens, seconds, batches."""
    command: str = ""
    """In `folder`, and with `--ocr-sample=ID` added, this reruns one sample."""
    created: str = ""
    unloaded: Mapping[str, str] = field(default_factory=dict)
    """The benchmarks whose data could not be loaded, each with the cause. Each is a fault too."""
    old_notes: Sequence[str] = ()
    """Those of its and its benchmarks' notes that the baseline had too."""
    folder: str = field(default="", compare=False)
    """Where it ran, or the like of that on this machine, if known. It is not stored."""
    file: str = field(default="", compare=False)
    """The one that it was read from or written to, if any."""

    def gates_of(self, benchmark: BenchmarkRun) -> list[Judgement]:
        return [one for one in self.gates if one.gate.benchmark == benchmark.name]

    @property
    def benchmark_names(self) -> list[str]:
        """All that were meant to run."""
        return [*self.benchmarks, *self.unloaded]
