"""OmniDocBench v1.5: detection, text and formulas. See docs/benchmarks.md."""

import pytest


@pytest.mark.ocr_benchmark("omnidocbench")
def test_omnidocbench(ocr_result):
    ocr_result.check()
