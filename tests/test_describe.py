"""The principles, the diagrams, and the command that shows them."""

import json
from xml.etree import ElementTree

import pytest
from helpers import DENSE, architectures, command, settings_for
from hypothesis import given, settings, strategies
from trees import random_tree

from nas.config.architectures import Template
from nas.config.settings import BudgetSettings
from nas.errors import UserError
from search_spaces import Architecture, Task, cost, reference
from search_spaces.cost import layers, modules, parts
from search_spaces.diagram import diagrams
from search_spaces.fronts import FOUND
from search_spaces.principles import WHOLE, examine

THRESHOLDS = settings_for().principles.thresholds()
SVG = "{http://www.w3.org/2000/svg}"


def departures(architecture, thresholds=THRESHOLDS):
    findings = examine(architecture, thresholds)
    return {(name, f.part) for name, found in findings.items() for f in found if not f.holds}


@pytest.mark.parametrize("name", DENSE)
def test_the_published_networks_depart_only_where_the_docs_say(name):
    assert departures(reference(name)) == {
        "inception_v1": {("gentle_volume", "reduction_a"), ("gentle_volume", "reduction_b")},
        "inception_v4": {("asymmetric_late", "stem")},
    }.get(name, set())


@pytest.mark.parametrize(
    ("knobs", "principle", "part"),
    [
        ({"reduction_b": {"order": "pool_first"}}, "gentle_volume", "reduction_b"),
        ({"stem": {"width": 0.25}}, "gentle_volume", "stem"),
        ({"stage_b": {"depth": 50}}, "balance", WHOLE),
        ({"stage_c": {"width": 3}}, "balance", WHOLE),
        ({"stage_a": {"naive": True}}, "reduce_first", "stage_a"),
        ({"stage_b": {"bottleneck": 4}}, "reduce_first", "stage_b"),
        ({"stage_a": {"factorization": "asymmetric"}}, "asymmetric_late", "stage_a"),
        ({"stage_c": {"n": 9}}, "asymmetric_late", "stage_c"),
        ({"stage_c": {"width": 0.3}}, "widest_last", "stage_c"),
        ({"stage_b": {"residual": True, "scale": 0.5}}, "scaled_residuals", "stage_b"),
    ],
)
def test_each_principle_catches_what_it_forbids(knobs, principle, part):
    architecture = reference("inception_v3", knobs=knobs)
    assert departures(architecture, {principle: THRESHOLDS[principle]}) == {(principle, part)}


def boxes(element, x=0.0, y=0.0):
    if element.tag == f"{SVG}rect" and "x" in element.attrib:
        left = x + float(element.get("x"))
        yield left, y, left + float(element.get("width")), y + float(element.get("height"))
    across, down = map(float, element.get("transform", "translate(0 0)")[10:-1].split())
    for child in element:
        yield from boxes(child, x + across, y + down)


@settings(max_examples=40)
@given(architectures() | strategies.integers(0, 10**6).map(random_tree))
def test_diagrams_show_every_layer_inside_the_frame_without_overlap(architecture):
    drawn = dict(diagrams(architecture))
    for name, blocks in parts(architecture).items():
        shown = modules(blocks)[0] if name.startswith("stage") else blocks
        sheet = ElementTree.fromstring(drawn.get(name) or drawn[f"{name}_1"])
        texts = [text.text for text in sheet.iter(f"{SVG}text")]
        leaves = "max", "avg", "depthwise", "global", "batch norm", "layer norm", "gain"
        count = sum(":" in text or text.startswith(leaves) for text in texts)
        assert count == len(list(layers(tuple(b.node for b in shown), shown[0].input)))
        placed = list(boxes(sheet))
        for index, (left, top, right, bottom) in enumerate(placed):
            assert 0 <= left < right <= float(sheet.get("width"))
            assert 0 <= top < bottom <= float(sheet.get("height"))
            for other in placed[:index]:
                assert (
                    right <= other[0] or other[2] <= left or bottom <= other[1] or other[3] <= top
                )


def test_the_command_describes_and_draws_without_torch(tmp_path):
    options = "arch=inception_v4", f"out={tmp_path}"
    result = command("describe", *options, python=["-X", "importtime"])
    assert "12,253,974,624 FLOPs" in result.stdout
    assert "1024 x 17 x 17" in result.stdout
    assert "DEPARTS\n       stem: n = 7 on a grid of 73" in result.stdout
    assert len(list(tmp_path.glob("*.svg"))) == 6
    assert not {"torch", "numpy", "optuna"} & {
        line.split()[-1] for line in result.stderr.splitlines()
    }
    allowed = command("describe", *options, "principles.balance.low=30").stdout
    assert "(balance): DEPARTS" in allowed


def test_a_file_is_adapted_to_other_images_and_a_budget(tmp_path):
    file = tmp_path / "mine.json"
    file.write_text(reference("inception_resnet_v1", size=32, classes=10).to_json(), "utf-16")
    fitted = Template(str(file), {}).realize(Task(28, 1, 4), BudgetSettings(20_000_000, None))
    assert (fitted.size, fitted.channels, fitted.head.classes) == (28, 1, 4)
    assert 17e6 < cost(fitted).flops <= 20e6
    assert Architecture.from_json(fitted.to_json()) == fitted


@pytest.mark.parametrize(
    ("arch", "knobs", "message"),
    [
        ("inception_v9", {}, "JSON file, an export .* or one of inception_v1"),
        ("inception_v3", {"stage_a": {"depth": [1, 2]}}, "knobs.stage_a.depth must be one value"),
        ("inception_v3", {"stage_a": {"deep": 1}}, "unknown knob knobs.stage_a.deep"),
        ("inception_v3", {"stage_a": {"n": 7}}, "no effect on inception_v3: 'stage_a.n'"),
        ({"size": -3}, {}, "bad Architecture node: size is -3"),
        ({"stages": [{"type": "Stage", "name": "../x", "blocks": [1]}]}, {}, "name is '../x'"),
        ({"stages": []}, {}, "it has no stages"),
        ({"stages": [5]}, {}, "cannot read the architecture"),
        ({}, {"stem": {"stride": 2}}, "not one from a file"),
    ],
)
def test_bad_networks_are_named(tmp_path, arch, knobs, message):
    if isinstance(arch, dict):
        (tmp_path / "a.json").write_text(
            json.dumps(json.loads(reference("inception_v1").to_json()) | arch)
        )
        arch = str(tmp_path / "a.json")
    with pytest.raises(UserError, match=message):
        Template(arch, knobs).realize(Task(32, 3, 10), BudgetSettings("auto", None))


@pytest.mark.parametrize("name", FOUND)
def test_a_shipped_network_costs_what_its_name_says(name, tmp_path):
    printed = command("describe", f"arch={name}", f"out={tmp_path}").stdout
    flops = int(printed.split(" FLOPs")[0].split()[-1].replace(",", ""))
    assert name == f"cifar10_{round(flops, -4) // 1000}k"
