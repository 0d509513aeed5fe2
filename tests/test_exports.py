"""The exported folder, and each way to load it."""

import ast
import json
import pickle
import re
import shutil
import subprocess
import sys
import zipfile
from dataclasses import dataclass

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from PIL import Image
from timm.data import create_transform, resolve_data_config
from timm.optim import param_groups_layer_decay
from trees import assert_near, images_for, lively, random_tree

import nas.timm
from nas.data.preprocessing import Preprocessing
from nas.errors import UserError
from nas.exports import folder as exports
from nas.exports import latency, onnx_graph
from nas.exports.card import model_card
from nas.exports.folder import add_formats, load, write_plain
from nas.exports.verification import MismatchError, Reference
from nas.network.inference import for_inference
from nas.network.plain import MODULES
from search_spaces import (
    Architecture,
    Concat,
    Conv,
    Depthwise,
    GlobalPool,
    Head,
    Pool,
    Residual,
    Shares,
    Stage,
    cost,
    reference,
    squeeze_and_excite,
)
from search_spaces.families import FAMILIES
from search_spaces.nodes import KINDS, Measure, Node, Shape

CLASSES = ["café 猫", "a\n```\n# b", '"""); exit(3) #', "<script>|{size}", "bad \udcff byte"]
PLAIN = {"architecture.json", "model.safetensors", "metadata.json"}
ALL = PLAIN | {"config.json", "model.onnx", "model.pt2", "README.md"}


def tree(channels):
    opening = Concat(((Conv(8, (3, 3)),), (Pool("max"), Conv(4))))
    module = Concat(((Conv(8),), (Conv(8), Conv(8, (1, 3))), (Pool("average"), Conv(8))))
    stages = (
        Stage("stem", (opening, Conv(16, (3, 3), 2), Conv(16))),
        Stage("body", (Residual((module, Conv(16, norm=False, activation="linear")), 0.2),)),
        Stage("end", (Concat(((Conv(8, (3, 3), 2),), (Pool("max", stride=2),))), module)),
    )
    return Architecture(20, channels, stages, Head(len(CLASSES)))


def about(architecture, **changes):
    channels = architecture.channels
    return {
        "classes": CLASSES,
        "preprocessing": {
            "size": architecture.size,
            "mean": [0.3, 0.5, 0.6][:channels],
            "std": [0.2, 0.25, 0.3][:channels],
        },
        "fingerprint": architecture.fingerprint,
        **cost(architecture)._asdict(),
        "images": 1024,
        "seed": 3,
        "val_accuracy": 0.8125,
        "test_accuracy": 0.75,
    } | changes


def write(folder, model):
    weights = safetensors.torch.save(model.state_dict())
    write_plain(folder, model.architecture, weights, about(model.architecture))


def names(folder):
    return {path.name for path in folder.iterdir()}


