"""What `predict`, `inspect` and the Python API do with pictures that cannot be graded."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from clinic_files import encoded, identify, write, write_dicom
from fedretina.api import InputError, Model, load_model, why_ungradable
from fedretina.features.cache import FeatureCache, samples_of
from fedretina.learning.familiarity import Familiarity
from fedretina.learning.model import logits_of
from fedretina.results.answers import Answers
from fedretina.results.model_file import open_model

pytestmark = pytest.mark.filterwarnings("ignore:The model learnt from synthetic")


@pytest.fixture(scope="module")
def files(oct_sites):
    return sorted(oct_sites[0].glob("*/*"))[:12]


@pytest.fixture(scope="module")
def scan(files):
    return np.asarray(Image.open(files[0]))


@pytest.fixture
def mixed(scan, fundus_sites, tmp_path):
    folder = tmp_path / "in/CNV"
    write(folder / "a.png", encoded(np.zeros_like(scan), "PNG"))
    write(folder / "b.png", encoded(scan, "PNG"))
    write(folder / "c.jpg", min(fundus_sites[2].glob("*.jpeg")).read_bytes())
    return folder


@pytest.fixture
def predict(cli, oct_run, tmp_path):
    def run(*arguments):
        out = tmp_path / "p.csv"
        status, output, errors = cli("predict", oct_run, *arguments, "--out", out, "--overwrite")
        assert status == 0, errors
        return pd.read_csv(out, keep_default_na=False, na_values="nan"), output + errors

    return run


def probabilities(table):
    return table.filter(like="p_").to_numpy()


def test_an_ungradable_picture_gets_no_diagnosis_and_its_reason(predict, mixed):
    alone, said = predict(mixed / "b.png")
    assert " ungradable" not in said
    table, said = predict(mixed)
    assert list(table) == ["path", "prediction", "p_CNV", "p_DME", "p_DRUSEN", "p_NORMAL"]
    assert list(table.prediction) == ["ungradable", alone.prediction[0], "ungradable"]
    assert np.isnan(probabilities(table)[[0, 2]]).all()
    np.testing.assert_allclose(probabilities(table)[1:2], probabilities(alone))
    assert "2 of 3 pictures are ungradable (1 blank, 1 not a B-scan). They got no" in said
    assert f"{mixed / 'a.png'}: blank" in said
    assert "p.csv, 2 of them ungradable" in said


def test_flags_add_a_column_and_answer_all_answers(predict, mixed):
    flagged, _ = predict(mixed, "--flags")
    answered, said = predict(mixed, "--flags", "--answer-all")
    assert list(flagged)[-2:] == ["p_NORMAL", "flag"]
    assert list(flagged.flag) == list(answered.flag) == ["blank", "", "not a B-scan"]
    assert "ungradable" not in set(answered.prediction)
    np.testing.assert_allclose(probabilities(answered).sum(axis=1), 1)
    assert "cannot be trusted" in said


def test_only_answered_pictures_get_maps_under_the_same_names(predict, mixed, scan, tmp_path):
    write(mixed / "z/a.png", encoded(scan, "PNG"))
    for number, (options, names) in enumerate(
        [
            ([mixed], ["a~2", "b"]),
            ([mixed, "--answer-all"], ["a~1", "a~2", "b", "c"]),
            ([mixed / "a.png"], []),
        ]
    ):
        _, said = predict(*options, "--explain", maps := tmp_path / f"maps{number}")
        assert sorted(path.stem for path in maps.glob("*.png")) == names
        assert f"{len(names)} activation maps" in said


def test_a_volume_is_answered_without_its_blinks_unless_they_are_most(predict, scan, tmp_path):
    blink = np.zeros_like(scan)
    few = write_dicom(tmp_path / "few.dcm", [scan, blink, scan[:, ::-1]])
    most = write_dicom(tmp_path / "most.dcm", [blink, scan, blink])
    frames, _ = predict(few, most, "--answer-all")
    each = probabilities(frames)
    table, said = predict(few, most, "--per-volume", "--flags")
    np.testing.assert_allclose(probabilities(table), [each[[0, 2]].mean(axis=0), [np.nan] * 4])
    assert (table.prediction[1], table.flag[1]) == ("ungradable", "blank")
    assert f"{few}#2: blank" in said
    table, _ = predict(few, most, "--per-volume", "--answer-all")
    np.testing.assert_allclose(probabilities(table), each.reshape(2, 3, 4).mean(axis=1))


@pytest.mark.parametrize(
    ("frames", "volume"),
    [
        (["", "blank"], ""),
        (["", "unfamiliar"], ""),
        (["unfamiliar", "blank"], "unfamiliar"),
        (["blank", "blurred", "unfamiliar", "blurred", ""], "blurred"),
    ],
)
def test_a_volume_has_the_flag_of_most_of_its_frames(files, frames, volume):
    pictures = [replace(each, series="v") for each in identify(files[: len(frames)])]
    each = Answers([p.path for p in pictures], np.ones((len(frames), 1)), frames)
    assert each.by_volume(pictures).flags == [volume]


def test_unfamiliar_pictures_are_answered_and_many_are_named_once(oct_run, files, mixed):
    stored, pictures = open_model(oct_run), identify(files)
    logits_of(stored, pictures, "cpu")
    cache = FeatureCache(stored.backbone, stored.card.pipeline)
    features = cache.rows(samples_of(pictures), stored.card.features).take(slice(None))
    squares = (features.astype(float) ** 2).mean(axis=1)
    width, limit = features.shape[1], float(np.median(squares))
    sphere = Familiarity(
        mean=np.zeros(width),
        scale=np.ones(width),
        directions=np.empty((0, width)),
        variances=np.ones(1),
        limit=limit,
    )
    with pytest.warns(UserWarning, match=".") as said:
        table = Model(replace(stored, familiarity=sphere)).predict(files, mixed / "a.png", flags=1)
    assert list(table.flag) == [*np.where(squares > limit, "unfamiliar", ""), "blank"]
    assert table[:-1].notna().all(axis=None)
    assert sum("6 of 12 pictures are unlike" in str(each.message) for each in said) == 1
    with pytest.warns(UserWarning, match="flags no picture as unfamiliar"):
        Model(replace(stored, familiarity=None)).predict(files, flags=True)


def test_python_gives_the_commands_table_for_paths_in_any_collection(predict, oct_run, mixed):
    model, paths = load_model(oct_run), sorted(mixed.iterdir())
    expected, _ = predict(mixed, "--flags")
    for given in (paths, [paths], [iter(paths)], [expected.path], [str(paths[0]), (*paths[1:],)]):
        with pytest.warns(UserWarning, match="2 of 3 pictures are ungradable"):
            pd.testing.assert_frame_equal(model.predict(*given, flags=True), expected)


@pytest.mark.parametrize("given", [(), ([],), (None,), (b"a.png",), (np.zeros((9, 9), np.uint8),)])
def test_python_names_what_is_no_path(oct_run, given):
    with pytest.raises(InputError, match="Give"):
        load_model(oct_run).predict(*given)


def test_python_judges_a_file_or_its_pixels_without_a_model(mixed, scan):
    for modality, expected in [
        ("oct", ["blank", None, "not a B-scan"]),
        ("fundus", ["blank", "not a colour fundus photograph", None]),
    ]:
        paths = sorted(mixed.iterdir())
        assert [why_ungradable(path, modality) for path in paths] == expected
        assert [why_ungradable(np.asarray(Image.open(p)), modality) for p in paths] == expected
    for image, modality, message in [
        (scan / 255, "oct", "Give uint8"),
        (np.dstack([scan] * 4), "oct", "Give uint8"),
        (scan, "dr", "fundus or oct"),
        (write(mixed / "torn.png", b"torn"), "oct", "torn.png"),
    ]:
        with pytest.raises(InputError, match=message):
            why_ungradable(image, modality)


def test_inspect_lists_them_and_counts_them_as_data(cli, mixed):
    report = json.loads(cli("inspect", mixed.parent, "--json")[1])
    listed = [(Path(each["path"]).name, each["reason"]) for each in report["ungradable"]]
    assert (listed, report["images"]) == ([("a.png", "blank"), ("c.jpg", "not a B-scan")], 3)
    assert "Ungradable: CNV/a.png: blank" in cli("inspect", mixed.parent)[1]


def test_inspect_leaves_them_out_of_its_counts_if_training_would(cli, mixed):
    report = json.loads(cli("inspect", mixed.parent, "--json", "--skip-ungradable")[1])
    assert (len(report["ungradable"]), report["images"], report["classes"]["CNV"]) == (2, 1, 1)
    assert sum(split["images"] for split in report["splits"].values()) == 1
    status, said, _ = cli("inspect", mixed.parent, "--task=dr", "--label-map=CNV=4", "--json")
    assert (status, len(json.loads(said)["ungradable"])) == (0, 2)
    (mixed / "b.png").unlink()
    status, said, _ = cli("inspect", mixed.parent, "--skip-ungradable")
    assert (status, said.startswith("0 images"), "left out of these" in said) == (0, True, True)
