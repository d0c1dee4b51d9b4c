"""A transformers model that is being trained, evaluated in place."""

import copy
import functools

import pytest
from backend_support import DEVICE, noise, tiny
from decoding_support import generate_with, plain_pair
from support import example, need_module

from pytest_ocrbench import OcrbenchError, evaluate
from pytest_ocrbench.models.base import Request

SHORT = {"max_new_tokens": 12}
TEXT = "TOTAL 9.50"


@pytest.fixture
def load(pytester):
    """Write three pages, and give a function that loads a tiny model with dropout."""
    scans = pytester.mkdir("scans")
    for seed in range(3):
        noise(seed=seed).save(scans / f"{seed}.png")
        (scans / f"{seed}.txt").write_text(TEXT)

    def loaded(architecture="qwen2_5_vl", seed=1):
        model, processor = plain_pair(tiny(architecture, seed))
        for module in model.to(DEVICE).modules():
            if hasattr(module, "attention_dropout"):
                module.attention_dropout = 0.1
        return model, processor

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
        for step in range(6):
            loss = model(**batch(processor, step % 3)).loss
            loss.backward()
            if step in evaluate_at:  # With gradients waiting, as in accumulation.
                runs.append(evaluate((model, processor), "scans", model_options=SHORT))
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.item())
        return losses, runs

    losses, (early, late) = train(evaluate_at=(0, 4))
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


def test_a_pair_takes_a_repetition_penalty_and_names_its_runtime(load):
    import torch

    from pytest_ocrbench.models.live import LivePair

    pair, pages = load(), [Request(noise(), "Read.", **SHORT)]
    live = LivePair(*pair)
    with live.borrowed(spec := live.choice({"repetition_penalty": "1.5"}).spec) as model:
        [(_, answer)] = model.answer(pages)
    [plain], [penalised] = (generate_with(*pair, pages, penalty) for penalty in (1.0, 1.5))
    assert answer.text == penalised[0] != plain[0]
    assert model.runtime.dtype == "float32"
    with torch.autocast(pair[0].device.type, torch.bfloat16), live.borrowed(spec) as model:
        assert model.runtime.dtype == "float32 (autocast: bfloat16)"


def test_a_pair_answers_as_its_own_generate_does_also_under_a_wrapped_forward(load):
    model, processor = load()
    expected = own_answers(model, processor)
    plain = evaluate((model.train(), processor), "scans", model_options=SHORT)
    model.forward = model.forward  # As accelerate does for mixed precision.
    wrapped = evaluate((model, processor), "scans", model_options=SHORT)
    assert answers(plain) == answers(wrapped) == expected
    assert ["draft tokens" in str(run) for run in (plain, wrapped)] == [True, False]


def own_answers(model, processor):
    """Return what the model's own greedy `generate` makes of the three pages."""
    from pytest_ocrbench.benchmarks.base import READ_ALL

    pages = [Request(noise(seed=seed), READ_ALL, **SHORT) for seed in range(3)]
    return [text for text, *_ in generate_with(model, processor, pages)]


def test_a_subclass_keeps_its_forward_and_the_callers_autocast_applies(load):
    import torch

    model, processor = load()
    under_autocast = set()

    class Contrary(type(model)):
        @functools.wraps(type(model).forward)
        def forward(self, *arguments, **keywords):
            under_autocast.add(torch.is_autocast_enabled(self.device.type))
            output = super().forward(*arguments, **keywords)
            output.logits = -output.logits
            return output

    model.__class__ = Contrary
    run = evaluate((model, processor), "scans", model_options=SHORT)
    assert (answers(run), under_autocast) == (own_answers(model, processor), {False})
    with torch.autocast(model.device.type, torch.bfloat16):
        answers(evaluate((model, processor), "scans", model_options=SHORT))
    assert under_autocast == {False, True}


def test_a_peft_adapter_is_greedy_and_its_answers_are_not_its_bases(load):
    need_module("peft", "transformers")
    import peft
    from transformers import GenerationConfig

    base, processor = load()
    lora = peft.LoraConfig(
        task_type="CAUSAL_LM", target_modules=["v_proj"], init_lora_weights=False
    )
    model = peft.get_peft_model(base, lora).eval()
    sampling = GenerationConfig(do_sample=True, eos_token_id=processor.tokenizer.eos_token_id)
    model.generation_config = sampling

    def run():
        options = SHORT | {"revision": "step-1"}
        return answers(evaluate((model, processor), "scans", model_options=options))

    adapted = run()
    assert model.generation_config is sampling
    assert adapted == own_answers(model, processor)
    with model.disable_adapter():
        assert run() == own_answers(model, processor) != adapted


def test_two_trainings_do_not_share_the_answers_of_one_revision(load):
    def run(pair):
        return evaluate(pair, "scans", model_options=SHORT | {"revision": "step-200"})

    first, again, other = run(load()), run(load()), run(load(seed=2))
    assert "0 answers from the model, 3 cache hits" in str(again)
    assert answers(first) == answers(again) != answers(other)


def test_the_last_checkpoints_answers_are_the_drafts(load):
    pair = load()
    first, second = (
        evaluate(pair, "scans", model_options={"max_new_tokens": 40, "revision": step})
        for step in ("step-1", "step-2")
    )
    usage = second._run.usage
    assert (answers(second), usage["cache_hits"]) == (answers(first), 0)
    assert usage["accepted"] > 0.7 * usage["tokens"]


def test_what_cannot_be_meant_is_refused(load):
    model, processor = load()
    for given, options, words in [
        (model, {}, r"or \(model, processor\)"),
        ((model, processor.tokenizer), {}, "its processor from AutoProcessor"),
        ((model, processor), {"device": "cpu"}, "already loaded"),
    ]:
        with pytest.raises(OcrbenchError, match=words):
            evaluate(given, "scans", model_options=options)


def test_the_docs_callback_logs_metrics_and_changes_no_loss(load, monkeypatch):
    from transformers import Trainer, TrainingArguments

    monkeypatch.setattr("pytest_ocrbench.models.chat.DEFAULT_TOKEN_LIMIT", 12)
    # It would take our folder tests/datasets for the package of that name.
    monkeypatch.setattr("transformers.trainer.is_datasets_available", lambda: False)
    shown = {}
    exec(example("class OcrCallback"), shown)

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
            trainer.add_callback(shown["OcrCallback"](trainer, processor, every=3))
        trainer.train()
        return trainer.state.log_history

    def logged(entries, key):
        return {entry["step"]: entry[key] for entry in entries if key in entry}

    entries, without = history(True), history(False)
    assert list(logged(entries, "scans__cer")) == [3, 6]
    assert len(logged(entries, "loss")) == 6
    assert logged(entries, "loss") == pytest.approx(logged(without, "loss"), rel=1e-4)
