import shutil
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from deployed import as_flags
from fedretina.core.errors import InputError
from fedretina.data.duplicates import Copy
from fedretina.data.manifest import Entry, Manifest
from fedretina.imaging.picture import Picture
from fedretina.results.documents import read_metrics, read_study
from fedretina.settings.run import compose
from fedretina_simulation import api
from fedretina_simulation.sites import folder_sites
from fedretina_simulation.studies.holding_out import Cohort
from study.references import assert_figures, sklearn_figures

QUICK = {"task": "dr", "strategy": "oneshot", "val_fraction": 0.2, "group_by": "camera"}


def of_runs(out, scheme, name):
    runs = [run["folder"] for run in read_study(out)["runs"] if run["scheme"] == scheme]
    return [pd.read_csv(out / run / name, dtype={"patient": str}) for run in runs]


@pytest.fixture(scope="module")
def study(hospitals, tiny, tmp_path_factory):
    """`hill` also has a photograph of city's patient 100, saved again under another id."""
    root = tmp_path_factory.mktemp("validation")
    hill = shutil.copytree(hospitals[2], root / "hill")
    Image.open(hospitals[0] / "100_left.jpeg").save(hill / "77_left.png")
    with (hill / "labels.csv").open("a") as table:
        table.write("77_left,0,tabletop\n")
    folders = [*hospitals[:2], hill]
    table = api.study_validation(folders, root / "out", folds=3, **QUICK, **tiny)
    return root / "out", folders, table


@pytest.mark.parametrize("scheme", ["folds", "left-out"])
def test_each_row_is_scikit_learns_on_the_pooled_predictions(study, scheme):
    out, _, table = study
    predictions = pd.concat(of_runs(out, scheme, "predictions.csv"), ignore_index=True)
    assert predictions.path.is_unique
    rows = table[table.scheme == scheme].set_index("site")
    assert rows.n.to_dict() == {"city": 48, "coast": 28, "hill": 25, "all sites": 101}
    assert rows.patients.tolist() == [24, 14, 13, 51]
    sites = predictions.path.map(lambda path: Path(path).parent.name)
    for site, row in rows.iterrows():
        own = predictions[(sites == site) | (site == "all sites")]
        assert_figures(row, sklearn_figures(own))
    assert rows.auc_low["all sites"] < rows.auc["all sites"] < rows.auc_high["all sites"]
    (*_, overall) = (each for each in read_study(out)["estimates"] if each["scheme"] == scheme)
    worse_eye = predictions.groupby([sites, "patient"])[
        ["label", "prediction", "p_referable"]
    ].max()
    assert_figures(overall["figures"]["patients"], sklearn_figures(worse_eye))
    labels = pd.concat(pd.read_csv(folder / "labels.csv") for folder in study[1]).set_index("image")
    cameras = predictions.path.map(lambda path: labels.camera[Path(path).stem])
    assert len(overall["groups"]) > 1
    for camera, group in overall["groups"].items():
        assert_figures(group, sklearn_figures(predictions[cameras == camera]))
    assert list(table.columns[:3]) == ["scheme", "site", "n"]


def test_a_picture_at_two_sites_is_reported_and_never_on_both_sides(study):
    out, _, _ = study
    about = read_study(out)
    assert about["duplicates"] == 1
    assert any("1 picture is in the data of more than one" in w for w in about["warnings"])
    assert "77_left.png (hill)" in (out / "findings.csv").read_text()
    for split in of_runs(out, "folds", "split.csv"):
        assert split.groupby(["site", "patient"]).split.nunique().max() == 1
        assert split[split.patient.isin(["100", "77"])].split.nunique() == 1
    without_city, without_coast, without_hill = of_runs(out, "left-out", "split.csv")
    assert set(without_hill[without_hill.split == "test"].site) == {"hill"}
    assert "100" not in set(without_hill.patient)
    assert "77" not in set(without_city.patient)
    assert len(without_coast) == 101


def test_training_reports_that_picture_too(study):
    sites = folder_sites(compose({"data": study[1], "task": "dr"}))
    assert "in the data of more than one site (city and hill)" in sites["coast"].notes[-1]


