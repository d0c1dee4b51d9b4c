import errno
import io
import random
import threading
import zipfile
from pathlib import Path

import hub_standin
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from huggingface_hub import constants

from pytest_ocrbench.datasets import hub as hub_module
from pytest_ocrbench.datasets import hub as outages
from pytest_ocrbench.datasets.hub import Repository, open_source
from pytest_ocrbench.datasets.parquet import ParquetSet, split_of
from pytest_ocrbench.datasets.source import LocalCopy
from pytest_ocrbench.errors import InputError
from pytest_ocrbench.images import read_image_bytes
from pytest_ocrbench.options import Options

NOISE = random.Random(0).randbytes(10_000)


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with hub_standin.serving(monkeypatch, tmp_path) as hub:
        yield hub


def test_files_are_listed_and_downloaded_once(hub):
    files = {f"a b/é#{n:03}.txt": str(n).encode() for n in range(120)} | {"empty": b""}
    commit = hub.publish("lab/set", files)
    lines = []
    repository = Repository("lab/set", progress=lines.append)
    assert repository.files() == {name: len(data) for name, data in files.items()}
    assert repository.settings == {"revision": f"lab/set@{commit}"}
    names = ["a b/é#007.txt", "empty", "a b/é#007.txt"]
    assert [path.read_bytes() for path in repository.download(names)] == [b"7", b"", b"7"]
    assert lines[-1] == "lab/set: [####################] 2 of 2 files"
    hub.requests.clear()
    assert Repository("lab/set").download(names) == [repository.path(name) for name in names]
    assert hub.requests == []


def test_the_commit_stays_until_a_revision_is_named(hub, monkeypatch):
    first = hub.publish("lab/set", {"a": b"1"})
    assert Repository("lab/set").commit == first
    second = hub.publish("lab/set", {"a": b"2"})
    assert Repository("lab/set").commit == first
    assert Repository("lab/set", "main").commit == second
    assert Repository("lab/set").commit == second
    assert Repository("lab/set", first).download(["a"])[0].read_bytes() == b"1"
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert Repository("lab/set", "main").commit == second


def test_a_pinned_revision_is_not_asked_of_another_repository(hub):
    commit = hub.publish("lab/fork", {})
    options = Options({"repo": "lab/fork"})
    assert open_source(None, "lab/set", options, print, revision="a" * 40).commit == commit


def test_a_broken_download_goes_on_where_it_stopped(hub, monkeypatch):
    monkeypatch.setattr(hub_module, "_PIECE", 1000)
    monkeypatch.setattr(hub_module, "_MOST_TO_LOSE", 5000)
    hub.publish("lab/set", {"big": NOISE})
    hub.budget = 4000
    with pytest.raises(InputError, match=r"can't reach http://127.* Check the network"):
        Repository("lab/set").download(["big"])
    assert not Repository("lab/set").path("big").exists()
    hub.budget = None
    assert Repository("lab/set").download(["big"])[0].read_bytes() == NOISE
    assert hub.bytes_served() == len(NOISE)


@pytest.mark.parametrize(("describes", "requests"), [(True, 1), (False, 10)])
def test_the_client_fetches_a_middling_file_where_it_can(hub, monkeypatch, describes, requests):
    monkeypatch.setattr(hub_module, "_PIECE", 1000)
    hub.publish("lab/set", {"a/big": NOISE, "other": NOISE})
    hub.describes = describes
    expected = Repository("lab/set").path("a/big")
    assert Repository("lab/set").download(["a/big"]) == [expected]
    assert (expected.read_bytes(), len(hub.served)) == (NOISE, requests)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert Repository("lab/set").download(["a/big"]) == [expected]
    with pytest.raises(InputError, match="HF_HUB_OFFLINE is set"):
        Repository("lab/set").download(["other"])


@pytest.mark.parametrize("piece", [2, 1000], ids=["by the client", "in one request"])
def test_a_damaged_download_is_not_kept(hub, monkeypatch, piece):
    monkeypatch.setattr(hub_module, "_PIECE", piece)
    commit = hub.publish("lab/set", {"a": b"good"})
    repository = Repository("lab/set")
    repository.files()
    hub.commits["lab/set", commit]["a"] = b"evil"
    with pytest.raises(InputError, match="damaged"):
        repository.download(["a"])
    hub.commits["lab/set", commit]["a"] = b"good"
    assert repository.download(["a"])[0].read_bytes() == b"good"


