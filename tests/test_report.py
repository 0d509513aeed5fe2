"""The report in headless Chromium, and the other views of a run."""

import base64
import csv
import io
import json
import random
import re
import shlex
import shutil
from contextlib import chdir
from pathlib import Path
from types import SimpleNamespace
from wsgiref.util import setup_testing_defaults

import numpy as np
import optuna_dashboard
import pytest
import torch
from helpers import Pretend, results_of
from optuna.storages.journal import JournalFileBackend, JournalStorage
from PIL import Image
from playwright.sync_api import sync_playwright
from sklearn.metrics import confusion_matrix

import nas
from nas import compare, export, report
from nas.errors import UserError
from nas.results.plot import plot_front
from nas.results.report.knobs import knob_effects
from nas.run.reading import read_results
from search_spaces import Architecture

NAMES = "<img src=x onerror=alert(1)>", "=1+1 $x$ &amp; {{ 7 * 7 }}", "<!--<script>"
CUT_OFF = """[...document.querySelectorAll("td, pre, figure, .module span")]
    .filter(each => each.getBoundingClientRect().right > innerWidth)
    .map(each => each.textContent)"""


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium")
    quiet = "background-networking", "component-update", "sync", "quic"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=chromium, args=[f"--disable-{feature}" for feature in quiet]
        )


@pytest.fixture
def browse(browser):
    """Opens a run's report, which must need no network and raise no error."""
    context = browser.new_context(offline=True, permissions=["clipboard-read", "clipboard-write"])
    trouble = []

    def open_page(run, width=1200):
        page, address = context.new_page(), (run / "report.html").as_uri()
        page.set_viewport_size({"width": width, "height": 800})
        page.on("pageerror", trouble.append)
        page.on("dialog", trouble.append)
        page.on("request", lambda r: r.url == address or trouble.append(r.url))
        page.goto(address)
        return page

    yield open_page
    context.close()
    assert trouble == []


def loaded(page, selector):
    """The model that this code of the page gives, in a folder that has nothing to do with it."""
    scope = {}
    with chdir(Path.home()):
        exec(page.inner_text(selector), scope)
    return scope["model"]


def edit_results(run, **changes):
    (run / "results.json").write_text(json.dumps(results_of(run) | changes))
    report.main(f"run={run}")


def test_a_moved_run_is_reported_interactively_with_its_text_kept_as_text(
    search, tmp_path, write_classes, browse
):
    images = write_classes(tmp_path / "odd", NAMES, size=28)
    results = search(Pretend(), f"data.path={images}", "search.trials=14")
    run = (tmp_path / "run").rename(tmp_path / "<b>it's moved")
    (run / "report.html").unlink()
    with chdir(tmp_path):
        report.main(f"run={run.name}")

    page = browse(run)
    for verdict in results["verdicts"]:
        assert f"{verdict['against']} ({100 * verdict['difference']:+.1f} [" in page.inner_text(
            ".lead"
        )
    ends = re.findall(r"[-+]\d+\.\d", page.inner_text(".lead"))
    assert max(abs(float(end)) for end in ends) <= 100
    assert "scores are mostly luck" in page.inner_text("header")
    assert "4,096 images" in page.inner_text(".lead")
    assert sorted(page.locator("td.name").all_inner_texts()) == sorted(NAMES)
    assert page.locator(".mark").count() == 14 + 3 + len(results["curves"])
    assert page.text_content("#budget") == "budget, 8M FLOPs"

    number = results["front"][0]
    mark = page.locator(f'circle[data-id="trial-{number}"]')
    mark.hover()
    assert page.inner_text("#tip").startswith(f"Trial {number}, on the front")
    mark.click()
    assert page.locator("#chosen svg").count() >= 6
    assert 0 < page.locator("#chosen svg").first.bounding_box()["y"] < 400
    fingerprint = loaded(page, "#chosen pre").architecture.fingerprint
    assert fingerprint == results["trials"][number]["fingerprint"]

    page.locator(f'button[data-id="trial-{results["front"][-1]}"]').press("Enter")
    for key in ("Tab", "Tab", "Tab", "Enter"):  # the list of networks, the code, and its button
        page.keyboard.press(key)
    page.get_by_text("Copied").wait_for()
    copied = page.evaluate("navigator.clipboard.readText()")
    assert copied == f"import nas\nmodel = nas.load({str(run / 'export/best')!r})"
    page.select_option("#chosen select", "baseline-0")
    assert page.inner_text("#chosen h3").startswith("inception_v3, ")

    phone = browse(run, width=390)
    assert phone.evaluate("document.documentElement.scrollWidth") == 390
    assert phone.evaluate(CUT_OFF) == []
    assert browse(run, width=890).evaluate(CUT_OFF) == []
    assert phone.get_by_text("may be chance").first.is_visible()

    with (run / "trials.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [int(row["number"]) for row in rows if row["on_front"] == "True"] == sorted(
        results["front"]
    )
    assert [int(row["stem.stride"]) for row in rows] == [
        t["knobs"]["stem.stride"] for t in results["trials"]
    ]