def test_the_command_takes_up_its_finished_runs_and_refuses_other_settings(study, tiny, cli):
    out, folders, table = study
    command = ["study", "validation", *folders, "--out", out, "--folds", 3, *as_flags(QUICK | tiny)]
    status, output, errors = cli(*command)
    assert (status, "Training" in errors) == (0, False), errors
    assert f"{table.auc.iloc[-1]:.3f}" in output
    assert "each class needs" not in errors
    status, _, errors = cli(*command, "--no-balance")
    assert (status, "--balance was True" in errors) == (2, True)


def test_masks_change_no_row(study, tiny, tmp_path):
    _, folders, table = study
    masked = api.study_validation(folders, tmp_path, folds=0, secure_sums=True, **QUICK, **tiny)
    assert read_metrics(tmp_path / "runs/without-hill-seed1")["privacy"]["level"] == "masked"
    for name in ("n", "auc", "sensitivity", "loss"):
        assert masked[name].tolist() == pytest.approx(table[name].tolist()[4:], abs=1e-6)


def test_one_folder_is_divided_by_its_site_column(hospitals, tiny, tmp_path):
    table = pd.read_csv(hospitals[0] / "labels.csv")
    table["site"] = ["=A/1"] * 25 + ["=A 1"] * 23
    table.to_csv(tmp_path / "labels.csv", index=False)
    options = QUICK | tiny | {"labels": tmp_path / "labels.csv", "partition": "site"}
    rows = api.study_validation(hospitals[0], tmp_path / "out", folds=0, **options)
    assert rows.n.tolist() == [23, 25, 48]
    assert rows.site.tolist() == ["=A 1", "=A/1", "all sites"]
    assert "left-out,'=A 1," in (tmp_path / "out/results.csv").read_text()
    # One patient has an eye at each site.
    assert [len(split) for split in of_runs(tmp_path / "out", "left-out", "split.csv")] == [47, 47]


@pytest.mark.parametrize(
    ("sites", "options", "message"),
    [
        ([0], {"folds": 1}, "give 2 or more"),
        ([0], {"folds": 25}, "only 24 patients"),
        ([0], {"folds": 0}, "nothing to do"),
        ([0], {"partition": "shards:2"}, "takes real sites"),
        ([0], {"split_by": "image"}, "--split-by does not apply"),
        ([0, 2], {}, "Without site 'city', fewer than two classes"),
    ],
)
def test_what_cannot_be_done_is_refused_before_any_run(
    fundus_sites, tmp_path, sites, options, message
):
    with pytest.raises(InputError, match=message):
        api.study_validation([fundus_sites[n] for n in sites], tmp_path, task="dr", **options)
    assert not list(tmp_path.iterdir())


@given(
    st.integers(2, 5),
    st.integers(0, 99),
    st.lists(st.tuples(*[st.integers(0, 59)] * 2), max_size=6),
)
def test_folds_test_everyone_once_and_keep_linked_patients_together(folds, seed, links):
    images = [
        Copy("ab"[n // 30], Entry(Picture(str(n), f"{n:064}"), n % 2, f"p{n % 50}", "train"))
        for n in range(60)
    ]
    sites = {s: Manifest(entries=[c.entry for c in images if c.site == s]) for s in "ab"}
    cohort = Cohort(sites, [[images[a], images[b]] for a, b in links], one_register=False)
    tested = []
    for cell in cohort.folds(folds, compose({"seed": seed})):
        splits = {int(e.picture.path): e.split for s in cell.sites.values() for e in s.entries}
        # The last ten patients of b have the ids of the first ten of a.
        assert all(splits[a] == splits[b] for a, b in [*links, *((n, n + 50) for n in range(10))])
        tested.append([n for n in splits if splits[n] == "test"])
    assert sorted(n for fold in tested for n in fold) == list(range(60))
    if not links:
        ill = [sum(n % 2 for n in fold) for fold in tested]
        assert max(ill) - min(ill) <= 3
