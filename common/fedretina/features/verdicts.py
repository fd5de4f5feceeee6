"""Whether each picture is gradable, judged once. This never imports torch."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import islice

import numpy as np

from fedretina.core.progress import Progress, silent
from fedretina.core.rows import RowStore
from fedretina.core.storage import cache_root
from fedretina.data.headers import on_every_core
from fedretina.features import cache
from fedretina.imaging.gradability import VERSION, Reason, pixels_to_judge, why_ungradable
from fedretina.imaging.picture import Picture, UnreadableImageError
from fedretina.settings.pipeline import Modality

# A verdict is stored as its position here.
_VERDICTS = (None, *Reason)
_ROWS_PER_WRITE = 4096


def ungradable(
    pictures: Sequence[Picture], modality: Modality, progress: Progress = silent
) -> list[Reason | None]:
    """Why each picture is ungradable. One that cannot be decoded is left for others to list."""
    store = _store(modality)
    unseen = [pictures[position] for position in store.missing(_keys(pictures))]
    results = on_every_core(partial(_judged, modality=modality), unseen, "Judging images", progress)
    pairs = zip(unseen, results, strict=True)
    failed: set[str] = set()
    while batch := list(islice(pairs, _ROWS_PER_WRITE)):
        failed |= {p.digest for p, result in batch if isinstance(result, UnreadableImageError)}
        remember({p: r for p, r in batch if not isinstance(r, UnreadableImageError)}, modality)
    sound = [picture for picture in pictures if picture.digest not in failed]
    codes = store.rows(_keys(sound)).take(slice(None))[:, 0] if sound else ()
    known = {picture.digest: _VERDICTS[code] for picture, code in zip(sound, codes, strict=True)}
    return [known.get(picture.digest) for picture in pictures]


def unjudged(pictures: Sequence[Picture], modality: Modality) -> list[int]:
    """The positions of those without a verdict."""
    return _store(modality).missing(_keys(pictures))


def remember(verdicts: Mapping[Picture, Reason | None], modality: Modality) -> None:
    if verdicts:
        codes = np.array([[_VERDICTS.index(verdict)] for verdict in verdicts.values()], np.uint8)
        _store(modality).append(_keys(list(verdicts)), codes)


def _judged(picture: Picture, modality: Modality) -> Reason | UnreadableImageError | None:
    try:
        return why_ungradable(pixels_to_judge(picture, modality), modality)
    except UnreadableImageError as error:
        return error.with_traceback(None)


def _store(modality: Modality) -> RowStore:
    """A change to decoding can change a verdict too."""
    return RowStore(cache_root() / "verdicts" / f"{modality}-{VERSION}-{cache.VERSION}")


def _keys(pictures: Sequence[Picture]) -> list[bytes]:
    return [bytes.fromhex(picture.digest) for picture in pictures]
