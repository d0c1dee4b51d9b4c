"""SARD: clean, synthetic pages of Arabic books, scored font by font.

SARD: a seeded draw of pages for each font, from a data set too large to download or to index.

Nothing here depends on where the files are, so a full local copy gives the hub's draw.
"""

from __future__ import annotations

import json
import random
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import accumulate, islice
from pathlib import Path, PurePosixPath
from typing import Any

from pytest_ocrbench.benchmarks.base import BenchmarkData, BenchmarkDefinition, Setup, choose_prompt
from pytest_ocrbench.benchmarks.sard.image_csv import Header, Reader, Record, read_header
from pytest_ocrbench.benchmarks.sard.scorer import Sard
from pytest_ocrbench.datasets import hub
from pytest_ocrbench.datasets.base import Dataset
from pytest_ocrbench.datasets.columns import Layout, with_unique_ids
from pytest_ocrbench.datasets.delimited import column_name
from pytest_ocrbench.datasets.parquet import ParquetSet
from pytest_ocrbench.errors import InputError, listed
from pytest_ocrbench.files import MEGABYTE, digest, parse_json, read_text
from pytest_ocrbench.options import Options
from pytest_ocrbench.records import ImageRef, Page, Sample
from pytest_ocrbench.scoring.normalize import apply_steps, pick_steps

LAYOUT = Layout(
    "sard",
    {
        "id": ("image_name",),
        "image": ("image_base64", "image"),
        "text": ("chunk", "label", "text"),
        "font": ("font_name", "font"),
    },
    optional={"id", "font"},
)
WHOLE = 256 * MEGABYTE
"""A split up to this size is read whole."""
BLOCK = MEGABYTE // 2
FEWEST_BLOCKS = 64
ROW_GROUPS = 20
"""A larger Parquet split gives its pages from this many row groups."""

_TABLES = (".csv", ".parquet")
_GENERATED_NAME = re.compile(r".*_font_(.+)_batch_\d+")
_HUB_SHARD = re.compile(r"-\d{5}-of-\d{5}")
_NUMBERING = re.compile(r"-\d{5}-of-\d{5}.*|(?<![-_ \d])[-_ \d]+$")
_SAYS_NOTHING = {"", "data", "default", "train", "test", "part", "batch", "shard", "csv", "parquet"}


def draw(table: ParquetSet, count: int, seed: int, options: Options) -> Dataset:
    """Draw `count` pages of each font in the files of `table.source`, be they CSV or Parquet."""
    return _Draw(table, count, seed, options).dataset()


def _split_of(name: str, top: str) -> str:
    """Name a file's split, which is its font, as in "Amiri/0.csv" or "data/Amiri-0.parquet"."""
    path = PurePosixPath(name)
    if generated := _GENERATED_NAME.fullmatch(path.stem):
        return generated[1]
    for folder in reversed(path.parent.parts):
        if _NUMBERING.sub("", folder).lower() not in _SAYS_NOTHING:
            return folder
    stem = _NUMBERING.sub("", path.stem)
    return top if stem.lower() in _SAYS_NOTHING else stem


def _splits_of(names: Sequence[str], top: str) -> dict[str, str]:
    """One folder around all of "Amiri-00000-of-00009.parquet" and its like is not a font."""
    splits = {name: _split_of(name, top) for name in names}
    if len(set(splits.values())) == 1 and all(map(_HUB_SHARD.search, names)):
        by_name = {name: _split_of(PurePosixPath(name).name, top) for name in names}
        if len(set(by_name.values())) > 1:
            return by_name
    return splits


def _shuffled(count: int, rng: random.Random) -> Iterator[int]:
    """Fisher-Yates over a range too long to hold. Only `random()` is stable across Pythons."""
    moved: dict[int, int] = {}
    for place in range(count):
        other = place + int(rng.random() * (count - place))
        yield moved.get(other, other)
        moved[other] = moved.get(place, place)


