import re

from hypothesis import given
from hypothesis import strategies as st

from fedretina.imaging.picture import Picture
from fedretina.imaging.png import png_names


def names(*paths):
    return png_names([Picture(path, "") for path in paths])


def test_names_stay_recognisable():
    assert names("a/CNV-1-2.jpeg", "v.dcm#12", "1.2.840.7", "œil.png", "=cmd().png") == [
        "CNV-1-2.png",
        "v_12.png",
        "1_2_840_7.png",
        "œil.png",
        "_cmd_.png",
    ]
    assert names("a/x.jpg", "b/X.png", "x~1.png", "NUL.jpg") == [
        "x~1.png",
        "X~2.png",
        "x_1.png",
        "NUL~1.png",
    ]


@given(st.lists(st.text("aA/.~1-#\\\udce9", max_size=5) | st.text(max_size=300), max_size=30))
def test_names_are_unique_and_safe(paths):
    found = names(*paths, *paths)
    assert len({name.casefold() for name in found}) == 2 * len(paths)
    for name in found:
        assert re.fullmatch(r"\w[\w~-]*\.png", name)
        assert len(name.encode()) < 255
