import shutil
import subprocess
import sys

import pytest
from PIL import Image

from fedretina.data.dataset import read_unlabelled
from fedretina.features import verdicts
from fedretina.imaging.gradability import Reason
from fedretina.settings.reading import Decoding


@pytest.fixture
def pictures(oct_sites, tmp_path, empty_cache):
    """A synthetic scan, a black picture, and a copy of that."""
    (folder := tmp_path / "images").mkdir()
    scan = next(path for path in sorted(oct_sites[0].rglob("*")) if path.is_file())
    shutil.copy(scan, folder / f"a{scan.suffix}")
    for name in ("b.png", "c.png"):
        Image.new("L", (200, 200)).save(folder / name)
    return read_unlabelled([folder], Decoding()).pictures


def test_verdicts_are_remembered_by_content_modality_and_version(pictures, tmp_path, monkeypatch):
    assert verdicts.ungradable(pictures, "oct") == [None, Reason.BLANK, Reason.BLANK]
    assert verdicts.ungradable(pictures, "fundus")[0] == Reason.NOT_A_FUNDUS

    monkeypatch.setattr(verdicts, "why_ungradable", lambda *_: Reason.BLURRED)
    assert verdicts.ungradable(pictures[::-1], "oct") == [Reason.BLANK, Reason.BLANK, None]
    monkeypatch.setattr(verdicts, "VERSION", verdicts.VERSION + 1)
    assert verdicts.ungradable(pictures, "oct") == [Reason.BLURRED] * 3


def test_a_file_that_cannot_be_read_gets_no_lasting_verdict(pictures, tmp_path):
    black, aside = tmp_path / "images/b.png", tmp_path / "aside"
    black.rename(aside)
    assert verdicts.ungradable(pictures[1:2], "oct") == [None]
    aside.rename(black)
    assert verdicts.ungradable(pictures[1:2], "oct") == [Reason.BLANK]


def test_no_pictures_have_no_verdicts(empty_cache):
    assert verdicts.ungradable([], "oct") == []


def test_judging_imports_no_torch():
    code = "import sys, fedretina.features.verdicts; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
