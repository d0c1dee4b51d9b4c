"""Our decoding on a GPU, beside a plain `generate` loop at batch 1. No download.

    python tests/perf/gpu.py           # Qwen2.5-VL-7B's shape in bfloat16; needs a 40 GB GPU
    python tests/perf/gpu.py --tiny    # the same pages through a narrow model, on the CPU

With --tiny the times mean nothing, but the rows and the keys are counted as on any device.

The weights are random, but for the embeddings and the output layer, which make each token decide
the next by a wide margin. Wholly random logits are so close that rounding would part the two
loops, and they fall into repetitions that drafting would get for free. The arithmetic is the same.
"""

import argparse
import functools
import random
import time
from dataclasses import dataclass, replace

import torch
import transformers
from PIL import Image

from pytest_ocrbench.models.hf.batches import Job
from pytest_ocrbench.models.hf.decoder import Loop, mismatch
from pytest_ocrbench.models.hf.kernels import quick_kernels

GOAL = 20
CHANGED = 0.02
SHAPES = {
    "7B": {
        "text": (152_064, 3584, 18_944, 28, 28, 4),
        "rope": [16, 24, 24],
        "vision": (1280, 3420, 32, 16),
    },
    "tiny": {"text": (4096, 64, 96, 2, 4, 2), "rope": [2, 3, 3], "vision": (32, 32, 2, 2)},
}
# A slip, a letter at 150 dpi and a large print: about 800, 2,650 and 4,800 image tokens.
KINDS = [((700, 900), 300), ((1260, 1652), 1000), ((1680, 2240), 1700)]
LOOP_LIMIT, LOOP_PERIOD = 25_000, 7
IMAGE, VIDEO, VISION_START, VISION_END, FIRST_WORD = range(5)


def build(shape, device):
    """Return a model that answers each token with the next, and whose last tokens go round."""
    vocabulary, width, inner, layers, heads, key_heads = shape["text"]
    vision_width, vision_inner, depth, vision_heads = shape["vision"]
    config = transformers.Qwen2_5_VLConfig(
        text_config={
            "vocab_size": vocabulary,
            "hidden_size": width,
            "intermediate_size": inner,
            "num_hidden_layers": layers,
            "num_attention_heads": heads,
            "num_key_value_heads": key_heads,
            "rope_parameters": {
                "rope_type": "default",
                "rope_theta": 1e6,
                "mrope_section": shape["rope"],
            },
            "bos_token_id": None,
            "eos_token_id": None,
        },
        vision_config={
            "hidden_size": vision_width,
            "intermediate_size": vision_inner,
            "depth": depth,
            "num_heads": vision_heads,
            "out_hidden_size": width,
            "fullatt_block_indexes": list(range(7, depth, 8)),
        },
        image_token_id=IMAGE,
        video_token_id=VIDEO,
        vision_start_token_id=VISION_START,
        vision_end_token_id=VISION_END,
        tie_word_embeddings=False,
    )
    dtype = torch.bfloat16 if device == "cuda" else torch.float32
    with torch.device(device), torch.no_grad():
        model = transformers.AutoModelForImageTextToText.from_config(config, dtype=dtype).eval()
        embeddings = model.get_input_embeddings().weight.normal_(std=100)
        head = model.get_output_embeddings().weight.copy_(embeddings.roll(1, dims=0) / 5000)
        head[0], head[-LOOP_PERIOD] = 0, embeddings[-1] / 5000
    return model


@dataclass(frozen=True)
class Page:
    inputs: dict
    answer: list
    draft: list
    image: str


@functools.lru_cache(maxsize=1)
def pixels(size):
    processor = transformers.Qwen2VLImageProcessor(min_pixels=3136, max_pixels=12_845_056)
    return processor(Image.effect_noise(size, 60).convert("RGB"), return_tensors="pt")


