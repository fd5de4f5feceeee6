"""From the files that were found to the images that were analysed, as counts that add up."""

from typing import Any, Self, get_args

import numpy as np
from pydantic import Field

from fedretina.core.records import Array, Sums
from fedretina.data.manifest import SPLITS, Exclusion, Manifest

_REASONS: tuple[Exclusion, ...] = get_args(Exclusion)
_MEANINGS: dict[str, str] = {
    "no-label": "In no label table",
    "ungraded": "Marked as ungraded or ungradable in the labels",
    "label-map": "Left out by --label-map",
    "not-test": "Outside the test split",
    "other-frames": "Frames that --frames did not choose",
    "other-kind": "DICOM files without a picture of the task's kind",
    "unreadable": "Could not be read",
    "ungradable": "Left out by --skip-ungradable",
    "rare-class": "Of a class with too few patients at its site",
    "seen": "The model was fitted on them or on their patients",
    "other": "Not used for another reason",
}


class Flow(Sums):
    sites: int = Field(description="1 for each site that counts these")
    files: int = Field(description="image files found")
    extra_frames: int = Field(description="frames beyond the first of each file")
    excluded: Array = Field(description="images left out, for each of a fixed list of reasons")
    images: Array = Field(description="training, validation and test images")
    patients: Array = Field(description="training, validation and test patients")

    @classmethod
    def of(cls, manifest: Manifest) -> Self:
        splits, intake = [manifest.of_split(split) for split in SPLITS], manifest.intake
        elsewhere = set(manifest.counted_elsewhere)
        patients = [
            {(e.folder, e.patient) for e in entries if (e.split, e.patient) not in elsewhere}
            for entries in splits
        ]
        return cls(
            sites=1,
            files=intake.files,
            extra_frames=intake.extra_frames,
            excluded=np.array([intake.excluded.get(reason, 0) for reason in _REASONS]),
            images=np.array(list(map(len, splits))),
            patients=np.array(list(map(len, patients))),
        )

    @classmethod
    def zero(cls) -> Self:
        return cls.of(Manifest(entries=())).replace(sites=0)

    def by_split(self) -> dict[str, dict[str, int]]:
        counts = {"images": self.images, "patients": self.patients}
        return {name: dict(zip(SPLITS, c.tolist(), strict=True)) for name, c in counts.items()}

    def table(self) -> dict[str, Any] | None:
        """None if the images did not all come from folders that were counted."""
        other = self.files + self.extra_frames - self.excluded.sum() - self.images.sum()
        if other < 0:
            return None
        counts = zip((*_REASONS, "other"), (*self.excluded, other), strict=True)
        return {
            "files": self.files,
            "extra_frames": self.extra_frames,
            "exclusions": [
                {"reason": reason, "meaning": _MEANINGS[reason], "n": int(n)}
                for reason, n in counts
                if n
            ],
            **self.by_split(),
        }
