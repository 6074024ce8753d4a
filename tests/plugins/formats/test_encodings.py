"""Short files are decoded correctly in every script, or rejected with the option that names their encoding."""

import random

import pytest

from mmea import MMEAError
from mmea_formats.files.decoding import read_text

WORDS = {
    "chinese": [chr(code_point) for code_point in range(0x4E00, 0x9FA5)],
    "western": ["Müller", "Zoë", "Straße", "José", "François", "Åse", "Søren", "ÉCOLE", "São", "Hääyö", "“x”"],
    "symbols": ["£5", "£12", "€3", "5°", "½", "©x", "5 µm"],
    "russian": ["Иван", "Петров", "Мария", "Москва"],
    "greek": ["Αθήνα", "Νίκος", "Μαρία"],
    "arabic": ["محمد", "القاهرة", "علي"],
    "japanese": ["東京", "さとう", "タナカ"],
    "korean": ["서울", "민수"],
    "polish": ["Łódź", "Kraków", "Wałęsa"],
    "emoji": ["😀", "a👍"],
}
CASES = [
    *((script, encoding) for script in WORDS for encoding in ("utf-8", "utf-8-sig", "utf-16")),
    *((script, encoding) for script in ("western", "symbols") for encoding in ("cp1252", "utf-16-le", "utf-16-be")),
]


@pytest.mark.parametrize(("script", "encoding"), CASES)
def test_short_files_are_decoded(tmp_path, script, encoding):
    rng = random.Random(script)
    for _ in range(150):
        names = rng.choices(WORDS[script], k=rng.randint(1, 3))
        text = "id,name\n" + "".join(f"{index},{name}\n" for index, name in enumerate(names))
        (tmp_path / "g.csv").write_text(text, encoding)
        assert read_text(tmp_path / "g.csv") == text


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_first_non_ascii_character_may_be_at_the_end(tmp_path, encoding):
    text = "id,name\n" * 100_000 + "1,Zoë\n"
    (tmp_path / "g.csv").write_text(text, encoding)
    assert read_text(tmp_path / "g.csv") == text


@pytest.mark.parametrize(
    "content",
    [
        "Иван".encode("cp1251"),
        "Αθήνα".encode("cp1253"),
        "北京".encode("gbk"),
        "さとう".encode("cp932"),
        "서울".encode("cp949"),
        "José, ".encode() + "Zoë".encode("cp1252"),
    ],
)
def test_other_code_pages_and_mixed_encodings_are_rejected(tmp_path, content):
    (tmp_path / "g.csv").write_bytes(b"name\n" + content + b"\n")
    with pytest.raises(MMEAError, match=r"line 2: .* --left_encoding"):
        read_text(tmp_path / "g.csv")
