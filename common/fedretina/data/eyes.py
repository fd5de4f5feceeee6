"""Which eye an image shows."""

import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from fedretina.data.manifest import Columns, Eye, column_key

_EYE_COLUMNS = {"eye", "eyeside", "side", "laterality", "imagelaterality", "leftright", "odos"}
_EYES: dict[str, Eye] = {
    **dict.fromkeys(("left", "lefteye", "l", "os"), "left"),
    **dict.fromkeys(("right", "righteye", "r", "od"), "right"),
    **dict.fromkeys(("both", "botheyes", "ou"), ""),
}
_IN_HEADINGS: dict[str, Eye] = {**_EYES, "le": "left", "re": "right"}
_WORDS = re.compile(r"[A-Z]?[^\W\d_A-Z]+|[A-Z]+(?![a-z])|\d+")
# A lone letter must follow a number, as in P17_R: in Smith_R it may be an initial.
_EYE_IN_NAME = re.compile(r"(?<![^\W_])(?:left|right|both|o[sdu]|(?<=\d[ _-])[lr])(?![^\W_])")


def find_eye(path: Path, roots: Sequence[Path], *columns: Columns) -> Eye:
    """The first of `columns`, the file's name and its folders that speaks of an eye decides."""
    for cells in columns:
        if named := [cell for name, cell in cells if is_eye_column(name)]:
            return _one_eye(named)
    return _one_eye(_EYE_IN_NAME.findall(path.stem.lower()) or _eye_folders(path.parent, *roots))


def names_an_eye(folder: str) -> bool:
    """`R` may be a letter of an index."""
    return len(folder) > 1 and column_key(folder) in _EYES


def is_eye_column(name: str) -> bool:
    return column_key(name) in _EYE_COLUMNS


def split_heading(name: str) -> tuple[Eye, str]:
    """The eye of a heading such as `left_eye_DR_Level` or `GradeOD`, and the rest as a key."""
    words = [word.lower() for word in _WORDS.findall(name)]
    eyes = {_IN_HEADINGS[word] for word in words if word in _IN_HEADINGS}
    rest = "".join(word for word in words if word not in _IN_HEADINGS and word != "eye")
    return eyes.pop() if len(eyes) == 1 else "", rest


def _one_eye(words: Sequence[str]) -> Eye:
    eyes = {_EYES.get(column_key(word), "") for word in words}
    return eyes.pop() if len(eyes) == 1 else ""


@lru_cache(maxsize=1024)
def _eye_folders(folder: Path, *roots: Path) -> Sequence[str]:
    """The folders above the data say nothing about it."""
    inside = (folder.relative_to(root.parent) for root in roots if folder.is_relative_to(root))
    names = next(inside, Path()).parts
    return list(filter(names_an_eye, names))
