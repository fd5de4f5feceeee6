import numpy as np
import pytest

from clinic_files import encoded, picture, write
from fedretina.data import signatures
from fedretina.data.headers import read_headers
from fedretina.data.signatures import BLANK, copies, signature_of, signatures_of


def packed(bits):
    return [row.tobytes() for row in np.packbits(bits, axis=1)]


@pytest.mark.parametrize("seed", range(3))
def test_the_index_finds_near_signatures_and_no_others(seed):
    rng = np.random.default_rng(seed)
    known = rng.random((1500, 507)) < 0.5
    changed = rng.choice([0, 1, 30, 81, 120], len(known))
    # Either anywhere, or all at the end, where they leave many bands equal.
    flips = np.arange(507)[::-1] < changed[:, None]
    flips[::2] = rng.permuted(flips[::2], axis=1)
    pairs = zip(packed(known ^ flips), packed(known), changed, strict=True)
    expected = {(copy, original) for copy, original, bits in pairs if bits <= 80}
    assert copies(packed(known ^ flips), packed(known)) == expected


@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize("mirror", [1, -1])
def test_a_turned_or_mirrored_picture_is_a_copy(turns, mirror):
    pixels, other = picture(1, size=(128, 192)), picture(2, size=(128, 192))
    turned = signature_of(np.rot90(pixels[::mirror], turns))
    known = [signature_of(pixels), signature_of(other)]
    assert copies([turned], known) == {(turned, known[0])}


def test_pictures_without_detail_are_copies_of_nothing():
    ramp = np.tile(np.arange(200, dtype=np.uint8), (100, 1))
    assert {signature_of(p) for p in (0 * ramp, 0 * ramp + 255, ramp, ramp[:1, :1])} == {BLANK}
    assert copies([BLANK], [BLANK]) == copies([], []) == set()


def test_each_picture_is_decoded_once_and_an_unreadable_one_has_none(
    tmp_path, empty_cache, monkeypatch
):
    paths = [write(tmp_path / f"{n}.png", encoded(picture(n), "PNG")) for n in range(3)]
    pictures = [file.pictures[0] for file in read_headers(paths)]
    paths[2].unlink()
    expected = {pictures[n].digest: signature_of(picture(n)) for n in range(2)}
    assert signatures_of(pictures) == expected
    monkeypatch.delattr(signatures, "read_pixels")
    assert signatures_of(pictures[:2]) == expected
