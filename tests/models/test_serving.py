"""`vllm:` and `llama.cpp:`: what is started, with which flags, and that it ends."""

import json
import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace

import psutil
import pytest
import vllm_standin
from backend_support import hosted, noise, option, spec, tiny
from chat_standin import Standin
from fakes import distinct, wait_for
from PIL import Image
from support import need_program
from vllm_standin import logged

from pytest_ocrbench.errors import InputError
from pytest_ocrbench.inference.host import Host
from pytest_ocrbench.models import backend, choose_model, hardware
from pytest_ocrbench.records import ModelInfo, Runtime

VLLM = "--ocr-model=vllm:ckpt"
H100, BUSY, T4 = (
    ("NVIDIA H100", "9.0, 79, 80"),
    ("NVIDIA H100", "9.0, 9, 80"),
    ("T4", "7.5, 15, 15"),
)


@pytest.fixture
def machine(pytester, monkeypatch):
    """A folder of programs at the front of PATH. Call it to give the machine GPUs."""
    folder = pytester.mkdir("bin")
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def equip(gpus=0, vllm="0.36.0"):
        kinds = [H100] * gpus if isinstance(gpus, int) else gpus
        cards = "".join(f"GPU {n}: {name} (UUID: GPU-{n})\\n" for n, (name, _) in enumerate(kinds))
        facts = "".join(f"{facts}\\n" for _, facts in kinds)
        (folder / "nvidia-smi").write_text(
            f'#!/bin/sh\n[ "$1" = --list-gpus ] && printf "{cards}" && exit\nprintf "{facts}"\n'
        )
        (folder / "nvidia-smi").chmod(0o755)
        vllm_standin.install(folder, vllm)

    equip()
    return equip


@pytest.fixture
def ckpt(pytester, machine):
    folder = pytester.mkdir("ckpt")
    files = {
        "config.json": {"dtype": "bfloat16", "text_config": {"max_position_embeddings": 128_000}},
        "preprocessor_config.json": {"image_processor_type": "Qwen2VLImageProcessor"},
        "tokenizer_config.json": {},
        "model.safetensors": "weights",
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    return folder


def last_start(pytester):
    """Return each flag's last value, as argparse takes it, and the environment."""
    start = logged(pytester.path, "starts")[-1]
    return dict(zip(start["flags"], [*start["flags"][1:], None], strict=True)), start["env"]


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_one_start_serves_all_workers_and_a_cached_run_none(
    bench, site, ckpt, machine, pytester, monkeypatch
):
    machine(gpus=1)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-for-another-server")
    command = VLLM, site.pages(6, **distinct(6)).DATA
    with Standin() as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.url.removesuffix("/v1"))
        done = bench(*command, "--ocr-accept", "-n2")
        monkeypatch.delenv("HTTP_PROXY")
    assert (done.ret, proxy.bodies) == (0, [])
    assert {name: one["prediction"] for name, one in done.samples("pages").items()} == distinct(6)
    header = "ocrbench: engine: vllm 0.36.0, device: cuda (NVIDIA H100), dtype: bfloat16"
    assert header in done.output
    (start,) = logged(pytester.path, "starts")
    assert all(map(is_gone, start["pids"]))
    flags, environment = last_start(pytester)
    assert (flags["--host"], environment["VLLM_HOST_IP"]) == ("127.0.0.1", "127.0.0.1")
    assert (environment["VLLM_NO_USAGE_STATS"], flags["--generation-config"]) == ("1", "vllm")
    key = environment["VLLM_API_KEY"]
    assert len(key) > 32
    assert key not in str(start["flags"]) + done.output + str(done.run)

    machine(gpus=0)
    again = bench(*command)
    assert (again.run["verdict"], len(logged(pytester.path, "starts"))) == ("pass", 1)
    assert again.run["model"]["runtime"] == {
        "engine": "vllm",
        "version": "0.36.0",
        "device": "cuda (NVIDIA H100)",
        "dtype": "bfloat16",
    }
    machine(gpus=1, vllm="0.37.0")
    upgraded = bench(*command)
    assert "6 answers from the model" in upgraded.output
    assert "(the baseline's engine: vllm 0.36.0" in upgraded.output
    assert last_start(pytester)[1]["VLLM_API_KEY"] != key


