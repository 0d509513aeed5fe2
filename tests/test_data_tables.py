"""Label tables as people write them. Each refusal is tested by following its advice."""

import csv
import json
import shutil

import numpy as np
import pytest
from data_helpers import (
    advice,
    folders,
    lines,
    put,
    read,
    refusal,
    rows_of,
    same_scenes_in_every_test,  # noqa: F401
    scene,
    splits_of_each,
    used,
)
from hypothesis import given, strategies

from nas.data.settings import DataSettings
from nas.data.tables import read_table

COUNT = 24
LABELS = {f"img/s{n}.png": ("oak", "pine")[n % 2] for n in range(COUNT)}


@pytest.fixture
def root(tmp_path):
    for name in LABELS:
        put(tmp_path / "set" / name)
    return tmp_path / "set"


def write(root, header, row, name="labels.csv", numbers=range(COUNT)):
    """`row` is a format for each picture's number, path, label and so on, or a function."""
    rows = [
        row(n) if callable(row) else row.format(n=n, p=f"img/s{n}.png", c=("oak", "pine")[n % 2])
        for n in numbers
    ]
    return lines(root / name, *([header] if header else []), *rows)


@pytest.mark.parametrize(
    ("header", "row", "name"),
    [
        ("", "{p} {c}", "list.txt"),
        ("", "{c}    {p}  ", "list.txt"),
        ("My trees", "{p}\t{c}", "list.tsv"),
        ("", "s{n},{c}", "a.csv"),
        ("path label", "{p} {c}", "a.txt"),
        ("image_id;label", "s{n};{c}", "a.csv"),
        ("id,Class", "S{n}.PNG,{c}", "a.csv"),
        (",name,where,target", "{n},tree {n},img/s{n},{c}", "a.csv"),
        ("file,label", r"C:\Users\me\set\img\s{n}.png,{c}", "a.csv"),
        ("Images, by me\n\nfile,label,note", '{p},{c},"two,\nlines"', "a.csv"),
        ("file,pine,oak", lambda n: f"img/s{n}.png,{n % 2},{1 - n % 2}.0", "a.csv"),
        ("", '{{"file_name": "{p}", "label": ["{c}"]}}', "metadata.jsonl"),
        ("", '{{"file_name": "s{n}.png", "label": "{c}"}}', "img/metadata.jsonl"),
        ("file,label", "{p},{c}", "annotations/all.csv"),
    ],
)
def test_ordinary_tables_are_read_alike(root, header, row, name):
    table = write(root, header, row, name)
    archive = shutil.make_archive(root.with_name("packed"), "zip", root.parent, "set")
    expected = {path.partition("/")[2]: label for path, label in LABELS.items()}
    datasets = [read(source) for source in (table, root, archive)]
    for dataset in datasets:
        assert {name.rpartition("/")[2]: own for name, own in used(dataset).items()} == expected
    assert len({dataset.fingerprint for dataset in datasets}) == 1


def test_json_may_map_paths_to_labels(root):
    assert used(read(lines(root / "a.json", json.dumps(LABELS, indent=1)))) == LABELS


_CELLS = strategies.text("aB é,;|'\"0.", min_size=1, max_size=8).map(str.strip).filter(bool)


