"""From a label as a user wrote it to the number of a class."""

import re
import unicodedata
from collections.abc import Mapping

from fedretina.data.tasks import TASKS
from fedretina.errors import DataError, InputError
from fedretina.settings.recipe import Labelling


def _folded(label: str) -> str:
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", label)).strip().casefold()


class LabelReader:
    def __init__(self, labelling: Labelling, label_map: Mapping[str, str]) -> None:
        self._classes = labelling.classes
        task = TASKS[labelling.task]
        synonyms = task.synonyms if labelling.classes == task.classes else {}
        known = {_folded(name): self._classes.index(of) for name, of in synonyms.items()}
        known |= {_folded(name): number for number, name in enumerate(self._classes)}
        self._numbers: dict[str, int | None] = dict(known)
        for old, new in label_map.items():
            if new and _folded(new) not in known:
                raise InputError(
                    f"--label-map turns {old!r} into {new!r}, which is not one of the classes "
                    f"{', '.join(self._classes)}."
                )
            self._numbers[_folded(old)] = known[_folded(new)] if new else None

    def knows(self, label: str) -> bool:
        return _folded(label) in self._numbers

    def number(self, label: str, where: str) -> int | None:
        """The label's class, or None if the user asked to leave the label out."""
        if not self.knows(label):
            raise DataError(
                f"{where}: {label!r} is not one of the classes {', '.join(self._classes)}. "
                f"Rename it with --label-map '{label}={self._classes[-1]}', leave it out with "
                f"--label-map '{label}=', or choose another --task or --classes."
            )
        return self._numbers[_folded(label)]
