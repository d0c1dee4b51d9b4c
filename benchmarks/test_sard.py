"""SARD: Arabic book pages in several fonts. See docs/benchmarks.md."""

import pytest


@pytest.mark.ocr_benchmark("sard")
def test_sard(ocr_result):
    ocr_result.check()
