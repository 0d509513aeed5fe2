"""`nas.export`, `nas.predict` and `nas.train arch=EXPORT`, on one real training."""

import csv
import io
import re
import shlex
import shutil
import tarfile
import tracemalloc
from contextlib import chdir

import numpy as np
import pytest
import torch
from helpers import command, results_of
from PIL import Image, ImageOps
from sklearn.metrics import precision_recall_fscore_support, precision_score, recall_score
from test_exports import about
from trees import lively

import nas
from nas import export, predict
from nas.config.compose import read_settings
from nas.config.settings import TrainSettings
from nas.errors import UserError
from nas.exports.folder import write_plain
from nas.exports.metadata import INT8, ONNX, read_metadata
from nas.run.request import requested
from nas.shipping.views import views
from search_spaces import Architecture, Conv, Head, Stage

CLASSES = ["=bad", "good"]


def small(size=16, channels=3):
    blocks = Conv(16, (3, 3), 2), Conv(48, (3, 3), 2), Conv(48, (3, 3))
    return Architecture(size, channels, (Stage("all", blocks),), Head(2))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A folder with `cells/table.csv` and `run`. The classes overlap, so thresholds matter."""
    home, generator = tmp_path_factory.mktemp("shipping"), np.random.default_rng(0)
    (home / "cells").mkdir()
    rows = [("file", "grade", "camera")]
    for index in range(240):
        pixels = generator.integers(120, size=(20, 24, 3)) + 30
        pixels[..., 0] += int(np.clip(generator.normal(25 + 35 * (index % 2), 16), 0, 100))
        Image.fromarray(pixels.astype(np.uint8)).save(home / f"cells/{index}.png")
        rows.append((f"{index}.png", CLASSES[index % 2], "ab"[index % 3 > 0]))
    with (home / "cells/table.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    (home / "small.json").write_text(small().to_json())
    data = "data.path=cells/table.csv", "data.label_column=grade", "data.split_seed=4"
    brief = "device=cpu", "recipe.batch_size=16", "recipe.images=320"
    with chdir(home):
        nas.fit("arch=small.json", "run=run", *data, "data.flip=true", "data.rotate=5", *brief)
    return home


@pytest.fixture
def run(trained, tmp_path, monkeypatch):
    """A copy of the run, which is also the working folder's only content."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("nas.exports.folder.add_formats", lambda folder: None)  # it has them
    return shutil.copytree(trained / "run", tmp_path / "run")


def rows_of(path="predictions.csv"):
    with open(path, encoding="utf-8-sig", newline="") as file:  # noqa: PTH123
        return list(csv.DictReader(file))


def predicted(model, data, *options):
    predict.main(f"model={model}", f"data.path={data}", *options)
    return rows_of()


def column(rows, name):
    return np.array([row[name].removeprefix("'") for row in rows])


def in_torch(folder, pictures):
    model, temperature = nas.load(folder), read_metadata(folder).temperature or 1
    with torch.no_grad():
        logits = model(torch.stack([model.preprocess(picture) for picture in pictures]))
    return (logits / temperature).softmax(1).numpy()


def test_a_table_is_labelled_as_torch_does_and_scored_as_scikit_learn_does(trained, run, capsys):
    rows = predicted(run / "export/best", trained / "cells/table.csv")
    expected = in_torch(run / "export/best", [trained / "cells" / row["path"] for row in rows])
    answers, labels = column(rows, "prediction"), column(rows, "label")
    assert answers.tolist() == [CLASSES[index] for index in expected.argmax(1)]
    np.testing.assert_allclose(column(rows, "confidence").astype(float), expected.max(1), atol=1e-5)
    assert {row["label"] for row in rows} == {"'=bad", "good"}  # no formula
    assert f"trained or chosen on {240 - 36} of these" in capsys.readouterr().out

    scores = rows_of("predictions.scores.csv")
    assert {row["column"] for row in scores} == {"", "camera", "split"}
    for row in scores:
        part = column(rows, row["column"]) == row["value"] if row["column"] else slice(None)
        name = row["class"].removeprefix("'")
        theirs = precision_recall_fscore_support(
            labels[part], answers[part], labels=[name], average=None
        )
        ours = [float(row[key]) for key in ("precision", "recall", "images")]
        assert ours == pytest.approx(np.ravel(theirs)[[0, 1, 3]], abs=1e-4)
        wrong = (labels[part] == name) & (answers[part] != name)
        assert row["taken for"].endswith(f"({wrong.sum()})") == wrong.any()


