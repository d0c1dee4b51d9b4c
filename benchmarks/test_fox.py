"""Fox: page, region, line and colour-guided reading. See docs/benchmarks.md."""

import pytest


@pytest.mark.ocr_benchmark("fox")
def test_fox(ocr_result):
    ocr_result.check()
