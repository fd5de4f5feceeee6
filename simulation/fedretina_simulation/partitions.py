"""Deals one folder's images to simulated sites. No image is dropped."""

from collections.abc import Mapping, Sequence

import numpy as np

from fedretina.core.errors import InputError, examples
from fedretina.core.records import Array
from fedretina.core.seeding import generator, stable_hash
from fedretina.data.manifest import Entry, Intake, Manifest, Split, in_order, labels_of


def partition(manifest: Manifest, scheme: str, clients: int, seed: int) -> dict[str, Manifest]:
    train = manifest.of_split("train")
    if clients > len(train):
        raise InputError(
            f"--clients is {clients}, but there are only {len(train)} training images. "
            "Use fewer clients."
        )
    owners = assign(labels_of(train), scheme, clients, generator("partition", seed))
    held: list[list[Entry]] = [[] for _ in range(clients)]
    for entry, owner in zip(train, owners, strict=True):
        held[owner].append(entry)
    for split in ("val", "test"):
        _deal_patients(manifest.of_split(split), held, seed)
    digits = len(str(clients))
    return {
        f"site-{number:0{digits}}": manifest.replace(entries=in_order(entries))
        for number, entries in enumerate(held, start=1)
    }


def by_site_column(manifest: Manifest) -> dict[str, Manifest]:
    """Each image goes to the site that the label table names."""
    held: dict[str, list[Entry]] = {}
    spellings: dict[str, str] = {}
    if unplaced := [e.picture.path for e in manifest.entries if not e.column("site")]:
        raise InputError(
            f"--partition site needs a label table with a column called site, and {len(unplaced)} "
            f"images have none ({examples(unplaced)}). Fill it in, or choose another partition."
        )
    for entry in manifest.entries:
        name = " ".join(str(entry.column("site")).split())
        held.setdefault(spellings.setdefault(name.casefold(), name), []).append(entry)
    return {name: manifest.replace(entries=tuple(held[name])) for name in sorted(held)}


def counted_once(sites: Mapping[str, Manifest]) -> dict[str, Manifest]:
    """The parts of one folder, of which only the first counts its files, or a shared patient."""
    counted: set[tuple[Split, str]] = set()
    result: dict[str, Manifest] = {}
    for name, manifest in sites.items():
        own = {(entry.split, entry.patient) for entry in manifest.entries}
        intake = Intake() if result else manifest.intake
        result[name] = manifest.replace(
            intake=intake, counted_elsewhere=tuple(sorted(own & counted))
        )
        counted |= own
    return result


def assign(labels: Array, scheme: str, clients: int, rng: np.random.Generator) -> Array:
    """The site of each training image."""
    kind, _, parameter = scheme.partition(":")
    if kind == "shards":
        return _shards(labels, clients, int(parameter), rng)
    if kind == "dirichlet":
        return _dirichlet(labels, clients, float(parameter), rng)
    return rng.permutation(len(labels)) % clients


def _shards(labels: Array, clients: int, each: int, rng: np.random.Generator) -> Array:
    """The OCT paper's: sort by label, cut into equal shards, and draw `each` for every site."""
    count = clients * each
    if count > len(labels):
        raise InputError(
            f"--partition shards:{each} with {clients} clients needs {count} training images, "
            f"and there are {len(labels)}. Use fewer shards or clients."
        )
    shard = np.empty(len(labels), np.intp)
    shard[np.argsort(labels, kind="stable")] = np.arange(len(labels)) * count // len(labels)
    return np.asarray((rng.permutation(count) % clients)[shard])


def _dirichlet(labels: Array, clients: int, alpha: float, rng: np.random.Generator) -> Array:
    """Each class is shared out in proportions drawn from Dirichlet(alpha)."""
    owners = np.empty(len(labels), np.intp)
    for label in np.unique(labels):
        members = rng.permutation(np.flatnonzero(labels == label))
        ends = rng.dirichlet(np.full(clients, alpha)).cumsum() * len(members)
        owners[members] = np.searchsorted(ends[:-1], np.arange(len(members)) + 0.5)
    for empty in np.setdiff1d(np.arange(clients), owners):
        owners[np.flatnonzero(owners == np.bincount(owners).argmax())[0]] = empty
    return owners


def _deal_patients(entries: Sequence[Entry], held: list[list[Entry]], seed: int) -> None:
    """Held-out patients go round the sites, whole, whatever their class."""
    patients = sorted({e.patient for e in entries}, key=lambda p: stable_hash("deal", seed, p))
    turn = {patient: number % len(held) for number, patient in enumerate(patients)}
    for entry in entries:
        held[turn[entry.patient]].append(entry)
