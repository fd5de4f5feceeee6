import pytest
from hypothesis import given
from hypothesis import strategies as st

from clinic_files import manifest_of, write, write_images
from fedretina.core.errors import DataError

EXPECTED = {"a": ("0", "7", "left"), "b": ("3", "7", "right"), "c": ("2", "8", "right")}
GRADES = ["No_DR", "Mild", "Moderate", "Severe", "Proliferate_DR"]


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    root = tmp_path_factory.mktemp("columns") / "images"
    write_images(root, "a.png", "b.png", "c.png")
    return root


def read(images, content, task="dr", **reading):
    return manifest_of(images, task, labels=write(images.parent / "t.csv", content), **reading)


def facts(images, content, **reading):
    entries = read(images, content, **reading).entries
    return {e.picture.path[-5]: (e.given_label, e.patient, e.eye) for e in entries}


def labels(images, content, **reading):
    return {name: row[0] for name, row in facts(images, content, **reading).items()}


@pytest.mark.parametrize(
    ("header", "choice"),
    [
        ("ID,Left-Fundus,Right-Fundus,Left-Grade,Right-Grade", {}),
        ("patient,image_OS,image_OD,DR grade (OS),DR grade (OD)", {}),
        ("Subject,LeftImage,RightImage,LEGrade,REGrade", {}),
        ("id,file L,file R,left eye DR,right eye DR", {}),
        ("id,left photo,right photo,Left-Score,Right-Score", {"label_column": "score"}),
        (
            "id,Foto 1,Foto 2,Grad 1,Grad 2",
            {"image_column": "Foto 1, Foto 2", "label_column": "Grad 1,Grad 2"},
        ),
        ("id,L,R,x OS,x OD", {"image_column": "R,L", "label_column": "x OD,x OS"}),
    ],
)
def test_a_row_with_both_eyes_gives_two_images_of_one_patient(images, header, choice):
    rows = [header.split(","), ["7", "a", "b.png", "0", "3"], ["8", "", "c", "", "2"]]
    for order in ((0, 1, 2, 3, 4), (4, 1, 0, 3, 2)):
        content = "Title\n" + "\n".join(";".join(row[at] for at in order) for row in rows)
        assert facts(images, content, **choice) == EXPECTED
        assert read(images, content, **choice).notes == ()


def test_without_an_id_the_row_keeps_its_eyes_together(images):
    found = facts(images, "left image,right image,left grade,right grade\na,b,0,3\n,c,,2")
    assert found["a"][1] == found["b"][1] != found["c"][1]


def test_one_eye_can_still_be_chosen_and_each_eyes_grade_goes_before_the_patients(images):
    content = "Left-Fundus,Right-Fundus,Left-Grade,Right-Grade\na,b,0,3"
    assert labels(images, content, image_column="Right-Fundus") == {"b": "3"}
    assert labels(images, content, image_column="left fundus", label_column="Left-Grade") == {
        "a": "0"
    }
    assert labels(images, content.replace("\n", ",grade\n") + ",3") == {"a": "0", "b": "3"}


def test_one_label_serves_both_eyes_only_on_request(images):
    content = "id,left image,right image,grade,left score\n7,a,b,3,0\n8,c,,0,0"
    for choice in ({}, {"label_column": "left score"}):
        with pytest.raises(DataError, match=r"for each eye.*--label-column"):
            read(images, content, **choice)
    assert labels(images, content, label_column="grade") == {"a": "3", "b": "3", "c": "0"}
    assert read(images, content, label_column="grade").notes == ()


@pytest.mark.parametrize(
    "content",
    [
        "patient_id,image_id,left_eye_DR_Level,right_eye_DR_Level\n7,a,0,\n7,b,,3\n8,c,,2",
        "patient,image,grade OD,grade OS\n7,a,NA,0\n7,b,3,-\n8,c,2,NA",
        "patient,image,eye,grade OD,grade OS\n7,a,L,3,0\n7,b,R,3,0\n8,c,OD,2,4",
        "patient,image,grade OD,grade OS\n7,OS/a,3,0\n7,D:\\OD\\b,3,0\n8,right/c,2,4",
    ],
)
def test_a_grade_column_for_each_eye_gives_the_images_own(images, content):
    assert facts(images, content) == EXPECTED


