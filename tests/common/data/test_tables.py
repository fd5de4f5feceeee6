import csv
import io
import os
import unicodedata
import zipfile
from pathlib import Path

import openpyxl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from clinic_files import by_name, manifest_of, write, write_images
from fedretina.core.errors import DataError
from fedretina.data import tables

CLEAN = "image,level,patient,site\na,0,P1,Zürich\nsub/b c.png,2,P1,Oslo\nmüller,4,P2,Oslo\n"


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    root = tmp_path_factory.mktemp("tables") / "images"
    write_images(root, "a.png", "sub/b c.png", unicodedata.normalize("NFD", "müller.JPG"))
    return root


def read(images, content, name="table.csv", **reading):
    return manifest_of(images, "dr", labels=write(images.parent / name, content), **reading)


def facts(manifest):
    entries = [(e.picture, e.label, e.patient, e.column("site")) for e in manifest.entries]
    return entries, manifest.notes


def workbook(*tables):
    book, buffer = openpyxl.Workbook(), io.BytesIO()
    for rows in tables:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(buffer)
    return buffer.getvalue()


def open_document(rows):
    def cell(value):
        kind = '"string"' if isinstance(value, str) else f'"float" office:value="{value}"'
        text = f"<text:p>{value}</text:p>"
        return f"<table:table-cell office:value-type={kind}>{text}</table:table-cell>"

    body = "".join(f"<table:table-row>{''.join(map(cell, row))}</table:table-row>" for row in rows)
    # LibreOffice writes a formatted column down to the sheet's last row.
    body += '<table:table-row table:number-rows-repeated="1048000">'
    body += '<table:table-cell table:number-columns-repeated="1024"/></table:table-row>'
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as packed:
        packed.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        packed.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        packed.writestr("content.xml", f'<table:table table:name="A">{body}</table:table>')
    return buffer.getvalue()


# CELLS below a title, on the second sheet, as xlwt writes them.
XLS = Path(__file__).with_name("labels.xls").read_bytes()
CELLS = [[int(c) if c.isdigit() else c for c in line.split(",")] for line in CLEAN.splitlines()]


def test_the_clean_table_gives_its_labels_patients_and_columns(images):
    entries, notes = facts(read(images, CLEAN))
    assert [entry[1:] for entry in entries] == [
        (0, "P1", "Zürich"),
        (1, "P1", "Oslo"),
        (1, "P2", "Oslo"),
    ]
    assert notes == ()


FORMS = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces around cells": CLEAN.replace(",", " , "),
    "BOM": CLEAN.encode("utf-8-sig"),
    "Windows-1252": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "UTF-16": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "title": "Grading, spring; final\n\n" + CLEAN,
    "padded title": "Grading;;;\n;;;\n" + CLEAN.replace(",", ";"),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "blank rows": CLEAN.replace("\n", "\n\n,,,\n"),
    "2.0": CLEAN.replace(",2,", ",2.0,"),
    "2,0": CLEAN.replace(",", ";").replace(";2;", ";2,0;"),
    "quoted 2,0": CLEAN.replace(",2,", ',"2,0",'),
    "exponents": CLEAN.replace(",0,", ",0E+00,").replace(",2,", ",2.00e+00,"),
    "exponent after a comma": CLEAN.replace(",", ";").replace(";4;", ";4,00E+00;"),
    "sign and point": CLEAN.replace(",2,", ",+2,").replace(",4,", ",4.,"),
    "grade names": CLEAN.replace(",2,", ",moderate,").replace(",0,", ",No_DR,"),
    "letter case": CLEAN.replace("image,level", "IMAGE,Level").replace("b c.png", "B C.PNG"),
    "patient's case": CLEAN.replace("2,P1", "2,p1"),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "backslashes": CLEAN.replace("sub/", "sub\\"),
    "another computer's path": CLEAN.replace("sub/", "D:\\export\\sub\\"),
    "another extension": CLEAN.replace("b c.png", "b c.tif"),
    "invisible characters": CLEAN.replace("b c", "b\u00a0c").replace("2,P1", "2,P1\u200b"),
    "two files joined": CLEAN + "\ufeff" + CLEAN,
    "index column": "\n".join(f"{n or ''},{line}" for n, line in enumerate(CLEAN.splitlines())),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_table_as_people_save_it_is_the_same(images, form):
    assert facts(read(images, FORMS[form])) == facts(read(images, CLEAN))


@pytest.mark.parametrize("tables", [[CELLS], [[["Notes"]], [["Grading"], [], *CELLS]]])
def test_a_workbook_is_the_same(images, tables):
    assert facts(read(images, workbook(*tables), "t.xlsx")) == facts(read(images, CLEAN))