def page(vocabulary, number, size, length, looping=False):
    """Each page has a size of its own, and a draft with some of its answer's tokens changed."""
    draw = random.Random(number)
    inputs = dict(pixels(tuple(side + 28 * draw.randint(-3, 3) for side in size)))
    first_of_loop = vocabulary - LOOP_PERIOD
    words = range(FIRST_WORD, first_of_loop - (0 if looping else length))
    last = first_of_loop if looping else random.choice(words)
    image_tokens = [IMAGE] * (int(inputs["image_grid_thw"].prod()) // 4)
    question = [*random.choices(words, k=30), last]
    ids = torch.tensor([[VISION_START, *image_tokens, VISION_END, *question]])
    inputs |= {
        "input_ids": ids,
        "attention_mask": torch.ones_like(ids),
        "mm_token_type_ids": (ids == IMAGE).long(),
    }
    if looping:
        answer = [first_of_loop + step % LOOP_PERIOD for step in range(1, length + 1)]
        return Page(inputs, answer, [], f"page {number}")
    answer = list(range(last + 1, last + 1 + length))
    draft = list(answer)
    for place in draw.sample(range(length), round(CHANGED * length)):
        draft[place] = draw.choice(words)
    return Page(inputs, answer, draft, f"page {number}")


def plain(model, pages):
    for one in pages:
        placed = transformers.BatchFeature(dict(one.inputs)).to(model.device, model.dtype)
        tokens = model.generate(**placed, do_sample=False, max_new_tokens=len(one.answer))
        yield tokens[0, -len(one.answer) :].tolist()


class Ours:
    """Runs our loop, and counts in each pass its rows and the positions that hold keys."""

    def __init__(self, batch_size, drafted):
        self.batch_size, self._drafted = batch_size, drafted
        self.rows_while_waiting, self.keys = [], []

    def __call__(self, model, pages):
        jobs = [
            Job(index, p.inputs, len(p.answer), [p.draft] if self._drafted else None, p.image)
            for index, p in enumerate(pages)
        ]
        loop = Loop(model, (), self.batch_size)
        advance = loop._passes.advance

        def counted(feeds):
            logits, lengths = advance(feeds), [feed.keys.length for feed in feeds]
            self.rows_while_waiting += [len(feeds)] if jobs else []
            held = sum(feed.keys.capacity for feed in feeds)
            self.keys.append((held, sum(lengths), max(lengths) * len(feeds)))
            return logits

        loop._passes.advance = counted
        with quick_kernels(model):
            written = list(loop.run(lambda: jobs.pop(0) if jobs else None))
        return [one.tokens for one in sorted(written, key=lambda one: one.index)]

    def counts(self):
        rows = self.rows_while_waiting
        full = f"{sum(rows) / len(rows) / self.batch_size:5.0%}" if rows else "     "
        return full + "".join(f"{max(column):10,}" for column in zip(*self.keys, strict=True))


def measure(name, decode, model, pages, beside=None):
    """Reading the tokens back waits for the GPU, so no further synchronizing is needed."""
    on_gpu = model.device.type == "cuda"
    if on_gpu:
        torch.cuda.reset_peak_memory_stats()
    start = time.perf_counter()
    written = list(decode(model, pages))
    rate = len(pages) / (time.perf_counter() - start)
    if written != [one.answer for one in pages]:
        raise SystemExit(f"{name}: the tokens are not the expected ones.")
    ratio = f"{rate / beside:5.1f}x" if beside else ""
    peak = f"{torch.cuda.max_memory_allocated() / 2**30:.1f}" if on_gpu else ""
    counts = decode.counts() if isinstance(decode, Ours) else ""
    print(f"{name:34}{rate:8.2f} {ratio:>6} {peak:>8} {counts}", flush=True)
    return rate


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true")
    parser.add_argument("--batch-size", type=int, default=16)
    arguments = parser.parse_args()
    if not (arguments.tiny or torch.cuda.is_available()):
        raise SystemExit("There is no CUDA GPU here. --tiny runs the same pages on the CPU.")
    shape, size = SHAPES["tiny" if arguments.tiny else "7B"], arguments.batch_size
    random.seed(0)
    torch.manual_seed(0)
    model = build(shape, "cpu" if arguments.tiny else "cuda")
    make = functools.partial(page, shape["text"][0])
    mixed = [make(number, *KINDS[number % len(KINDS)]) for number in range(3 * size)]
    if why := mismatch(model, mixed[0].inputs):
        raise SystemExit(f"The check at load fails: {why}")
    warm_up = [replace(mixed[0], answer=mixed[0].answer[:20])]
    for decode in (plain, Ours(size, drafted=True)):
        list(decode(model, warm_up))

    print("CPU" if arguments.tiny else torch.cuda.get_device_name(), f"at batch {size}")
    print(f"{'':59}rows  most positions with keys:")
    print(f"{'':35}pages/s  ratio peak GiB  full      held      used    padded")
    base = measure("generate, batch 1", plain, model, mixed[: len(KINDS)])
    measure("batched", Ours(size, drafted=False), model, mixed, base)
    measure("batched and drafted", Ours(size, drafted=True), model, mixed, base)
    looping = make(-1, KINDS[1][0], LOOP_LIMIT, looping=True)
    measure("and a row that loops", Ours(size, drafted=True), model, [looping, *mixed])

    uneven = [make(n, KINDS[0][0], 1000 if n % 16 == 3 else 100) for n in range(64)]
    measure("batch 8, some rows 10x as long", Ours(8, drafted=False), model, uneven)

    asked = [make(number // 8, KINDS[1][0], 20) for number in range(32)]
    apart = [replace(one, image=None) for one in asked]
    base = measure("8 questions a page, each read", Ours(size, drafted=True), model, apart)
    measure("8 questions a page, shared", Ours(size, drafted=True), model, asked, base)
    print(f"The goal for batched and drafted, on a GPU, is {GOAL}x.")


if __name__ == "__main__":
    main()
