"""timm's models as a type of their own: cost, training, export, and the commands."""

import copy
import json
import re
from dataclasses import replace

import pytest
import timm
import torch
from helpers import Pretend, results_of
from safetensors.torch import save, save_file
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode
from trees import assert_near, images_for

import nas
from nas import describe
from nas.config.architectures import Template
from nas.config.settings import BudgetSettings
from nas.errors import UserError
from nas.exports import latency
from nas.exports.folder import add_formats, write_plain
from nas.exports.onnx_graph import runner
from nas.network import pretrained
from nas.network.fused import Fused
from nas.network.layouts import Layout
from nas.network.timm_models import timm_model
from nas.results.tables import is_over
from nas.run.records import BudgetRecord
from search_spaces import Architecture, Task, TimmModel, cost

RELEASED = {
    "format": 1,
    "type": "Borrowed",
    "size": 32,
    "channels": 3,
    "stages": [],
    "head": {"type": "Head", "classes": 10},
    "model": "resnet18",
    "features": 512,
    "flops": 37011456,
    "params": 11176512,
}
"""What release 0.2.0 stored for ResNet-18. The fingerprints below are that release's too."""


def test_a_stored_timm_model_opens_as_itself():
    stored = Architecture.from_json(json.dumps(RELEASED))
    assert isinstance(stored, TimmModel) and not isinstance(stored, Architecture)
    assert stored == timm_model("resnet18", Task(32, 3, 10))
    assert stored.fingerprint == "23b8a153f586a352"
    tuned = timm_model("resnet18", Task(32, 3, 10, pretrained=True))
    assert tuned.fingerprint == "4d47434ea375ed92"
    with torch.device("meta"):
        ours, theirs = nas.build(stored), timm.create_model("resnet18", num_classes=10)
    assert [p.shape for p in ours.parameters()] == [p.shape for p in theirs.parameters()]
    with pytest.raises(UserError, match="timm has no model"):
        nas.build(replace(stored, model="local-dir:elsewhere"))


@pytest.mark.parametrize(
    ("name", "resize"), [("mobilenetv3_small_050", None), ("test_resnet", 48), ("test_vit", None)]
)
def test_a_timm_model_costs_and_trains_as_in_timm(name, resize):
    torch.manual_seed(0)
    architecture, side = timm_model(name, Task(32, 1, 4), resize), resize or 32
    assert Architecture.from_json(architecture.to_json()) == architecture
    theirs = timm.create_model(
        name, num_classes=4, in_chans=1, **({"img_size": 32} if "vit" in name else {})
    )
    assert cost(architecture).params == sum(p.numel() for p in theirs.parameters())
    if "vit" not in name:  # torch does not count its CPU's attention kernel
        with FlopCounterMode(display=False) as counter:
            theirs.eval()(torch.zeros(1, 1, side, side))
        assert cost(architecture).flops == counter.get_total_flops() // 2

    plain = nas.build(architecture).double()
    shared = copy.deepcopy(plain)
    fused = Fused(shared, Layout(), torch.float64)
    images = torch.randn(6, 1, 32, 32, dtype=torch.float64)
    plain(images).square().sum().backward()
    fused.parameters.backward(fused(images)[0].square().sum())
    torch.optim.SGD(plain.parameters(), 1).step()
    torch.optim.SGD([fused.parameters.filters, fused.parameters.others], 1).step()
    torch.testing.assert_close(shared.state_dict(), plain.state_dict())


@timm.models.register_model
def normalizing_head(pretrained=False, **options):
    """A small model whose classifier is more than a linear layer, as LeViT's and RepViT's are."""
    model = timm.create_model("test_resnet", **options)
    if model.num_classes:
        model.fc = torch.nn.Sequential(torch.nn.BatchNorm1d(model.num_features), model.fc)
    return model


@pytest.mark.parametrize(
    ("name", "resize", "loads_in_timm"),
    [
        ("test_efficientnet", 24, True),
        ("test_vit", None, True),
        ("normalizing_head", None, False),
    ],
)
def test_a_grey_timm_model_is_exported_in_every_format(name, resize, loads_in_timm, tmp_path):
    torch.manual_seed(0)
    architecture = timm_model(name, Task(32, 1, 3), resize)
    model = nas.build(architecture).eval().requires_grad_(False)
    about = {"classes": list("abc"), "preprocessing": {"size": 32, "mean": [0.5], "std": [0.2]}}
    facts = {"images": 64, "seed": 1, "val_accuracy": 0.5, "test_accuracy": 0.5}
    facts |= cost(architecture)._asdict()
    write_plain(tmp_path, architecture, save(model.state_dict()), about | facts)
    add_formats(tmp_path)

    images = images_for(model, 5)
    expected, loaded = model(images), nas.load(tmp_path)
    torch.testing.assert_close(loaded.state_dict(), model.state_dict())
    for form in (nas.for_inference(loaded), torch.export.load(tmp_path / "model.pt2").module()):
        assert_near(form(images), expected)
    run = runner((tmp_path / "model.onnx").read_bytes())
    assert_near(torch.from_numpy(run(images.numpy())), expected)
    card = (tmp_path / "README.md").read_text()
    assert f"timm's `{name}`" in card and "import nas.timm" not in card
    assert ("local-dir:" in card) == (tmp_path / "config.json").exists() == loads_in_timm
    if loads_in_timm:
        alone = timm.create_model(f"local-dir:{tmp_path}", pretrained=True).eval()
        side = alone.pretrained_cfg["input_size"][1:]
        assert_near(alone(functional.interpolate(images, side, mode="bilinear")), expected)