def test_answers_go_by_the_content_of_the_weights_and_of_files_in_flags(ckpt, pytester):
    def key(target="ckpt", **options):
        identity = backend("vllm").identify(spec("vllm", target, **options), None)
        return identity.weights, str(identity.decoding)

    template, flags = pytester.path / "chat.jinja", "--chat-template=chat.jinja"
    template.write_text("one")
    keys = [key(), key(engine_args=flags), key(repetition_penalty=1.05), key(dtype="float16")]
    assert key(shutil.copytree(ckpt, "moved"), concurrency=3) == keys[0]
    template.write_text("two")
    keys.append(key(engine_args=flags))
    for weights in ("one", "two"):
        (pytester.path / "moved/model.safetensors").write_text(weights)
        keys.append(key(engine_args="""--default-mm-loras '{"image": "moved"}'"""))
    (ckpt / "model.safetensors").write_text("trained further")
    assert len({*keys, key()}) == 8


def test_the_flags_follow_from_the_preset_and_the_benchmarks(bench, site, ckpt, pytester):
    pytester.makeconftest(
        """
        from pytest_ocrbench import ImageRef, Sample, scored_benchmark

        def samples(_):
            yield Sample("long", ImageRef("images/s00.png"), "x", max_new_tokens=25_000)

        def pytest_ocrbench_benchmarks():
            return {"long": scored_benchmark(samples, "text")}
        """
    )
    words = option(weights="ckpt", engine="vLLM", stop="<|im_end|>", markup="doctags")
    bench("--ocr-model=churro-3b", *words, site.pages(1).DATA, "--ocr-benchmark=pages,long")
    flags, _ = last_start(pytester)
    assert json.loads(flags["--mm-processor-kwargs"]) == {"max_pixels": 5120 * 28 * 28}
    assert 5120 + 25_000 < int(flags["--max-model-len"]) < 5120 + 26_000
    for request in logged(pytester.path, "requests"):
        assert (request["temperature"], request["repetition_penalty"]) == (0, 1)
        assert (request["skip_special_tokens"], request["stop_token_ids"]) == (False, [7])

    (ckpt / "config.json").write_text('{"max_position_embeddings": 8192}')
    nested = {"image_processor": {"image_processor_type": "Idefics3ImageProcessor"}}
    (ckpt / "processor_config.json").write_text(json.dumps(nested))
    bench(VLLM, *option(longest_edge=1024), "--ocr-benchmark=long")
    flags, _ = last_start(pytester)
    assert json.loads(flags["--mm-processor-kwargs"]) == {"size": {"longest_edge": 1024}}
    assert flags["--max-model-len"] == "8192"


@pytest.mark.parametrize(
    ("gpus", "options", "replicas", "visible"),
    [
        (4, {}, 4, "0,1,2,3"),
        ([T4, H100, BUSY, H100], {}, 2, "1,3"),
        (4, {"engine_args": "--tensor_parallel_size=2"}, 2, "0,1,2,3"),
        ([H100, BUSY, H100], {"device": "cuda:1,cuda:2"}, 2, "1,2"),
        (2, {"engine_args": "--data-parallel-size 16 --data-parallel-backend ray"}, 16, "0,1"),
    ],
)
def test_replicas_fill_the_gpus_and_requests_the_replicas(
    ckpt, machine, pytester, gpus, options, replicas, visible
):
    machine(gpus=gpus)
    asked, heard = spec("vllm", "ckpt", **options), []
    asked = replace(asked, found=backend("vllm").identify(asked, None).found)
    host = Host(asked, lambda _, message: heard.append(message), (), pytester.path, os.environ)
    try:
        wait_for(lambda: heard)
    finally:
        host.close()
    flags, environment = last_start(pytester)
    assert (int(flags["--data-parallel-size"]), heard[0].concurrency) == (replicas, 64 * replicas)
    assert environment.get("CUDA_VISIBLE_DEVICES") == visible
    assert ("VLLM_HOST_IP" in environment) == (replicas <= 8)


def test_an_engine_that_cannot_start_says_why(bench, site, ckpt):
    done = bench(VLLM, site.pages().DATA, *option(engine_args="--enforce-eager --no-such-flag"))
    done.result.assert_outcomes(errors=1)
    assert "vLLM could not start (exit code 1)" in done.output
    assert "unrecognized arguments: --no-such-flag" in done.output


def test_an_engine_that_dies_says_why_and_its_answers_are_kept(bench, site, ckpt, pytester):
    command = VLLM, site.pages(8, **distinct(8) | {"s03": "die"}).DATA, *option(concurrency=1)
    done = bench(*command)
    assert (done.ret, done.run["verdict"]) == (1, "fail")
    assert "vLLM died (exit code 3)" in done.output
    assert "> torch.OutOfMemoryError: CUDA out of memory" in done.output
    assert "> Shutting down" in done.output
    assert all(map(is_gone, logged(pytester.path, "starts")[0]["pids"]))
    (pytester.path / "mended").touch()
    assert "5 answers from the model, 3 cache hits" in bench(*command).output