class _Draw:
    def __init__(self, table: ParquetSet, count: int, seed: int, options: Options) -> None:
        self.table, self.source = table, table.source
        self.count, self.seed, self.options = count, seed, options
        self.blank: list[str] = []
        self.passed_over: list[str] = []
        self.notes: list[str] = []
        self.gaps: list[str] = []
        self.header = cache(self._header)

    def dataset(self) -> Dataset:
        fonts: dict[str, list[Page]] = {}
        for split, files in self._splits().items():
            small = sum(self.source.files()[name] for name in files) <= WHOLE
            if files[0].lower().endswith(".parquet"):
                found = self._from_parquet(split, files, small)
            else:
                found = self._whole_csv(split, files) if small else self._sampled_csv(split, files)
            seen = set()
            for page in found:
                seen.add(font := page.slices["font"])
                fonts.setdefault(font, []).append(page)
                if len(fonts[font]) > 2 * self.count:
                    fonts[font] = self._pick(fonts[font])
            if not seen:
                raise InputError(
                    f"{self.source.place(files[0])}: no row with an image and a text for {split}. "
                    "Check the file, and the columns that --ocr-option names."
                )
            if len(seen) > 1 and not small:
                self.notes.append(
                    f"{split} mixes fonts and is too large to read whole, so a rare font may be "
                    "missed. Give each font a folder."
                )
        drawn = {font: self._pick(fonts[font]) for font in sorted(fonts)}
        pages, renamed = with_unique_ids(
            page for pages in drawn.values() for page in sorted(pages, key=lambda page: page.id)
        )
        short = [f"{font} has {len(few)}" for font, few in drawn.items() if len(few) < self.count]
        for words, names in (
            (f"Fewer than {self.count} pages a font", short),
            ("Left out of the draw, since the gold has no words", self.blank),
            ("Lines that begin no row (a line break in a cell, or damage)", self.passed_over),
        ):
            if names:
                self.notes.append(f"{words}: {listed(names, 10)}.")
        return Dataset(pages, self.source.settings, self.notes + renamed, gaps=self.gaps)

    def _pick(self, pages: Iterable[Page]) -> list[Page]:
        """A simple random sample that doesn't depend on the order of the rows."""
        ranked = sorted(pages, key=lambda p: digest(self.seed, p.slices["font"], p.id, p.text))
        return ranked[: self.count]

    def _splits(self) -> dict[str, list[str]]:
        top = Path(str(self.source))
        top = top.parent if self.source.is_one_file else top
        tables = [name for name in self.source.files() if name.lower().endswith(_TABLES)]
        kinds: dict[str, dict[str, list[str]]] = {}
        for name, split in _splits_of(tables, top.name).items():
            kind = PurePosixPath(name).suffix.lower()
            kinds.setdefault(split, {}).setdefault(kind, []).append(name)
        if not kinds:
            raise InputError(
                f"{self.source}: no CSV or Parquet file. Found: "
                f"{listed(self.source.files()) or 'nothing'}. Name SARD's folder, or one such file."
            )
        if unread := [
            name
            for name in self.source.files()
            if (table := name.rpartition(".")[0]).lower().endswith(_TABLES)
            and table not in self.source.files()
            and _split_of(table, top.name) not in kinds
        ]:
            self.gaps.append(f"a font has only packed or unfinished files: {listed(unread)}")
        for split, files in list(kinds.items()):
            names = [name for some in files.values() for name in some]
            if len(kinds) > 1 and all(map(self._is_index, names)):
                self.notes.append(f"Left out, since there is no image column: {listed(names)}.")
                del kinds[split]
            elif len(files) > 1:
                self.notes.append(
                    f"{split} has both CSV and Parquet files. Only the CSV were read."
                )
        return {split: files.get(".csv") or files[".parquet"] for split, files in kinds.items()}

    def _is_index(self, file: str) -> bool:
        """Tell a table that lies beside the fonts' folders and holds no images, such as a list."""
        if "/" in file or not any("/" in name for name in self.source.files()):
            return False
        if file.lower().endswith(".parquet"):
            columns = list(self.table.columns(file))
        else:
            columns = self._read_header(file).columns
        images = {*LAYOUT.names["image"], column_name(self.options.text("image_column", "image"))}
        return images.isdisjoint(map(column_name, columns))

    def _pages(
        self, split: str, file: str, spot: str, values: Mapping[str, Any], image: ImageRef
    ) -> Iterator[Page]:
        """Yield the row's page, unless its gold is blank. `spot` is its place in the file."""
        place = f"{self.source.place(file)}, {spot}"
        text = LAYOUT.text("" if values["text"] is None else values["text"], "text", place)
        font = str(values.get("font") or "").strip() or split.replace("_", " ")
        name = str(values.get("id") or "").strip()
        name = name or f"{split}/{PurePosixPath(file).stem}-{spot.replace(' ', '-')}"
        if text.strip():
            yield Page(name, image, text, {"font": font})
        else:
            self.blank.append(name)

    def _random(self, split: str) -> random.Random:
        return random.Random(f"{self.seed} {split}")

    def _from_parquet(self, split: str, files: Sequence[str], small: bool) -> Iterator[Page]:
        """Images come by the row group, so draw files, then row groups, then rows."""
        rng = self._random(split)
        order = (files[index] for index in _shuffled(len(files), rng))
        listed_groups = self.table.groups(list(islice(order, None if small else ROW_GROUPS)))
        while sum(g.rows for g in listed_groups) < self.count and (file := next(order, None)):
            listed_groups += self.table.groups([file])
        if not listed_groups:
            return
        groups = [listed_groups[index] for index in _shuffled(len(listed_groups), rng)]
        enough = bisect_right(list(accumulate(g.rows for g in groups)), self.count - 1) + 1
        drawn = len(groups) if small else max(ROW_GROUPS, enough)
        first = groups[0].file
        columns = LAYOUT.match(self.table.columns(first), self.options, self.source.place(first))
        image = columns.pop("image")
        rows = self.table.rows(groups[:drawn], columns.values(), image)
        if "font" in columns and len({str(row.values[columns["font"]]) for row in rows}) > 1:
            rows += self.table.rows(groups[drawn:], columns.values(), image)
        for row in rows:
            values = {part: row.values[column] for part, column in columns.items()}
            yield from self._pages(split, row.file, f"row {row.number}", values, row.image)

    def _read_header(self, file: str) -> Header:
        with self.source.open(file, keep=True, buffer=4096) as stream:
            return read_header(stream, self.source.place(file), partial(LAYOUT.knows, self.options))

    def _header(self, file: str) -> tuple[Header, dict[str, str]]:
        header = self._read_header(file)
        return header, LAYOUT.match(header.columns, self.options, self.source.place(file))

    def _whole_csv(self, split: str, files: Sequence[str]) -> Iterator[Page]:
        for file, path in zip(files, self.source.download(files), strict=True):
            with self.source.open(file, buffer=BLOCK) as stream:
                for record in Reader(stream, *self.header(file)).whole(self.source.place(file)):
                    image = ImageRef(str(path), span=record.span, base64=True)
                    yield from self._pages(
                        split, file, f"byte {record.start}", record.values, image
                    )

    def _sampled_csv(self, split: str, files: Sequence[str]) -> Iterator[Page]:
        """Visit blocks of bytes in random order, and take the rows that start in them.

        Every row starts in exactly one block, so each has the same chance whatever its length.
        """
        firsts = [0, *accumulate(-(-self.source.files()[name] // BLOCK) for name in files)]

        def read(block: int) -> tuple[str, list[dict[str, Any]]]:
            index = bisect_right(firsts, block) - 1
            return files[index], self._block(files[index], (block - firsts[index]) * BLOCK)

        blocks = _shuffled(firsts[-1], self._random(split))
        found: Counter[str] = Counter()
        visited, wave = 0, max(self.count, FEWEST_BLOCKS)
        # The limit ends the search for a rare font, and for rows in files that have none.
        while visited < 30 * max(self.count, FEWEST_BLOCKS) and (some := [*islice(blocks, wave)]):
            visited += len(some)
            what = f"blocks of {split} ({found.total():,} of {self.count:,} pages so far)"
            for file, rows in self.source.each(what, read, some):
                for row in rows:
                    spot = f"byte {row['start']}"
                    if "values" not in row:
                        self.passed_over.append(f"{self.source.place(file)} at {spot}")
                        continue
                    for page in self._pages(
                        split, file, spot, row["values"], self._image(file, row)
                    ):
                        found[page.slices["font"]] += 1
                        yield page
            if (wave := self.count - min(found.values(), default=0)) <= 0:
                return
            wave = max(wave, 8) if found else FEWEST_BLOCKS

    def _image(self, file: str, row: Mapping[str, Any]) -> ImageRef:
        start, length = row["span"]
        if not self.source.remote:
            return ImageRef(str(self.source.path(file)), span=(start, length), base64=True)
        return ImageRef(str(self.source.cache / "images" / digest(file) / str(start)), base64=True)

    def _block(self, file: str, start: int) -> list[dict[str, Any]]:
        """Return the rows that start in a block. For the hub, keep them and their images."""
        header, columns = self.header(file)
        remote = self.source.remote
        kept = (
            self.source.cache / "blocks" / digest(file, start, BLOCK, columns) if remote else None
        )
        if kept and kept.is_file():
            stored: list[dict[str, Any]] = parse_json(read_text(kept), kept)
            if all(Path(self._image(file, row).path).is_file() for row in stored if "span" in row):
                return stored
        with self.source.open(file, buffer=BLOCK) as stream:
            found = Reader(stream, header, columns).starting_in(start, start + BLOCK)
            rows = [{"start": r} if isinstance(r, int) else self._row(file, r) for r in found]
        if kept:
            self.source.keep(kept, json.dumps(rows).encode())
        return rows

    def _row(self, file: str, record: Record) -> dict[str, Any]:
        values = dict(record.values)
        image = values.pop("image")
        row = {"start": record.start, "span": record.span, "values": values}
        if self.source.remote:
            self.source.keep(Path(self._image(file, row).path), image.encode())
        return row


REPO = "riotu-lab/SARD"
PAGES = 200
MAX_NEW_TOKENS = 8192
# The gold is one line, and the recipe counts each line break as an error.
PROMPT = (
    "Transcribe the Arabic text on this page exactly, with any vowel marks that are printed. "
    "Write it as one line, with a space where a printed line ends. Reply with the text alone."
)


def load(setup: Setup) -> BenchmarkData:
    count = setup.options.integer("pages", PAGES)
    steps = pick_steps(setup.options.text("normalize"))
    prompt, prompt_label = choose_prompt(setup.options, PROMPT)
    table = ParquetSet(hub.open_source(setup.data, REPO, setup.options, setup.progress))
    dataset = draw(table, count, setup.seed, setup.options)
    if emptied := [page.id for page in dataset.pages if not apply_steps(page.text, steps).strip()]:
        raise setup.options.refuse(
            "normalize", f"this leaves no word in the gold of {listed(emptied)}. Use fewer steps."
        )
    return BenchmarkData(
        samples=[
            Sample(
                page.id,
                page.image,
                page.text,
                page.slices,
                "sard",
                {"normalize": steps},
                prompt=prompt,
                max_new_tokens=MAX_NEW_TOKENS,
            )
            for page in dataset.pages
        ],
        metrics=Sard.METRICS,
        settings={
            **dataset.settings,
            "pages": str(count),
            "seed": str(setup.seed),
            "normalize": ",".join(steps) or "none",
            "prompt": prompt_label,
        },
        notes=dataset.notes,
        fetch=lambda samples: table.fetch((s.image for s in samples), neighbours=False),
        gaps=dataset.gaps,
    )


BENCHMARK = BenchmarkDefinition(
    "SARD: a seeded draw of 200 synthetic Arabic book pages for each font",
    load,
    Sard.METRICS,
    {
        "pages": f"how many pages to draw for each font (default: {PAGES})",
        "normalize": "steps that the recipe doesn't take, such as whitespace,arabic-marks",
        "prompt_file": "a text file with the prompt",
        **hub.OPTIONS,
        **LAYOUT.options,
    },
)