def test_a_file_in_the_clients_own_cache_is_used(hub):
    commit = hub.publish("lab/set", {"a": b"1"})
    theirs = Path(constants.HF_HUB_CACHE, "datasets--lab--set", "snapshots", commit, "a")
    theirs.parent.mkdir(parents=True)
    theirs.write_bytes(b"1")
    assert Repository("lab/set").download(["a"]) == [theirs]
    assert hub.served == []


def test_kept_ranges_can_be_read_offline(hub):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr("big", NOISE * 20)
        archive.writestr("small", "text")
    hub.publish("lab/set", {"all.zip": packed.getvalue()})
    for hub.down in (False, True):
        with zipfile.ZipFile(Repository("lab/set").open("all.zip", keep=True)) as archive:
            assert archive.read("small") == b"text"
    assert hub.bytes_served() < 1000


@pytest.mark.parametrize(
    ("repo", "revision", "file", "words"),
    [
        ("lab/other", "", "a", "no such data set"),
        ("https://x/y/z", "", "a", '"owner/name"'),
        ("lab/set", "v9", "a", 'no revision "v9"'),
        ("lab/set", "b" * 40, "a", "no revision"),
        ("lab/set", "", "b.json", 'unknown file "b.json"'),
        ("lab/set", "", "../a", "leads outside"),
        ("lab/gated", "", "a", r"gated. Accept its terms at .*/datasets/lab/gated.*HF_TOKEN"),
    ],
)
def test_refusals_are_plain(hub, repo, revision, file, words):
    hub.publish("lab/set", {"a": b"1"})
    hub.publish("lab/gated", {"a": b"1"})
    hub.gated.add("lab/gated")
    with pytest.raises(InputError, match=words):
        Repository(repo, revision).download([file])


def test_no_network(hub, monkeypatch):
    hub.down = True
    with pytest.raises(InputError, match=r"lab/set: can't reach .*--ocr-data"):
        Repository("lab/set")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match="HF_HUB_OFFLINE is set"):
        Repository("lab/set")


def outage(hub, first, seconds, status=0):
    """Fail the request with this number, and all others for so long."""
    hub.requests.clear()
    end = hub.now + seconds
    hub.outage = lambda number: status if number >= first and hub.now < end else None


@pytest.mark.parametrize("status", [0, 503], ids=["no network", "hub unwell"])
@pytest.mark.parametrize("first", range(1, 8))
def test_a_minutes_outage_is_ridden_out_at_any_request(hub, monkeypatch, first, status):
    """The revision, two pages of the listing, and two ranges that are each redirected."""
    monkeypatch.setattr(hub_module, "_PIECE", 5000)
    monkeypatch.setattr(hub_module, "_MOST_TO_LOSE", 5000)
    hub.publish("lab/set", {str(n): b"" for n in range(60)} | {"big": NOISE})
    outage(hub, first, 65, status)
    lines = []
    repository = Repository("lab/set", progress=lines.append)
    assert repository.download(["big"])[0].read_bytes() == NOISE
    assert (len(repository.files()), hub.bytes_served()) == (61, len(NOISE))
    assert hub.now >= 65
    assert any("trying again" in line for line in lines)


def test_a_long_outage_is_waited_for_once_and_the_next_one_again(hub):
    hub.publish("lab/set", {"a": b"1"})
    hub.down = True
    for name in ("lab/set", "lab/second", "lab/third"):
        with pytest.raises(InputError, match="can't reach"):
            Repository(name)
    assert 60 < hub.now < 120
    hub.down = False
    repository = Repository("lab/set")
    outage(hub, 1, 60)
    assert repository.files() == {"a": 1}


def test_nothing_is_waited_for_that_waiting_cannot_mend(hub, monkeypatch):
    hub.publish("lab/set", {"a": b"1", "b": b"2"})
    Repository("lab/set").download(["a"])
    for name, revision in (("lab/typo", ""), ("lab/set", "v9")):
        with pytest.raises(InputError, match="the hub has no"):
            Repository(name, revision)
    hub.down = True
    assert Repository("lab/set").download(["a"])[0].read_bytes() == b"1"
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match="HF_HUB_OFFLINE"):
        Repository("lab/set").download(["b"])
    assert hub.now == 0