def test_one_slow_page_costs_one_page(bench, site, ckpt):
    site.pages(13, **distinct(13) | {"s04": "hang"})
    done = bench(VLLM, site.DATA, *option(timeout=2))
    done.result.assert_outcomes(passed=12, errors=1)
    assert "timed out after 2 s" in done.samples("pages")["s04"]["error"]


@pytest.mark.parametrize(("how", "flags"), [(signal.SIGKILL, "--stubborn"), (signal.SIGINT, "")])
def test_nothing_outlives_a_killed_run(site, ckpt, pytester, monkeypatch, how, flags):
    monkeypatch.setenv("TMPDIR", str(scratch := pytester.mkdir("scratch")))
    command = VLLM, site.pages(2, s01="hang").DATA, *option(engine_args=flags)
    with subprocess.Popen(
        [sys.executable, "-m", "pytest", *command],
        stdout=subprocess.DEVNULL,
        # A shell starts background jobs with SIGINT ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as run:
        wait_for(lambda: len(logged(pytester.path, "requests")) == 2)
        family = [process.pid for process in psutil.Process(run.pid).children(recursive=True)]
        assert list(scratch.glob("ocrbench-*/"))
        run.send_signal(how)
    assert set(logged(pytester.path, "starts")[0]["pids"]) < set(family)
    wait_for(lambda: all(map(is_gone, family)), 60)
    assert not list(scratch.glob("ocrbench-*/"))


@pytest.mark.parametrize(
    ("gpus", "gigabytes", "why"),
    [(1, 0, "has a GPU (NVIDIA H100), but vLLM 0.36.0+cpu is"), (0, 16, "8.0 billion weights")],
)
def test_nothing_lands_on_the_cpu_by_surprise(
    bench, site, ckpt, machine, pytester, monkeypatch, gpus, gigabytes, why
):
    machine(gpus=gpus, vllm="0.36.0+cpu")
    os.truncate(ckpt / "model.safetensors", gigabytes * 10**9)
    monkeypatch.setattr("pytest_ocrbench.models.hf.sources.file_digest", str)  # 16 GB of zeros
    done = bench(VLLM, site.pages(1).DATA)
    assert (done.ret, logged(pytester.path, "starts")) == (1, [])
    assert why in done.output
    assert bench(VLLM, site.DATA, *option(device="cpu")).run["model"]["runtime"]["device"] == "cpu"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"engine_args": "--host=0.0.0.0"}, "--host follows from --ocr-model"),
        ({"engine_args": "--api_key hunter2"}, "--api-key follows from"),
        ({"engine_args": "--lora-modules a=b"}, "--lora-modules follows from"),
        ({"engine_args": "--hf-token=hunter2"}, "Put the token in HF_TOKEN"),
        ({"engine_args": "--seed '1"}, "no closing quotation"),
        ({"program": "./nowhere/vllm"}, "there is no such program"),
        ({"program": "false"}, "--version` gave no version"),
    ],
)
def test_options_are_checked_before_anything_starts(ckpt, options, message):
    with pytest.raises(InputError, match=message) as caught:
        backend("vllm").identify(spec("vllm", "ckpt", **options), None)
    assert "hunter2" not in str(caught.value)


def test_the_version_comes_from_the_programs_python_without_running_it(ckpt, pytester, monkeypatch):
    (pytester.mkdir("vllm-0.40.1.dist-info") / "METADATA").write_text("Name: vllm\nVersion: 0.40.1")
    (pytester.path / "bin/vllm").write_text(f"#!{sys.executable}\nraise SystemExit(1)\n")
    monkeypatch.setenv("PYTHONPATH", str(pytester.path))
    assert backend("vllm").identify(spec("vllm", "ckpt"), None).runtime.version == "0.40.1"


def ran_on(engine, spec="qwen2.5-vl-7b"):
    return ModelInfo("old", "", spec, runtime=engine and Runtime(engine))


@pytest.mark.parametrize(
    ("gpus", "baseline", "options", "expected"),
    [
        (1, None, {}, "vllm"),
        (0, None, {}, "hf"),
        (1, ran_on("transformers"), {}, "hf"),
        (0, ran_on("vllm"), {}, "vllm"),
        (1, ran_on(None), {}, "hf"),
        (1, ran_on(None, "tesseract"), {}, "vllm"),
        (1, ran_on("llama.cpp"), {}, "vllm"),
        (1, ran_on("vllm"), {"engine": "transformers"}, "hf"),
        (1, None, {"draft": "off"}, "hf"),
        (1, None, {"device": "cpu"}, "hf"),
        (0, None, {"engine_args": "--enforce-eager"}, "vllm"),
        (1, None, {"weights": "q4.GGUF"}, "llama.cpp"),
    ],
)
def test_a_presets_engine(machine, gpus, baseline, options, expected):
    machine(gpus=gpus)
    assert choose_model("qwen2.5-vl-7b", options, (), {}, lambda: baseline).spec.backend == expected


