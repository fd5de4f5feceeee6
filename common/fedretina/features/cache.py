"""Each image's features, computed once. Reading them never imports torch."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedretina.data.manifest import Picture
from fedretina.features.store import Rows, RowStore
from fedretina.models.backbone import Backbone
from fedretina.progress import Progress, silent
from fedretina.storage import cache_root

# Raise this with any change to decoding, preprocessing or pooling: old rows then go unused.
VERSION = 1


@dataclass(frozen=True)
class FeatureCache:
    backbone: Backbone
    preprocess: str
    precision: str

    def fill(self, pictures: Sequence[Picture], device: str, progress: Progress = silent) -> None:
        """Runs the backbone on the pictures that it has not seen; lists any that are unreadable."""
        store = self._store()
        if missing := store.missing(_keys(pictures)):
            from fedretina.features.extraction import extract

            unseen = [pictures[position] for position in missing]
            for done, rows in extract(self, unseen, device, progress):
                store.append(_keys(done), rows)

    def rows(self, pictures: Sequence[Picture], features: str) -> Rows:
        width = self.backbone.spec.architecture.widths[features]
        if not pictures:
            return Rows(np.empty((0, width), np.float32), np.empty(0, np.intp))
        return self._store().rows(_keys(pictures)).last_columns(width)

    def _store(self) -> RowStore:
        name = f"{self.backbone.spec.fingerprint}-{self.preprocess}-{self.precision}-{VERSION}"
        return RowStore(cache_root() / "features" / name)


def _keys(pictures: Sequence[Picture]) -> list[bytes]:
    return [bytes.fromhex(picture.digest) for picture in pictures]
