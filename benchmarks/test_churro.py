"""CHURRO-DS: historical print and handwriting. See docs/benchmarks.md."""

import pytest


@pytest.mark.ocr_benchmark("churro", split="test")
def test_churro(ocr_result):
    ocr_result.check()