@pytest.mark.parametrize("header", ["image,Mild,Severe", "image,left grade,right grade"])
def test_a_row_of_totals_is_only_a_row_without_an_image(images, header):
    manifest = read(images, f"{header}\na,1,\nb,,1\nc,1,\nTotal,2,1")
    assert len(manifest.entries) == 3
    assert manifest.notes[0].startswith("1 row of the label table names no image")


def test_an_eye_without_a_grade_never_takes_the_other_eyes(tmp_path):
    write_images(tmp_path / "images", "7_left.png", "7_right.png")
    manifest = read(tmp_path / "images", "image,left grade,right grade\n7_left,,3\n7_right,,3")
    assert [entry.eye for entry in manifest.entries] == ["right"]
    assert manifest.notes[0].startswith("1 image is ungraded")


@given(
    st.permutations(GRADES),
    st.lists(st.sampled_from(GRADES), min_size=3, max_size=3),
    st.sampled_from([("0", "1"), ("0.0", "1.0"), ("FALSE", "TRUE"), ("", "x"), ("No", "Yes")]),
)
def test_a_column_for_each_class_gives_the_marked_one(images, order, grades, marks):
    rows = [["filename", *order, "gradable"]]
    for name, grade in zip("abc", grades, strict=True):
        rows.append([name, *(marks[column == grade] for column in order), marks[1]])
    entries = read(images, "\n".join(map(", ".join, rows))).entries
    found = {e.picture.path[-5]: (e.given_label, e.label) for e in entries}
    assert [found[name] for name in "abc"] == [(g, GRADES.index(g) >= 2) for g in grades]


def test_roboflows_table_is_found_unless_there_are_class_folders(tmp_path):
    for root, folder in ((tmp_path / "flat", ""), (tmp_path / "sorted", "CNV/")):
        write_images(root, f"{folder}a.png")
        write(root / "_classes.csv", "filename, CNV, DME\na.png, 0, 1")
        assert [entry.label for entry in manifest_of(root).entries] == [0 if folder else 1]


def test_class_columns_may_be_numbers_or_be_listed_and_unmarked_rows_are_counted(images):
    assert labels(images, "image,0,1,2\na,1,0,0\nb,0,1,0") == {"a": "0", "b": "1"}
    content = "image,wet,dry,fine\na,1,0,0\nb,0,0,1"
    choice = {"label_column": "wet,dry,fine", "label_map": "wet=CNV,fine=NORMAL"}
    assert labels(images, content, task="oct", **choice) == {"a": "wet", "b": "fine"}
    manifest = read(images, "image,CNV,DME,Unlabeled\na,0,1,0\nb,0,0,1\nc,0,0,0", "oct")
    assert [entry.label for entry in manifest.entries] == [1]
    assert manifest.notes[0].startswith("2 images are ungraded")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("image,left grade,right grade\na,0,\nb,0,3", "row 3 has a label for each eye"),
        ("left image,right image,left grade,right grade\na,a,0,3", "a.png has the label '3'"),
        ("left image,right image,left grade,right grade\na,b,0,7", "row 2: '7' is not"),
        ("image,L grade,R grade,L level,R level\na,0,,0,", "no column.*label.*LEFT,RIGHT"),
        ("image,Mild,Severe\na,1,0\nb,1,1", "row 3 marks 'Mild' and 'Severe'"),
        ("image,Mild,Severe\na,0.9,0.1", "row 2.*'Mild' holds '0.9'"),
        ("image,Mild,Severe,Laser\na,1,0,0\nb,0,0,1", "row 3: 'Laser' is not one of"),
        ("left image,right image,Mild,Severe\na,b,1,0", "for each eye.*--label-column"),
    ],
)
def test_what_stays_unclear_is_refused(images, content, message):
    with pytest.raises(DataError, match=message):
        read(images, content)


@pytest.mark.parametrize(
    ("classes", "task", "meant"),
    [("Mild,No_DR", "oct", "dr"), ("0,1,2", "oct", "dr"), ("CNV,Normal", "dr", "oct")],
)
def test_class_columns_of_another_task_name_that_task(images, classes, task, meant):
    with pytest.raises(DataError, match=f"of the task {task}.*--task {meant}"):
        read(images, f"image,{classes}\na,1,0", task)
