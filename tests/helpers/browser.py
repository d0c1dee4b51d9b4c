"""Fixtures that open a report in a real browser."""

import pytest
from support import need_module, need_program


@pytest.fixture(scope="module")
def browser():
    from triage_runs import chromium

    need_module("playwright", "test")
    with chromium(need_program("chromium")) as started:
        yield started


@pytest.fixture
def visit(browser):
    """Open a report. The test fails on any console message, script error or request."""
    page = browser.new_page(viewport={"width": 1280, "height": 720})
    page.set_default_timeout(30_000)
    trouble, allowed = [], ["data:", "blob:"]
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", lambda error: trouble.append(error.stack))
    page.on("request", lambda r: r.url.startswith(tuple(allowed)) or trouble.append(r.url))

    def open_report(path, address=""):
        allowed.append(path.as_uri())
        page.goto(path.as_uri() + address)
        page.wait_for_selector("dialog[open]" if "sample=" in address else "#count:not(:empty)")
        return page

    yield open_report
    assert page.evaluate("window.pwned") is None
    page.close()
    assert trouble == []


@pytest.fixture
def show(visit, tmp_path):
    """Write a run's report, and open it."""
    from pytest_ocrbench.report.html import write_report

    def write_and_open(run, address=""):
        write_report(run, tmp_path / "shown.html")
        return visit(tmp_path / "shown.html", address)

    return write_and_open
