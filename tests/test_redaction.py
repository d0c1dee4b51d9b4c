"""Nothing that a run prints or writes holds a secret, or the path of the user's home."""

import base64
import json
import re
import shutil
import stat
import subprocess
import zlib

import pytest
from chat_standin import Standin, fault
from fakes import BAD
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT

from pytest_ocrbench import evaluate
from pytest_ocrbench.paths import shell_command
from pytest_ocrbench.redaction import Secrets

OUTPUTS = "--ocr-report=report.html", "--junitxml=junit.xml"
OPTIONS = {
    "accessToken": "tok-S3CRET-1",
    "authorization": "Bearer S3CRET-2",
    "credentials": '{"user": "bob", "pin": "S3CRET-3"}',
    "url": "https://bob:S3CRET%2B4@example.org/v1?sig=S3CRET-5",
}
LEAKY = """
import json, os, sys
from urllib.parse import unquote, urlsplit
from pytest_ocrbench import Prediction

def told(options):
    url = urlsplit(options["url"])
    parts = unquote(url.password), url.query, options["authorization"].split()[1]
    return f"{options} {parts} {json.loads(options['credentials'])['pin']} {os.environ['GATEWAY']}"

def raises(image, prompt, **options):
    raise RuntimeError("x" * 1990 * (options["width"] == "0") + told(options))

def reports(image, prompt, **options):
    return Prediction(error=told(options))

def dies(image, prompt, **options):
    print(told(options), file=sys.stderr)
    os._exit(3)

class Unloadable:
    def __init__(self, **options):
        raise OSError(told(options))
"""


def everything(site, done):
    """Return all that was printed and written, with the report's chunks unpacked."""
    names = ("run.json", "report.html", "junit.xml", "summary.md", ".ocrbench/last.json")
    texts = [(site.path / name).read_text() for name in names if (site.path / name).exists()]
    chunks = re.findall(r'id="chunk-\d+">([^<]*)<', "".join(texts))
    return "\n".join(
        [done, *texts, *(zlib.decompress(base64.b64decode(c)).decode() for c in chunks)]
    )


@pytest.mark.parametrize(
    ("model", "width"),
    [("raises", 0), ("raises", 640), ("reports", 640), ("dies", 640), ("Unloadable", 640)],
)
def test_a_python_models_options_and_environment(bench, site, pytester, monkeypatch, model, width):
    monkeypatch.setenv("GATEWAY", "env-S3CRET-6")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(site.path / "summary.md"))
    pytester.makepyfile(leaky=LEAKY)
    options = [f"--ocr-model-option={k}={v}" for k, v in (OPTIONS | {"width": width}).items()]
    options[0] = f"-oocr_model_option=accessToken={OPTIONS['accessToken']}"
    done = bench(f"--ocr-model=python:leaky:{model}", site.pages(2).DATA, *options, *OUTPUTS)
    shown = everything(site, done.output)
    assert done.ret == 1
    assert not re.findall("S3C|tok-", shown)
    assert f"width={width}" in done.run["benchmarks"]["pages"]["signature"]
    assert ("$GATEWAY" in shown) == bool(width)


def test_a_servers_extra_body(bench, site):
    body = json.dumps({"api_key": "S3CRET-1", "top_k": 1})
    server = Standin(fault(400, "Unknown field api_key: S3CRET-1"))
    words = "--ocr-model=openai:m", f"--ocr-endpoint={server.url}", site.pages(1).DATA, *OUTPUTS
    done = bench(*words, f"--ocr-model-option=extra_body={body}")
    assert server.bodies[0]["api_key"] == "S3CRET-1"
    assert "S3CRET" not in everything(site, done.output)
    assert "S3CRET" not in bench(*words, f"--ocr-model-option=extra_body={body[:-1]}").output
    plain = bench(*words, '--ocr-model-option=extra_body={"top_k": 1}')
    server.stop()
    assert '"top_k": 1' in plain.run["benchmarks"]["pages"]["signature"]


def test_a_change_shows_and_a_rerun_asks_for_the_value(bench, site):
    words = "--ocr-model=python:model:Batched", site.pages(1).DATA
    bench(*words, "--ocr-model-option=suffix=first", to="old.json")
    for suffix, is_changed in (("first", False), ("other", True)):
        done = bench(*words, f"--ocr-model-option=suffix={suffix}", "--ocr-baseline=old.json")
        assert ("these changed: decoding (suffix=<set" in done.output) == is_changed
    assert "suffix=<hidden>" in done.run["command"]
    assert bench(*words, "--ocr-model-option=suffix=<hidden>").ret == 4