def test_a_model_without_an_onnx_form_has_no_latency(monkeypatch, capsys):
    models = [timm_model(name, Task(32, 3, 2)) for name in ("test_resnet", "test_efficientnet")]
    monkeypatch.setattr(timm.models.ResNet, "forward_head", lambda _, x: x.cummax(1)[0][..., 0, 0])
    first, second = latency.measure(models)
    assert first is None and second > 0
    assert "timm's test_resnet has no latency" in capsys.readouterr().err


def test_a_timm_baseline_is_judged_by_its_latency_and_old_exports_stay(search, tmp_path):
    options = "search.trials=3", "baselines=[timm:test_resnet]", "budget.flops=8M"
    results = search(Pretend(), *options)
    (row,) = [row for row in results["comparison"] if row["entrant"] == "timm:test_resnet"]
    record = nas.open_run(tmp_path / "run").results.at_full_budget["timm:test_resnet"]
    assert is_over(record, BudgetRecord(8_000_000, None, row["latency_ms"] / 2))
    assert not is_over(record, BudgetRecord(8_000_000, None, row["latency_ms"] * 2))
    folder = tmp_path / "run/export" / row["export"]
    assert nas.load(folder).architecture.fingerprint == row["fingerprint"]

    for name in ("architecture.json", "metadata.json"):  # as release 0.2.0 left it
        (folder / name).unlink()
    (folder / "config.json").write_text("{}")
    assert search(Pretend(stop_after=0), *options)["comparison"] == results["comparison"]
    assert {path.name for path in folder.iterdir()} == {"config.json", "model.safetensors"}
    with pytest.raises(FileNotFoundError, match=r"load it with timm\.create_model"):
        nas.load(folder)


def test_the_command_fine_tunes_a_timm_model_once(colours, tmp_path, capsys):
    published = timm.create_model("test_resnet")
    save_file(published.state_dict(), weights := tmp_path / "weights.safetensors")
    options = "arch=timm:test_resnet", "init=pretrained", f"weights={weights}", "data.size=80"
    nas.fit(*colours, *options, f"run={tmp_path / 'run'}")
    assert len(list((tmp_path / "run/trainings").glob("*.json"))) == 1
    assert results_of(tmp_path / "run")["exports"]["best"]["latency_ms"] > 0
    best = tmp_path / "run/export/best"
    assert "ImageNet weights" in (best / "README.md").read_text()
    before, after = (m.layer4[0].conv1.weight for m in (published, nas.load(best).stages.timm))
    assert 0 < (after - before).norm() < before.norm() / 2

    capsys.readouterr()
    describe.main(f"arch={best}")
    printed = capsys.readouterr().out
    count = sum(p.numel() for p in timm.create_model("test_resnet", num_classes=3).parameters())
    assert "3 x 80 x 80 images, 3 classes" in printed and f"{count:,} parameters" in printed
    assert "It is timm's test_resnet, from ImageNet weights" in printed

    other = timm_model("test_efficientnet", Task(80, 3, 3, pretrained=True))
    with pytest.raises(UserError, match="cannot load timm/test_efficientnet"):
        pretrained.adapted(other, [0.5] * 3, [0.5] * 3, str(weights))


@pytest.mark.parametrize(
    ("arch", "knobs", "task", "budget", "message"),
    [
        ("timm:resnet19", {}, {}, ("auto", None), "did you mean resnet"),
        ("timm:resnet18", {"stem": {"stride": 2}}, {}, ("auto", None), "not a timm model"),
        ("timm:resnet18", {}, {}, (10**6, None), "over the budget, with 37M FLOPs"),
        ("timm:resnet18", {}, {}, ("auto", 10**6), "and 11.2M parameters at 32 px"),
        ("timm:resnet18", {}, {"batch_norm": False}, ("auto", None), "recipe.batch_norm=false"),
        ("timm:inception_v4", {}, {}, ("auto", None), "does not work at 32 px"),
    ],
)
def test_what_cannot_apply_is_refused(arch, knobs, task, budget, message):
    with pytest.raises(UserError, match=re.escape(message)):
        Template(arch, knobs).realize(Task(32, 3, 10, **task), BudgetSettings(*budget))