def test_ctrl_c_does_not_wait_for_the_outage_to_end(hub, monkeypatch):
    hub.publish("lab/set", {"a": b"1"})
    repository = Repository("lab/set")
    repository.files()
    hub.down, waiting, woken = True, threading.Event(), []

    def pause(seconds, abandoned):
        waiting.set()
        woken.append(abandoned.wait(60))
        return False

    def work(name):
        if name == "interrupted" and waiting.wait(60):
            raise KeyboardInterrupt
        return repository.read(name, 0, 1)

    monkeypatch.setattr(outages, "wait", pause)
    with pytest.raises(KeyboardInterrupt):
        repository.each("files", work, ["interrupted", "a"])
    assert woken == [True]


def test_a_server_without_ranges_is_refused(hub):
    hub.publish("lab/set", {"a": NOISE})
    hub.ranges = False
    with pytest.raises(InputError, match="didn't send the range"):
        Repository("lab/set").read("a", 10, 10)


@pytest.mark.parametrize("keep", [False, True])
def test_a_full_disk(hub, monkeypatch, keep):
    def full(*args, **kwargs):
        raise OSError(errno.ENOSPC, "No space left on device")

    hub.publish("lab/set", {"a": NOISE})
    repository = Repository("lab/set")
    repository.files()
    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", full)
        with pytest.raises(InputError, match=r"the disk is full.*HF_HOME"):
            repository.open("a", keep=True).read(5) if keep else repository.download(["a"])


def test_a_local_copy(tmp_path):
    for name in ("b/c.csv", "a.csv", ".cache/d.csv", "._a.csv"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("12")
    (tmp_path / "b" / "loop").symlink_to(tmp_path)
    assert LocalCopy(tmp_path).files() == {"a.csv": 2, "b/c.csv": 2}
    assert LocalCopy(tmp_path / "b" / "c.csv").files() == {"c.csv": 2}
    with pytest.raises(InputError, match="no such file"):
        LocalCopy(tmp_path / "x")
    with pytest.raises(InputError, match="one or the other"):
        open_source(tmp_path, "lab/set", Options({"revision": "main"}), print)


@pytest.fixture
def images(tmp_path):
    images = [random.Random(n).randbytes(50_000) for n in range(40)]
    cells = [{"bytes": image, "path": None} for image in images]
    table = pa.table({"image": cells, "text": [f"page {n}" for n in range(40)]})
    pq.write_table(table, tmp_path / "test.parquet", row_group_size=10)
    return images


def read_rows(source):
    table = ParquetSet(source)
    return table, table.rows(table.groups(table.files()), ["text"], "image")


def test_parquet_images_come_only_by_the_row_group(hub, tmp_path, images):
    hub.publish("lab/set", {"test.parquet": tmp_path / "test.parquet"})
    table, rows = read_rows(Repository("lab/set"))
    assert [(row.number, row.values["text"]) for row in rows[24:25]] == [(25, "page 24")]
    assert hub.bytes_served() < 100_000
    table.fetch([rows[24].image])
    assert 500_000 < hub.bytes_served() < 700_000
    hub.requests.clear()
    table, rows = read_rows(Repository("lab/set"))
    table.fetch(row.image for row in rows[20:30])
    assert [read_image_bytes(row.image) for row in rows[20:30]] == images[20:30]
    assert hub.requests == []
    hub.down = True
    with pytest.raises(InputError, match="can't reach"):
        table.fetch([rows[0].image])


def test_local_parquet_is_read_in_place(tmp_path, images):
    _, rows = read_rows(LocalCopy(tmp_path))
    assert [read_image_bytes(row.image) for row in rows] == images
    (tmp_path / "z.parquet").write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(InputError, match=r"z.parquet: not a whole Parquet file.*git lfs pull"):
        read_rows(LocalCopy(tmp_path))


@pytest.mark.parametrize(
    ("name", "split"),
    [
        ("data/test-00000-of-00009.parquet", "test"),
        ("default/Dev/0000.parquet", "dev"),
        ("test/dev_3.parquet", "dev"),
        ("latest.parquet", None),
    ],
)
def test_split_of(name, split):
    assert split_of(name, ("dev", "test")) == split