def noise(*shape, dtype=np.uint8):
    pixels = np.random.default_rng(0).integers(np.iinfo(dtype).max, size=shape, dtype=dtype)
    pixels[: len(pixels) // 2] //= 4  # so that turning the picture changes it
    return Image.fromarray(pixels)


def from_timm(folder, **options):
    return timm.create_model(f"local-dir:{folder}", pretrained=True, **options).eval()


@pytest.fixture(scope="module", params=[1, 3], ids=["grey", "colour"])
def model(request):
    return lively(tree(request.param))


@pytest.fixture(scope="module")
def folder(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("export") / "my best"
    write(folder, model)
    add_formats(folder, samples=images_for(model, 40))
    assert names(folder) == ALL
    return folder


def test_every_format_loads_without_unpickling(folder, model, monkeypatch):
    def refuse(*arguments, **options):
        pytest.fail("something was unpickled")

    for module, name in [(torch, "load"), (pickle, "load"), (pickle, "loads")]:
        monkeypatch.setattr(module, name, refuse)
    images = images_for(model, 2)
    program = torch.export.load(folder / "model.pt2").module()
    for loaded in (load(folder), from_timm(folder), program):
        assert_near(loaded(images), model(images))
    assert load(folder).classes == CLASSES
    with zipfile.ZipFile(folder / "model.pt2") as archive:
        pickles = [member for member in archive.infolist() if member.filename.endswith(".pt")]
        assert not any(member.file_size for member in pickles)


def test_the_cards_lines_classify_without_this_package(folder, tmp_path):
    turned = Image.Exif()
    turned[0x0112] = 6
    noise(31, 47, 3).save(tmp_path / "turned.jpg", exif=turned)
    noise(31, 47).save(tmp_path / "grey.png")
    noise(31, 47, 4).save(tmp_path / "transparent.png")
    noise(31, 47, dtype=np.uint16).save(tmp_path / "deep.png")
    noise(31, 47, 3).convert("P").save(tmp_path / "palette.gif")
    pictures = sorted(map(str, tmp_path.iterdir()))
    card = (folder / "README.md").read_text("utf-8")
    with_onnx, with_torch, with_timm, _ = re.findall(r"^```python\n(.*?)^```$", card, re.S | re.M)
    script = f"""
import os, shutil, sys
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["nas"] = sys.modules["search_spaces"] = None
for picture in {pictures!r}:
    shutil.copy(picture, "picture.jpg")
    scope = {{"print": lambda label: print(ascii((label, scope["logits"].tolist())))}}
    exec({with_onnx!r}, scope)
    exec({with_torch!r}, scope)
"""
    copy = shutil.copytree(folder, tmp_path / "moved")
    output = subprocess.check_output([sys.executable, "-c", script], cwd=copy, text=True)
    model, lines = load(folder), output.splitlines()
    for picture, line in zip(np.repeat(pictures, 2), lines, strict=True):
        label, logits = ast.literal_eval(line)
        expected = model(model.preprocess(Image.open(picture))[None])
        assert_near(torch.tensor(logits), expected)
        assert label == CLASSES[expected.argmax()]
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(copy)
        exec(with_timm, scope := {})
    assert torch.equal(*(next(m.parameters()) for m in (scope["model"], model)))


def test_the_card_states_the_facts_and_keeps_names_as_text():
    architecture = tree(3)
    card = model_card(architecture, about(architecture))
    assert "| validation accuracy | 81.25% |\n| test accuracy | 75.00% |" in card
    assert "latency" not in card
    rest, listed = re.fullmatch(r"(.*)```text\n(.*)\n```\n", card, re.S).groups()
    assert [ast.literal_eval(line.split(" ", 1)[1]) for line in listed.splitlines()] == CLASSES
    assert not any(name in rest for name in CLASSES)
    changes = {"metric": "balanced_accuracy", "test_accuracy": None, "latency_ms": 0.31415}
    card = model_card(architecture, about(architecture, **changes))
    assert "| test balanced accuracy | not measured |" in card and "0.314 ms" in card


def test_timms_transform_is_our_preprocessing(folder):
    ours, theirs = load(folder), from_timm(folder)
    transform = create_transform(**resolve_data_config(model=theirs))
    mode = "L" if ours.architecture.channels == 1 else "RGB"
    for picture in (noise(31, 47, 3), noise(9, 13, 3), noise(20, 20)):
        torch.testing.assert_close(transform(picture.convert(mode)), ours.preprocess(picture))
    assert theirs.pretrained_cfg["label_names"] == CLASSES


def test_timm_changes_the_head(folder, model):
    images = images_for(model, 2)
    features = model.forward_features(images)
    tuned = from_timm(folder, num_classes=7, drop_rate=0.5)
    assert torch.equal(tuned.forward_features(images), features)
    assert tuned(images).shape == (2, 7) and tuned.get_classifier().out_features == 7
    assert_near(for_inference(tuned)(images), tuned(images))
    tuned.head_drop.train()
    assert not torch.equal(tuned(images), tuned(images))

    assert_near(from_timm(folder, num_classes=0)(images), features.mean((2, 3)))
    assert torch.equal(from_timm(folder, num_classes=0, global_pool="")(images), features)
    largest = from_timm(folder, global_pool="max")
    assert_near(largest(images), model.head(features.amax((2, 3))))
    largest.double().reset_classifier(3)
    assert largest(images.double()).shape == (2, 3) and largest.num_classes == 3
    assert_near(largest.forward_head(features, pre_logits=True), features.amax((2, 3)))
    largest.reset_classifier(2, "catavgmax")
    assert largest.get_classifier().in_features == 2 * largest.num_features


def test_timm_extracts_features(folder, model):
    images = images_for(model, 2)
    stem, body, end = model.stages
    expected = [stem[0](images), body(stem(images)), end(body(stem(images)))]
    for indices, chosen in ((None, [0, 1, 2]), ((0, 1), [0, 1]), ((-2, -1), [1, 2])):
        extractor = from_timm(folder, features_only=True, out_indices=indices)
        assert extractor.feature_info.reduction() == [2**index for index in chosen]
        assert extractor.feature_info.channels() == [expected[i].shape[1] for i in chosen]
        torch.testing.assert_close(extractor(images), [expected[index] for index in chosen])


def test_timm_adapts_the_first_convolutions(folder, model):
    """Grey in three equal channels is the same picture as grey in one."""
    channels = model.architecture.channels
    grey = torch.randn(2, 1, 20, 20)
    adapted = from_timm(folder, in_chans=4 - channels)
    assert_near(adapted(grey.repeat(1, 4 - channels, 1, 1)), model(grey.repeat(1, channels, 1, 1)))


def test_timm_decays_learning_rates_stage_by_stage(folder):
    model = from_timm(folder)
    groups = param_groups_layer_decay(model, layer_decay=0.5)
    scale = {id(p): group["lr_scale"] for group in groups for p in group["params"]}
    scales = [{scale[id(p)] for p in part.parameters()} for part in (*model.stages, model.head)]
    assert scales == [{0.125}, {0.25}, {0.5}, {1}]


@pytest.mark.parametrize("family", FAMILIES)
def test_hand_designed_networks_are_registered(family):
    with torch.device("meta"):
        model = timm.create_model(f"nas_{family}", num_classes=10, in_chans=1)
        extractor = timm.create_model(f"nas_{family}", features_only=True)
        features = extractor(torch.empty(1, *extractor.pretrained_cfg["input_size"]))
    assert model.architecture == reference(family, channels=1, classes=10)
    patches = family == "inception_next_atto"  # its first layer has a stride of 4
    assert extractor.feature_info.reduction() == ([4, 8, 16, 32] if patches else [2, 4, 8, 16, 32])
    assert extractor.feature_info.channels() == [feature.shape[1] for feature in features]


def test_timm_takes_a_pooled_last_stage_for_part_of_the_head():
    trunk = Conv(8, (3, 3), 2), Depthwise(stride=2), squeeze_and_excite(8, 4)
    hidden = GlobalPool(), Conv(12, norm=False, activation="hard_swish")
    ours = lively(Architecture(16, 3, (Stage("trunk", trunk), Stage("hidden", hidden)), Head(5)))
    images = images_for(ours, 2)
    features = ours.stages.trunk(images)

    def create(**options):
        document = json.loads(ours.architecture.to_json())
        model = timm.create_model("nas_network", tree=document, **options).eval()
        model.load_state_dict(ours.state_dict(), strict=False)
        return model

    model = create()
    assert (model.num_features, model.head_hidden_size) == (8, 12)
    assert model.pretrained_cfg["pool_size"] == (4, 4)
    for form in (model, for_inference(model)):
        assert_near(form.forward_features(images), features)
        assert_near(form(images), ours(images))
    assert_near(model.forward_head(features, pre_logits=True), ours.stages(images).flatten(1))
    largest = ours.stages.hidden(features.amax((2, 3), keepdim=True))
    assert_near(create(global_pool="max")(images), ours.forward_head(largest))
    assert create(num_classes=0, global_pool="")(images).shape == (2, 12, 4, 4)
    extractor = create(features_only=True)
    assert [feature.shape[1:] for feature in extractor(images)] == [(8, 8, 8), (8, 4, 4)]
    with pytest.raises(ValueError, match="too wide"):
        create(global_pool="catavgmax")


@pytest.mark.parametrize("seed", range(12))
def test_timm_runs_and_describes_random_trees(seed, tmp_path):
    model = lively(random_tree(seed))
    channels, images = model.architecture.channels, images_for(model, 2)
    config = nas.timm.config(model.architecture, list("abcd"), Preprocessing(8, [0], [1]))
    (tmp_path / "config.json").write_text(json.dumps(config))
    safetensors.torch.save_file(model.state_dict(), tmp_path / "model.safetensors")
    assert_near(from_timm(tmp_path)(images), model(images))
    extractor = from_timm(tmp_path, features_only=True)
    assert extractor.feature_info.channels() == [found.shape[1] for found in extractor(images)]
    if config["pretrained_cfg"]["first_conv"]:
        grey = images[:, :1]
        adapted = from_timm(tmp_path, in_chans=4 - channels)(grey.repeat(1, 4 - channels, 1, 1))
        assert_near(adapted, model(grey.repeat(1, channels, 1, 1)))
    else:
        with pytest.raises(ValueError, match=f"need in_chans={channels}"):
            from_timm(tmp_path, in_chans=4 - channels)


@dataclass(frozen=True, slots=True)
class Unshuffle(Node):
    """A kind of layer that the package has never heard of: cells become channels."""

    factor: int
    kind: str = "plain"

    def measure(self, shape):
        channels = shape.channels * self.factor**2
        grid = shape.height // self.factor, shape.width // self.factor
        return Measure(Shape(channels, *grid), 0, channels)


class UnshuffleLayer(torch.nn.Module):
    def __init__(self, node, shape, epsilon):
        super().__init__()
        self.factor = node.factor
        self.slopes = torch.nn.PReLU(node.measure(shape).shape.channels)

    def forward(self, x):
        batch, channels, height, width = x.shape
        factor = self.factor
        cells = x.view(batch, channels, height // factor, factor, width // factor, factor)
        stacked = cells.permute(0, 1, 3, 5, 2, 4).flatten(1, 3)
        return self.slopes(stacked)


def test_a_new_kind_of_layer_is_exported_in_every_format(tmp_path, monkeypatch):
    monkeypatch.setitem(MODULES, Unshuffle, UnshuffleLayer)
    own = Unshuffle(2, kind="not a pool's")
    blocks = Conv(4, (3, 3)), own, Shares(((own,), (Depthwise(stride=2),)), (1, 3)), Conv(8)
    architecture = Architecture(12, 3, (Stage("all", blocks),), Head(len(CLASSES)))
    assert Architecture.from_json(architecture.to_json()) == architecture
    model = lively(architecture)
    assert cost(architecture).params == sum(p.numel() for p in model.parameters())
    write(tmp_path, model)
    add_formats(tmp_path)
    assert names(tmp_path) == ALL

    images, run = images_for(model, 5), onnx_graph.runner((tmp_path / "model.onnx").read_bytes())
    program = torch.export.load(tmp_path / "model.pt2").module()
    for form in (load(tmp_path), for_inference(model), from_timm(tmp_path), program):
        assert_near(form(images), model(images))
    assert_near(torch.from_numpy(run(images.numpy())), model(images))
    assert from_timm(tmp_path, features_only=True).feature_info.reduction() == [1, 2, 4]
    assert latency.estimate(architecture) > 0

    monkeypatch.delitem(KINDS, "Unshuffle")
    with pytest.raises(UserError, match="first import the module that defines it"):
        load(tmp_path)


def test_a_new_kind_of_layer_cannot_take_the_name_of_another():
    with pytest.raises(TypeError, match="already has a kind of node named Conv"):

        class Conv(Unshuffle):
            pass


def test_timm_builds_any_tree():
    model = timm.create_model("nas_network", tree=json.loads(tree(1).to_json()))
    assert isinstance(model, nas.timm.TimmNetwork) and model.architecture == tree(1)
    with pytest.raises(ValueError, match="needs tree="):
        timm.create_model("nas_network")


@pytest.mark.parametrize(
    ("module", "function", "name"),
    [(onnx_graph, "to_onnx", "model.onnx"), (exports, "to_program", "model.pt2")],
)
def test_a_mismatch_leaves_no_file(module, function, name, tmp_path, monkeypatch):
    write(tmp_path, lively(tree(3)))
    wrong = load(tmp_path)
    wrong.stages[0][1].norm.running_mean += 0.1
    convert = getattr(module, function)
    monkeypatch.setattr(module, function, lambda _: convert(wrong))
    with pytest.raises(MismatchError, match=f"{name} differs"):
        add_formats(tmp_path)
    assert names(tmp_path) == PLAIN


def test_samples_shapes_and_nans_are_checked(model):
    def clipping(images):
        return model(images.clamp(-9, 9))

    Reference(model).check("file", clipping)
    with pytest.raises(MismatchError, match="differs"):
        Reference(model, 20 * images_for(model, 1)).check("file", clipping)
    with pytest.raises(MismatchError, match="differs"):
        Reference(model).check("file", lambda images: model(images) * torch.nan)
    with pytest.raises(MismatchError, match="shape"):
        Reference(model).check("file", lambda images: model(images[:1]))
    with pytest.raises(MismatchError, match="not finite"):
        Reference(model, images_for(model, 1) * torch.nan)


def test_formats_go_when_their_network_does(folder, model, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    write(copy, model)
    assert names(copy) == ALL
    other = nas.build(model.architecture)
    write(copy, other)
    assert names(copy) == PLAIN and torch.equal(load(copy).head.weight, other.head.weight)


def test_a_broken_folder_is_refused_in_one_line(model, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"has no architecture\.json"):
        load(tmp_path)
    write(tmp_path, model)
    (tmp_path / "model.safetensors").write_bytes(b"torn")
    with pytest.raises(UserError, match="cannot load the export"):
        add_formats(tmp_path)
    (tmp_path / "metadata.json").write_text('{"format": 2}')
    with pytest.raises(UserError, match="has format 2"):
        load(tmp_path)
