"""The real command, installed from a wheel and run from another folder."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from filelock import FileLock
from helpers import PROJECT, command, settings_for
from PIL import Image

import nas
from nas import export
from nas.data import fashion_subset
from nas.data.sources import load_dataset
from nas.exports.onnx_graph import runner
from search_spaces import cost


@pytest.fixture(scope="module")
def smoke(tmp_path_factory, worker_id):
    """One search serves all of the tests' processes."""
    own = tmp_path_factory.getbasetemp()
    home = (own if worker_id == "master" else own.parent) / "smoke"
    with FileLock(home.with_suffix(".lock")):
        if not home.exists():
            install_and_search(home)
    (run,) = (home / "elsewhere/runs").iterdir()
    printed = SimpleNamespace(**json.loads((home / "printed.json").read_text()))
    return run, json.loads((run / "results.json").read_text()), printed


def install_and_search(home):
    source, site, elsewhere = (home / name for name in ("source", "site", "elsewhere"))
    elsewhere.mkdir(parents=True)
    for name in ("nas", "search_spaces", "conf"):
        shutil.copytree(PROJECT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(PROJECT / name, source)
    install = ["install", "--quiet", "--no-deps", "--no-build-isolation", "--target", site, source]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    assert {path.name for path in site.glob("*[!o]")} == {"nas", "search_spaces"}
    for folder, installed in (("conf", "nas/conf"), ("nas", "nas")):
        for path in (source / folder).rglob("*.*"):
            assert (site / installed / path.relative_to(source / folder)).exists()
    # The same files with their times, so that Numba takes what it has already compiled from them.
    kernels = "nas/network/kernels"
    shutil.copytree(PROJECT / kernels, site / kernels, dirs_exist_ok=True)

    result = subprocess.run(
        [sys.executable, "-m", "nas.search", "+space=inception_v3", "profile=smoke", "workers=2"],
        cwd=elsewhere,
        env=os.environ | {"PYTHONPATH": str(site)},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    assert [path.name for path in elsewhere.iterdir()] == ["runs"]
    printed = {"stdout": result.stdout, "stderr": result.stderr}
    (home / "printed.json").write_text(json.dumps(printed))


def test_the_user_sees_plan_progress_front_verdicts_and_files(smoke):
    run, results, result = smoke
    assert result.stdout.startswith("Plan: fashion_subset")
    assert "to go" in result.stderr
    assert "Warning" not in result.stderr
    assert "leaked" not in result.stderr
    for verdict in results["verdicts"]:
        lines = result.stdout.splitlines()
        (line,) = [line for line in lines if line.startswith(f"  {verdict['against']} ")]
        assert verdict["verdict"] in line
    assert len(results["verdicts"]) == 3
    assert str(Path("runs", run.name, "export", "best")) in result.stdout
    assert Image.open(run / "front.png").format == Image.open(run / "preview.png").format == "PNG"
    assert len((run / "trials.csv").read_text().splitlines()) == 1 + len(results["trials"])
    assert len((run / "splits.csv").read_text().splitlines()) == 1 + 15_500
    assert all(row["latency_ms"] > 0 for row in results["comparison"])


def test_the_export_is_the_model_that_was_scored(smoke):
    run, results, _ = smoke
    model = nas.load(run / "export/best")
    assert not model.training
    assert model.classes == list(fashion_subset.CLASSES)
    pixels, rows, labels = load_dataset(settings_for().data, 64)[0].split("test")
    batch = torch.stack(
        [model.preprocess(Image.fromarray(image[..., 0])) for image in pixels[rows]]
    )
    with torch.no_grad():
        accuracy = (model(batch).argmax(1).numpy() == labels).mean()
    assert accuracy > 0.4
    assert accuracy == pytest.approx(results["exports"]["best"]["test_accuracy"], abs=1.1 / 2500)
    logits = runner((run / "export/best/model.onnx").read_bytes(), 1)(batch.numpy())
    assert (logits.argmax(1) == labels).mean() == pytest.approx(accuracy, abs=1.1 / 2500)


def test_every_front_member_is_exported(smoke):
    run, results, _ = smoke
    for number in results["front"]:
        architecture = nas.load(run / f"export/trial_{number}").architecture
        assert architecture.fingerprint == results["trials"][number]["fingerprint"]
        assert cost(architecture).flops == results["trials"][number]["flops"]


def test_the_export_command_completes_the_best_network_within_a_budget(smoke, capsys):
    run, results, _ = smoke
    cheapest = results["trials"][results["front"][0]]
    name = f"trial_{cheapest['number']}" if len(results["front"]) > 1 else "best"
    export.main(f"run={run}", f"budget.flops={cheapest['flops']}")
    assert capsys.readouterr().out.startswith(str(run / "export" / name))
    assert {"config.json", "model.onnx", "model.pt2", "README.md"} < {
        path.name for path in (run / "export" / name).iterdir()
    }
    assert (
        "no network of the front"
        in command("export", f"run={run}", "budget.flops=1k", status=2).stderr
    )


def test_bad_exports_are_named(smoke, tmp_path):
    run, _, _ = smoke
    with pytest.raises(FileNotFoundError, match="exports are in RUN/export"):
        nas.load(run)
    shutil.copytree(run / "export/best", tmp_path / "cut")
    os.truncate(tmp_path / "cut/model.safetensors", 1000)
    with pytest.raises(ValueError, match="cannot load the export"):
        nas.load(tmp_path / "cut")
