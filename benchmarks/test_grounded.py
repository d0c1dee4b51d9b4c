"""GutenOCR's reading, detection, search and localized reading. See docs/benchmarks.md."""

import pytest


@pytest.mark.ocr_benchmark("grounded")
def test_grounded(ocr_result):
    ocr_result.check()