def test_evaluate_keeps_them_too(site):
    def model(image, prompt, url):
        raise OSError(f"no route to {url}")

    run = evaluate(model, site.pages(1).DATA[11:], model_options={"url": OPTIONS["url"]})
    run.save("run.json")
    assert "S3CRET" not in everything(site, str(run))


def test_an_earlier_releases_run_file_passes_none_on(bench, site, ocrbench):
    shutil.copy(ROOT / "tests/stored/format-1-9145b42/baseline.json", "old.json")
    old = json.loads((site.path / "old.json").read_text())
    old["command"] += " --ocr-model-option=accessToken=S3CRET-1"
    old["benchmarks"]["pages"]["settings"]["decoding"] = "accessToken=S3CRET-1,beams=4"
    note = "Against the baseline, these changed: decoding (accessToken=S3CRET-0, now x=S3CRET-1)."
    old["benchmarks"]["pages"]["notes"] = [note]
    (site.path / "old.json").write_text(json.dumps(old))
    done = bench(site.pages(8).MODEL, site.DATA, "--ocr-baseline=old.json")
    assert ocrbench("report", "old.json", "-o", "report.html")[0] == 0
    assert "beams=4" in done.output
    assert "S3CRET" not in everything(site, done.output)


@given(st.text(st.characters(codec="utf-8"), min_size=8).filter(lambda text: text.strip() == text))
def test_any_value_leaves_an_error_and_a_command(value):
    value = f"s{value}"
    secrets = Secrets({"key_of_mine": value})
    assert secrets.scrub(f"( {value} )") == "( <hidden key_of_mine> )"
    assert value not in secrets.stored("api_key", value)


@pytest.mark.parametrize(
    "value",
    [
        "https://example.org/v1/S3CRETabc/ocr",
        "host=h user=bob password=S3CRETabc",
        "{'X-Key': 'S3CRETabc'}",
    ],
)
def test_a_piece_of_a_value_is_hidden_and_a_short_word_is_not(value):
    secrets = Secrets({"own": value, "device": "cuda"})
    assert secrets.scrub("cuda:0 at /S3CRETabc/") == "cuda:0 at /<hidden own>/"


@pytest.mark.parametrize(
    ("name", "value"), [("OPENAI_API_KEY", "12345678"), ("DATABASE", "pg://bob:12345678@h/db")]
)
def test_a_key_from_the_environment_is_named(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    assert Secrets().scrub("wrong: 12345678") == f"wrong: ${name}"


def test_the_cache_is_its_owners_unless_it_was_made_for_a_team(bench, site):
    (team := site.path / "team").mkdir()
    team.chmod(0o2770)
    for folder, mode in ((".ocrbench", 0o700), ("deep/er", 0o700), ("team", 0o2770)):
        bench(site.pages(1).REPLAY, site.DATA, f"--ocr-cache={folder}")
        assert stat.S_IMODE((site.path / folder).stat().st_mode) == mode


def test_the_reports_do_not_hold_the_home(bench, site, ocrbench, monkeypatch):
    monkeypatch.setenv("HOME", str(home := site.path.parent))
    (home / "prompt.txt").write_text("Read.")
    site.pages(3, s01=BAD).thresholds("[pages.sample]\ncer = { max = 0.1 }")
    (site.path / "images/s02.png").unlink()
    bench(site.MODEL, site.DATA, f"--ocr-option=prompt_file={home}/prompt.txt", *OUTPUTS[:1])
    (site.path / ".ocrbench/last.json").unlink()
    (site.path / "run.json").rename(other := site.path / "other.json")
    assert str(home) not in everything(site, "")
    shutil.copy(other, "again.json")
    assert ocrbench("report", other, "again.json", "-o", "report.html")[0] in (0, 4)
    assert str(home) not in everything(site, "")


@pytest.mark.parametrize("word", ["{}", "{}/it's here", "--x=hf:{}/a b", "{}x", "/a{}/b", ""])
def test_a_shell_fills_the_home_in_again(tmp_path, monkeypatch, word):
    monkeypatch.setenv("HOME", str(tmp_path))
    command = shell_command(["printf", "%s", word.format(tmp_path)])
    assert subprocess.check_output(["/bin/sh", "-c", command], text=True) == word.format(tmp_path)
