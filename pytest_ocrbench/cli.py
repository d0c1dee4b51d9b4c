"""The `ocrbench` command. It works on stored runs, needs no model, and exits as pytest would.

What is slow to import is left to each command, so that `--help` and a typo are answered at once.
"""

from __future__ import annotations

import math
import os
import shlex
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option, Typer

from pytest_ocrbench.errors import InputError, OcrbenchError, counted, listed
from pytest_ocrbench.evaluation.interrupts import sigterm_interrupts
from pytest_ocrbench.files import MEGABYTE
from pytest_ocrbench.paths import Places
from pytest_ocrbench.records import BenchmarkRun, Run
from pytest_ocrbench.report.plain import printable
from pytest_ocrbench.stored.cache import Cache
from pytest_ocrbench.stored.run_file import LAST_RUN, read_run, write_run
from pytest_ocrbench.stored.thresholds import USUAL_THRESHOLDS, Thresholds, usual_baseline

if TYPE_CHECKING:
    from pytest_ocrbench.evaluation.outputs import Kind

_FAILED, _INTERRUPTED, _USAGE = 1, 2, 4
_FROM_TYPER = {2: _USAGE, 130: _INTERRUPTED}
_THRESHOLDS = Path(USUAL_THRESHOLDS)
_TOLERANCE = 0.001

Output = Annotated[Path, Option("-o", "--output", help="The file to write.")]
ChosenRun = Annotated[Path | None, Argument(help="Default: the last run.")]
Loosen = Annotated[bool, Option("--loosen", help="Take a failed run, and write all limits anew.")]
Limits = Annotated[Path | None, Option(help="Default: ./thresholds.toml, else the run's own copy.")]
RequirePass = Annotated[bool, Option("--require-pass", help="Exit with 0 only on a pass.")]
NewImages = Annotated[
    bool, Option("--new-images", "--ocr-new-images", help="Images may differ from the baseline's.")
]
Verbose = Annotated[bool, Option("-v", "--verbose", help="Print all aggregates and failures.")]
RankedBy = Annotated[str | None, Option(help="Rank by it. Default: each benchmark's headline.")]
Images = Annotated[
    list[str] | None, Option(metavar="[NAME=]PATH", help="Where the images are. Repeatable.")
]
Judgements = Annotated[
    list[Path] | None, Option(metavar="FILE", help="What a review page saved. Repeatable.")
]
KeepOrder = Annotated[
    bool, Option("--keep-order", help="Take the runs as oldest first, and not by when each ran.")
]