@pytest.mark.parametrize("name", ["labels.xls", "Labels.ODS"])
def test_other_workbooks_are_the_same_and_are_found(tmp_path, name):
    write_images(tmp_path / "images", "a.png", "sub/b c.png", "müller.png")
    clean = facts(read(tmp_path / "images", CLEAN))
    content = XLS if "xls" in name else open_document(CELLS)
    write(tmp_path / "images" / name, content)
    assert facts(manifest_of(tmp_path / "images", "dr")) == clean
    for damaged in (content[:600], b"<html>"):
        with pytest.raises(DataError, match=f"{name} is damaged.*Save it as CSV"):
            read(tmp_path / "images", damaged, name)


def test_a_table_in_several_formats_labels_each_image_once(tmp_path):
    write_images(tmp_path, "a.png", "sub/b c.png", "müller.png")
    write(tmp_path / "labels.csv", CLEAN)
    alone = manifest_of(tmp_path, "dr")
    write(tmp_path / "labels.xlsx", workbook(CELLS))
    write(tmp_path / "labels.ods", open_document([CELLS[0], ["a", 3]]))
    assert manifest_of(tmp_path, "dr") == alone


@pytest.mark.parametrize("name", ["t.csv", "t.xlsx", "t.ods"])
def test_ids_stay_text(tmp_path, name):
    ids = ["007", "7", "1e5", "100000", "NA", "1.10", "1.1", "TRUE"]
    write_images(tmp_path / "images", *(f"{each}.png" for each in ids))
    rows = [["image", "level", "patient"], *([each, "1", each] for each in ids)]
    books = {"t.xlsx": workbook(rows), "t.ods": open_document(rows)}
    content = books.get(name, "\n".join(map(",".join, rows)))
    manifest = read(tmp_path / "images", content, name)
    assert by_name(manifest, "patient") == {f"{each}.png": each for each in ids}


def test_ids_that_pandas_wrote_as_decimals_are_the_same_ids(tmp_path):
    write_images(tmp_path, "train/1.png", "train/3.png", "test/2.png")
    write(tmp_path / "train.csv", "image,level,patient\n1,0,17\n3,3,1.7")
    write(tmp_path / "test.csv", "image,level,patient\n2.0,3.0,17.0")
    manifest = manifest_of(tmp_path, "dr")
    patients = by_name(manifest, "patient")
    assert patients["1.png"] == patients["2.png"] != patients["3.png"]
    assert manifest.notes[0].startswith("1 test patient also has training images")


def test_a_patient_id_that_a_spreadsheet_rounded_is_named(images):
    manifest = read(images, CLEAN.replace("P1", "1.23457E+13"))
    assert manifest.notes[0].startswith("2 rows have a patient id that a spreadsheet rounded")
    assert "'1.23457E+13' (table.csv, row 2)" in manifest.details[0]


PUBLISHED = {
    "EyePACS": "image,level\nx,1\ny,2\n",
    "APTOS": "id_code,diagnosis\nx,1\ny,2\n",
    "IDRiD": "Image name,Retinopathy grade,Risk of macular edema ,,,\r\nx,1,2,,,\r\ny,2,0,,,\r\n",
    "Messidor-2": "image_id,adjudicated_dr_grade,adjudicated_dme,adjudicated_gradable\n"
    "x.png,1,1,1\nz.jpg,,,0\ny.png,2,0,1\n",
    "DDR": "z.jpg 5\nx.png 1\ny.png 2\n",
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_published_tables_are_read_as_they_are(tmp_path, name):
    ungraded = ["z.jpg"] * ("z.jpg" in PUBLISHED[name])
    write_images(tmp_path / "images", "x.png", "y.png", *ungraded)
    manifest = read(tmp_path / "images", PUBLISHED[name])
    assert by_name(manifest) == {"x.png": 0, "y.png": 1}
    assert any(note.startswith("1 image is ungraded") for note in manifest.notes) == bool(ungraded)


@pytest.mark.parametrize(
    ("header", "choice"),
    [
        ("photo,score,who,site", {"image_column": "Photo", "label_column": "score"}),
        ("image,grade,who,level", {"label_column": "grade"}),
        ("image,level,patient,subject", {}),
    ],
)
def test_unclear_columns_are_listed_and_can_be_chosen(images, header, choice):
    content = CLEAN.replace("image,level,patient,site", header)
    with pytest.raises(DataError, match="--image-column, --label-column and --patient-column") as e:
        read(images, content)
    assert all(repr(name) in str(e.value) for name in header.split(","))
    manifest = read(images, content, patient_column=header.split(",")[2], **choice)
    assert [(e.label, e.patient) for e in manifest.entries] == [(0, "P1"), (1, "P1"), (1, "P2")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace(",4,", ",7,"), "row 4: '7' is not one of"),
        (CLEAN.replace(",4,", ",5,"), "row 4: '5'"),
        (CLEAN.replace(",4,", ",-1,"), "row 4: '-1'"),
        (CLEAN.replace(",4,", ",1.5,"), "row 4: '1.5'"),
        (CLEAN.replace(",4,", ",4E-01,"), "row 4: '4E-01'"),
        (CLEAN.replace(",4,", ",4E+01,"), r"row 4: '4E\+01'"),
        ("Title\n\n" + CLEAN.replace(",4,", ",7,"), "row 6: '7'"),
        (CLEAN + "a.png,1,P1,Oslo", "row 5: a.png has the label '1', and '0' in .*row 2"),
        (CLEAN + "a.png,0,P9,Oslo", "row 5: a.png has the patient"),
        ("image,level,split\na,0,train\na,0,test", "row 3: a.png has the split"),
        (CLEAN.replace(",2,", ",2,0,"), "row 3 has more cells"),
        (CLEAN.replace("Zürich", '"Zürich'), "line 2: a quote is never closed"),
        ("image,level\nq,1\nr,2", r"No row.*'q', 'r'.*a\.png"),
        ("image\na\n", "only one column"),
        ("\n,,\n", "empty"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1\0\0\0\0\x81", "Save it as CSV"),
    ],
)
def test_a_wrong_table_is_refused_with_its_row(images, content, message):
    with pytest.raises(DataError, match=message):
        read(images, content)


