"""A transformers model that is being trained, evaluated in place."""

import copy

import pytest
from backend_support import DEVICE, noise
from support import blocks, need_module

from pytest_ocrbench import OcrbenchError, evaluate

SHORT = {"max_new_tokens": 12}
TEXT = "TOTAL 9.50"


@pytest.fixture
def load(pytester):
    """Write three pages, and give a function that loads a tiny model with dropout."""
    need_module("transformers", "transformers")
    from tiny_models import save_tiny
    from transformers import AutoModelForImageTextToText, AutoProcessor

    scans = pytester.mkdir("scans")
    for seed in range(3):
        noise(seed=seed).save(scans / f"{seed}.png")
        (scans / f"{seed}.txt").write_text(TEXT)

    def loaded(architecture="qwen2_5_vl", seed=1):
        folder = save_tiny(pytester.path / architecture, architecture, seed)
        model = AutoModelForImageTextToText.from_pretrained(folder).to(DEVICE)
        for module in model.modules():
            if hasattr(module, "attention_dropout"):
                module.attention_dropout = 0.1
        return model, AutoProcessor.from_pretrained(folder)

    return loaded


def batch(processor, seed=0):
    chat = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "Read."}]}]
    text = processor.apply_chat_template(chat, add_generation_prompt=True) + TEXT
    inputs = processor(images=[noise(seed=seed)], text=[text], return_tensors="pt")
    return {**inputs.to(DEVICE), "labels": inputs["input_ids"]}


def answers(run):
    assert [row["error"] for row in run.rows()] == [None] * 3
    return [row["answer"] for row in run.rows()]


@pytest.mark.parametrize("architecture", ["qwen2_5_vl", "idefics3", "llava"])
def test_training_goes_on_with_the_same_losses(load, architecture):
    import torch

    def train(evaluate_at):
        model, processor = load(architecture)
        optimizer = torch.optim.AdamW(model.train().parameters(), lr=0.01)
        torch.manual_seed(0)
        losses, runs = [], []
        for step in range(12):
            loss = model(**batch(processor, step % 3)).loss
            loss.backward()
            if step in evaluate_at:  # With gradients waiting, as in accumulation.
                runs.append(evaluate((model, processor), "scans", model_options=SHORT))
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.item())
        return losses, runs

    losses, (early, late) = train(evaluate_at=(0, 9))
    exactness = 0 if DEVICE == "cpu" else 1e-4  # CUDA's gradients are summed in any order.
    assert losses == pytest.approx(train(evaluate_at=())[0], rel=exactness, abs=0)
    assert answers(early) != answers(late)
    assert early.metrics()["scans/cer"] != late.metrics()["scans/cer"]


@pytest.mark.parametrize("interrupted", [False, True])
@pytest.mark.parametrize("architecture", ["qwen2_5_vl", "llava"])
def test_the_pair_is_left_as_it_was_found(load, architecture, interrupted):
    import torch

    model, processor = load(architecture)
    model.set_attn_implementation("eager")
    inputs = {key: value for key, value in batch(processor).items() if key != "labels"}

    def state():
        return (
            [(m.training, sorted(vars(m)), len(m._forward_hooks)) for m in model.modules()],
            [(name, id(p), p.requires_grad, p.grad) for name, p in model.named_parameters()],
            [m.config._attn_implementation for m in model.modules() if hasattr(m, "config")],
            (model.generation_config.to_dict(), id(getattr(model.base_model, "rope_deltas", None))),
            (processor.tokenizer.padding_side, copy.deepcopy(processor.image_processor.to_dict())),
            (torch.get_rng_state().tolist(), torch.is_grad_enabled(), torch.get_num_threads()),
        )

    def interrupt(*_):
        if interrupted:
            raise KeyboardInterrupt

    expected = model.eval().generate(**inputs, do_sample=False, max_new_tokens=5)
    model.train().get_input_embeddings().eval().requires_grad_(False)
    hook = model.get_output_embeddings().register_forward_hook(interrupt)
    before = state()
    options = SHORT | ({"max_pixels": 3200} if architecture == "qwen2_5_vl" else {})
    if interrupted:
        with pytest.raises(KeyboardInterrupt):
            evaluate((model, processor), "scans", model_options=options)
    else:
        answers(evaluate((model, processor), "scans", model_options=options))
    assert state() == before
    hook.remove()
    assert torch.equal(model.eval().generate(**inputs, do_sample=False, max_new_tokens=5), expected)


def test_a_pair_answers_as_its_checkpoint_does_also_under_a_wrapped_forward(load):
    from backend_support import answers as ask
    from backend_support import spec

    from pytest_ocrbench.models.base import Request
    from pytest_ocrbench.models.hf import Transformers
    from pytest_ocrbench.suites.prompts import READ_ALL

    model, processor = load()
    stored = Transformers(spec("hf", "qwen2_5_vl", device=DEVICE, dtype="float32"))
    requests = [Request(noise(seed=seed), READ_ALL, **SHORT) for seed in range(3)]
    expected = [answer.text for answer in ask(stored, requests)]
    plain = evaluate((model.train(), processor), "scans", model_options=SHORT)
    model.forward = model.forward  # As accelerate does for mixed precision.
    wrapped = evaluate((model, processor), "scans", model_options=SHORT)
    assert answers(plain) == answers(wrapped) == expected
    assert ["draft tokens" in str(run) for run in (plain, wrapped)] == [True, False]


def test_two_trainings_do_not_share_the_answers_of_one_revision(load):
    def run(pair):
        return evaluate(pair, "scans", model_options=SHORT | {"revision": "step-200"})

    first, again, other = run(load()), run(load()), run(load(seed=2))
    assert "0 answers from the model, 3 cache hits" in str(again)
    assert answers(first) == answers(again) != answers(other)


def test_what_cannot_be_meant_is_refused(load):
    model, processor = load()
    for given, options, words in [
        (model, {}, r"or \(model, processor\)"),
        ((model, processor.tokenizer), {}, "its processor from AutoProcessor"),
        ((model, processor), {"device": "cpu"}, "already loaded"),
    ]:
        with pytest.raises(OcrbenchError, match=words):
            evaluate(given, "scans", model_options=options)


def test_the_docs_callback_logs_figures_and_changes_no_loss(load, monkeypatch):
    from transformers import Trainer, TrainingArguments

    monkeypatch.setattr("pytest_ocrbench.models.chat.DEFAULT_TOKEN_LIMIT", 12)
    example = {}
    exec(blocks("docs/python.md", "python")[1], example)

    def history(with_callback):
        model, processor = load()
        arguments = TrainingArguments(
            "out",
            max_steps=6,
            per_device_train_batch_size=1,
            learning_rate=0.02,
            logging_steps=1,
            gradient_checkpointing=True,
            save_strategy="no",
            report_to="none",
            use_cpu=DEVICE == "cpu",
            dataloader_pin_memory=False,
        )
        trainer = Trainer(model, arguments, lambda seeds: batch(processor, *seeds), [0, 1, 2])
        if with_callback:
            trainer.add_callback(example["OcrCallback"](trainer, processor, every=3))
        trainer.train()
        return trainer.state.log_history

    def logged(entries, key):
        return {entry["step"]: entry[key] for entry in entries if key in entry}

    entries, without = history(True), history(False)
    assert list(logged(entries, "scans/cer")) == [3, 6]
    assert len(logged(entries, "loss")) == 6
    assert logged(entries, "loss") == pytest.approx(logged(without, "loss"), rel=1e-4)
