"""Writes docs/reference.md from the code: python tests/make_reference.py"""

import inspect
from pathlib import Path

from typer.main import get_command

from pytest_ocrbench import cli, models, plugin
from pytest_ocrbench.benchmarks import base, named_benchmarks
from pytest_ocrbench.benchmarks.own import OWN
from pytest_ocrbench.diagnosis.causes import EXPLANATIONS
from pytest_ocrbench.diagnosis.parity import PARITY
from pytest_ocrbench.models.presets import PRESETS
from pytest_ocrbench.scoring import SHORT_NAMES, scorers
from pytest_ocrbench.stats.aggregate import COMMON_METRICS, PAIRED_LOSS, SAMPLES

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"
PUBLIC_SCORERS = (
    *("text", *SHORT_NAMES, "churro", "churro-paper", "sard", "grounded", "fox", "fox-official"),
    *("omnidocbench-text", "omnidocbench-formula", "omnidocbench-page"),
)


def code(names):
    return ", ".join(f"`{name}`" for name in names)


def entries(described, seen=None):
    """Make a list of names and their meanings. Those `seen` further up are only named."""
    seen = set() if seen is None else seen
    again = [name for name, about in described.items() if (name, about) in seen]
    alike = {}
    for name, about in described.items():
        if name not in again:
            alike.setdefault(about, []).append(name)
    seen.update(described.items())
    lines = [f"- {code(names)}: {plain(about)}" for about, names in alike.items()]
    return "\n".join(lines + [f"- As above: {code(again)}"] * bool(again))


def plain(text):
    return text.replace("*", r"\*").replace("<", r"\<")


def metrics(declared):
    return {m.name: f"{m.about} {'↑' if m.higher_is_better else '↓'}" for m in declared}


def pytest_section():
    yield "## pytest"
    yield (
        "Each option has an ini key: `--ocr-model-option` is `ocr_model_option`. The command line "
        "wins, and paths in an ini file start from its folder. An empty value is an error. "
        f"These can be repeated: {code(f'--ocr-{name}' for name in plugin._REPEATABLE)}."
    )
    yield entries({f"--ocr-{option}": about for option, about in plugin._OPTIONS.items()})


def command_section():
    yield "## The `ocrbench` command"
    yield "It needs no model, and exits with 4 on bad input. `--help` explains each flag."
    described = {}
    for name, command in get_command(cli.app).commands.items():
        arguments = [p for p in command.params if p.param_type_name == "argument"]
        words = [p.name.upper() if p.required else f"[{p.name.upper()}]" for p in arguments]
        flags = [p.opts[0] for p in command.params if p not in arguments]
        described[" ".join([name, *words])] = f"{command.help} {code(flags)}".strip()
    yield entries(described)


def models_section():
    yield "## Models"
    yield "Give each as `--ocr-model-option=KEY=VALUE`. Every model takes:"
    yield entries(models.COMMON_OPTIONS)
    seen = set()
    for kind in ("hf", "openai", "vllm", "llama.cpp", "tesseract"):
        yield f"`{kind}` also takes:"
        yield entries(models.backend(kind).OPTIONS, seen)
    yield "### Presets"
    yield "Those for pages also bring their own prompts."
    described = {}
    for name, preset in PRESETS.items():
        shown = {k: v for k, v in preset.options.items() if "prompt" not in k and k != "system"}
        options = code(f"{key}={value}" for key, value in shown.items() if key != "stop")
        described[name] = f"{preset.repo}; {preset.about}. {options}".strip()
    yield entries(described)


def benchmarks_section():
    yield "## Benchmarks"
    yield (
        "Give an option as `--ocr-option=KEY=VALUE`, or `NAME.KEY=VALUE` for one benchmark. The "
        "first metric is the headline, and an arrow points to the better side. Every benchmark "
        "has a rate for each [flag](#flags), such as `loop_rate`, and these metrics and options:"
    )
    common = [
        m for m in (*COMMON_METRICS, *PARITY, SAMPLES, PAIRED_LOSS) if "flagged" not in m.about
    ]
    yield entries(metrics(common) | base.COMMON_OPTIONS)
    seen = set()
    for name, benchmark in {"Your own data": OWN, **named_benchmarks()}.items():
        yield f"### {name}"
        yield "Metrics:" if benchmark is OWN else f"{benchmark.about}. Metrics:"
        yield entries(metrics(benchmark.metrics), seen)
        yield "Options:"
        yield entries(benchmark.options, seen)


def scoring_section():
    yield "## Flags"
    yield entries(EXPLANATIONS)
    yield "## Scorers"
    yield "`score(NAME, answer, gold)` takes these names, with these keyword arguments:"
    known = scorers()
    arguments = {name: inspect.signature(known[name]).parameters for name in PUBLIC_SCORERS}
    yield entries({name: code(names) or "none" for name, names in arguments.items()})


def reference():
    head = ["# Reference", "`python tests/make_reference.py` writes this page from the code."]
    sections = (pytest_section, command_section, models_section, benchmarks_section)
    parts = [part for section in (*sections, scoring_section) for part in section()]
    return "\n\n".join([*head, *parts]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
