"""Fixtures that open a report in a real browser."""

import pytest
from support import need_module, need_program


@pytest.fixture(scope="module")
def browser():
    """One tab serves a whole module, since a new one costs more than most tests."""
    from triage_runs import chromium

    need_module("playwright", "test")
    with chromium(need_program("chromium")) as started:
        page = started.new_page()
        page.set_default_timeout(30_000)
        yield page


@pytest.fixture
def visit(browser):
    """Open a report. The test fails on any console message, script error or request."""
    page, trouble, allowed = browser, [], ["data:", "blob:"]
    page.set_viewport_size({"width": 1280, "height": 720})
    page.emulate_media(color_scheme="light")
    listeners = {
        "console": lambda message: trouble.append(message.text),
        "pageerror": lambda error: trouble.append(error.stack),
        "request": lambda r: r.url.startswith(tuple(allowed)) or trouble.append(r.url),
    }
    for event, listener in listeners.items():
        page.on(event, listener)

    def open_report(path, address=""):
        allowed.append(path.as_uri())
        assert page.evaluate("window.pwned") is None
        if page.url.startswith(path.as_uri()):  # Or only the address would change.
            page.goto("about:blank")
        page.goto(path.as_uri() + address)
        page.wait_for_selector("dialog[open]" if "sample=" in address else "#count:not(:empty)")
        return page

    yield open_report
    for event, listener in listeners.items():
        page.remove_listener(event, listener)
    assert page.evaluate("window.pwned") is None
    assert trouble == []


@pytest.fixture
def show(visit, tmp_path):
    """Write a run's report, and open it."""
    from pytest_ocrbench.report.html import write_report

    def write_and_open(run, address=""):
        write_report(run, tmp_path / "shown.html")
        return visit(tmp_path / "shown.html", address)

    return write_and_open