@given(
    strategies.lists(strategies.tuples(_CELLS, _CELLS), min_size=3, max_size=8),
    strategies.sampled_from(",;\t|"),
    strategies.sampled_from([[], [["Trees"], []]]),
    strategies.sampled_from([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
)
def test_what_the_csv_module_writes_is_read_back(tmp_path_factory, cells, separator, top, quoting):
    path = tmp_path_factory.getbasetemp() / "written"
    rows = [(f"{name}.jpg", label) for name, label in cells]
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter=separator, quoting=quoting)
        writer.writerows([*top, ("File", "Label"), *rows])
    settings = DataSettings("folder", "x", "auto", False, 0, 0, "")
    table = read_table(path.read_bytes(), "a.csv", settings, lambda _: False)
    assert list(zip(table.columns["File"], table.columns["Label"], strict=True)) == rows


@pytest.mark.parametrize("row", ["{p} {c}", "{p}"])
def test_one_list_for_each_split(tmp_path, row):
    root, parts = (
        tmp_path / "set",
        {"train": range(12), "val": range(12, 18), "test": range(18, 24)},
    )
    for split, numbers in parts.items():
        names = [f"{'ab'[n % 2]}/{n}.png" for n in numbers]
        lines(root / f"{split}_list.txt", *(row.format(p=name, c=name[0]) for name in names))
        for name in names:
            put(root / name)
    expected = {f"{'ab'[n % 2]}/{n}.png": split for split, own in parts.items() for n in own}
    for source in (root, root / "train_list.txt"):
        assert used(read(source), "split") == expected
        assert read(source).classes == ("a", "b")


def test_a_competitions_unlabelled_test_and_sample_answers_are_not_used(tmp_path):
    root = tmp_path / "set"
    for n in range(12):
        put(root / f"train_images/{n}.png")
        put(root / f"test_images/{n}.png")
    lines(root / "train.csv", "id,label", *(f"{n},{n % 2}" for n in range(12)))
    lines(root / "test.csv", "id", *range(12))
    lines(root / "sample_submission.csv", "id,label", *(f"{n},0" for n in range(12)))
    for source in (root, root / "train.csv"):
        assert used(read(source)) == {f"train_images/{n}.png": str(n % 2) for n in range(12)}


def test_the_other_splits_table_is_found_where_a_name_has_train_in_it_twice(tmp_path):
    folders(tmp_path, "a", "b")
    for split, numbers in (("train", range(6)), ("test", (6, 7))):
        rows = (f"{name}/{n}.png,{name}" for name in "ab" for n in numbers)
        lines(tmp_path / f"strain_{split}.csv", "path,label", *rows)
    splits = used(read(tmp_path / "strain_train.csv"), "split")
    tested = {name for name, split in splits.items() if split == "test"}
    assert tested == {"a/6.png", "a/7.png", "b/6.png", "b/7.png"}


def test_columns_without_names_are_offered_by_number(root):
    table = write(root, "", lambda n: f"img/s{n}.png  {n % 3 / 2}  {'xy'[n % 2]}")
    options = advice(refusal(table, "data.image_column=0"))
    assert [read(table, o).classes for o in options] == [("0", "0.5", "1"), ("x", "y")]
    assert advice(refusal(table, "data.label_column=5"))[1:] == options
    assert read(table, options[0], advice(refusal(table, "data.image_column=1"))[0]).classes


def test_ids_that_fit_two_files_are_refused(root):
    shutil.copytree(root / "img", root / "small")
    table = write(root, "image,label", "s{n},{c}")
    assert used(read(table, *advice(refusal(table)))) == LABELS


@pytest.mark.parametrize(
    ("column", "cell"),
    [
        ("is_valid", lambda n: n >= 18),
        ("Test", lambda n: int(n >= 18)),
        ("is_training_image", lambda n: "no" if n >= 18 else "yes"),
        ("usage", lambda n: "TEST" if n >= 18 else "Training"),
    ],
)
def test_split_columns(root, column, cell):
    table = write(root, f"path,label,{column}", lambda n: f"img/s{n}.png,{n % 2},{cell(n)}")
    tested = {name for name, split in used(read(table), "split").items() if split == "test"}
    assert tested == {f"img/s{n}.png" for n in range(18, 24)}


def test_a_flag_that_is_mostly_true_may_not_be_a_split(root):
    table = write(root, "path,label,valid", lambda n: f"img/s{n}.png,{n % 2},{n > 5}")
    assert [read(table, o).summary()["test"] for o in advice(refusal(table))] == [18, 4]


@pytest.mark.parametrize("header", ["path,label,is_test", "path,oak,pine"])
def test_one_odd_cell_does_not_hide_a_column_of_marks(root, header):
    table = write(root, header, lambda n: f"img/s{n}.png,{n % 2},{'?' if n == 5 else 1 - n % 2}")
    assert "line 7: the column" in refusal(table)


@pytest.mark.parametrize("row", ["{p},{c},", "s{n},{c},"])
@pytest.mark.parametrize("closed_at", [None, 15])
def test_an_open_quote_is_refused_with_its_line(root, row, closed_at):
    rows = write(root, "image,label,note", row).read_text().splitlines()
    rows[10] += '"dark'
    rows[closed_at or 0] += '5"' if closed_at else ""
    assert "line 11 opens a quote" in refusal(lines(root / "labels.csv", *rows))


@pytest.mark.parametrize(
    "odd", ["?", "#DIV/0!", "None", "--", "n/a", "pine oak", "oak|elm", "['oak', 'elm']", "Oak"]
)
def test_a_cell_that_is_no_class_is_refused_unless_classes_are_listed(root, tmp_path, odd):
    table = write(root, "path;label", lambda n: f"img/s{n}.png;{('oak', 'pine', odd)[n % 3]}")
    message = refusal(table)
    assert "line 4" in message and advice(message) == ["data.classes=FILE"]
    two = read(table, f"data.classes={lines(tmp_path / 'two', 'oak', 'pine')}")
    assert rows_of(two)["img/s2.png"]["left out"] == "not in data.classes"
    three = read(table, f"data.classes={lines(tmp_path / 'three', odd, 'oak', 'pine')}")
    assert three.classes == (odd, "oak", "pine")


def test_one_number_is_one_class(root):
    table = write(
        root, "path,label", lambda n: f"img/s{n}.png,{('7', '007', '10.0', '+10')[n % 4]}"
    )
    assert used(read(table)) == {f"img/s{n}.png": ("7", "10")[n % 4 // 2] for n in range(COUNT)}
    table = write(root, "path,label", lambda n: f"img/s{n}.png,{('1.1', '1.10', '2')[n % 3]}")
    assert "'1.1', '1.10' one class?" in refusal(table)


@pytest.mark.parametrize("marks", [("1,0", "0,1", "1,1"), ("1,0", "0,1", "0,0")])
def test_columns_of_marks_need_one_in_each_row(root, marks):
    table = write(root, "path,wet,cold", lambda n: f"img/s{n}.png,{marks[n % 3]}")
    assert read(table, *advice(refusal(table))).classes == ("0", "1")


@pytest.mark.parametrize(("column", "value"), [("lesion_id", "L{}"), ("who", "{}")])
def test_a_column_of_ids_must_be_settled(root, column, value):
    table = write(root, f"path,label,{column}", lambda n: f"s{n},{n % 2},{value.format(n % 12)}")
    yes, no = advice(refusal(table))
    patient = lambda name: int(name[5:-4]) % 12  # noqa: E731
    assert splits_of_each(read(table, yes), patient) == 1
    assert splits_of_each(read(table, no), patient) > 1


def test_ids_among_arrays_must_be_settled(tmp_path):
    pixels, numbers = np.stack([scene() for _ in range(24)]), np.arange(24)
    np.savez(tmp_path / "a.npz", x=pixels, y=numbers % 2, patient_id=numbers % 12)
    dataset = read(tmp_path / "a.npz", advice(refusal(tmp_path / "a.npz"))[0])
    assert splits_of_each(dataset, lambda name: int(name[6:]) % 12) == 1


def test_other_columns_raise_no_question(root):
    row = lambda n: f"img/s{n}.png,c{n % 4},{n % 4},{'mf'[n // 12]},{n % 12}.5,{n}"  # noqa: E731
    assert len(used(read(write(root, "path,label,code,sex,weight,row_id", row)))) == COUNT


def test_every_row_and_picture_is_in_splits_csv(root):
    table = write(root, "path,label", "{p},{c}", numbers=[*range(20), 3])
    lines(table, table.read_text(), "img/s20.png,", "img/gone.png,oak")
    assert advice(refusal(table)) == ["data.skip_unreadable=true"]
    for source in (table, root):
        rows = rows_of(read(source, "data.skip_unreadable=true", "data.exclude=s1.png"))
        rows.pop("labels.csv", None)
        assert {name: row["left out"] for name, row in rows.items() if row["left out"]} == {
            "img/gone.png": "unreadable (missing)",
            "img/s1.png": "data.exclude",
            "img/s3.png": "listed again (labels.csv, line 22)",
            "img/s20.png": "no class",
            **{f"img/s{n}.png": "not in the table" for n in (21, 22, 23)},
        }


@pytest.mark.parametrize("row", ["lost/{n}.png,{c}", "img/{c}{n}.png,{c}"])
def test_skipping_is_not_advised_where_nothing_would_be_left(root, row):
    for n in range(0, COUNT, 2):
        put(root / f"img/oak{n}.png")
    table = write(root, "path,label", row)
    for options in ([], ["data.skip_unreadable=true"]):
        message = refusal(table, *options)
        assert "that is all of" in message and "skip_unreadable" not in message


def test_other_encodings_are_refused_by_name(root):
    table = write(root, "path,label", "{p},{c}")
    table.write_text(table.read_text(), "utf-16")
    assert "labels.csv is not UTF-8" in refusal(table)
    assert "labels.csv is not UTF-8" in refusal(root)


def test_parquet_shards_are_matched_by_their_classes_names(tmp_path):
    import datasets

    for number, order in enumerate((["dark", "light"], ["light", "grey", "dark"])):
        names = [order[n % len(order)] for n in range(12)]
        images = []
        for n, name in enumerate(names):
            put(path := tmp_path / f"{name}-{number}-{n}.png")
            images.append({"bytes": path.read_bytes(), "path": path.name})
        features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=order))
        rows = {"image": images, "label": list(map(order.index, names))}
        (tmp_path / "set").mkdir(exist_ok=True)
        shard = tmp_path / f"set/train-0000{number}-of-00002.parquet"
        datasets.Dataset.from_dict(rows, features).to_parquet(shard)
    labels = used(read(tmp_path / "set"))
    assert len(labels) == 24 and all(f"/{own}-" in name for name, own in labels.items())
    shard.unlink()
    assert "only 1 of the 2 shards" in refusal(tmp_path / "set")
