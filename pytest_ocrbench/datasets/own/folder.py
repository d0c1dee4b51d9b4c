"""Data sets that keep the ground truth of each image in a file of its own, and how they pair."""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

from pytest_ocrbench.datasets.answers import is_answer
from pytest_ocrbench.datasets.base import Transcript
from pytest_ocrbench.datasets.formats import identify, read_as, stem_of
from pytest_ocrbench.datasets.formats.text import is_yolo
from pytest_ocrbench.datasets.own.inventory import (
    RECORDS,
    TRUTH_MARK,
    Inventory,
    is_other_split,
    is_truth,
    without_suffix,
)
from pytest_ocrbench.datasets.own.reading import NO_IMAGE, Reading, bare_pages, pages_of
from pytest_ocrbench.datasets.source import is_image, is_paged
from pytest_ocrbench.errors import InputError, listed
from pytest_ocrbench.files import fold
from pytest_ocrbench.scoring.normalize import collapse_whitespace

_OCROPUS_MARK = re.compile(r"\.(bin|nrm|raw)$")
_NUMBERED = re.compile(r"(.+?)[ ._-](?:p|page)?[ ._-]?(\d{1,6})", re.IGNORECASE)
GT_MARK = re.compile(r"(?<![a-z])(gt|ground[ _-]?truth)(?![a-z])", re.IGNORECASE)
_EXPORT_FOLDERS = {"txt": "text", "page": "page", "alto": "alto"}
"""Transkribus exports one transcription in several formats, each into a folder of its name."""
_OUTPUT_ONLY = (
    "a page's only file is like those that lose to files marked gt, and so may be an engine's "
    "output (if it is ground truth, mark it too)"
)
_OWN_ANSWER = "ground truth is also the stored answer (keep answers out of the data's folder)"
_BESIDE, _BY_PATH, _ELSEWHERE = range(3)

_Series = tuple[str, str, int]
"""Files that were made alike: their folder, their kind, and how often their path says gt."""
Distance = tuple[int, int, int]
"""How it was found, the levels up to the common folder, and minus the like-named last folders."""


@dataclass(frozen=True, slots=True)
class Match:
    images: Sequence[str]
    """More than one where they are equally near."""
    distance: Distance
    page: int | None = None
    """From 1, where the file's name picks a page of a PDF or TIFF."""

    @property
    def folder(self) -> str:
        return posixpath.dirname(self.images[0])


def _ancestors(folder: str) -> Iterator[str]:
    yield folder
    while folder:
        folder = posixpath.dirname(folder)
        yield folder


def _ways_up(folder: str) -> Iterator[tuple[Distance, tuple[str, ...]]]:
    """Yield each folder above this one with each end of the rest, the nearest first.

    So labels/val/1.txt goes with images/val/1.png, not with images/train/1.png.
    """
    parts = fold(folder).split("/")
    for level, above in enumerate(_ancestors(folder)):
        for alike in range(level, -1, -1):
            yield (_ELSEWHERE, level, -alike), (above, *parts[len(parts) - alike :])