def test_a_name_that_fits_two_files_is_refused(tmp_path):
    write_images(tmp_path / "images", "x/a.png", "y/a.png", "b.png", "b.jpg")
    for name in ("a", "b"):
        with pytest.raises(DataError, match=f"row 2: '{name}' fits 2 files"):
            read(tmp_path / "images", f"image,level\n{name},1")
    manifest = read(tmp_path / "images", "image,level\ny/a,1\nb.jpg,2\nz/a,3")
    paths = [os.path.relpath(e.picture.path, tmp_path / "images") for e in manifest.entries]
    assert paths == ["y/a.png", "b.jpg"]


def test_rows_and_images_that_lack_each_other_are_counted(images):
    manifest = read(images, CLEAN.replace("müller", "gone").replace("0,P1", "0,P0") + "lost,1")
    assert [note[:15] for note in manifest.notes] == ["2 rows of the l", "1 image is in n"]
    assert "'gone' (table.csv, row 4), 'lost'" in manifest.details[0]
    assert "ller.JPG" in manifest.details[1]


def test_a_split_column_is_followed_and_an_unknown_split_is_named(images):
    manifest = read(images, "image,level,Split\na,0,Test\nb c,1,training\nmüller,2,holdout")
    assert sorted(by_name(manifest, "split").items())[:2] == [
        ("a.png", "test"),
        ("b c.png", "train"),
    ]
    assert "'holdout'" in manifest.details[0]


def test_labels_on_two_sheets_and_a_damaged_workbook_are_refused(images):
    with pytest.raises(DataError, match="2 sheets"):
        read(images, workbook(CELLS, CELLS), "t.xlsx")
    with pytest.raises(DataError, match="damaged"):
        read(images, workbook(CELLS)[:-50], "t.xlsx")


def test_a_table_over_200_mb_is_refused(images):
    path = write(images.parent / "large.csv", CLEAN)
    os.truncate(path, 200 * 10**6 + 1)
    with pytest.raises(DataError, match="200 MB"):
        manifest_of(images, "dr", labels=path)


def test_a_workbook_counts_as_unpacked(images, monkeypatch):
    monkeypatch.setattr(tables, "LARGEST_TABLE_MB", 1)
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet1.xml", bytes(10**6 + 1))
    with pytest.raises(DataError, match="1 MB"):
        read(images, packed.getvalue(), "t.xlsx")


@settings(max_examples=150)
@example(sites=["", "0€", "€a€"], separator=",", encoding="utf-8", quoting=csv.QUOTE_MINIMAL)
@example(sites=["|", "|\n|", "|\n|"], separator=",", encoding="utf-8", quoting=csv.QUOTE_MINIMAL)
@given(
    st.lists(st.text("aZ09 ,;\"'|\t\néß€=", max_size=8).map(str.strip), min_size=3, max_size=3),
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_whatever_a_spreadsheet_writes_comes_back(images, sites, separator, encoding, quoting):
    text = io.StringIO()
    rows = [[*row[:3], site] for row, site in zip(CELLS[1:], sites, strict=True)]
    csv.writer(text, delimiter=separator, quoting=quoting).writerows([CELLS[0], *rows])
    manifest = read(images, text.getvalue().encode(encoding))
    got = [(entry.given_label, entry.column("site") or "") for entry in manifest.entries]
    assert got == list(zip("024", sites, strict=True))


@settings(max_examples=400)
@given(
    st.sampled_from([CLEAN.encode(), CLEAN.encode("utf-16"), b"a.png 0\nm\xfcller 5\n", b""]),
    st.integers(0, 90),
    st.integers(0, 30),
    st.binary(max_size=4) | st.text(',;"\n\r\t 0²٣', max_size=5).map(str.encode),
)
def test_a_damaged_table_is_read_or_refused_by_name(images, content, position, deleted, inserted):
    try:
        manifest = read(images, content[:position] + inserted + content[position + deleted :])
    except DataError as error:
        message = str(error)
    else:
        assert len(manifest.entries) == 3 or any("left out" in note for note in manifest.notes)
        return
    assert "table.csv" in message or "is ungraded" in message
