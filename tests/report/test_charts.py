from hypothesis import given
from hypothesis import strategies as st

from pytest_ocrbench.report.html.charts import Axis


def test_slices_that_differ_only_by_rounding_have_a_chart():
    axis = Axis.spanning([0.9777777777777776, 0.9777777777777777])
    assert axis.low < 0.977 < 0.978 < axis.high


@given(st.floats(-1e12, 1e12), st.floats(0, 1e12) | st.floats(0, 1e-9))
def test_an_axis_holds_any_figures(low, step):
    axis = Axis.spanning([low, low + step])
    assert axis.low < axis.high
    assert all(0 <= float(axis.at(value)[:-1]) <= 100 for value in (low, low + step))
