"""The `ocrbench` command. It works on stored runs, needs no model, and exits as pytest would."""

from __future__ import annotations

import argparse
import math
import os
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from pytest_ocrbench.benchmarks import base, suites
from pytest_ocrbench.benchmarks.own import OWN
from pytest_ocrbench.errors import InputError, OcrbenchError, counted, listed
from pytest_ocrbench.evaluation.accepting import accept, write_limits
from pytest_ocrbench.evaluation.baseline import Baseline
from pytest_ocrbench.evaluation.interrupts import sigterm_interrupts
from pytest_ocrbench.evaluation.merging import merge
from pytest_ocrbench.evaluation.outputs import (
    LAST_RUN,
    Kind,
    check_output,
    keep_as_last,
    with_step_summary,
)
from pytest_ocrbench.evaluation.settings import USUAL_THRESHOLDS, data_copies, usual_baseline
from pytest_ocrbench.evaluation.snapshots import Snapshots
from pytest_ocrbench.files import MEGABYTE
from pytest_ocrbench.gates.verdict import is_success, rejudge
from pytest_ocrbench.models import COMMON_OPTIONS, ENGINES, backend, named_models
from pytest_ocrbench.models.presets import PRESETS
from pytest_ocrbench.paths import Places
from pytest_ocrbench.ranking.leaderboard import (
    COLUMNS,
    Board,
    drift_lines,
    left_out_lines,
    ranking_lines,
)
from pytest_ocrbench.ranking.loading import line_up
from pytest_ocrbench.records import Run
from pytest_ocrbench.report.export import LONGEST_CELL, exported, write_csv, write_rows
from pytest_ocrbench.report.plain import printable
from pytest_ocrbench.report.terminal import summary_lines
from pytest_ocrbench.stats.aggregate import COMMON_METRICS, PAIRED_LOSS, SAMPLES
from pytest_ocrbench.stats.score_table import Contest
from pytest_ocrbench.stored.cache import Cache
from pytest_ocrbench.stored.run_file import read_run, write_run
from pytest_ocrbench.stored.thresholds import Thresholds

_FAILED, _INTERRUPTED, _USAGE = 1, 2, 4
_THRESHOLDS = Path(USUAL_THRESHOLDS)
_CACHE = LAST_RUN.parent


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}\n{self.format_usage().strip()}")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="ocrbench", description="Work with the run files of pytest-ocrbench.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, action: object) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=action.__doc__, description=action.__doc__)
        sub.set_defaults(action=action)
        return sub

    def judging(sub: argparse.ArgumentParser, needs_output: bool) -> None:
        about = "default: ./thresholds.toml, else those that the run was made with"
        sub.add_argument("--thresholds", type=Path, metavar="FILE", help=about)
        about = "write the judged run file"
        sub.add_argument("-o", "--output", type=Path, required=needs_output, help=about)
        about = "exit with 0 only if the verdict is pass"
        sub.add_argument("--require-pass", action="store_true", help=about)
        about = "the images may differ from the baseline's"
        sub.add_argument("--new-images", "--ocr-new-images", action="store_true", help=about)
        sub.add_argument(
            "-v", "--verbose", action="store_true", help="print all figures and failures"
        )

    def calibrating(sub: argparse.ArgumentParser) -> None:
        sub.add_argument("run", type=Path, nargs="?", help="default: the last run")
        about = "take a run that failed, and write the accepted limits anew from it"
        sub.add_argument("--loosen", action="store_true", help=about)

    sub = command("accept", _accept)
    calibrating(sub)
    about = "default: the ini file's, else baseline.json beside the thresholds"
    sub.add_argument("--baseline", type=Path, metavar="FILE", help=about)
    sub.add_argument(
        "--thresholds",
        type=Path,
        metavar="FILE",
        help=f"default: the run's own, else {_THRESHOLDS}",
    )

    sub = command("calibrate", _calibrate)
    calibrating(sub)
    sub.add_argument("-o", "--output", type=Path, default=_THRESHOLDS, help="default: %(default)s")

    sub = command("compare", _compare)
    sub.add_argument("old", type=Path)
    sub.add_argument("new", type=Path)
    judging(sub, needs_output=False)

    sub = command("merge", _merge)
    sub.add_argument("runs", type=Path, nargs="+")
    sub.add_argument("--baseline", type=Path, metavar="FILE", help="default: the shards' own")
    judging(sub, needs_output=True)

    def ranking(sub: argparse.ArgumentParser) -> None:
        sub.add_argument("runs", type=Path, nargs="+", metavar="run")
        sub.add_argument("--metric", help="rank by this one; default: each benchmark's headline")
        about = "take the runs as oldest first; default: by the time at which each ran"
        sub.add_argument("--keep-order", action="store_true", help=about)

    sub = command("rank", _rank)
    ranking(sub)
    sub.add_argument("--csv", type=Path, metavar="FILE", help="also write the ranking there")

    sub = command("report", _report)
    ranking(sub)
    sub.add_argument("-o", "--output", type=Path, required=True)
    about = "where the images are on this machine; repeatable"
    flags = "--data", "--ocr-data"
    sub.add_argument(*flags, action="append", default=[], metavar="[NAME=]PATH", help=about)

    sub = command("export", _export)
    sub.add_argument("run", type=Path)
    sub.add_argument("-o", "--output", type=Path, required=True, help="a .csv or .parquet file")

    command("list", _list)

    sub = command("prune", _prune)
    sub.add_argument("run", type=Path, nargs="?", default=LAST_RUN, help="%(default)s")
    sub.add_argument("--dry-run", action="store_true", help="only say what would be removed")

    sub = command("cache", _cache)
    sub.add_argument("folder", type=Path, nargs="?", default=_CACHE, help="default: %(default)s")
    sub.add_argument("--max-mb", type=float, metavar="N", help="keep the N MB used most recently")
    sub.add_argument("--max-days", type=float, metavar="N", help="keep what was used in N days")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    try:
        arguments = _parser().parse_args(argv)
        with sigterm_interrupts():
            return int(arguments.action(arguments) or 0)
    except (OcrbenchError, OSError) as error:
        print(printable(f"ERROR: {error}"), file=sys.stderr)
        return _USAGE
    except KeyboardInterrupt:
        return _INTERRUPTED