def test_the_page_follows_the_longest_comparison_and_draws_the_exported_layers(
    search, tmp_path, browse
):
    run = tmp_path / "run"
    search(Pretend(), "search.trials=3", "baselines=[inception_v3]")
    with Pretend().serving():
        compare.main(f"run={run}", "device=cpu", "recipe.images=8192")
    later = json.loads((run / "comparisons/1.json").read_bytes())
    searched, v3, _ = later["comparison"]
    searched["val_accuracy"], searched["test_accuracy"] = [0.9, 0.91, 0.9], [0.92, 0.88, 0.93]
    later["verdicts"][0]["verdict"] = "better"
    (run / "comparisons/1.json").write_text(json.dumps(later))
    report.main(f"run={run}")

    page = browse(run)
    assert page.inner_text("h1").startswith("Take export/compare_1: 88.0% test accuracy")
    assert "the mean of its 3 seeds is 91.0%" in page.inner_text("#reason")
    for selector in ("header pre", "#chosen pre", "#next pre"):
        assert "export/compare_1" in page.inner_text(selector)
    assert "behind searched" in page.inner_text(".comparison tr:has-text('inception_v3')")

    assert page.inner_text("#difference h2") == "How export/compare_1 differs from inception_v3"
    tree = Architecture.from_json((run / f"architectures/{v3['fingerprint']}.json").read_text())
    for side, model in (("ours", loaded(page, "header pre")), ("theirs", nas.build(tree))):
        bars = page.locator(f".{side} .module span").all_inner_texts()
        assert [bar.split() for bar in bars] == [
            [str(layer.out_channels), "{}x{}".format(*layer.kernel_size)]
            for layer in model.modules()
            if isinstance(layer, torch.nn.Conv2d)
        ]


def test_a_search_without_a_comparison_says_so_and_its_curves_are_drawn(search, tmp_path, browse):
    run = tmp_path / "run"
    results = search(Pretend(), "search.trials=3", "compare=none")
    best = results["trials"][results["front"][-1]]
    page, opened = browse(run), nas.open_run(run)
    score = f"{best['val_accuracy']:.1%}"
    assert page.inner_text("h1").startswith(f"Take export/best: {score} validation accuracy")
    assert page.inner_text("#uncompared pre") == f"python -m nas.compare run={run}"
    assert page.inner_text("#uncompared pre") in str(opened)
    for text in (page.inner_text("body"), str(opened)):
        assert "untested" in text
        assert not re.search("seeds failed|Verdicts hold|has been used", text)
    assert (opened.recommended, opened.verdicts) == (opened.best, [])
    assert opened.best.test_accuracy is None

    network = {"family": "inception_v3", "fingerprint": best["fingerprint"], "params": 1000}
    point = network | {"flops": 3 * best["flops"], "val_accuracy": best["val_accuracy"]}
    edit_results(run, curves=[point, network | {"flops": 10**5, "val_accuracy": 0.1}])
    page = browse(run)
    assert page.locator(".family path").count() == 1 and page.locator(".curve").count() == 2
    for text in (page.inner_text("#front"), str(nas.open_run(run))):
        assert "with 3.0 times fewer FLOPs" in text and "single seeds on validation" in text
    plot_front(run / "front.png", read_results(run))
    pixels = np.asarray(Image.open(run / "front.png").convert("RGB"))
    assert (pixels == (0xD5, 0x5E, 0x00)).all(-1).sum() > 200  # v3's colour


def test_the_printed_command_repeats_the_search_from_any_folder(search, tmp_path, browse):
    (tmp_path / "images").rename(tmp_path / "my images")
    with chdir(tmp_path):
        search(Pretend(), "data.path=my images", "search.trials=2", "baselines=[]", "seed=3")
    (elsewhere := tmp_path / "elsewhere").mkdir()
    with chdir(elsewhere), Pretend().serving():
        first = nas.find(run="../run", search={"trials": 2}).results

    move, line = map(shlex.split, browse(tmp_path / "run").inner_text("#command pre").split("\n"))
    assert (move[0], line[:3]) == ("cd", ["python", "-m", "nas.search"])
    with chdir(move[1]), Pretend().serving():
        again = nas.find(*line[3:]).results
    assert again.run.id != first.run.id
    assert [(t.fingerprint, t.score) for t in again.trials] == [
        (t.fingerprint, t.score) for t in first.trials
    ]
    assert (again.comparison, again.verdicts) == (first.comparison, first.verdicts)


