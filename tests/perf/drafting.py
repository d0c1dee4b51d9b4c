"""Drafted decoding on the CPU, beside a plain `generate` loop at batch 1.

    python tests/perf/drafting.py [--pages 2] [--preset granite-docling-258m]

Times are CPU seconds on one thread. "Decoding" starts when the prompt's forward pass ends.
"""

import argparse
import time
from dataclasses import dataclass, replace

import torch
import transformers

from pytest_ocrbench.images import load_image
from pytest_ocrbench.models.base import Request, Spec
from pytest_ocrbench.models.hf.loading import load
from pytest_ocrbench.models.hf.packing import pack_linear_layers
from pytest_ocrbench.models.hf.reader import Reader
from pytest_ocrbench.models.hf.settings import Settings
from pytest_ocrbench.models.presets import PRESETS
from pytest_ocrbench.options import Options
from pytest_ocrbench.suites.demo.benchmark import demo_dataset
from pytest_ocrbench.suites.prompts import READ_ALL

LIMIT = 400
GOALS = {"previous answer": 8, "gold": 4, "unrelated text": 0.95}


@dataclass
class Tally:
    whole: float = 0
    decoding: float = 0
    passes: int = 0
    drafted: int = 0
    accepted: int = 0


class Stopwatch:
    """Notes when each forward pass of a model's output layer ends."""

    def __init__(self, model):
        self.ends = []
        model.lm_head.register_forward_hook(lambda *_: self.ends.append(time.process_time()))

    def time(self, tally, function, *arguments):
        self.ends.clear()
        start = time.process_time()
        result = function(*arguments)
        end = time.process_time()
        tally.whole += end - start
        tally.decoding += end - self.ends[0]
        tally.passes += len(self.ends)
        return result


def generate(model, processor, settings, request):
    parts = [{"type": "image", "image": request.image}, {"type": "text", "text": request.prompt}]
    inputs = processor.apply_chat_template(
        [{"role": "user", "content": parts}],
        add_generation_prompt=True,
        tokenize=True,
        return_dict=True,
        return_tensors="pt",
    )
    tokens = model.generate(**inputs, max_new_tokens=LIMIT)[0, inputs["input_ids"].shape[1] :]
    kept = [t for t in tokens.tolist() if t not in model.generation_config.eos_token_id]
    return processor.decode(kept, skip_special_tokens=not settings.keep_tags)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pages", type=int, default=2)
    parser.add_argument("--preset", default="granite-docling-258m", choices=PRESETS)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    transformers.logging.disable_progress_bar()

    preset = PRESETS[arguments.preset]
    spec = Spec("hf", preset.repo, Options({**preset.options, "device": "cpu"}))
    settings = Settings.read(spec.options)
    plain, processor, _ = load(spec, settings)
    ours = load(spec, settings)[0]
    pack_linear_layers(ours)
    # A reader guesses from its last answer too, so none may see the same page twice.
    readers = {
        name: Reader(ours, processor, replace(settings, draft=name in GOALS), batch_size=1)
        for name in ("draft=off", *GOALS)
    }
    plain_watch, watch = Stopwatch(plain), Stopwatch(ours)

    pages = [page for page in demo_dataset().pages if len(page.text) >= 600]
    tallies = {name: Tally() for name in ("generate", *readers)}
    for number, page in enumerate(pages[: arguments.pages]):
        prompt = preset.options.get("prompt", READ_ALL)
        request = Request(load_image(page.image), prompt, max_new_tokens=LIMIT)
        text = plain_watch.time(tallies["generate"], generate, plain, processor, settings, request)
        drafts = [None, text, page.text, pages[-1 - number].text]
        for name, draft in zip(readers, drafts, strict=True):
            replies = readers[name].answer([replace(request, draft=draft)])
            [(_, answer)] = watch.time(tallies[name], list, replies)
            if answer.text != text:
                raise SystemExit(f"{page.id}, {name}: the text differs from generate's")
            tallies[name].drafted += answer.drafted
            tallies[name].accepted += answer.accepted
        print(f"{page.id}: {len(page.text)} characters, {answer.tokens} tokens, identical text")

    base = tallies["generate"]
    print(f"\n{'':16} passes  accepted   decoding s  ratio  goal   whole s  ratio")
    for name, tally in tallies.items():
        print(
            f"{name:16} {tally.passes:6} {tally.accepted:4}/{tally.drafted:<4}"
            f"{tally.decoding:13.2f} {base.decoding / tally.decoding:6.2f} {GOALS.get(name, ''):>5}"
            f"{tally.whole:10.1f} {base.whole / tally.whole:6.2f}"
        )


if __name__ == "__main__":
    main()
