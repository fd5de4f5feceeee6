"""What a DICOM header says that its picture shows, and so which files a task can use."""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from fedretina.settings.pipeline import Modality

if TYPE_CHECKING:
    from pydicom import Dataset

_STORAGE = "1.2.840.10008.5.1.4.1.1."
_TOMOGRAPHY = f"{_STORAGE}77.1.5.4"
# Ophthalmic photography with 8 or 16 bits, and with a wide field in its two projections.
_PHOTOGRAPHY = {f"{_STORAGE}77.1.5.{number}" for number in (1, 2, 5, 6)}
# Secondary capture and general photography, in which converters wrap any picture.
_ANYTHING = {f"{_STORAGE}{end}" for end in ("7", "7.2", "7.3", "7.4", "77.1.4")}
_IMAGE_TYPES = {
    "LOCALIZER": "a localizer",
    "EN ?FACE": "an en-face image",
    "MAP|THICKNESS": "a map",
    "REPORT": "a report",
    "SCREEN ?(SAVE|SHOT|CAPTURE)": "a screenshot",
    "FA|ICG": "an angiogram",
}
_OTHER_MODALITIES = {
    *("OPTENF", "OPTBSV", "OPM", "OPV", "DOC", "SR"),
    *("CR", "CT", "DX", "ES", "MG", "MR", "NM", "PT", "RF", "SM", "US", "XA"),
}
_NAMES: dict[Modality, str] = {"oct": "a B-scan", "fundus": "a fundus photograph"}


@dataclass(frozen=True, slots=True)
class Content:
    name: str
    # Those whose tasks may use the picture.
    modalities: tuple[Modality, ...] = ()
    # Whether it might as well be a screenshot.
    vague: bool = False

    def misfit(self, modality: Modality, *, beside_certain: bool) -> str | None:
        """Why a task cannot use it. A device that marks its scans as such marks them all."""
        if modality not in self.modalities:
            return f"its header says that it is {self.name}, and not {_NAMES[modality]}"
        if self.vague and beside_certain:
            return f"it may be a screenshot: another of the patient's files is {_NAMES[modality]}"
        return None


def content_of(header: "Dataset") -> Content:
    """By image type, modality and SOP class, in that order."""
    from pydicom.uid import UID

    words = re.sub(r"[_-]", " ", str(header.get("ImageType") or "").upper())
    for pattern, name in _IMAGE_TYPES.items():
        if re.search(rf"\b({pattern})\b", words):
            return Content(name)
    kind, modality = UID(header.get("SOPClassUID") or ""), str(header.get("Modality")).upper()
    if kind.startswith(_STORAGE) and kind not in {_TOMOGRAPHY, *_PHOTOGRAPHY, *_ANYTHING}:
        return Content(f"of the class {kind.name}")
    if modality in _OTHER_MODALITIES:
        return Content(f"of the modality {modality}")
    if kind in _PHOTOGRAPHY:
        return Content("a photograph or a localizer", ("fundus",))
    # The standard allows no colour in this class, so a file with colour is not held to it.
    if kind == _TOMOGRAPHY and header.get("SamplesPerPixel") == 1:
        return Content(_NAMES["oct"], ("oct",))
    if modality == "OPT":
        return Content("an OCT picture", ("oct",), vague=True)
    if modality == "OP":
        return Content("a photograph or a localizer", ("fundus",), vague=True)
    return Content("a picture", ("oct", "fundus"), vague=True)