class Images:
    """The images of a data set, indexed so that a look-up doesn't grow with their number."""

    def __init__(self, names: Sequence[str]) -> None:
        self._by_path: dict[str, list[str]] = defaultdict(list)
        self._by_name: dict[str, list[str]] = defaultdict(list)
        self._kept_index = cache(self._index)
        for name in names:
            folder, base = posixpath.split(name)
            stem = without_suffix(base)
            for alias in {base, stem, _OCROPUS_MARK.sub("", stem)}:
                self._by_path[fold(posixpath.join(folder, alias))].append(name)
                self._by_name[fold(alias)].append(name)

    def find(self, folder: str, stem: str | None, named: str | None) -> Match | None:
        """Look beside the file, then at the path that it names, then for the nearest namesake."""
        stems = list(dict.fromkeys([stem, TRUTH_MARK.sub("", stem)])) if stem else []
        named = posixpath.normpath(named.replace("\\", "/")) if named else ""
        base = posixpath.basename(named)

        for alias in stems:
            if found := self._by_path.get(fold(posixpath.join(folder, alias))):
                return Match(_narrow(found, alias, base), (_BESIDE, 0, 0))
        for level, above in enumerate(_ancestors(folder) if named else ()):
            if found := self._by_path.get(fold(posixpath.normpath(posixpath.join(above, named)))):
                return Match(_narrow(found, "", base), (_BY_PATH, level, 0))
        for alias in filter(None, [*stems, base, without_suffix(base)]):
            if match := self._nearest(folder, alias, base):
                return match
        return self._find_page(folder, stems[-1]) if stems else None

    def _find_page(self, folder: str, stem: str) -> Match | None:
        """Take report_2.txt and report/2.txt for page 2 of report.pdf."""
        parent, document = posixpath.split(folder)
        for place, name in ((folder, stem), (parent, f"{document}_{stem}")):
            numbered = _NUMBERED.fullmatch(name)
            match = numbered and self._nearest(place, numbered[1], "")
            if numbered and match and (paged := list(filter(is_paged, match.images))):
                return Match(paged, (_BY_PATH, *match.distance[1:]), int(numbered[2]))
        return None

    def _nearest(self, folder: str, alias: str, base: str) -> Match | None:
        is_common = len(self._by_name.get(fold(alias), ())) > 1
        namesakes = (self._kept_index if is_common else self._index)(fold(alias))
        for distance, way in _ways_up(folder) if namesakes else ():
            if found := namesakes.get(way):
                direct = [name for name in found if posixpath.dirname(name) == way[0]]
                return Match(_narrow(direct or found, alias, base), distance)
        return None

    def _index(self, key: str) -> dict[tuple[str, ...], list[str]]:
        by_way = defaultdict(list)
        for name in self._by_name.get(key, ()):
            for _, way in _ways_up(posixpath.dirname(name)):
                by_way[way].append(name)
        return by_way


def _narrow(found: Sequence[str], stem: str, base: str) -> Sequence[str]:
    """Prefer the image that the file names, then those whose stem is spelled exactly alike."""
    named = [name for name in found if posixpath.basename(name) == base]
    alike = [name for name in found if without_suffix(posixpath.basename(name)) == stem]
    return named or alike or found


@dataclass(frozen=True, slots=True)
class _Truth:
    file: str
    kind: str
    stem: str | None
    """None for one page of a book in one file, which only the name inside it leads to its image."""
    pages: Sequence[Transcript]
    fault: InputError | None = None
    """Why it can't be read, which matters only if it turns out to be used."""

    @property
    def folder(self) -> str:
        return posixpath.dirname(self.file)

    @property
    def marks(self) -> int:
        return len(GT_MARK.findall(self.file))

    @property
    def series(self) -> _Series:
        return self.folder, self.kind, self.marks

    @property
    def words(self) -> tuple[str, ...]:
        return tuple(collapse_whitespace(page.text or "") for page in self.pages)


