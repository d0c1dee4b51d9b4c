"""The HTML reports: each is one offline file, made from runs alone."""

from pytest_ocrbench.report.html.page import write_report

__all__ = ["write_report"]