app = Typer(
    help="Work with the run files of pytest-ocrbench.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def main(argv: Sequence[str] | None = None) -> int:
    try:
        with sigterm_interrupts():
            app(argv, prog_name="ocrbench")
    except SystemExit as end:  # typer always ends so.
        code = int(end.code or 0)
        return _FROM_TYPER.get(code, code)
    except KeyboardInterrupt:
        return _INTERRUPTED
    except (OcrbenchError, OSError) as error:
        print(printable(f"ERROR: {error}"), file=sys.stderr)
    return _USAGE


@app.command()
def accept(
    run: ChosenRun = None,
    loosen: Loosen = False,
    baseline: Annotated[
        Path | None, Option(help="Default: the ini file's, else baseline.json by the thresholds.")
    ] = None,
    thresholds: Annotated[
        Path | None, Option(help="Default: the run's own, else thresholds.toml.")
    ] = None,
) -> None:
    """Make a run the baseline, with its limits and snapshots."""
    from pytest_ocrbench.evaluation import accepting

    chosen = _chosen_run(run)
    home, its_thresholds, its_baseline = _kept_in(chosen) or (Path.cwd(), None, None)
    if thresholds is None:
        thresholds, baseline = its_thresholds, baseline or its_baseline
    made_with = chosen.thresholds[0] if chosen.thresholds else None
    if not thresholds and made_with and (made_with != _THRESHOLDS.name or not _THRESHOLDS.exists()):
        raise InputError(
            f"The run was made with {made_with}, which is not this folder's {_THRESHOLDS}. "
            "Choose with --thresholds FILE."
        )
    thresholds = thresholds or _THRESHOLDS
    baseline = baseline or usual_baseline(thresholds)
    _say(*accepting.accept(chosen, thresholds, baseline, home, loosen))


@app.command()
def calibrate(run: ChosenRun = None, loosen: Loosen = False, output: Output = _THRESHOLDS) -> None:
    """Write the accepted limits, and leave the baseline alone."""
    from pytest_ocrbench.evaluation.accepting import write_limits

    _say(*write_limits(_chosen_run(run), output, loosen))


@app.command()
def compare(
    old: Path,
    new: Path,
    thresholds: Limits = None,
    output: Annotated[Path | None, Option("-o", "--output", help="Write the judged run.")] = None,
    require_pass: RequirePass = False,
    new_images: NewImages = False,
    judgements: Judgements = None,
    tolerance: Annotated[
        float | None, Option(help=f"The rise in CER that they may allow. Default: {_TOLERANCE}.")
    ] = None,
    verbose: Verbose = False,
) -> None:
    """Judge a run against an earlier one."""
    from pytest_ocrbench.gates.verdict import is_success
    from pytest_ocrbench.review.judgements import with_judgements

    if tolerance is not None and not (judgements and 0 <= tolerance < 1):
        raise InputError("--tolerance goes with --judgements, and is a fraction such as 0.002.")
    _check(output, "run file", old, thresholds, *judgements or ())
    run = _against(read_run(new), old)
    run = with_judgements(run, judgements or (), _TOLERANCE if tolerance is None else tolerance)
    run = _judge(run, thresholds, output, new_images, verbose)
    raise Exit(0 if is_success(run, require_pass) else _FAILED)


@app.command()
def review(
    old: Path,
    new: Path,
    count: Annotated[int, Option("-n", min=1, help="Places of each set, in all rounds.")] = 100,
    output: Output = Path("review.html"),
    questions: Annotated[Path | None, Option(help="Also write them as JSON Lines.")] = None,
    judgements: Judgements = None,
    crops: Annotated[bool, Option(help="Find the places with Tesseract or RapidOCR.")] = True,
    data: Images = None,
) -> None:
    """Write a page on which to judge a draw of the places where two runs differ."""
    from pytest_ocrbench.inference.progress import Progress
    from pytest_ocrbench.review.draw import Draw, reviewed
    from pytest_ocrbench.review.judgements import read_judgements, still_open, write_questions
    from pytest_ocrbench.review.page import write_review

    _check(output, "review", old, new, *judgements or ())
    _check(questions, "questions file", old, new, output, *judgements or (), flag="--questions")
    benchmarks = reviewed(_against(read_run(new), old))
    moved = _moved(benchmarks, data)
    judged = read_judgements(judgements or (), list(map(Draw, benchmarks)))
    asked = still_open(judged, count)
    if questions:
        write_questions(asked, questions)
    places = counted(sum(draw.places for draw in judged), "place")
    if not asked:
        is_same = not any(draw.places for draw in judged)
        step = "Limit `changed` to gate that" if is_same else "A larger -n asks about any others"
        _say(f"The runs differ in {places}, and there is none to judge. {step}.")
        return
    remarks = write_review(asked, judged, output, moved, crops, Progress(_say).status)
    _say(f"Wrote {output}, with {len(asked):,} of the {places} where the runs differ.", *remarks)
    command = shlex.join(["ocrbench", "compare", str(old), str(new), "--judgements"])
    _say(f"Judge them in a browser and save. Then: {command} judgements.jsonl")


@app.command()
def pick(
    old: Path,
    new: Path,
    output: Annotated[Path, Option("-o", "--output", help="A new folder.")],
    count: Annotated[int, Option("-n", min=1, help="How many pages.")] = 50,
    data: Images = None,
) -> None:
    """Write the pages most worth transcribing, each with a draft."""
    from pytest_ocrbench.review import picking
    from pytest_ocrbench.review.draw import reviewed

    picking.check_folder(output)
    benchmarks = reviewed(_against(read_run(new), old))
    if picked := picking.pick(benchmarks, count):
        picking.write_drafts(picked, output, _moved(benchmarks, data))
        others = " The runs agree on all others." * (len(picked) < count)
        _say(f"Wrote {counted(len(picked), 'page')} to {output}.{others}")
        _say(picking.HARDER, picking.HOW)
    else:
        _say("The runs agree on every page, so nothing was written.")


@app.command()
def merge(
    runs: list[Path],
    output: Output,
    baseline: Annotated[Path | None, Option(help="Default: the shards' own.")] = None,
    thresholds: Limits = None,
    require_pass: RequirePass = False,
    new_images: NewImages = False,
    verbose: Verbose = False,
) -> None:
    """Join the shards of a run, and judge the gates."""
    from pytest_ocrbench.evaluation import merging
    from pytest_ocrbench.evaluation.outputs import keep_as_last
    from pytest_ocrbench.gates.verdict import is_success

    _check(output, "run file", *runs, baseline, thresholds)
    run = merging.merge([(str(path), read_run(path)) for path in runs])
    accepted = list(filter(_thresholds_for(run, thresholds).accepts, run.benchmarks))
    usual = usual_baseline(thresholds or _THRESHOLDS)
    if baseline:
        run = _against(run, baseline)
    elif run.baseline is None and accepted and usual.exists():
        run = _against(run, usual, only=accepted)
    run = _judge(run, thresholds, output, new_images, verbose)
    keep_as_last(run, LAST_RUN)
    raise Exit(0 if is_success(run, require_pass) else _FAILED)


@app.command()
def rank(
    runs: list[Path],
    metric: RankedBy = None,
    keep_order: KeepOrder = False,
    csv: Annotated[Path | None, Option(help="Also write the ranking there.")] = None,
) -> None:
    """Rank any number of runs, best first."""
    from pytest_ocrbench.ranking.leaderboard import COLUMNS, ranking_lines
    from pytest_ocrbench.ranking.loading import load_runs
    from pytest_ocrbench.report.export import write_csv, write_rows

    _check(csv, "ranking", *runs, flag="--csv")
    ranking = load_runs(runs, metric, by_time=not keep_order)
    if csv:
        write = write_rows if csv.suffix.lower() == ".parquet" else write_csv
        write([row for board in ranking.boards for row in board.rows()], COLUMNS, csv)
    _say(*ranking_lines(ranking))


@app.command()
def report(
    runs: list[Path],
    output: Output,
    metric: RankedBy = None,
    keep_order: KeepOrder = False,
    data: Images = None,
) -> None:
    """Write the HTML report of one run or of several, or to a .md file one run's summary."""
    from pytest_ocrbench.evaluation.outputs import is_markdown, write_report
    from pytest_ocrbench.evaluation.settings import data_copies
    from pytest_ocrbench.ranking.leaderboard import left_out_lines
    from pytest_ocrbench.ranking.loading import load_runs
    from pytest_ocrbench.ranking.page import write_ranking

    _check(output, "report", *runs)
    if len(runs) == 1:
        if metric:
            raise InputError("--metric ranks several runs. Give more of them, or leave it out.")
        run = read_run(runs[0])
        lost = write_report(run, output, data_copies(data or (), run.benchmarks))
    elif is_markdown(output):
        raise InputError(f"-o {output}: Markdown is for one run. Give one, or name an .html file.")
    else:
        ranking = load_runs(runs, metric, by_time=not keep_order)
        copies = data_copies(data or (), [board.name for board in ranking.boards])
        lost = write_ranking(ranking, output, copies)
        for board in ranking.boards:
            for line in (*left_out_lines(board), board.conclusion, *board.slide_lines):
                _say(f"{board.name}: {line}")
    _say(f"Wrote {output}.")
    if lost:
        _say(f"{counted(lost, 'image')} could not be read. --data PATH says where they are.")


@app.command()
def export(
    run: Path,
    output: Output,
    fields: Annotated[bool, Option("--fields", help="A row for each value of a record.")] = False,
) -> None:
    """Write a row for each sample, to a .csv or .parquet file."""
    from pytest_ocrbench.report.export import LONGEST_CELL, exported, exported_leaves, write_rows

    _check(output, "export", run)
    rows, columns = (exported_leaves if fields else exported)(read_run(run))
    cut = write_rows(rows, columns, output)
    _say(f"Wrote {counted(len(rows), 'row')} to {output}.")
    if cut:
        _say(
            f"Cut {counted(cut, 'text')} to Excel's {LONGEST_CELL:,} characters. "
            "A .parquet file has them whole."
        )


@app.command("list")
def list_names() -> None:
    """Show the benchmarks, metrics, models and their options."""
    from pytest_ocrbench.benchmarks import base, named_benchmarks
    from pytest_ocrbench.benchmarks.own import OWN
    from pytest_ocrbench.diagnosis.parity import PARITY
    from pytest_ocrbench.models import COMMON_OPTIONS, ENGINES, backend, named_models
    from pytest_ocrbench.models.presets import PRESETS
    from pytest_ocrbench.stats.aggregate import COMMON_METRICS, PAIRED_LOSS, SAMPLES

    for name, benchmark in {**named_benchmarks(), "your own set (--ocr-data)": OWN}.items():
        _say(f"{name}: {benchmark.about}")
        better = {m.name: "higher" if m.higher_is_better else "lower" for m in benchmark.metrics}
        metrics = {m.name: f"{m.about} ({better[m.name]} is better)" for m in benchmark.metrics}
        _section("metrics", metrics, indent="  ")
        _section("--ocr-option", benchmark.options, indent="  ")
        _say("")
    common = (*COMMON_METRICS, *PARITY, SAMPLES, PAIRED_LOSS)
    _section("metrics of every benchmark", {metric.name: metric.about for metric in common})
    _section("--ocr-option of every benchmark", base.COMMON_OPTIONS)
    about = {name: f"{preset.repo}: {preset.about}" for name, preset in PRESETS.items()}
    _section("--ocr-model", {name: about.get(name, "") for name in named_models()})
    _section("--ocr-model-option for any model", COMMON_OPTIONS)
    for kind in ("hf", "vllm", "llama.cpp", "openai", *ENGINES):
        _section(f"--ocr-model-option for {kind}", backend(kind).OPTIONS)


@app.command()
def prune(
    run: Annotated[Path, Argument()] = LAST_RUN,
    dry_run: Annotated[bool, Option("--dry-run", help="Only say what would be removed.")] = False,
) -> None:
    """Remove the snapshots of samples that are gone."""
    from pytest_ocrbench.evaluation.snapshots import Snapshots

    stored = read_run(run)
    if partial := [name for name, benchmark in stored.benchmarks.items() if benchmark.is_subset]:
        raise InputError(
            f"{run} doesn't list every sample of {listed(partial)}, so nothing was pruned. "
            "Give a run without --ocr-limit."
        )
    for name, benchmark in stored.benchmarks.items():
        snapshots = Snapshots(Path.cwd(), stored.model.name, name, benchmark.settings)
        if not snapshots.exists:
            _say(f"{name}: there is no {snapshots.path}.")
        elif gone := snapshots.gone(benchmark):
            if not dry_run:
                snapshots.save(remove=gone)
            done = "would remove" if dry_run else "removed"
            _say(f"{name}: {done} {len(gone):,} snapshots: {listed(gone, 20)}.")
        else:
            _say(f"{name}: nothing to remove.")


@app.command()
def cache(
    folder: Annotated[Path, Argument()] = LAST_RUN.parent,
    max_mb: Annotated[float, Option(help="Keep so much of what was used last.")] = math.inf,
    max_days: Annotated[float, Option(help="Keep what was used in so many days.")] = math.inf,
) -> None:
    """Show the size of the prediction cache, or trim it."""
    if not folder.is_dir():
        raise InputError(f"{folder}: no such folder. Give the one of --ocr-cache.")
    if not (max_mb >= 0 and max_days >= 0):
        raise InputError("--max-mb and --max-days take a number of at least 0.")
    answers = Cache(folder)
    if min(max_mb, max_days) < math.inf:
        removed = answers.trim(max_mb * MEGABYTE, time.time() - max_days * 86_400)
        _say(f"Removed {removed:,} entries.")
    sizes = [stat.st_size for _, stat in answers.entries()]
    _say(f"{folder}: {len(sizes):,} answers, {sum(sizes) / MEGABYTE:,.1f} MB.")


def _say(*lines: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    for line in lines:
        print(printable(line).encode(encoding, "backslashreplace").decode(encoding))


def _section(title: str, entries: Mapping[str, str], indent: str = "") -> None:
    if entries:
        width = max(map(len, entries))
        rows = (f"{indent}  {name:<{width}}  {about}".rstrip() for name, about in entries.items())
        _say(indent + title, *rows)


def _check(output: Path | None, kind: Kind, *inputs: Path | None, flag: str = "-o") -> None:
    from pytest_ocrbench.evaluation.outputs import check_output

    if output is not None:
        roles = dict.fromkeys(filter(None, inputs), "an input")
        check_output(output, kind, f"{flag} {output}", roles)


def _moved(benchmarks: Sequence[BenchmarkRun], data: list[str] | None) -> dict[str, str]:
    from pytest_ocrbench.evaluation.settings import data_copies
    from pytest_ocrbench.report.html.payload import moved_images

    owners = {r.sample.image: one.name for one in benchmarks for r in one.results if r.sample.image}
    return moved_images(owners, data_copies(data or (), [one.name for one in benchmarks]))


def _chosen_run(path: Path | None) -> Run:
    if path is not None:
        return read_run(path)
    here = Path.cwd()
    found = (folder / LAST_RUN for folder in (here, *here.parents))
    if (last := next(filter(Path.exists, found), None)) is None:
        raise InputError(f"There is no last run here, in {LAST_RUN}. Name a run file.")
    run = read_run(last)
    when = f", {run.created[:16].replace('T', ' ')} UTC" * bool(run.created)
    names = f" on {listed(run.benchmark_names)}" * bool(run.benchmark_names)
    _say(f"The last run is {run.model.called}{names}{when} ({os.path.relpath(last)}).")
    return run


def _kept_in(run: Run) -> tuple[Path, Path, Path] | None:
    """Return the run's own root directory, thresholds and baseline, if we are in that project."""
    if not (run.kept_in and run.folder):
        return None
    home, *files = (Path(Places(run.folder).whole(path)) for path in run.kept_in)
    if not all(path.is_relative_to(home) for path in (Path.cwd(), *files)):
        return None
    thresholds, baseline = (Path(os.path.relpath(path)) for path in files)
    return home, thresholds, baseline


def _thresholds_for(run: Run, chosen: Path | None) -> Thresholds:
    stored = Thresholds(*run.thresholds or ())
    if not (chosen or _THRESHOLDS.exists()):
        return stored
    thresholds = Thresholds.read(chosen or _THRESHOLDS)
    if not chosen and stored.name != thresholds.name and stored.text != thresholds.text:
        raise InputError(
            f"The run was made with {stored.name}, but this folder has {thresholds.name}. "
            "Choose with --thresholds FILE."
        )
    return thresholds


def _against(run: Run, path: Path, only: Iterable[str] | None = None) -> Run:
    from pytest_ocrbench.evaluation.baseline import Baseline

    baseline = Baseline.read(path, Path.cwd(), run)
    old = baseline.run
    if (old.model, old.created) == (run.model, run.created):
        raise InputError(
            f"{path} is the very run that is to be judged, and would prove nothing. Give the "
            "baseline and a later run."
        )
    names = None if only is None else old.benchmarks.keys() & only
    return baseline.pair_run(run, names)


def _judge(
    run: Run, chosen: Path | None, output: Path | None, new_images: bool, verbose: bool
) -> Run:
    """Give the verdict by the `chosen` thresholds, write the run, and print its summary."""
    from pytest_ocrbench.benchmarks import named_benchmarks
    from pytest_ocrbench.evaluation.outputs import with_step_summary
    from pytest_ocrbench.gates.verdict import rejudge
    from pytest_ocrbench.models import named_models
    from pytest_ocrbench.report.terminal import summary_lines

    thresholds, file = _thresholds_for(run, chosen), chosen or _THRESHOLDS
    baseline = usual_baseline(file) if thresholds.has_a_baseline(file) else None
    its_own = filter(Path.exists, (_kept_in(run) or ())[1:])
    _check(output, "run file", file, baseline, *its_own)
    source = thresholds.name
    if not (chosen or file.exists()):
        source = f"the run's own copy of {source}" if thresholds.text else "no thresholds"
    run = replace(run, new_images=run.new_images or new_images)
    run = rejudge(run, thresholds, [*named_benchmarks(), *named_models()])
    run = replace(run, notes=[f"Judged by {source}.", *run.notes])
    if output:
        write_run(run, output)
    _say(*(text for text, _ in summary_lines(with_step_summary(run), verbose)))
    return run