class Folder:
    def __init__(self, files: Inventory, kinds: Collection[str]) -> None:
        """Files of other formats than `kinds` are passed over."""
        self._files, self._reading = files, Reading(files.options)
        self._formats = {name: kind for name, kind in files.formats.items() if name in kinds}
        self._source, self._names = files.with_partners()

    def read(self) -> Reading:
        files, reading, source = self._files, self._reading, self._source
        names = [name for name in self._names if is_truth(name, self._formats)]
        source.download(names)
        truths = [truth for name in names for truth in self._open(name)]
        images = list(filter(is_image, self._names))
        if files.replay and not images:
            reading.has_images, images = False, sorted(set(map(_missing_image, truths)))

        claims = self._claims(truths, images)
        for image in files.images or images:
            if image in claims:
                self._add_pages(image, claims[image])
            elif files.images or not files.source.is_one_file:
                reading.no_truth_for(source, image)
        if files.replay and files.replay.is_dir():
            reading.lost[_OWN_ANSWER] = [
                file
                for file, sample in reading.files.items()
                if is_answer(source.path(file), files.replay, sample)
            ]
        if reading.pages and "split" in files.options and not files.split.has_files:
            raise files.options.refuse("split", "no folder or file has that in its name.")
        reading.choose_slices(is_a_manifest=False)
        return reading

    def _open(self, file: str) -> Iterator[_Truth]:
        path, formats = self._source.path(file), self._formats
        kind = identify(path, formats)
        if kind is None:
            return
        stem = stem_of(path.name, formats[kind])
        try:
            pages = read_as(path, kind, formats) or [Transcript(None)]
        except InputError as fault:
            yield _Truth(file, kind, stem, [Transcript(None)], fault)
            return
        if len({page.image for page in pages}) > 1:
            yield from (_Truth(file, kind, None, [page]) for page in pages)
        else:
            yield _Truth(file, kind, stem, pages)

    def _claims(
        self, truths: Sequence[_Truth], images: Sequence[str]
    ) -> dict[str, dict[int | None, _Truth]]:
        """Give each image its ground truth: that of the whole, or that of each page's number."""
        rivals: dict[tuple[str, int | None], list[_Truth]] = defaultdict(list)
        for truth, match in _pair(truths, Images(images if truths else [])):
            if match is None and truth.fault and truth.kind not in ("text", "markdown", RECORDS):
                raise truth.fault
            if match is None:
                self._reading.lost[NO_IMAGE].append(truth.file)
            elif len(match.images) > 1:
                raise InputError(
                    f"{self._source.place(truth.file)}: its name fits several images "
                    f"({listed(match.images)}), which would duplicate a sample's id or text. "
                    "Leave one out with --ocr-option=ignore=PATTERN."
                )
            else:
                rivals[match.images[0], match.page].append(truth)

        # What loses to a file marked gt is an engine's output, and so are the files of its series.
        outputs = {
            truth.series
            for found in rivals.values()
            for truth in found
            if truth.marks < max(other.marks for other in found)
        }
        used = [truth for found in rivals.values() for truth in found]
        self._refuse_unclear_numbers([truth for truth in used if truth.series not in outputs])
        claims: dict[str, dict[int | None, _Truth]] = defaultdict(dict)
        for (image, number), found in rivals.items():
            if self._files.source.is_one_file and self._files.images not in ([], [image]):
                continue  # The user named its neighbour.
            if candidates := [truth for truth in found if truth.series not in outputs]:
                claims[image][number] = self._choose(image, candidates)
            elif not self._reading.skips_untranscribed:
                self._reading.lost[_OUTPUT_ONLY].append(found[0].file)
            for truth in found:
                if truth is not claims.get(image, {}).get(number):
                    self._reading.note("Not used (--ocr-option=truth chooses):", "file", truth.file)
        return claims

    def _refuse_unclear_numbers(self, truths: Sequence[_Truth]) -> None:
        """Rows of numbers in NAME.txt may be boxes or a page's text. A folder has one or other."""
        folders = defaultdict(list)
        for truth in truths if not self._files.only else ():
            name = truth.file.lower()
            if name.endswith(".txt") and not name.endswith(".gt.txt") and any(truth.words):
                folders[truth.folder].append(truth)
        for found in folders.values():
            plain = [truth for truth in found if truth.kind == "text"]
            icdar = [truth for truth in found if truth.kind == "icdar"]
            boxes = icdar or [truth for truth in plain if is_yolo(truth.pages[0].text or "")]
            if plain and (boxes or all(truth.pages[0].warning for truth in plain)):
                raise InputError(
                    f"{self._source.place((boxes or plain)[0].file)}: its rows of numbers could be "
                    "box labels or a page's text. Give --ocr-option=truth=text if they are text; "
                    f"else {'truth=icdar' if icdar else 'ignore=PATTERN'}."
                )

    def _choose(self, image: str, truths: list[_Truth]) -> _Truth:
        """Files that say the same are one reading, and then the order of the formats decides."""
        for truth in truths:
            if truth.fault:
                raise truth.fault
        if len(truths) == 1:
            return truths[0]
        written = [t for t in truths if any(page.text is not None for page in t.pages)] or truths
        is_one_export = len({posixpath.dirname(truth.folder) for truth in written}) == 1 and all(
            _EXPORT_FOLDERS.get(posixpath.basename(truth.folder)) == truth.kind for truth in written
        )
        first, *others = written
        if rival := next((t for t in others if t.words != first.words and not is_one_export), None):
            kinds = f"truth={first.kind} or truth={rival.kind}"
            raise InputError(
                f"{self._source.place(image)}: both {first.file} and {rival.file} could be its "
                "ground truth, and they differ. Choose with --ocr-option="
                f"{kinds if first.kind != rival.kind else 'ignore=PATTERN'}."
            )
        order, wants_boxes = list(self._files.formats), "tasks" in self._files.options
        usable = [t for t in written if (t.pages[0].lines if wants_boxes else any(t.words))]
        return min(usable or written, key=lambda truth: order.index(truth.kind))

    def _add_pages(self, image: str, truths: dict[int | None, _Truth]) -> None:
        if None in truths and len(truths) > 1:
            raise InputError(
                f"{self._source.place(image)}: it has ground truth both as a whole "
                f"({truths[None].file}) and page by page. Leave one of them out with "
                "--ocr-option=ignore=PATTERN."
            )
        numbered = {}
        for first, truth in truths.items():
            for number, transcript in enumerate(truth.pages, 1 if first is None else first):
                numbered[number] = truth, transcript

        last, indices = max(numbered), [0]
        is_whole = None in truths and truths[None].pages[0].is_unpaged
        # Opening every TIFF would be slow. The loader refuses one with more pages than expected.
        if last > 1 or None not in truths or (image.lower().endswith(".pdf") and not is_whole):
            indices = pages_of(self._source, image) or list(range(last if is_paged(image) else 1))
        if 0 in numbered or last > len(indices) or (None in truths and last < len(indices)):
            found = f"{last} page(s)" if None in truths else f"page {0 if 0 in numbered else last}"
            stem = without_suffix(posixpath.basename(image))
            raise InputError(
                f"{self._source.place(numbered[0 if 0 in numbered else last][0].file)}: this is "
                f"the ground truth of {found}, but {image} has {len(indices)} page(s). End each "
                "page's text with a form feed, or keep one file a page, counted from 1: "
                f"{stem}_1.txt, {stem}_2.txt."
            )

        reading = self._reading
        for number, page in enumerate(bare_pages(self._source, image, indices), 1):
            truth, said = numbered.get(number, (truth, Transcript(None)))
            if said.is_layout_only and not reading.keeps_untranscribed:
                reading.note("Left out, the layout has no line of text on", "page", page.id)
            elif said.text is None:
                reading.no_truth(page, page.id)
            else:
                if doubt := said.warning:
                    reading.note(f"{doubt[0].upper()}{doubt[1:]}, on", "page", page.id)
                reading.kinds.add(truth.kind)
                reading.files[truth.file] = page.id
                page = replace(page, lines=said.lines, paragraphs=said.paragraphs, size=said.size)
                ref = replace(page.image, all_pages=is_whole and is_paged(image))
                reading.pages.append(replace(page, text=said.text, image=ref))


