"""The report in headless Chromium, and the other views of a run."""

import csv
import io
import json
import random
import shlex
import shutil
from dataclasses import replace
from types import SimpleNamespace
from wsgiref.util import setup_testing_defaults

import optuna_dashboard
import pytest
from helpers import Pretend, command
from optuna.storages.journal import JournalFileBackend, JournalStorage
from playwright.sync_api import sync_playwright

from nas import export, report
from nas.config.architectures import Source
from nas.errors import UserError
from nas.results.answer import answer
from nas.results.report.knobs import knob_effects
from nas.run.reading import read_results

NAMES = "<img src=x onerror=alert(1)>", "=1+1 $x$ &amp; {{ 7 * 7 }}", "<!--<script>"


@pytest.fixture
def browse():
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium")
    quiet = "background-networking", "component-update", "sync", "quic"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium, args=[f"--disable-{feature}" for feature in quiet]
        )
        trouble = []

        def open_page(path, width=1200):
            page = browser.new_page(viewport={"width": width, "height": 800}, offline=True)
            page.on("pageerror", trouble.append)
            page.on("dialog", trouble.append)
            page.on("request", lambda r: r.url == path.as_uri() or trouble.append(r.url))
            page.goto(path.as_uri())
            return page

        yield open_page
        assert trouble == []


def test_a_moved_run_is_reported_interactively_with_its_text_kept_as_text(
    search, tmp_path, write_classes, browse
):
    images = write_classes(tmp_path / "odd", NAMES, size=28)
    results = search(Pretend(), f"data.path={images}", "search.trials=14")
    run = (tmp_path / "run").rename(tmp_path / "<b>it's moved")
    (run / "report.html").unlink()
    command("report", f"run={run}")

    page = browse(run / "report.html")
    for verdict in results["verdicts"]:
        assert f"{verdict['against']} ({100 * verdict['difference']:+.1f} [" in page.inner_text(
            ".lead"
        )
    assert "scores are mostly luck" in page.inner_text("header")
    assert "4,096 images" in page.inner_text(".lead")
    assert page.locator("td.name").all_inner_texts() == sorted(NAMES)
    assert page.locator(".mark").count() == 14 + 3
    assert len(page.locator("h2").all()) == 8

    number = results["front"][0]
    mark = page.locator(f'circle[data-id="trial-{number}"]')
    mark.hover()
    assert page.inner_text("#tip").startswith(f"Trial {number}, on the front")
    mark.click()
    assert page.locator("#chosen svg").count() >= 6
    scope = {}
    exec(f"import nas\n{page.inner_text('#chosen pre')}", scope)
    assert scope["model"].architecture.fingerprint == results["trials"][number]["fingerprint"]

    phone = browse(run / "report.html", width=360)
    assert phone.evaluate("document.documentElement.scrollWidth") == 360

    with (run / "trials.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [int(row["number"]) for row in rows if row["on_front"] == "True"] == sorted(
        results["front"]
    )
    assert [int(row["stem.stride"]) for row in rows] == [
        t["knobs"]["stem.stride"] for t in results["trials"]
    ]


@pytest.mark.parametrize("stop_after", [2, 16])
def test_a_search_under_way_is_reported(search, tmp_path, browse, monkeypatch, stop_after):
    monkeypatch.setattr("nas.study.recording._SHORTEST_PAUSE", 0)
    monkeypatch.setattr("nas.study.recording._PAUSE_PER_WRITE", 0)
    with pytest.raises(KeyboardInterrupt):
        search(Pretend(stop_after=stop_after))
    report.main(f"run={tmp_path / 'run'}")
    page = browse(tmp_path / "run/report.html")
    assert page.inner_text("h1").startswith("No answer yet")
    assert page.locator(".mark").count() > 0
    with pytest.raises(UserError, match="has not come that far"):
        export.main(f"run={tmp_path / 'run'}")


def test_a_loss_is_the_headline_and_says_how_to_get_the_winner(search, tmp_path):
    search(Pretend())
    results = read_results(tmp_path / "run")
    results.verdicts[-1] = replace(results.verdicts[-1], verdict="worse")
    headline, details, line = answer(results, tmp_path / "run")
    assert headline.startswith("The search lost to rescaled")
    assert "is worse than rescaled" in details
    named = Source(shlex.split(line)[3].removeprefix("arch="), {})
    assert named.stored.fingerprint == results.comparison[-1].fingerprint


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
