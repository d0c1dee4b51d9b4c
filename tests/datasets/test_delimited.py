"""Quotes and separators have one reading, or the file is refused with the cause."""

import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st
from own_files import PNG, read, replayed, texts, write

from pytest_ocrbench.errors import InputError

IMAGES = {"a.png": PNG, "b.png": PNG}


def listed(folder, name, content, **options):
    return list(texts(write(folder, IMAGES | {name: content}), **options).values())


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("m.tsv", 'image\ttext\na.png\t"Yes."\nb.png\tNo', ['"Yes."', "No"]),
        ("m.tsv", 'image\ttext\tlang\na.png\t"Yes."\ten\nb.png\t"No."\ten', ['"Yes."', '"No."']),
        (
            "m.tsv",
            'image\ttext\na.png\t"Yes," he said\nb.png\t5" nail',
            ['"Yes," he said', '5" nail'],
        ),
        ("m.tsv", 'image\ttext\na.png\t"Come in,\nb.png\tand sit."', ['"Come in,', 'and sit."']),
        ("m.tsv", 'image\ttext\na.png\t"Yes, sir"\nb.png\tOak, elm', ['"Yes, sir"', "Oak, elm"]),
        ("m.tsv", 'image\ttext\na.png\t"""Yes."""\nb.png\t"Oak, elm"', ['"Yes."', "Oak, elm"]),
        ("m.tsv", '"image"\t"text"\n"a.png"\t"Yes."\n"b.png"\t"No"', ["Yes.", "No"]),
        ("m.tsv", 'image\ttext\na.png\t"one\ntwo"\nb.png\tNo', ["one\ntwo", "No"]),
        ("m.csv", 'image,text\na.png,"Mill Lane"\nb.png,No', ["Mill Lane", "No"]),
        ("m.csv", "image;text\r\na.png;Dear Sir\r\nb.png;thanks;\r\n", ["Dear Sir", "thanks;"]),
        ("m.csv", "image,text,\na.png,one,\nb.png,two,", ["one", "two"]),
        (
            "m.csv",
            'image,text\na.png,"Files:\nthe logo, 7 KB"\nb.png,',
            ["Files:\nthe logo, 7 KB", ""],
        ),
        ("m.csv", '\ufeffOur labels\r\n\r\na.png;"x; y"\r\nb.png;z', ["x; y", "z"]),
        ("m.csv", 'filename,words\na.png,"Yes."\nb.png,1,250,', ['"Yes."', "1,250,"]),
        ("m.csv", "filename,words\na.png,1,2\nb.png,3,4", ["1,2", "3,4"]),
        ("gt.txt", "a.png,Oak, elm\nb.png,Day, all", ["Oak, elm", "Day, all"]),
        ("gt.txt", "a.png;Mill\nb.png;Oak; elm", ["Mill", "Oak; elm"]),
        ("gt.txt", 'a.png,Mill\nb.png,"Oak, elm"', ["Mill", "Oak, elm"]),
        ("gt.txt", 'a.png,Mill\nb.png,"Yes."', ["Mill", '"Yes."']),
        ("gt.txt", '"a.png","Mill"\n"b.png","Oak"', ["Mill", "Oak"]),
        ("gt.txt", 'a.png, "Mill"\nb.png, "5\\" nail"', ["Mill", '5" nail']),
        ("gt.txt", 'a.png "Yes sir"\nb.png "No"', ['"Yes sir"', '"No"']),
        ("m.csv", 'a.png "Yes sir"\nb.png "No"', ['"Yes sir"', '"No"']),
        ("gt.txt", "a.png\tx, file, text\nb.png\tImage | Text", ["x, file, text", "Image | Text"]),
        ("m.tsv", 'image\ttext\n"a.png"\t"Yes"\n"b.png"\t"No"', ["Yes", "No"]),
        ("gt.txt", "image\ttext\na.png\tMill\nb.png\tOak", ["Mill", "Oak"]),
    ],
)
def test_quotes_and_commas_have_one_reading(tmp_path, name, content, expected):
    assert listed(tmp_path, name, content) == expected


@pytest.mark.parametrize(
    ("name", "content", "as_csv", "as_typed"),
    [
        ("m.tsv", 'image\ttext\na.png\t"Yes, sir"\nb.png\tNo', "Yes, sir", '"Yes, sir"'),
        ("m.csv", 'filename,words\na.png,"Yes, sir"\nb.png,No', "Yes, sir", '"Yes, sir"'),
        ("m.csv", 'image,text\na.png,"Yes."\nb.png,Oak, elm', "Yes.", '"Yes."'),
        ("m.csv", "image,text\na.png,one,\nb.png,two,", "one", "one,"),
        ("m.csv", 'image,text\na.png,"Go,\nb.png,now."', "Go,\nb.png,now.", '"Go,'),
    ],
)
def test_where_they_have_two_the_user_chooses(tmp_path, name, content, as_csv, as_typed):
    with pytest.raises(InputError, match=r"line 2: .*quoting=on .* quoting=off"):
        listed(tmp_path, name, content)
    assert listed(tmp_path, name, content, quoting="on")[0] == as_csv
    assert listed(tmp_path, name, content, quoting="off")[0] == as_typed


@pytest.mark.parametrize(
    "content",
    [
        "a.png,Mill,en\nb.png,Oak, elm,de",
        'a.png,"x, y",en\nb.png,z,en',
        "a.pgn x\nb.png y",
        "image text language\na.png Mill en",
        "1,a.png,Mill\nid,image,text\n2,b.png,Oak",
        "a.png,Mill\nimage,text\nb.png,Oak",
    ],
)
def test_a_row_is_never_taken_for_a_header_or_a_title(tmp_path, content):
    with pytest.raises(InputError, match=r"m\.csv, line 1"):
        listed(tmp_path, "m.csv", content)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("m.csv", "Mill,a.png\nOak,b.png"),
        ("m.csv", 'Our labels\r\n"Oak; elm";"a.png";\r\nMill;b.png;'),
        ("m.csv", "image,text\nMill,a.png\nOak,b.png"),
        ("gt.txt", "Mill Lane\ta.png\nOak, elm\tb.png\n"),
    ],
)
def test_swapped_columns_are_refused_with_that_cause(tmp_path, name, content):
    write(tmp_path, IMAGES | {name: content})
    for path in (tmp_path, tmp_path / name):
        with pytest.raises(InputError, match=f"{name}.* swapped"):
            read(path)


def test_a_header_may_name_the_text_first(tmp_path):
    assert listed(tmp_path, "gt.txt", "text\timage\nMill\ta.png\nOak\tb.png") == ["Mill", "Oak"]


LINES = st.lists(st.text('ab ,;"', min_size=1).map(str.strip).filter(bool), min_size=1, max_size=4)


@given(LINES, st.sampled_from([",", ";", "\t"]), st.sampled_from(["m.csv", "gt.txt"]), st.data())
def test_what_a_csv_writer_wrote_is_read_right_or_refused(tmp_path, golds, separator, name, data):
    stream = io.StringIO()
    quoting = data.draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
    rows = [("image", "text"), *((f"{n}.png", gold) for n, gold in enumerate(golds))]
    writer = csv.writer(stream, delimiter=separator, quoting=quoting)
    writer.writerows(rows[data.draw(st.integers(0, 1)) :])
    pages = replayed(write(tmp_path, {name: stream.getvalue()}) / name).pages
    assert [page.text for page in pages] == golds
