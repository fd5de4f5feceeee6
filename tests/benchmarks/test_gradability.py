"""The gradability check, on the benchmark's pictures and on the product's synthetic ones."""

import numpy as np
import pytest
from benchmarks.other_devices import DEVICES, blurred, exposed, sized
from benchmarks.wrong_pictures import wrong_pictures
from hypothesis import given
from hypothesis import strategies as st

from clinic_files import encoded, identify, write
from fedretina.features.verdicts import ungradable
from fedretina.imaging.borders import unframed
from fedretina.imaging.gradability import Reason, pixels_to_judge, why_ungradable

MODALITIES = ["fundus", "oct"]


@pytest.fixture(scope="module")
def synthetic(oct_sites, fundus_sites):
    return {
        "fundus": identify([path for site in fundus_sites for path in sorted(site.glob("*.jpeg"))]),
        "oct": identify([path for site in oct_sites for path in sorted(site.glob("*/*"))]),
    }


@pytest.fixture(scope="module")
def real(sample_data):
    paths = {
        "fundus": sorted(sample_data.glob("idrid/*/a. Training Set/*.jpg"))[::35],
        "oct": sorted(sample_data.glob("kermany/train/*/*"))[::80],
    }
    return {
        modality: [pixels_to_judge(picture, modality) for picture in identify(files)]
        for modality, files in paths.items()
    }


@pytest.mark.parametrize(("own", "other"), [MODALITIES, MODALITIES[::-1]])
def test_synthetic_images_are_gradable_only_as_their_own_kind(synthetic, own, other):
    assert set(ungradable(synthetic[own], own)) == {None}
    assert None not in ungradable(synthetic[own], other)


@pytest.mark.parametrize(
    ("modality", "spoil", "reason"),
    [
        ("fundus", lambda rgb: rgb[::20, ::20], Reason.TOO_SMALL),
        ("fundus", np.zeros_like, Reason.BLANK),
        ("fundus", lambda rgb: blurred(rgb, 2), Reason.BLURRED),
        ("fundus", lambda rgb: exposed(rgb, 0.2), Reason.TOO_DARK),
        ("fundus", lambda rgb: 230 + rgb // 10, Reason.WASHED_OUT),
        ("fundus", lambda rgb: rgb[..., 1], Reason.NOT_A_FUNDUS),
        ("fundus", lambda rgb: rgb[..., ::-1], Reason.NOT_A_FUNDUS),
        ("oct", lambda scan: blurred(scan, 3), Reason.BLURRED),
        ("oct", lambda scan: exposed(scan, 0.08), Reason.TOO_DARK),
        ("oct", lambda scan: 200 + scan // 5, Reason.WASHED_OUT),
        ("oct", np.invert, Reason.INVERTED),
        ("oct", np.transpose, Reason.NOT_A_SCAN),
    ],
)
def test_a_fault_is_called_by_its_name(synthetic, modality, spoil, reason):
    pixels = pixels_to_judge(synthetic[modality][0], modality)
    assert why_ungradable(spoil(pixels), modality) == reason


def test_a_scan_that_is_read_brighter_is_judged_so(synthetic, tmp_path):
    dim = exposed(pixels_to_judge(synthetic["oct"][0], "oct"), 0.14)
    assert why_ungradable(dim, "oct") == Reason.TOO_DARK
    assert ungradable(identify([write(tmp_path / "a.png", encoded(dim, "PNG"))]), "oct") == [None]


@pytest.mark.parametrize("level", [0, 128, 255])
@pytest.mark.parametrize("shape", [(90, 120), (90, 120, 3)])
def test_a_frame_is_cut_off_with_little_of_the_picture(level, shape):
    picture = np.random.default_rng(0).integers(20, 100, shape, np.uint8)
    framed = np.pad(picture, [(5, 9), (12, 3), (0, 0)][: len(shape)], constant_values=level)
    np.testing.assert_array_equal(unframed(framed), picture[1:-1, 1:-1])
    np.testing.assert_array_equal(unframed(picture), picture)


@pytest.mark.filterwarnings("error")
@given(
    sides=st.tuples(*[st.sampled_from([1, 47, 48, 61, 200, 1500])] * 2),
    channels=st.sampled_from([(), (3,)]),
    lit=st.sampled_from([1e-3, 0.03, 0.5, 0.999]),
    modality=st.sampled_from(MODALITIES),
)
def test_specks_of_any_shape_are_refused(sides, channels, lit, modality):
    specks = np.random.default_rng(0).random((*sides, *channels)) < lit
    assert why_ungradable(specks * np.uint8(255), modality) is not None


@pytest.mark.parametrize("modality", MODALITIES)
def test_real_images_pass_as_other_devices_would_give_them(real, modality):
    rng = np.random.default_rng(0)
    refused = [
        why_ungradable(change(pixels, rng), modality) is not None
        for kind, change in DEVICES[modality].items()
        # These cannot be told from photographs that were darkened until the answer changed.
        if not kind.startswith("dim brown")
        for pixels in real[modality]
    ]
    assert np.mean(refused) <= 0.03


@pytest.mark.parametrize(("own", "other"), [MODALITIES, MODALITIES[::-1]])
def test_wrong_pictures_are_refused(real, own, other):
    pictures = wrong_pictures("tuning", real[own], real[other], own, np.random.default_rng(0))
    assert np.mean([why_ungradable(pixels, own) is not None for _, pixels in pictures]) >= 0.95


@pytest.mark.parametrize("gain", [0.4, 0.2, 0.05])
def test_real_photographs_are_too_dark_below_half_their_brightness(real, gain):
    assert {why_ungradable(exposed(rgb, gain), "fundus") for rgb in real["fundus"]} == {"too dark"}


def test_real_scans_are_refused_turned_inverted_or_beside_a_photograph(real):
    for scan, photograph in zip(real["oct"], real["fundus"], strict=True):
        panel = sized(photograph[50:310, 130:390, 1], len(scan))
        for wrong in (scan.T, ~scan, np.hstack([panel, scan])):
            assert why_ungradable(wrong, "oct")
