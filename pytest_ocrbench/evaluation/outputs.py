"""Writes a finished run to the places that the user named."""

from __future__ import annotations

import shutil
from contextlib import suppress
from dataclasses import replace

from pytest_ocrbench.errors import InputError
from pytest_ocrbench.evaluation.settings import Settings
from pytest_ocrbench.files import replacing
from pytest_ocrbench.gates.verdict import failed
from pytest_ocrbench.records import Run
from pytest_ocrbench.report.markdown import append_step_summary
from pytest_ocrbench.runfile import write_run
from pytest_ocrbench.scoring import Scorers

LAST_RUN = "last.json"


def write_outputs(run: Run, settings: Settings, scorers: Scorers) -> Run:
    """Return the run, failed if a file that was asked for could not be written."""
    if settings.report is not None:
        from pytest_ocrbench.report.html import write_report

        try:
            write_report(run, settings.report, scorers)
        except InputError as error:
            run = failed(run, str(error))
    written = None
    if settings.json is not None:
        try:
            write_run(run, settings.json)
            written = settings.json if settings.json.is_file() else None
        except InputError as error:
            run = failed(run, str(error))
    last = None if settings.cache is None else settings.cache / LAST_RUN
    if last is not None and run.benchmarks and last.resolve() not in settings.inputs():
        with suppress(InputError, OSError):  # Like all of the cache, this is a convenience.
            if written is None:
                write_run(run, last)
            else:
                with written.open("rb") as source, replacing(last) as copy:
                    shutil.copyfileobj(source, copy)
    try:
        append_step_summary(run)
    except InputError as error:
        run = replace(run, notes=[*run.notes, str(error)])
    return run
