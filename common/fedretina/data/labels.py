"""From a label as a user wrote it to the number of a class."""

import re
import unicodedata
from collections.abc import Mapping
from decimal import Decimal
from functools import lru_cache

from fedretina.core.errors import DataError, InputError
from fedretina.settings.recipe import Labelling
from fedretina.settings.tasks import TASKS

_UNGRADED = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "?", "ungradable", "ungraded"})
_NUMBER = re.compile(r"[-+]?\d{1,99}([.,]\d*)?(e[-+]\d{1,3})?")


@lru_cache(maxsize=1024)
def folded(label: str) -> str:
    """One spelling for `No_DR` and `no dr`, and for `2`, `2,0` and `2E+00`. `-1` is not `1`."""
    text = unicodedata.normalize("NFKC", label).strip().casefold()
    if _NUMBER.fullmatch(text) and (number := Decimal(text.replace(",", "."))) == int(number):
        return str(int(number))
    return re.sub(r"[\s_-]+", " ", text).strip()


class LabelReader:
    def __init__(self, labelling: Labelling, label_map: Mapping[str, str]) -> None:
        self._classes = labelling.classes
        task = TASKS[labelling.task]
        synonyms = task.synonyms if labelling.classes == task.classes else {}
        known = {folded(name): self._classes.index(of) for name, of in synonyms.items()}
        known |= {folded(name): number for number, name in enumerate(self._classes)}
        self._numbers: dict[str, int | None] = dict(known)
        for old, new in label_map.items():
            if new and folded(new) not in known:
                raise InputError(
                    f"--label-map turns {old!r} into {new!r}, which is not one of the classes "
                    f"{', '.join(self._classes)}."
                )
            self._numbers[folded(old)] = known[folded(new)] if new else None

    def knows(self, label: str) -> bool:
        return folded(label) in self._numbers

    def is_ungraded(self, label: str) -> bool:
        return folded(label) in _UNGRADED and not self.knows(label)

    def number(self, label: str, where: str) -> int | None:
        """The label's class, or None if the user asked to leave the label out."""
        if not self.knows(label):
            tasks = [
                name
                for name, task in TASKS.items()
                if folded(label) in map(folded, (*task.classes, *task.synonyms))
            ]
            task = f"--task {tasks[0]}" if tasks else "another --task"
            raise DataError(
                f"{where}: {label!r} is not one of the classes {', '.join(self._classes)}. "
                f"Rename it with --label-map '{label}={self._classes[-1]}', leave it out with "
                f"--label-map '{label}=', or choose {task} or other --classes."
            )
        return self._numbers[folded(label)]