def _say(text: str = "") -> None:
    encoding = sys.stdout.encoding or "utf-8"
    print(printable(text).encode(encoding, "backslashreplace").decode(encoding))


def _check(output: Path | None, kind: Kind, *inputs: Path | None, flag: str = "-o") -> None:
    if output is not None:
        roles = dict.fromkeys(filter(None, inputs), "an input")
        check_output(output, kind, f"{flag} {output}", roles)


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


def _against(run: Run, path: Path, only: Callable[[str], bool] | None = None) -> Run:
    baseline = Baseline(read_run(path), path, Path.cwd())
    if (baseline.run.model, baseline.run.created) == (run.model, run.created):
        raise InputError(
            f"{path} is the very run that is to be judged, and would prove nothing. Give the "
            "baseline and a later run."
        )
    return baseline.pair_run(run, only and list(filter(only, baseline.run.benchmarks)))


def _judge(run: Run, thresholds: Thresholds, arguments: argparse.Namespace) -> Run:
    source, file = thresholds.name, arguments.thresholds or _THRESHOLDS
    is_accepted = any(map(thresholds.accepts, run.benchmark_names))
    is_kept = is_accepted or (file.exists() and usual_baseline(file).exists())
    _check(arguments.output, "run file", file, usual_baseline(file) if is_kept else None)
    if kept_in := _kept_in(run):
        _check(arguments.output, "run file", *filter(Path.exists, kept_in[1:]))
    if not (arguments.thresholds or _THRESHOLDS.exists()):
        source = f"the run's own copy of {source}" if thresholds.text else "no thresholds"
    run = replace(run, new_images=run.new_images or arguments.new_images)
    run = rejudge(run, thresholds, [*suites(), *named_models()])
    run = replace(run, notes=[f"Judged by {source}.", *run.notes])
    if arguments.output:
        write_run(run, arguments.output)
    for text, _ in summary_lines(with_step_summary(run), arguments.verbose):
        _say(text)
    return run


