"""Small generated files in the forms that clinics have."""

import io
from pathlib import Path

import numpy as np
from PIL import Image
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.encaps import encapsulate

from fedretina.core.seeding import generator
from fedretina.data.dataset import read_manifest
from fedretina.data.headers import read_headers
from fedretina.data.screening import refuse_oversized
from fedretina.imaging.decode import read_pixels
from fedretina.settings.reading import Reading
from fedretina.settings.recipe import Splitting


def picture(seed, colour=False, size=(48, 32)):
    """Smooth enough to survive JPEG, and unlike its own mirror image or negative."""
    coarse = generator(str(seed)).integers(0, 256, (3, 4, 3) if colour else (3, 4), np.uint8)
    coarse[0, 0], coarse[-1, -1] = 255, 0
    return np.asarray(Image.fromarray(coarse).resize(size, Image.Resampling.BILINEAR))


def encoded(pixels, kind, **options):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, kind, **options)
    return buffer.getvalue()


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write_images(root, *names):
    """Each with a picture of its own."""
    return [write(root / name, encoded(picture(name), "PNG")) for name in names]


def write_dicom(path, frames, meaning="MONOCHROME2", bits=8, syntax=None, streams=None, **tags):
    """`frames` are the stored samples; `streams` are their compressed form, if there is one."""
    frames = np.asarray(frames)
    data = Dataset()
    data.file_meta = FileMetaDataset()
    data.file_meta.TransferSyntaxUID = syntax or uid.ExplicitVRLittleEndian
    data.SOPClassUID = uid.OphthalmicTomographyImageStorage
    data.SOPInstanceUID = uid.generate_uid(entropy_srcs=[ascii(str(path))])
    data.NumberOfFrames, data.Rows, data.Columns = frames.shape[:3]
    data.SamplesPerPixel = 3 if frames.ndim == 4 else 1
    if frames.ndim == 4:
        data.PlanarConfiguration = 0
    data.PhotometricInterpretation = meaning
    data.BitsAllocated, data.BitsStored, data.HighBit = 8 * frames.itemsize, bits, bits - 1
    data.PixelRepresentation = int(frames.dtype.kind == "i")
    content = encapsulate(streams) if streams else frames.tobytes()
    data.add_new("PixelData", "OB" if streams or frames.itemsize == 1 else "OW", content)
    for keyword, value in tags.items():
        setattr(data, keyword, value)
    path.parent.mkdir(parents=True, exist_ok=True)
    data.save_as(path, enforce_file_format=True)
    return path


def write_medmnist(path, labels, colour=False):
    """`labels` gives each split's; returns the arrays."""
    arrays = {}
    for split, numbers in labels.items():
        images = [picture((split, i), colour, (28, 28)) for i in range(len(numbers))]
        arrays[f"{split}_images"] = np.stack(images)
        arrays[f"{split}_labels"] = np.array(numbers, np.uint8)[:, None]
    with path.open("wb") as file:
        np.savez_compressed(file, **arrays)
    return arrays


def pixels_of(path, at_least=None):
    (only,) = identify([path])
    return read_pixels(only, at_least)


def manifest_of(root, task="oct", **reading):
    """With no split drawn, so that every split in it is the data's own."""
    splitting = Splitting(task=task, val_fraction=0, test_fraction=0)
    return read_manifest(root, Reading(**reading), splitting)


def by_name(manifest, field="label"):
    return {Path(entry.picture.path).name: getattr(entry, field) for entry in manifest.entries}


def identify(paths):
    """Every picture in the files. A damaged file counts as one, which `read_pixels` refuses."""
    files = read_headers(paths)
    refuse_oversized(files)
    return [picture for file in files for picture in file.pictures]
