"""OmniDocBench v1.5 end to end: pages as Markdown. See docs/benchmarks.md."""

import pytest


@pytest.mark.ocr_benchmark("omnidocbench-e2e")
def test_omnidocbench_e2e(ocr_result):
    ocr_result.check()