def test_the_card_has_the_figures_of_the_test_split(trained, run):
    rows = predicted(run / "export/best", trained / "cells", "split=test")
    hits = column(rows, "prediction") == column(rows, "label")
    assert hits.mean() == pytest.approx(results_of(run)["exports"]["best"]["test_accuracy"])
    precision, recall, _, count = precision_recall_fscore_support(
        column(rows, "label"), column(rows, "prediction"), average=None
    )
    card = (run / "export/best/README.md").read_text()
    assert f"| 0 | {count[0]} | {precision[0]:.1%} | {recall[0]:.1%} |" in card


@pytest.mark.parametrize(
    ("aim", "score"), [("recall", recall_score), ("precision", precision_score)]
)
def test_an_operating_point_is_met_stated_and_applied(trained, run, capsys, aim, score):
    folder, table = run / "export/best", trained / "cells/table.csv"
    export.main(f"run={run}", "positive=GOOD", f"{aim}=1")
    printed, found = capsys.readouterr().out, {}
    for split in ("val", "test"):
        rows = predicted(folder, table, f"split={split}")
        found[split] = score(column(rows, "label"), column(rows, "prediction"), pos_label="good")
    assert found["val"] == 1
    for text in (printed, (folder / "README.md").read_text()):
        assert f"{aim} {found['test']:.1%}" in re.search("- test: .*", text)[0]

    rows, plain = predicted(folder, table), predicted(folder, table, "threshold=none")
    moved = [row for row, other in zip(rows, plain, strict=True) if row != other]
    shutil.copy(trained / "cells" / moved[0]["path"], folder / "picture.jpg")
    programs = re.findall(
        r"^```python\n(.*?)^```$", (folder / "README.md").read_text(), re.S | re.M
    )
    with chdir(folder):
        exec(programs[0], scope := {})
    assert scope["label"] == column(moved, "prediction")[0]
    assert scope["confidence"] == pytest.approx(float(moved[0]["confidence"]), abs=1e-5)

    export.main(f"run={run}", "positive=none")
    assert predicted(folder, table) == plain


def test_int8_is_measured_timed_and_kept_with_the_threshold(trained, run, capsys, monkeypatch):
    folder = run / "export/best"
    export.main(f"run={run}", "positive=good", "recall=0.9")
    point = read_metadata(folder).operating_point
    export.main(f"run={run}", "int8=true")
    metadata = read_metadata(folder)
    fp32, int8 = metadata.measured[ONNX], metadata.measured[INT8]
    assert metadata.operating_point == point
    assert int8.bytes == (folder / INT8).stat().st_size < 0.45 * fp32.bytes
    assert int8.latency_ms > 0 and INT8 in capsys.readouterr().out
    rows = predicted(folder / INT8, trained / "cells/table.csv", "split=test", "threshold=none")
    assert np.mean(column(rows, "prediction") == column(rows, "label")) == int8.test_accuracy

    timing = re.findall(r"^```python\n(.*?)^```$", (folder / "README.md").read_text(), re.S | re.M)
    with chdir(folder):
        exec(timing[-1].replace("ticks[0] < 1", "ticks[0] < 0.01"), {})
    assert re.findall(r"(\S+): [\d.]+ ms", capsys.readouterr().out) == [INT8, ONNX]

    with chdir(trained):
        nas.fit(run=run)  # a finished run's command loses neither
    assert read_metadata(folder) == metadata and (folder / INT8).exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("recall=0.9", "positive=CLASS"),
        ("positive=good", "needs a target"),
        ("positive=good recall=95", "less than or equal to 1"),
        ("positive=god recall=0.9", "the classes are '=bad', 'good'"),
        ("name=second", "has 'best'"),
        ("budget.flops=1k", "no network of"),
        ("int8=true data.path=gone", "If the run's images have moved"),
    ],
)
def test_export_refuses_and_changes_nothing(run, options, message):
    before = {path: path.read_bytes() for path in run.glob("export/best/*")}
    with pytest.raises(UserError, match=message):
        export.main(f"run={run}", *options.split())
    assert {path: path.read_bytes() for path in run.glob("export/best/*")} == before