def _pair(truths: Sequence[_Truth], images: Images) -> Iterator[tuple[_Truth, Match | None]]:
    """A file whose image is lost must not take a namesake from some other folder.

    So a name alone pairs two files only if neither of their folders has nearer pairs of that kind.
    """
    matches = [images.find(truth.folder, truth.stem, truth.pages[0].image) for truth in truths]
    for_files: dict[_Series, Distance] = {}
    for_images: dict[_Series, Distance] = {}
    for truth, match in zip(truths, matches, strict=True):
        if match:
            for nearest, folder in ((for_files, truth.folder), (for_images, match.folder)):
                key = folder, truth.kind, truth.marks
                nearest[key] = min(match.distance, nearest.get(key, match.distance))
    for truth, match in zip(truths, matches, strict=True):
        if match and match.distance[0] == _ELSEWHERE:
            is_outside = match.folder and not truth.file.startswith(f"{match.folder}/")
            is_taken = is_outside and for_images[match.folder, *truth.series[1:]] < match.distance
            is_far = for_files[truth.series] < match.distance
            if is_taken or is_far or is_other_split(match.folder, truth.folder):
                match = None
        yield truth, match


def _missing_image(truth: _Truth) -> str:
    """Name the image that a file would have: a TIFF, since it may have several pages."""
    named = posixpath.basename((truth.pages[0].image or "").replace("\\", "/"))
    stem = truth.stem and f"{TRUTH_MARK.sub('', truth.stem) or truth.stem}.tif"
    return posixpath.join(truth.folder, stem or named)
