import numpy as np
import pytest

from segshift.core.classes import COLOUR, ClassTable, read_classes, write_table
from segshift.core.errors import InputError
from segshift.core.palette import class_colours, overlay

CLEAN = 'classes:\n  road: [1, 2, 3]\n  sky: "#ff00aa"\nignore: 255\n'


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "classes.yaml").write_bytes(text.encode(encoding))
    return read_classes(tmp_path / "classes.yaml")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8"),
        (CLEAN, "utf-8-sig"),
        (CLEAN, "utf-16"),
        (CLEAN.replace("\n", "\r\n"), "utf-8"),
        (CLEAN.replace("ff00aa", "FF00AA"), "utf-8"),
        (CLEAN.replace("[1, 2, 3]", "1-3"), "utf-8"),
        (CLEAN.replace("[1, 2, 3]", "['1', 002, 3.0]  # tarmac"), "utf-8"),
        (CLEAN.replace("  ", "  - "), "utf-8"),
        ("classes: {1: road, 2: road, 3: road, '#ff00aa': sky}\nignore: 255", "utf-8"),
    ],
)
def test_as_people_type_it(tmp_path, text, encoding):
    table = read(tmp_path, text, encoding)
    assert table.values == {"road": (1, 2, 3), "sky": (COLOUR + 0xFF00AA,)}
    assert table.ignore == (255,)


def test_names_stay_text_and_survive_writing(tmp_path):
    names = ("no", "1", "1e-4", "null", "010", "道路", "a: b", "#1", 'say "x"')
    table = read(tmp_path, "classes: [no, 1, 1e-4, null, 010, 道路, 'a: b', '#1', 'say \"x\"']")
    assert table == ClassTable({name: (index,) for index, name in enumerate(names)})
    write_table(tmp_path / "again.yaml", table)
    assert read_classes(tmp_path / "again.yaml") == table


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("", "no 'classes:'"),
        ("clases: {a: 0}", "Did you mean 'classes'"),
        ("classes: {a: 0, b: 1}\nIgnored: 3", "Did you mean 'ignore'"),
        ("classes:\n  a: 0\n  a: 1", "duplicate key"),
        ("classes: {Road: 0, road: 1}", "listed twice"),
        ("classes: {a: [0, 1], b: 1}", "1 is given to both 'a' and 'b'"),
        ("classes: {a: 0, b: 1}\nignore: 1", "both 'b' and 'ignore'"),
        ("classes:\n  a: #ff0000\n  b: 1", "unquoted #colour"),
        ("classes: {a: 0, b: 1}\nignore: #ff0000", "unquoted #colour"),
        ("classes: {a: 0, b: 1.5}", "'b' has the value '1.5'"),
        ("classes: {a: [128, 0, 0], b: 1}", r"\[r, g, b\]"),
        ("classes:\n  a: 0\n  ignore: 255", "indented like a class"),
        (f"classes: {list(range(256))}", "over the limit of 255"),
        ("classes: " + "[" * 99 + "]" * 99, "nested deeper"),
    ],
)
def test_mistakes_are_named(tmp_path, text, told):
    with pytest.raises(InputError, match=f"(?s)classes.yaml.*{told}"):
        read(tmp_path, text)


def test_every_class_has_its_own_colour():
    assert len(set(class_colours(255)) - {(0, 0, 0)}) == 255
    shown = overlay(np.full((1, 2, 3), 100, np.uint8), np.array([[1, 255]]), 2)
    assert shown.tolist() == [[[165, 129, 50], [100, 100, 100]]]