def test_other_images_choose_no_threshold(trained, run):
    shutil.copytree(trained / "cells", "moved")
    options = f"run={run}", "positive=good", "recall=0.9", "data.path=moved/table.csv"
    export.main(*options)
    Image.new("RGB", (24, 20)).save("moved/0.png")
    with pytest.raises(UserError, match="are not those that"):
        export.main(*options)


def test_any_folder_or_archive_is_labelled_and_the_unreadable_get_a_row(trained, run, tmp_path):
    names = ["day 1/Good/é.png", "day 1/other/b.png", "loose/c.png", "+d.png"]
    for index, name in enumerate(names):
        (tmp_path / "new" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(trained / f"cells/{index}.png", tmp_path / "new" / name)
    (tmp_path / "new/text.jpg").write_text("no picture")
    (tmp_path / "new/cut.png").write_bytes((trained / "cells/0.png").read_bytes()[:200])
    with tarfile.open("new.tar.gz", "w:gz") as archive:
        archive.add("new", ".")

    rows = {row["path"]: row for row in predicted(run / "export/best", "new")}
    assert [rows[name]["label"] for name in names[:3]] == ["good", "other", ""]
    assert rows["text.jpg"]["error"] == "unreadable: not an image"
    assert rows["cut.png"]["error"].startswith("unreadable") and not rows["cut.png"]["prediction"]
    assert {row["path"]: row for row in predicted(run / "export/best", "new.tar.gz")} == rows
    (alone,) = predicted(run / "export/best", "new/+d.png")
    assert alone["confidence"] == rows["'+d.png"]["confidence"]
    assert not (tmp_path / "predictions.scores.csv").exists()
    with pytest.raises(UserError, match="no picture could be read"):
        predicted(run / "export/best", "new/text.jpg")


def test_arrays_parquet_and_a_list_without_labels_give_the_same_answers(trained, run):
    import pandas

    files = [trained / f"cells/{index}.png" for index in range(4)]
    np.savez("a.npz", images=[Image.open(file) for file in files], site=[1, 1, 2, 2])
    pandas.DataFrame({"image": [file.read_bytes() for file in files]}).to_parquet("a.parquet")
    pandas.DataFrame({"path": [*map(str, files), "gone.png"], "who": "me"}).to_csv("a.csv")
    expected = in_torch(run / "export/best", files).max(1)
    for source in ("a.npz", "a.parquet", "a.csv"):
        rows = predicted(run / "export/best", source)
        assert "label" not in rows[0] and ("site" in rows[0]) == (source == "a.npz")
        found = column(rows[:4], "confidence").astype(float)
        np.testing.assert_allclose(found, expected, atol=1e-5)
    assert rows[4]["error"] == "unreadable: No such file or directory"


def test_networks_of_other_sizes_and_class_orders_are_averaged(trained, run, tmp_path):
    from safetensors.torch import save

    other = lively(small(12, 1))
    for name, classes in {"other": CLASSES[::-1], "alien": ["good", "ugly"]}.items():
        facts = about(other.architecture, classes=classes)
        write_plain(tmp_path / name, other.architecture, save(other.state_dict()), facts)
    picture, best = trained / "cells/7.png", run / "export/best"
    both = [picture, ImageOps.mirror(Image.open(picture))]
    expected = (in_torch(best, both) + in_torch(tmp_path / "other", both)[:, ::-1]).mean(0) / 2
    (row,) = predicted(f"[{best}, other]", picture, "crops=2")
    assert float(row["confidence"]) == pytest.approx(expected.max(), abs=1e-5)
    assert column([row], "prediction")[0] == CLASSES[expected.argmax()]
    with pytest.raises(UserError, match="only one of them has the classes '=bad', 'ugly'"):
        predicted(f"[{best},alien]", picture)


def test_crops_are_torchvisions_ten_and_the_whole_square():
    from torchvision.transforms.functional import center_crop, resize, ten_crop

    def twelve(square, side):
        whole = resize(square, [56, 56])
        return [whole, ImageOps.mirror(whole), *ten_crop(resize(square, [side, side]), [56, 56])]

    def as_bytes(images):
        return sorted(np.asarray(image).tobytes() for image in images)

    picture = Image.fromarray(np.random.default_rng(0).integers(256, size=(40, 60, 3), dtype="u1"))
    assert as_bytes(views([picture], 56, 12)) == as_bytes(twelve(picture, 64))
    squares = picture.crop((0, 0, 40, 40)), center_crop(picture, 40), picture.crop((20, 0, 60, 40))
    expected = [view for s in squares for side in (64, 72, 80, 88) for view in twelve(s, side)]
    assert as_bytes(views([picture], 56, 144)) == as_bytes(expected)


def test_memory_holds_names_and_no_pictures(run, tmp_path):
    Image.new("RGB", (16, 16)).save(content := io.BytesIO(), "BMP")
    peaks = []
    for count in (100, 100, 600):  # the first imports what it needs
        for index in range(count):
            (folder := tmp_path / f"{count}/{index // 100}").mkdir(parents=True, exist_ok=True)
            (folder / f"{index}.bmp").write_bytes(content.getvalue())
        tracemalloc.start()
        predict.main(f"model={run}/export/best", f"data.path={count}", "workers=1")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert (peaks[2] - peaks[1]) / 500 < 500  # bytes a file; its 16 px alone would be 768


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("model=run", "name an export, such as run/export/best"),
        ("out=run/splits.csv", "exists and is not from nas.predict"),
        ("out=run", "is a folder"),
        ("by=colour", "the other columns are 'camera', 'split'"),
        ("crops=10", "1, 2, 12 or 144"),
        ("threshold=0.3", "this export has none"),
        ("data.path=run/trainings", "holds no images"),
        ("data.path=run/preview.png split=test", "known to be in the test split"),
    ],
)
def test_predict_refuses_and_writes_nothing(trained, run, tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        predicted("run/export/best", trained / "cells/table.csv", *options.split())
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


def test_the_command_needs_no_torch(trained, run):
    options = "model=run/export/best", f"data.path={trained / 'cells/1.png'}"
    result = command("predict", *options, python=["-X", "importtime"])
    assert "'1.png': '" in result.stdout and not re.search(r"\| +torch\n", result.stderr)


def test_training_an_export_keeps_its_data_and_augmentation_unless_told(trained, run, tmp_path):
    def data(*options, arch="run/export/best"):
        return requested(TrainSettings, [f"arch={arch}", *options], {}).data

    settings = requested(TrainSettings, ["arch=run/export/best", "init=pretrained"], {})
    assert read_settings(TrainSettings, shlex.split(settings.command_line)[3:]) == settings
    kept = settings.data
    assert (kept.path, kept.label_column) == (str(trained / "cells/table.csv"), "grade")
    assert (kept.split_seed, kept.flip, kept.rotate, kept.crop) == (4, True, 5, 1)
    told = data("data.path=more.csv", "data.rotate=0", "data.label_column=null")
    assert (told.path, told.label_column, told.flip, told.rotate) == ("more.csv", None, True, 0)
    plain, other = data("augment=none"), data("data=cifar10")
    assert (plain.flip, plain.split_seed, other.label_column, other.rotate) == (False, 4, None, 0)
    shutil.move(run / "export/best", "shipped")
    alone = data("data.path=more.csv", arch="shipped")
    assert (alone.rotate, alone.label_column) == (5, None)
    assert str(trained) not in (tmp_path / "shipped/metadata.json").read_text()