def test_a_trainings_report_shows_what_its_export_gets_wrong(tmp_path, write_classes, browse):
    # The fourth class looks like the first, so that there are mistakes.
    images, run = write_classes(tmp_path / "images", [*NAMES, "twin"], count=60), tmp_path / "run"
    options = "arch=inception_v1", "budget.flops=1M", "device=cpu", "recipe.batch_size=16"
    nas.fit(*options, "recipe.images=192", "report.images=false", data={"path": images}, run=run)

    model = nas.load(run / "export/best")
    with (run / "predictions/best.csv").open(encoding="utf-8-sig") as file:
        rows = [{k: v.removeprefix("'") for k, v in row.items()} for row in csv.DictReader(file)]
    assert len(rows) == results_of(run)["data"]["test"]
    with torch.no_grad():
        batch = torch.stack([model.preprocess(Image.open(images / row["path"])) for row in rows])
        confidences, answers = model(batch).softmax(1).max(1)
    labels = [model.classes.index(Path(row["path"]).parent.name) for row in rows]
    assert [row["label"] for row in rows] == [model.classes[label] for label in labels]
    assert [row["prediction"] for row in rows] == [model.classes[answer] for answer in answers]
    assert [float(row["confidence"]) for row in rows] == pytest.approx(confidences, abs=1e-4)

    page = browse(run)
    matrix = confusion_matrix(labels, answers)
    recall = matrix.diagonal() / matrix.sum(1)
    lines = page.locator("#classes tr:has(td)").all()
    for label, line in zip(recall.argsort(kind="stable"), lines, strict=True):
        name, _, own, taken_for = line.locator("td").all_inner_texts()
        assert (name, own) == (model.classes[label], f"{recall[label]:.1%}")
        wrong = {model.classes[k]: n for k, n in enumerate(matrix[label]) if n and k != label}
        assert set(filter(None, taken_for.split(", "))) == {f"{k} ({n})" for k, n in wrong.items()}
    mistakes = [row for row in rows if row["prediction"] != row["label"]]
    surest = [row["path"] for row in sorted(mistakes, key=lambda r: -float(r["confidence"]))][:24]
    assert surest and page.locator("#mistakes small").all_inner_texts() == surest
    assert page.locator("#validation circle").count() == 4
    assert loaded(page, "header pre").classes == model.classes

    report.main(f"run={run}")
    assert "data:image" not in (run / "report.html").read_text()
    assert not [*run.glob("export/**/*.jpg")]  # W&B is given export/, and so no pictures
    report.main(f"run={run}", "report.images=true")
    phone = browse(run, width=390)
    assert phone.evaluate(CUT_OFF) == []
    files = {row["path"]: np.asarray(Image.open(images / row["path"]), float) for row in rows}
    for name, picture in zip(surest, phone.locator("#mistakes img").all(), strict=True):
        data = base64.b64decode(picture.get_attribute("src").partition(",")[2])
        shown = np.asarray(Image.open(io.BytesIO(data)))
        assert min(files, key=lambda other: np.abs(files[other] - shown).sum()) == name


@pytest.mark.parametrize("stop_after", [2, 16])
def test_a_search_under_way_is_reported(search, tmp_path, browse, monkeypatch, stop_after):
    monkeypatch.setattr("nas.study.recording._SHORTEST_PAUSE", 0)
    monkeypatch.setattr("nas.study.recording._PAUSE_PER_WRITE", 0)
    with pytest.raises(KeyboardInterrupt):
        search(Pretend(stop_after=stop_after))
    report.main(f"run={tmp_path / 'run'}")
    page = browse(tmp_path / "run")
    assert page.inner_text("h1").startswith("No answer yet")
    assert page.locator(".mark").count() > 0
    with pytest.raises(UserError, match="has not come that far"):
        export.main(f"run={tmp_path / 'run'}")


def test_knobs_that_matter_are_told_from_those_that_do_not():
    generator, trials = random.Random(0), []
    for _ in range(80):
        knobs = {f"idle_{i}": generator.random() for i in range(20)}
        knobs |= {"width": generator.uniform(0.5, 2), "kind": generator.choice("ab")}
        flops = 10 ** generator.uniform(6, 7)
        knobs["costly"] = flops  # goes with the score, but only through the cost
        score = flops**0.01 + 0.02 * (knobs["kind"] == "b") - 0.02 * abs(knobs["width"] - 2)
        trials.append(
            SimpleNamespace(flops=flops, knobs=knobs, first_score=score + generator.gauss(0, 0.004))
        )
    clear = {effect.knob: effect.good for effect in knob_effects(trials) if effect.is_clear}
    assert clear.keys() == {"kind", "width"}
    assert clear["kind"] == "b"
    assert float(clear["width"].split()[0]) > 1.3


def test_the_study_opens_in_optuna_dashboard(search, tmp_path):
    search(Pretend())
    app = optuna_dashboard.wsgi(JournalStorage(JournalFileBackend(str(tmp_path / "run/study.log"))))
    request = {"PATH_INFO": "/api/studies/0", "wsgi.errors": io.StringIO()}
    setup_testing_defaults(request)
    study = json.loads(b"".join(app(request, lambda *_: None)))
    assert (len(study["trials"]), study["directions"]) == (12, ["maximize", "minimize"])
    assert study["objective_names"] == ["val_accuracy", "flops"]
    for trial in study["trials"]:
        steps = [value["step"] for value in trial["intermediate_values"]]
        assert steps == ([1024, 4096] if trial["state"] == "Complete" else [1024])
