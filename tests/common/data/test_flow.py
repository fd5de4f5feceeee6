import numpy as np

from clinic_files import picture, write, write_dicom, write_images
from fedretina.core.records import total
from fedretina.data.dataset import read_manifest, read_test_images
from fedretina.data.flow import Flow
from fedretina.settings.reading import Reading
from fedretina.settings.recipe import Labelling, Splitting
from fedretina.settings.run import Settings
from fedretina_client.prepared import without_rare_classes
from fedretina_simulation.sites import dealt, pooled


def steps(manifest):
    table = Flow.of(manifest).table()
    excluded = {row["reason"]: row["n"] for row in table["exclusions"]}
    return table["files"], table["extra_frames"], excluded, sum(table["images"].values())


def test_every_file_is_analysed_or_has_its_reason(tmp_path):
    labels = {"a": 0, "b": 0, "c": 3, "d": 0, "e": "ungradable", "f": "", "g": 9, "broken": 0}
    write_images(tmp_path, *(f"{name}.png" for name in "abcdefgh"))
    write(tmp_path / "broken.png", "no picture")
    write(tmp_path / "vendor.e2e", "no picture")
    rows = [
        f"{name},{label},{'test' if name == 'd' else 'train'}" for name, label in labels.items()
    ]
    write(tmp_path / "labels.csv", "\n".join(["image,level,split", *rows, "absent,0,train"]))
    reading = Reading(skip_unreadable=True, label_map={"9": ""})
    unlabelled = {"no-label": 1, "ungraded": 2, "label-map": 1}

    manifest = read_manifest(tmp_path, reading, Splitting(task="dr", val_fraction=0))
    assert steps(manifest) == (10, 0, unlabelled | {"unreadable": 2}, 4)
    fitted = without_rare_classes(manifest, "ab", 2)
    assert steps(fitted) == (10, 0, unlabelled | {"unreadable": 2, "rare-class": 1}, 3)
    tested = read_test_images(tmp_path, reading, Labelling(task="dr"))
    assert steps(tested) == (10, 0, unlabelled | {"not-test": 4, "unreadable": 1}, 1)


def test_a_volume_counts_its_frames(tmp_path):
    write_images(tmp_path, "NORMAL/a.png", "DRUSEN/b.png")
    (tmp_path / "CNV").mkdir()
    write_dicom(tmp_path / "CNV/c.dcm", np.stack([picture(n) for n in range(5)]))
    reading = Reading(frames="central:3", label_map={"DRUSEN": ""})
    manifest = read_manifest(tmp_path, reading, Splitting())
    assert steps(manifest) == (3, 4, {"label-map": 1, "other-frames": 2}, 4)


def test_a_patient_counts_once_in_a_dealt_folder_and_once_for_each_pooled_one(tmp_path):
    write_images(tmp_path, *(f"CNV/CNV-{n // 4}-{n}.png" for n in range(80)))
    whole = read_manifest(tmp_path, Reading(), Splitting())
    table = Flow.of(whole).table()
    assert sum(table["patients"].values()) == 20
    assert total(map(Flow.of, dealt(whole, Settings(clients=5)).values())).table() == table
    both = Flow.of(pooled({"east": whole, "west": whole})).table()
    assert (both["files"], sum(both["patients"].values())) == (160, 40)
