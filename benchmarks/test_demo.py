"""The synthetic pages that come with the package. See docs/benchmarks.md."""

import pytest


@pytest.mark.ocr_benchmark("demo")
def test_demo(ocr_result):
    ocr_result.check()
