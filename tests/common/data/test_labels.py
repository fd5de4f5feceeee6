import json
import re
import shlex

import pytest

from clinic_files import by_name, manifest_of, write, write_images
from fedretina.core.errors import DataError


def table(root, labels, column="label"):
    write_images(root, *(f"{number}.png" for number in range(len(labels))))
    rows = (f"{number}\t{label}" for number, label in enumerate(labels))
    write(root / "labels.csv", "\n".join([f"image\t{column}"] * bool(column) + list(rows)))
    return root


def folders(root, labels):
    write_images(root, *(f"{label}/{number}.png" for number, label in enumerate(labels)))
    return root


def refusal(root, task="oct", **reading):
    with pytest.raises(DataError) as raised:
        manifest_of(root, task, **reading)
    return str(raised.value)


@pytest.mark.parametrize("form", [table, folders])
def test_all_unknown_labels_are_named_at_once_without_a_guess(tmp_path, form):
    message = refusal(form(tmp_path, ["wet", "oedema", "DRUSEN", "it's fine", "WET"]))
    assert "CNV, DME, DRUSEN, NORMAL of the task oct" in message
    assert not re.search("=(CNV|DME|DRUSEN|NORMAL)|--task", message)
    (offered,) = shlex.split(re.search("--label-map (.*) with a class", message)[1])
    assert sorted(offered.lower().split(",")) == ["it's fine=class", "oedema=class", "wet=class"]
    renamed = manifest_of(tmp_path, label_map=offered.replace("CLASS", "CNV"))
    assert sorted(by_name(renamed).values()) == [0, 0, 0, 0, 2]


def test_unknown_labels_of_the_test_set_and_of_other_folders_are_named_too(cli, tmp_path):
    east, west = folders(tmp_path / "east", ["wet", "DME"]), table(tmp_path / "west", ["dry"])
    assert re.search("'dry'.*'wet'", refusal(east, test=west))
    status, _, errors = cli("train", east, west, "--out", tmp_path / "run")
    assert (status, "'wet'" in errors, "'dry'" in errors) == (2, True, True)


def test_a_column_of_free_text_gives_a_message_of_bounded_length(tmp_path):
    message = refusal(table(tmp_path, [f"seen, day {number}" for number in range(30)]))
    assert ("'seen, day 19'" in message, "'seen, day 20'" in message) == (True, False)
    assert "and 10 more" in message
    assert 'label-map = { "LABEL" = "CLASS" }' in message


@pytest.mark.parametrize("form", [table, folders])
@pytest.mark.parametrize(
    ("labels", "task", "meant"),
    [("012345", "oct", "dr"), (["No_DR", "Mild"], "oct", "dr"), (["CNV", "DME"], "dr", "oct")],
)
def test_the_wrong_task_is_named_with_the_one_that_fits(tmp_path, form, labels, task, meant):
    assert re.search(f"of the task {task}.*--task {meant}", refusal(form(tmp_path, labels), task))


@pytest.mark.parametrize(
    ("form", "labels"),
    [
        (table, "0101"),
        (table, ["0.0", "1.0", "NA"]),
        (table, "11"),
        (folders, "0101"),
        (lambda root, labels: table(root, labels, "diagnosis"), "01"),
        (lambda root, labels: table(root, labels, None), "01"),
    ],
)
def test_0_and_1_alone_need_to_be_told_apart_from_grades(tmp_path, form, labels):
    message = refusal(form(tmp_path, labels), "dr")
    as_yes, as_grade = re.findall(r"--label-map (\S+)\.", message)
    answers = {f"{n}.png": int(float(label)) for n, label in enumerate(labels) if label != "NA"}
    assert by_name(manifest_of(tmp_path, "dr", label_map=as_yes)) == answers
    assert by_name(manifest_of(tmp_path, "dr", label_map=as_grade)) == dict.fromkeys(answers, 0)


@pytest.mark.parametrize("labels", ["00", "012", ["0", "1", "Severe"], ["No_DR", "Mild"]])
def test_other_grades_leave_no_doubt(tmp_path, labels):
    assert by_name(manifest_of(table(tmp_path, labels), "dr"))["1.png"] == 0


@pytest.mark.parametrize(
    ("labels", "reading", "why"),
    [
        ("01", {}, "non-referable, because 2 different labels.*--label-map 1=referable"),
        ("234", {}, "are referable, because 3 different labels stand for that class.$"),
        ("03", {"label_map": "3="}, "non-referable, because --label-map leaves out 1 label"),
        ("03", {"skip_unreadable": True}, "because no image of another class can be used"),
    ],
)
def test_a_data_set_that_ends_up_with_one_class_says_why(tmp_path, labels, reading, why):
    table(tmp_path, labels, "DR level")
    if "skip_unreadable" in reading:
        write(tmp_path / "1.png", b"")
    assert any(re.search(why, note) for note in manifest_of(tmp_path, "dr", **reading).notes)


def test_inspect_names_a_lone_class(cli, tmp_path):
    _, output, _ = cli("inspect", folders(tmp_path, ["dme"]), "--json")
    assert "The only class is DME, from the label 'dme'." in " ".join(
        json.loads(output)["warnings"]
    )


@pytest.mark.parametrize(
    ("names", "why"),
    [
        (["Mild", "No_DR"], "all are non-referable. Their labels are: 'Mild', 'No_DR'."),
        (["train/0", "test/3"], "Every image of referable is a test or validation image."),
        (["test/0", "test/3"], "there are no training images"),
    ],
)
def test_training_on_one_class_stops_before_it_needs_the_backbone(cli, tmp_path, names, why):
    options = ["--val-fraction", 0, "--test-fraction", 0, "--weights", tmp_path / "absent.pth"]
    data = folders(tmp_path / "data", names)
    status, _, errors = cli("train", data, "--task", "dr", *options, "--out", tmp_path / "run")
    assert status == 2
    assert why in " ".join(errors.split())