def test_what_vllm_lacks_or_is_not_installed_for_runs_on_transformers(machine, monkeypatch):
    machine(gpus=1)
    assert choose_model("got-ocr-2", {}, (), {}).spec.backend == "hf"
    monkeypatch.setattr(backend("vllm"), "PROGRAM", "vllm-that-is-absent")
    assert choose_model("qwen2.5-vl-7b", {}, (), {}).spec.backend == "hf"


def test_the_accepted_runs_engine_is_next_weeks(bench, site, ckpt):
    command = "--ocr-model=qwen2.5-vl-7b", *option(weights="ckpt"), site.pages(3).DATA
    assert bench(*command, *option(engine="vllm"), "--ocr-accept").ret == 0
    assert bench(*command).run["model"]["runtime"]["engine"] == "vllm"


def test_a_presets_repository_brings_its_options_to_vllm():
    options = choose_model("vllm:IBM-granite/granite-docling-258M", {}, (), {}).spec.options
    assert (options.text("markup"), options.text("longest_edge")) == ("doctags", "2048")


@pytest.mark.parametrize(
    ("visible", "count"), [(None, 4), ("2", 1), ("0,GPU-3", 2), ("", 0), ("-1", 0), ("1,-1,2", 1)]
)
def test_only_visible_gpus_count(machine, monkeypatch, visible, count):
    machine(gpus=4)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert [gpu.name for gpu in hardware.gpus()] == ["NVIDIA H100"] * count


@pytest.mark.parametrize(
    ("options", "device", "dtype"),
    [
        ({}, "cuda (NVIDIA H100)", "bfloat16"),
        ({"device": "cuda:1"}, "cuda (T4)", "float16"),
        ({"engine_args": "--quantization fp8"}, "cuda (NVIDIA H100)", "bfloat16 (quantised: fp8)"),
    ],
)
def test_the_header_names_the_gpus_that_are_used(ckpt, machine, options, device, dtype):
    machine(gpus=[H100, T4])
    runtime = backend("vllm").identify(spec("vllm", "ckpt", **options), None).runtime
    assert (runtime.device, runtime.dtype) == (device, dtype)


@pytest.mark.parametrize(
    ("gpus", "device", "why"),
    [(0, "cuda", "finds no GPU here"), (2, "cuda:5", "shows 2 GPUs"), (1, "cpu", "built for GPUs")],
)
def test_a_device_that_the_engine_lacks_is_refused(ckpt, machine, gpus, device, why):
    machine(gpus=gpus)
    with pytest.raises(InputError, match=why):
        hosted(spec("vllm", "ckpt", device=device))


def test_boxes_count_the_pixels_that_a_fine_tunes_processor_keeps(bench, site, ckpt, pytester):
    saved = {"image_processor_type": "Qwen2VLImageProcessor", "max_pixels": 28 * 28 * 100}
    (ckpt / "preprocessor_config.json").write_text(json.dumps(saved))
    site.pages(1)
    Image.new("L", (560, 560)).save("images/s00.png")
    done = bench(VLLM, site.DATA, *option(coordinates="resized"))
    assert done.samples("pages")["s00"]["frame"] == [280, 280]


@pytest.fixture(scope="module")
def gguf(tmp_path_factory):
    need_program("llama-server")
    checkpoint = tiny("idefics3")
    from gguf_models import save_gguf

    return save_gguf(checkpoint, tmp_path_factory.mktemp("gguf") / "tiny.gguf")


def servers_of(gguf):
    return [p for p in psutil.process_iter(["cmdline"]) if str(gguf) in (p.info["cmdline"] or ())]


