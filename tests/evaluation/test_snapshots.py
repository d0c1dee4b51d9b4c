import pytest
from fakes import BAD, GOLD, TYPO
from hypothesis import given
from hypothesis import strategies as st

from pytest_ocrbench.errors import InputError
from pytest_ocrbench.evaluation.snapshots import Snapshots

NAME = "--ocr-name=weekly"


def recorded(site):
    return Snapshots(site.path, "weekly", "pages", {}).recorded


def test_a_changed_answer_and_a_new_sample_fail(bench, site):
    assert bench(site.pages(3).REPLAY, site.DATA, NAME, "--snapshot-update").ret == 0
    assert recorded(site) == dict.fromkeys(["s00", "s01", "s02"], GOLD)
    site.pages(4, s01=TYPO).thresholds("[pages.sample]\nblocking = false")
    done = bench(site.REPLAY, site.DATA, "--ocr-name=Weekly")
    done.result.assert_outcomes(passed=2, failed=2)
    assert "pages/s01: the answer differs from its snapshot" in done.output
    assert "pages/s03: it has no snapshot" in done.output
    assert bench(site.REPLAY, site.DATA, "--ocr-name=other").run["verdict"] == "incomplete"


def test_no_partial_run_deletes_or_spoils_any(bench, site):
    bench(site.pages(4).REPLAY, site.DATA, NAME, "--snapshot-update")
    bench(site.pages(4, s00=BAD).REPLAY, site.DATA, NAME, "--snapshot-update", "-k", "s00")
    site.pages(4, s00=BAD, s01=None)
    for partial in (["-x"], ["--lf"], ["--ocr-limit=1"], ["-k", "s02"], ["--ocr-name=other"]):
        bench(site.REPLAY, site.DATA, NAME, "--snapshot-update", *partial)
        assert recorded(site) == {"s00": BAD, "s01": GOLD, "s02": GOLD, "s03": GOLD}


def test_changes_within_the_tolerance_pass_and_do_not_creep(bench, site):
    bench(site.pages(2).REPLAY, site.DATA, NAME, "--snapshot-update")
    site.pages(2, s00=TYPO).thresholds("[pages.snapshot]\ntolerance = 0.02")
    assert bench(site.REPLAY, site.DATA, NAME).ret == 0
    bench(site.REPLAY, site.DATA, NAME, "--snapshot-update")
    assert recorded(site)["s00"] == GOLD


def test_adding_new_snapshots_still_checks_the_old(bench, site):
    bench(site.pages(1, s00="").REPLAY, site.DATA, NAME, "--snapshot-update")
    done = bench(site.pages(2).REPLAY, site.DATA, NAME, "--snapshot-update-new-only")
    done.result.assert_outcomes(passed=1, failed=1)
    assert recorded(site) == {"s00": "", "s01": GOLD}


def test_prune_removes_only_samples_that_are_gone(bench, site, ocrbench):
    bench(site.pages(4).REPLAY, site.DATA, NAME, "--snapshot-update")
    bench(site.pages(3).REPLAY, site.DATA, NAME, "--ocr-limit=1")
    assert ocrbench("prune")[0] == 4
    bench(site.REPLAY, site.DATA, NAME, "-k", "s00")
    assert ocrbench("prune", "--dry-run") == (0, "pages: would remove 1 snapshots: s03.\n")
    assert len(recorded(site)) == 4
    assert ocrbench("prune")[0] == 0
    assert sorted(recorded(site)) == ["s00", "s01", "s02"]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: b"\xff" + data,
        lambda data: data.replace(b'dog by the river"', b"dog"),
        lambda data: data[:-9],
        lambda data: data.replace(b'  "the', b'<<<<<<< ours\n  "the'),
    ],
)
def test_a_damaged_file_is_refused(tmp_path, damage):
    snapshots = Snapshots(tmp_path, "m", "pages", {})
    snapshots.changes["a"] = GOLD
    snapshots.save()
    snapshots.path.write_bytes(damage(snapshots.path.read_bytes()))
    with pytest.raises(InputError, match=r"pages\.ambr: the snapshots can't be read"):
        Snapshots(tmp_path, "m", "pages", {})


ANY_TEXT = st.text(st.characters(exclude_categories=["Cs"]) | st.sampled_from("\r\n# \ud800"))


@given(st.dictionaries(ANY_TEXT, ANY_TEXT, min_size=1, max_size=3))
def test_any_id_and_answer_come_back_exactly(tmp_path_factory, answers):
    home = tmp_path_factory.mktemp("home")
    snapshots = Snapshots(home, "../org/model:1", "..", {})
    snapshots.changes = answers
    snapshots.save()
    assert Snapshots(home, "../org/model:1", "..", {}).recorded == answers
    assert [path.parent.parent for path in home.rglob("*") if path.is_file()] == [
        home / "ocr_snapshots"
    ]
