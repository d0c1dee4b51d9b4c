import json

from fakes import MODEL, draw
from PIL import Image
from weekly import gold, misread

GOLDS = {f"{folder}/{n:02}": gold(f"{folder}{n}") for folder in "abc" for n in range(10)}


def files_in(folder):
    return sorted(p.relative_to(folder).as_posix() for p in folder.rglob("*") if p.is_file())


def test_the_most_changed_pages_of_each_slice_get_drafts_that_are_no_truth(prod, ocrbench, bench):
    rates = {"a": 0.02, "b": 0.002, "c": 0}
    news = {name: misread(text, rates[name[0]] * int(name[-1])) for name, text in GOLDS.items()}
    prod.pair(GOLDS | {"a/09": ""}, news)
    code, output = ocrbench("pick", "old.json", "new.json", "-n", 4, "-o", "todo/")
    todo, picked = prod.path / "todo", ["a/08", "a/09", "b/08", "b/09"]
    assert (code, "harder than the rest" in output) == (0, True)
    assert files_in(todo) == [
        "README.txt",
        *(n + s for n in picked for s in (".draft.txt", ".png")),
    ]
    assert "harder than the rest" in (todo / "README.txt").read_text()
    assert (todo / "a/08.draft.txt").read_text() == f"{GOLDS['a/08']}\n"
    assert (todo / "a/09.draft.txt").read_text() == f"{news['a/09']}\n"
    assert (todo / "b/09.png").read_bytes() == (prod.path / "prod/b/09.png").read_bytes()

    command = "--ocr-model=replay:new.jsonl", "--ocr-data=todo"
    assert "no image with ground truth" in bench(*command).output
    (todo / "a/08.draft.txt").rename(todo / "a/08.txt")
    done = bench(*command, "--ocr-option=untranscribed=skip")
    assert (done.ret, list(done.samples("todo")), done.run.get("gaps")) == (0, ["a/08"], None)

    before = files_in(todo)
    code, output = ocrbench("pick", "old.json", "new.json", "-o", "todo")
    assert (code, "may hold your corrections" in output, files_in(todo)) == (4, True, before)
    assert (
        "18 pages to all. The runs agree on all others."
        in ocrbench("pick", "old.json", "new.json", "-o", "all")[1]
    )


def test_any_id_stays_in_the_folder_and_a_page_of_a_file_becomes_an_image(
    pytester, bench, ocrbench
):
    draw(pytester.path / "prod/1.png", '{"total": 1}')
    frames = [Image.new("L", (64, 4), 65 + n) for n in range(2)]
    frames[0].save(pytester.path / "prod/fax.tif", save_all=True, append_images=frames[1:])
    rows = [
        {"image": "1.png", "id": "../../out:side"},
        {"image": "1.png", "id": "/README"},
        {"image": "fax.tif", "page": 2},
    ]
    (pytester.path / "prod/pages.jsonl").write_text("\n".join(map(json.dumps, rows)))
    pytester.makepyfile(fake=MODEL)
    words = (
        "--ocr-model=python:fake:Batched",
        "--ocr-data=prod/pages.jsonl",
        "--ocr-option=truth=none",
    )
    bench(*words, to="old.json")
    bench(*words, "--ocr-model-option=suffix=x", to="new.json")
    assert ocrbench("pick", "old.json", "new.json", "-o", "todo")[0] == 0
    images = [name for name in files_in(pytester.path / "todo") if name.endswith(".png")]
    assert (images[0].startswith("README~"), images[1:]) == (
        True,
        ["__/__/out_side.png", "fax/2.png"],
    )
    assert Image.open(pytester.path / "todo/fax/2.png").getpixel((0, 0)) == (66, 66, 66)


def test_nothing_is_written_without_the_images(prod, ocrbench):
    prod.pair({"1": "a", "2": "a"}, {"1": "b", "2": "bb"})
    (prod.path / "prod").rename(prod.path / "moved")
    code, output = ocrbench("pick", "old.json", "new.json", "-o", "todo")
    assert (code, "--data PATH" in output, (prod.path / "todo").exists()) == (4, True, False)
    assert ocrbench("pick", "old.json", "new.json", "-o", "todo", "--data=moved")[0] == 0
