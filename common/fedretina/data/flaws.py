"""Finds copies, conflicting labels, and patients or pictures that are in several splits."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from fedretina.core.errors import examples, how_many
from fedretina.data.labels import folded
from fedretina.data.manifest import SPLITS, Entry, Finding, Manifest, Split, patient_key
from fedretina.data.splits import UNNAMED

Group = Sequence[Entry]


@dataclass(frozen=True)
class Flaws:
    duplicates: list[Group]
    conflicts: list[Group]
    shared_pictures: list[Group]
    shared_patients: list[Group]

    def of_test_set(self) -> "Flaws":
        """Those that bear on a score."""
        return Flaws(
            [tested for group in self.duplicates if len(tested := _tested(group)) > 1],
            *(
                list(filter(_tested, groups))
                for groups in (self.conflicts, self.shared_pictures, self.shared_patients)
            ),
        )

    def findings(self) -> list[Finding]:
        pictures, patients = self.shared_pictures, self.shared_patients
        inflates = "which inflates results unless left out"
        misleads = "which misleads the choice of model"
        kinds: list[tuple[Iterable[Group], str, Callable[[Group], str]]] = [
            (
                filter(_tested, patients),
                f"test patient[s] also [has|have] training images, {inflates}",
                _patient,
            ),
            (
                filter(_tested, pictures),
                f"test picture[s] [is|are] also among the training images, {inflates}",
                _leak,
            ),
            (
                (group for group in patients if not _tested(group)),
                f"validation patient[s] also [has|have] training images, {misleads}",
                _patient,
            ),
            (
                (group for group in pictures if not _tested(group)),
                f"validation picture[s] [is|are] also among the training images, {misleads}",
                _leak,
            ),
            (self.conflicts, "picture[s] [has|have] copies with different labels", _conflict),
            (
                self.duplicates,
                "picture[s] [is|are] there more than once; every copy is used",
                _copies,
            ),
        ]
        return [
            Finding(how_many(len(details), f"{note}."), details)
            for groups, note, describe in kinds
            if (details := tuple(map(describe, groups)))
        ]


def find_flaws(entries: Sequence[Entry], pixels: Mapping[str, bytes]) -> Flaws:
    """With `pixels`, hashes by digest, a copy is found in another file format too."""
    copies = _groups(
        entries, lambda e: pixels.get(e.picture.digest) or e.picture.likeness or e.picture.digest
    )
    # The blank frames at the edges of one volume are no copies of each other.
    copies = [g for g in copies if not g[0].picture.volume or _places(g) > 1]
    named = [entry for entry in entries if not entry.patient.startswith(UNNAMED)]
    patients = _groups(named, lambda entry: patient_key(entry.patient))
    return Flaws(
        copies,
        [group for group in copies if len({(e.label, folded(e.given_label)) for e in group}) > 1],
        [group for group in copies if len(splits_of(group)) > 1],
        [group for group in patients if len(splits_of(group)) > 1],
    )


def between_folders(manifests: Sequence[Manifest]) -> list[Finding]:
    """The pictures and patient ids that one folder holds out, and another fits on."""
    folder_of = {id(e): n for n, manifest in enumerate(manifests) for e in manifest.entries}
    flaws = find_flaws([entry for manifest in manifests for entry in manifest.entries], {})

    def crosses(group: Group) -> bool:
        return len({folder_of[id(entry)] for entry in group}) > 1

    kinds: list[tuple[list[Group], str, Callable[[Group], str]]] = [
        (
            flaws.shared_pictures,
            "picture[s] [is|are] in different splits of different folders, which inflates results.",
            _leak,
        ),
        (
            flaws.shared_patients,
            "patient id[s] [is|are] in different splits of different folders. Two hospitals may "
            "use the same ids, but if the people are the same, the results are inflated.",
            _patient,
        ),
    ]
    return [
        Finding(how_many(len(details), note), details)
        for groups, note, describe in kinds
        if (details := tuple(map(describe, filter(crosses, groups))))
    ]


def splits_of(group: Group) -> list[Split]:
    present = {entry.split for entry in group}
    return [split for split in SPLITS if split in present]


def _groups(entries: Sequence[Entry], key: Callable[[Entry], Hashable]) -> list[Group]:
    """The entries that share their key with another, in the order of their paths."""
    counts = Counter(map(key, entries))
    groups: dict[Hashable, list[Entry]] = {}
    for entry in sorted((e for e in entries if counts[key(e)] > 1), key=lambda e: e.picture.path):
        groups.setdefault(key(entry), []).append(entry)
    return list(groups.values())


def _places(group: Group) -> int:
    return len({(entry.picture.volume, entry.split) for entry in group})


def _tested(group: Group) -> Group:
    return [entry for entry in group if entry.split == "test"]


def _patient(group: Group) -> str:
    sides = (
        f"{split} ({examples([e.picture.path for e in group if e.split == split], 1)})"
        for split in splits_of(group)
    )
    return f"Patient {group[0].patient} is in {' and '.join(sides)}"


def _leak(group: Group) -> str:
    return "One picture: " + ", ".join(f"{e.picture.path} ({e.split})" for e in group)


def _conflict(group: Group) -> str:
    return "Labels differ: " + ", ".join(f"{e.picture.path} ({e.given_label})" for e in group)


def _copies(group: Group) -> str:
    return "Copies: " + ", ".join(entry.picture.path for entry in group)
