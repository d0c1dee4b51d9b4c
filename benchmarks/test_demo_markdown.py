"""The synthetic pages with tables and formulas. See docs/benchmarks.md."""

import pytest


@pytest.mark.ocr_benchmark("demo-markdown")
def test_demo_markdown(ocr_result):
    ocr_result.check()