def _compare(arguments: argparse.Namespace) -> int:
    """judge a run against an earlier one; -v shows all changes"""
    _check(arguments.output, "run file", arguments.old, arguments.thresholds)
    run = _against(read_run(arguments.new), arguments.old)
    run = _judge(run, _thresholds_for(run, arguments.thresholds), arguments)
    return 0 if is_success(run, arguments.require_pass) else _FAILED


def _merge(arguments: argparse.Namespace) -> int:
    """join the shards of a run, and judge the gates"""
    _check(arguments.output, "run file", *arguments.runs, arguments.baseline, arguments.thresholds)
    run = merge([(str(path), read_run(path)) for path in arguments.runs])
    thresholds = _thresholds_for(run, arguments.thresholds)
    usual = usual_baseline(arguments.thresholds or _THRESHOLDS)
    if arguments.baseline:
        run = _against(run, arguments.baseline)
    elif run.baseline is None and usual.exists() and any(map(thresholds.accepts, run.benchmarks)):
        run = _against(run, usual, only=thresholds.accepts)
    run = _judge(run, thresholds, arguments)
    keep_as_last(run, LAST_RUN, None)
    return 0 if is_success(run, arguments.require_pass) else _FAILED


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


def _accept(arguments: argparse.Namespace) -> None:
    """make a run the baseline, and bring the accepted limits and the snapshots in line with it"""
    run = _chosen_run(arguments.run)
    home, thresholds, baseline = _kept_in(run) or (Path.cwd(), None, None)
    if arguments.thresholds:
        thresholds, baseline = arguments.thresholds, None
    made_with = run.thresholds[0] if run.thresholds else None
    if not thresholds and made_with and (made_with != _THRESHOLDS.name or not _THRESHOLDS.exists()):
        raise InputError(
            f"The run was made with {made_with}, which is not this folder's {_THRESHOLDS}. "
            "Choose with --thresholds FILE."
        )
    thresholds = thresholds or _THRESHOLDS
    baseline = arguments.baseline or baseline or usual_baseline(thresholds)
    for line in accept(run, thresholds, baseline, home, arguments.loosen):
        _say(line)


def _kept_in(run: Run) -> tuple[Path, Path, Path] | None:
    """Return the run's own root directory, thresholds and baseline, if we are in that project."""
    if not (run.kept_in and run.folder):
        return None
    home, *files = (Path(Places(run.folder).whole(path)) for path in run.kept_in)
    if not all(path.is_relative_to(home) for path in (Path.cwd(), *files)):
        return None
    thresholds, baseline = (Path(os.path.relpath(path)) for path in files)
    return home, thresholds, baseline


def _calibrate(arguments: argparse.Namespace) -> None:
    """write the accepted limits from a run, and leave the baseline alone"""
    for line in write_limits(_chosen_run(arguments.run), arguments.output, arguments.loosen):
        _say(line)


def _lined_up(arguments: argparse.Namespace) -> tuple[Contest, list[Board]]:
    contest = line_up(arguments.runs, arguments.metric, by_time=not arguments.keep_order)
    return contest, list(map(Board, contest.lineups))


def _rank(arguments: argparse.Namespace) -> None:
    """rank any number of runs, best first"""
    _check(arguments.csv, "ranking", *arguments.runs, flag="--csv")
    contest, boards = _lined_up(arguments)
    if arguments.csv:
        write = write_rows if arguments.csv.suffix.lower() == ".parquet" else write_csv
        write([row for board in boards for row in board.rows()], COLUMNS, arguments.csv)
    for line in (*ranking_lines(boards), *contest.notes):
        _say(line)


def _report(arguments: argparse.Namespace) -> None:
    """write the HTML report of a run, or the ranking and the trend of several"""
    from pytest_ocrbench.ranking.page import write_contest
    from pytest_ocrbench.report.html import write_report

    _check(arguments.output, "report", *arguments.runs)
    if len(arguments.runs) == 1:
        if arguments.metric:
            raise InputError("--metric ranks several runs. Give more of them, or leave it out.")
        run = read_run(arguments.runs[0])
        lost = write_report(run, arguments.output, data_copies(arguments.data, run.benchmarks))
    else:
        contest, boards = _lined_up(arguments)
        data = data_copies(arguments.data, [board.name for board in boards])
        lost = write_contest(contest, boards, arguments.output, data)
        for board in boards:
            for line in (*left_out_lines(board), board.conclusion, *drift_lines(board)):
                _say(f"{board.name}: {line}")
    _say(f"Wrote {arguments.output}.")
    if lost:
        _say(f"{counted(lost, 'image')} could not be read. --data PATH says where they are.")


