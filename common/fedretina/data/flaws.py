"""Finds copies, conflicting labels, and patients or pictures that are in several splits."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from fedretina.core.errors import examples, how_many
from fedretina.data.labels import folded
from fedretina.data.manifest import SPLITS, Entry, Finding, Manifest, Split, patient_key
from fedretina.data.splits import SPLIT_NAMES, UNNAMED

Group = Sequence[Entry]
_HARMS = {
    "test": "A training run counts such images in its test figures, which inflates them",
    "val": "A training run counts such images in choosing its model, which misleads the choice",
}


@dataclass(frozen=True)
class Flaws:
    duplicates: list[Group]
    conflicts: list[Group]
    shared_pictures: list[Group]
    shared_patients: list[Group]
    # Whether a finished model is scored, and nothing is trained.
    scoring: bool = False

    def of_test_set(self) -> "Flaws":
        """Those that bear on a score."""
        return Flaws(
            [tested for group in self.duplicates if len(tested := _tested(group)) > 1],
            list(filter(_tested, self.conflicts)),
            list(filter(_tested, self.shared_pictures)),
            list(filter(_tested, self.shared_patients)),
            scoring=True,
        )

    def findings(self) -> list[Finding]:
        kinds: list[tuple[Iterable[Group], str, Callable[[Group], str]]] = [
            *((groups, note, describe) for note, (groups, describe) in self._leaks().items()),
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

    def with_fates(self, notes: Iterable[str], scored: Iterable[Entry]) -> tuple[str, ...]:
        """Adds to each note of a leak whether its test images are among those scored."""
        paths, fates = {entry.picture.path for entry in scored}, {}
        for note, (groups, _) in self._leaks().items():
            kept = [e.picture.path in paths for group in groups for e in _tested(group)]
            if not any(kept):
                fate = how_many(len(kept), "such test image[s] [was|were] left out of the figures.")
            else:
                fate = how_many(sum(kept), "such test image[s] [was|were] counted in the figures")
                fate += "." if all(kept) else f", and {kept.count(False)} left out."
            said = how_many(len(groups), f"{note}.")
            fates[said] = f"{said} {fate}"
        return tuple(fates.get(note, note) for note in notes)

    def _leaks(self) -> dict[str, tuple[list[Group], Callable[[Group], str]]]:
        """By the note that counts them."""
        leaks: dict[str, tuple[list[Group], Callable[[Group], str]]] = {}
        for groups, text, describe in (
            (self.shared_patients, "{} patient[s] also [has|have] {} images{}", _patient),
            (self.shared_pictures, "{} picture[s] [is|are] also among the {} images{}", _leak),
        ):
            for group in groups:
                *others, last = splits_of(group)
                if self.scoring:
                    # Which of the others a model was trained or chosen on was its own run's draw.
                    note = text.format("test", "non-test", " in the same data set")
                else:
                    note = text.format(SPLIT_NAMES[last], _named(others), f". {_HARMS[last]}")
                leaks.setdefault(note, ([], describe))[0].append(group)
        return leaks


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
        (flaws.shared_pictures, "picture[s] [is|are] in {}. {}.", _leak),
        (
            flaws.shared_patients,
            "patient id[s] [is|are] in {}. {} if the people are the same, but two hospitals may "
            "use the same ids.",
            _patient,
        ),
    ]
    found: dict[str, list[str]] = {}
    for groups, text, describe in kinds:
        for group in filter(crosses, groups):
            splits = splits_of(group)
            where = f"different splits of different folders ({_named(splits)})"
            found.setdefault(text.format(where, _HARMS[splits[-1]]), []).append(describe(group))
    return [Finding(how_many(len(lines), note), tuple(lines)) for note, lines in found.items()]


def splits_of(group: Group) -> list[Split]:
    present = {entry.split for entry in group}
    return [split for split in SPLITS if split in present]


def _named(splits: Iterable[Split]) -> str:
    return " and ".join(SPLIT_NAMES[split] for split in splits)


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
