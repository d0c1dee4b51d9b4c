"""olmOCR-Bench: facts that a page's Markdown must keep. See docs/benchmarks.md."""

import pytest


@pytest.mark.ocr_benchmark("olmocr")
def test_olmocr(ocr_result):
    ocr_result.check()