def _export(arguments: argparse.Namespace) -> None:
    """write a row for each sample, as CSV or Parquet"""
    _check(arguments.output, "export", arguments.run)
    rows, columns = exported(read_run(arguments.run))
    cut = write_rows(rows, columns, arguments.output)
    _say(f"Wrote {counted(len(rows), 'row')} to {arguments.output}.")
    if cut:
        _say(
            f"Cut {counted(cut, 'text')} to Excel's {LONGEST_CELL:,} characters. "
            "A .parquet file has them whole."
        )


def _list(arguments: argparse.Namespace) -> None:
    """show the benchmarks, metrics, models and their options"""

    def section(title: str, entries: Mapping[str, str]) -> None:
        if entries:
            _say(title)
            indent = " " * (len(title) - len(title.lstrip()) + 2)
            for name, about in entries.items():
                _say(f"{indent}{name:<{max(map(len, entries))}}  {about}".rstrip())

    for name, suite in {**suites(), "your own set (--ocr-data)": OWN}.items():
        _say(f"{name}: {suite.about}")
        better = {m.name: "higher" if m.higher_is_better else "lower" for m in suite.metrics}
        section(
            "  metrics", {m.name: f"{m.about} ({better[m.name]} is better)" for m in suite.metrics}
        )
        section("  --ocr-option", suite.options)
        _say()
    section(
        "metrics of every benchmark",
        {metric.name: metric.about for metric in (*COMMON_METRICS, SAMPLES, PAIRED_LOSS)},
    )
    section("--ocr-option of every benchmark", base.COMMON_OPTIONS)
    about = {name: f"{preset.repo}: {preset.about}" for name, preset in PRESETS.items()}
    section("--ocr-model", {name: about.get(name, "") for name in named_models()})
    section("--ocr-model-option for any model", COMMON_OPTIONS)
    for kind in ("hf", "openai", *ENGINES):
        section(f"--ocr-model-option for {kind}", backend(kind).OPTIONS)


def _prune(arguments: argparse.Namespace) -> None:
    """remove the snapshots of samples that a run's benchmarks no longer have"""
    run = read_run(arguments.run)
    for name, benchmark in run.benchmarks.items():
        if benchmark.is_draw:
            raise InputError(
                f"{arguments.run} doesn't list every sample of {name}, so nothing was pruned. "
                "Give a run without --ocr-limit."
            )
    for name, benchmark in run.benchmarks.items():
        snapshots = Snapshots(Path.cwd(), run.model.name, name, benchmark.settings)
        if not snapshots.exists:
            _say(f"{name}: there is no {snapshots.path}.")
        elif gone := snapshots.gone(benchmark):
            if not arguments.dry_run:
                snapshots.save(remove=gone)
            done = "would remove" if arguments.dry_run else "removed"
            _say(f"{name}: {done} {len(gone):,} snapshots: {listed(gone, 20)}.")
        else:
            _say(f"{name}: nothing to remove.")


def _cache(arguments: argparse.Namespace) -> None:
    """show the size of the prediction cache, or trim it"""
    if not arguments.folder.is_dir():
        raise InputError(f"{arguments.folder}: no such folder. Give the one of --ocr-cache.")
    cache = Cache(arguments.folder)
    size, days = (math.inf if n is None else n for n in (arguments.max_mb, arguments.max_days))
    if not (size >= 0 and days >= 0):
        raise InputError("--max-mb and --max-days take a number of at least 0.")
    if min(size, days) < math.inf:
        _say(f"Removed {cache.trim(size * MEGABYTE, time.time() - days * 86_400):,} entries.")
    entries = list(cache.entries())
    answers = sum(path.parent.name != "scores" for path, _ in entries)
    megabytes = sum(stat.st_size for _, stat in entries) / MEGABYTE
    _say(f"{arguments.folder}: {answers:,} answers, {megabytes:,.1f} MB.")
