"""What a DICOM header says about the patient and the device."""

import re

from pydicom import Dataset

from fedretina.data.manifest import Columns

# De-identifying software writes one of these into every file.
_NOBODY = re.compile(r"|0+|anon(ymous|ymi[sz]ed)?|unknown|none|n/?a|removed", re.IGNORECASE)
_PER_YEAR = {"D": 365, "W": 52, "M": 12, "Y": 1}


def patient(header: Dataset) -> str | None:
    name = _text(header, "PatientID")
    return None if _NOBODY.fullmatch(name) else name


def columns(header: Dataset) -> Columns:
    """In the form of a label table's further columns."""
    cells = {
        "camera": f"{_text(header, 'Manufacturer')} {_text(header, 'ManufacturerModelName')}",
        "sex": _text(header, "PatientSex"),
        "age": _age(header),
        "eye": _text(header, "ImageLaterality") or _text(header, "Laterality"),
    }
    return tuple((name, cell.strip()) for name, cell in cells.items() if cell.strip())


def _age(header: Dataset) -> str:
    """In whole years."""
    if given := re.fullmatch(r"([0-9]{1,3})([DWMY]?)", _text(header, "PatientAge")):
        return str(int(given[1]) // _PER_YEAR[given[2] or "Y"])
    born, seen = _text(header, "PatientBirthDate"), _text(header, "StudyDate")
    if re.fullmatch(r"[0-9]{8} [0-9]{8}", f"{born} {seen}") and born <= seen:
        return str((int(seen) - int(born)) // 10_000)
    return ""


def _text(header: Dataset, keyword: str) -> str:
    return str(header.get(keyword) or "").strip()