def test_real_llama_cpp_gates_pages(bench, pytester, gguf, monkeypatch):
    monkeypatch.setenv("LLAMA_ARG_N_PREDICT", "1")  # As a user's shell may have it.
    scans = pytester.mkdir("scans")
    for page in range(6):
        noise(seed=page).save(scans / f"{page}.png")
        (scans / f"{page}.txt").write_text("to be replaced")
    settings = option(max_new_tokens=40, concurrency=1, special_tokens="on")
    command = f"--ocr-model=llama.cpp:{gguf}", "--ocr-data=scans/", *settings
    first = bench(*command, "-n2").samples("scans")
    assert any(one["finish_reason"] == "stop" and one["tokens"] > 1 for one in first.values())
    assert len({one["prediction"] for one in first.values()}) > 1
    assert not any("<|im_end|>" in one["prediction"] for one in first.values())
    assert not servers_of(gguf)

    for name, sample in first.items():
        (scans / f"{name}.txt").write_text(sample["prediction"])
    accepted = bench(*command, "--ocr-accept")
    assert (accepted.ret, accepted.run["usage"]["loads"]) == (0, 0)
    again = bench(*command, "--ocr-no-cache")
    assert (again.run["verdict"], again.run["usage"]["loads"]) == ("pass", 1)
    runtime = again.run["model"]["runtime"]
    assert (runtime["engine"], runtime["dtype"]) == ("llama.cpp", "F16")
    assert bench(*command, *option(repetition_penalty=3)).run["verdict"] == "fail"


def test_real_llama_cpp_holds_even_random_weights_to_a_schema(bench, pytester, gguf):
    noise(seed=1).save(pytester.mkdir("scans") / "a.png")
    (pytester.path / "scans" / "a.json").write_text('{"paid": true}')
    paid = {"properties": {"paid": {"type": "boolean"}}, "required": ["paid"]}
    schema = {"type": "object", **paid, "additionalProperties": False}
    (pytester.path / "schema.json").write_text(json.dumps(schema))
    command = (
        f"--ocr-model=llama.cpp:{gguf}",
        "--ocr-data=scans/",
        "--ocr-option=schema=schema.json",
    )
    for switch, expected in (("off", 0), ("on", 1)):
        done = bench(*command, *option(max_new_tokens=200, structured_output=switch))
        assert done.samples("scans")["a"]["scores"]["valid_schema"] == expected


def test_real_llama_cpp_names_a_damaged_file(bench, site, gguf, pytester):
    (pytester.path / "cut.gguf").write_bytes(gguf.read_bytes()[:9000])
    projector = gguf.with_name("mmproj-tiny.gguf")
    done = bench("--ocr-model=llama.cpp:cut.gguf", *option(mmproj=projector), site.pages().DATA)
    done.result.assert_outcomes(errors=1)
    assert "llama.cpp could not start (exit code 1)" in done.output
    assert "not within the file bounds" in done.output


def test_every_part_of_a_gguf_model_names_it(gguf, tmp_path):
    def name(target):
        return backend("llama.cpp").identify(spec("llama.cpp", target), None).weights

    first, second = (tmp_path / f"big-0000{n}-of-00002.gguf" for n in (1, 2))
    shutil.copy(gguf, first)
    with pytest.raises(
        InputError, match="needs a projector to see images, and its folder has none"
    ):
        name(first)
    (projector := tmp_path / "mmproj-big.gguf").write_text("one")
    with pytest.raises(InputError, match=f"{second.name}: can't be read"):
        name(first)
    names = set()
    for file in (second, projector, second):
        file.write_text(f"content {len(names)}")
        names.add(name(first))
    assert len(names) == 3
    with pytest.raises(InputError, match="is a projector"):
        name(projector)
    (tmp_path / "other.mmproj.gguf").touch()
    with pytest.raises(InputError, match=r"several \(mmproj-big.gguf, other.mmproj.gguf\)"):
        name(first)


def test_real_vllm_answers_as_transformers_does_with_a_vision_adapter(bench, pytester):
    if not shutil.which("vllm"):
        pytest.skip("vllm is not installed")
    base = tiny("wide_qwen2_5_vl")
    import peft
    import torch
    import transformers

    torch.manual_seed(0)
    model = transformers.AutoModelForImageTextToText.from_pretrained(base)
    settings = peft.LoraConfig(target_modules=["qkv"], init_lora_weights=False, lora_alpha=64)
    peft.get_peft_model(model, settings).save_pretrained(pytester.path / "lora")
    scans = pytester.mkdir("scans")
    for page in range(4):
        noise(112, 84, page).save(scans / f"{page}.png")
        (scans / f"{page}.txt").write_text("x")

    def read(weights, engine):
        given = option(weights=weights, engine=engine, dtype="float32", max_pixels=200_000)
        more = option(max_new_tokens=12, repetition_penalty=1.3)
        done = bench("--ocr-model=qwen2.5-vl-7b", *given, *more, "--ocr-data=scans/")
        assert done.ret == 0
        return [sample["prediction"] for sample in done.samples("scans").values()]

    assert read("lora", "vllm") == read("lora", "transformers") != read(base, "transformers")
