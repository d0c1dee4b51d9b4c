"""Invented pages, and seeded ways to spoil them."""

import random
from functools import cache

import regex

PROSE = (
    "The harbour master kept two ledgers, one for the ships that came in and one for those that "
    "were merely expected. In wet years the second grew thicker than the first. His daughter, who "
    "copied both on Sundays, noticed that a brig from Lisbon had been expected for eleven winters, "
    "and asked whether it might be struck out. He would not hear of it. Rope was ordered against "
    "its arrival, a berth was swept each morning, and the customs clerk drew an allowance for "
    "learning Portuguese. When at last a vessel of that name did round the point, carrying salt "
    "and forty crates of oranges, nobody could find a column in which to enter her. She lay at "
    "anchor nine days while the council debated, then sailed north with her fruit going soft. "
    "Afterwards the old man ruled a fresh page, dipped his pen, and wrote her down again as due."
)
OTHER = (
    "Quarterly figures show moderate growth across every division, although freight costs rose "
    "sharply during August. Management proposes closing two warehouses before spring."
)
ARABIC = "كَتَبَ التِّلْمِيذُ رِسَالَةً طَوِيلَةً إِلَى صَدِيقِهِ فِي المَدِينَةِ وَوَصَفَ فِيهَا البَحْرَ وَالسُّفُنَ"
RUSSIAN = "Начальник порта вёл две книги: одну для пришедших судов, другую для ожидаемых."
CHINESE = (
    "港务长有两本账簿，一本记录已经进港的船只，另一本记录仍在等待的船只。"
    "多雨的年份里第二本总比第一本厚。他的女儿每逢星期天抄写这两本账，"
    "发现一艘来自里斯本的双桅船已经被等了十一个冬天。"
)
HOSTILE = (
    "</script><script>window.pwned=1</script><img src=x onerror=window.pwned=1><!-- "
    "\x1b[2J\x1b]0;title\x07\x00\x9b\r\u202eevil\ud800 {{7*7}} \ufffe"
)


def misread(text, rate, seed=0):
    """Replace, drop or add a share of the characters."""
    draw = random.Random(seed)
    letters = sorted({c for c in text if c.isalpha()})
    return "".join(
        draw.choice([draw.choice(letters)] * 3 + ["", c + draw.choice(letters)])
        if draw.random() < rate
        else c
        for c in text
    )


def page(length, seed=0):
    """Shuffled words of the prose."""
    draw, words = random.Random(seed), (PROSE + " " + OTHER).split()
    return " ".join(draw.choices(words, k=length // 4))[:length].strip()


@cache
def book(length, like=PROSE, seed=0):
    """Invented words in the script of `like`, some common and most rare, spaced if it is."""
    draw = random.Random(0)
    letters = [letter for letter in regex.findall(r"\X", like.lower()) if letter[0].isalpha()]
    space, longest = (" ", 8) if " " in like else ("", 2)
    words = ["".join(draw.choices(letters, k=2 + n % longest)) for n in range(20_000)]
    weights = [1 / rank for rank in range(1, len(words) + 1)]
    return space.join(random.Random(seed).choices(words, weights, k=length // 2))[:length].strip()
