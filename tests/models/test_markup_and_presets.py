import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_ocrbench.models import choose_model
from pytest_ocrbench.models.geometry import frame_of
from pytest_ocrbench.models.hf.settings import Settings
from pytest_ocrbench.models.markup.doctags import doctags
from pytest_ocrbench.models.presets import PRESETS
from pytest_ocrbench.options import Options

AT = "<loc_30><loc_55><loc_177><loc_81>"


@pytest.mark.parametrize(
    ("answer", "text"),
    [
        (
            f"<doctag><section_header_level_1>{AT}Notice</section_header_level_1>\n"
            f"<text>{AT}The pier is closed.</text>\n</doctag>",
            "Notice\nThe pier is closed.",
        ),
        (f"<otsl>{AT}<ched>Item<ched>Price<nl><fcel>Tea<fcel>2<nl></otsl>", "Item Price\nTea 2"),
        (f"<picture>{AT}<bar_chart><caption>{AT}Rain</caption></picture>", "Rain"),
        (f"<picture>{AT}<caption>{AT}Rain</caption></picture>", "Rain"),
        (f"<code>{AT}<_Python_>x = 1</code>", "x = 1"),
        (f"<text>{AT}If a < b > c, write <name>.</text>", "If a < b > c, write <name>."),
        (f"{AT}Served without{AT}special tokens", "Served without\nspecial tokens"),
        (f"<doctag><text>{AT}Cut at the lim", "Cut at the lim"),
        ("<doctag></doctag>", ""),
    ],
)
def test_doctags_become_plain_text(answer, text):
    assert doctags(answer) == text


@given(st.lists(st.text("ab <>_/1é", min_size=1).map(str.strip).filter(bool)))
def test_no_text_is_lost_with_the_tags(lines):
    lines = [line for line in lines if "<_" not in line]
    assert doctags("".join(f"<text>{AT}{line}</text>" for line in lines)) == "\n".join(lines)


@pytest.mark.parametrize("name", PRESETS)
def test_a_preset_has_valid_options(name):
    options = Options(PRESETS[name].options)
    assert Settings.read(options).draft
    assert choose_model(name, {}, (), {}).spec.options.values == PRESETS[name].options
    # A limit in a preset would replace each benchmark's own, which only a toy may do.
    assert ("max_new_tokens" in options) == (name == "smolvlm-256m")


@pytest.mark.parametrize(
    ("name", "frame"),
    [
        ("qwen2.5-vl-7b", (616, 784)),
        ("qwen3-vl-8b", (1000, 1000)),
        ("qwen3.5-9b", (1000, 1000)),
        ("gutenocr-7b", (612, 792)),
    ],
)
def test_a_preset_that_gives_boxes_has_them_read_in_its_own_space(name, frame):
    options = choose_model(name, {}, (), {}).spec.options
    assert "coordinates" in options
    assert frame_of(options, (612, 792)) == frame
