import random
from dataclasses import asdict

import pytest
from helpers import DENSE, FAMILIES, SPACES, space_for
from hypothesis import given, settings, strategies

from nas.errors import UserError
from nas.starts import Limits, Scratch
from nas.study.candidates import Candidates
from search_spaces import Budget, Concat, Conv, Pool, Task, cost, reference
from search_spaces.assembly import knobs_of
from search_spaces.baselines import rescalings
from search_spaces.budget import format_amount, parse_amount
from search_spaces.cost import input_shape
from search_spaces.nodes import Shape, measure
from search_spaces.ranges import Choice

CIFAR, IMAGENET = Task(32, 3, 10), Task(299, 3, 1000)


SPLITS = {
    "inception_v1": (0.5, 0.5),
    "inception_v2": (256 / 576, 448 / 1056),
    "inception_v3": (480 / 768, 512 / 1280),
    "inception_v4": (640 / 1024, 512 / 1536),
    "inception_resnet_v1": (640 / 896, 896 / 1792),
    "inception_resnet_v2": (768 / 1088, 992 / 2080),
}


def published_point(name):
    point = {
        f"{part}.{knob}": value
        for part, knobs in knobs_of(FAMILIES[name], 299).items()
        for knob, value in asdict(knobs).items()
    }
    point["reduction_a.split"], point["reduction_b.split"] = SPLITS[name]
    return point


@pytest.mark.parametrize("in_union", [False, True])
@pytest.mark.parametrize("name", DENSE)
def test_the_published_network_is_a_point_of_its_space_and_of_the_union(name, in_union):
    space, point = space_for(f"space={'inception' if in_union else name}"), published_point(name)
    for knob, values in space.ranges.items():
        if knob not in point:  # one of the union's knobs for mobile modules
            assert in_union
        elif isinstance(values, Choice):
            assert point[knob] in values.values
        else:
            assert values.low <= point[knob] <= values.high, knob
    assert space.architecture(point, Task(FAMILIES[name].size, 3, 1000)) == reference(name)


@pytest.mark.parametrize("name", SPACES)
def test_every_knob_of_a_space_can_change_the_network(name):
    space, generator = SPACES[name].at_size(IMAGENET.size), random.Random(0)
    idle = set(space.free)
    for _ in range(60):
        if idle:
            idle -= space.in_effect(space.draw(generator), IMAGENET).keys()
    assert not idle


@pytest.mark.parametrize(
    ("changes", "idle"),
    [
        ({}, {"scale", "n", "bank"}),
        ({"residual": True, "factorization": "asymmetric"}, set()),
        ({"drop": "pool", "residual": True, "factorization": "asymmetric"}, {"pool", "pooling"}),
        ({"module": "inception_resnet_v1"}, {"scale", "n", "bank", "pool", "pooling"}),
    ],
)
def test_knobs_that_another_switches_off_are_not_in_effect(changes, idle):
    space = SPACES["inception"]
    point = {
        knob: value for knob, value in published_point("inception_v3").items() if knob in space.free
    }
    point |= {f"stage_a.{knob}": value for knob, value in changes.items()}
    off = point.keys() - space.in_effect(point, IMAGENET).keys()
    assert {name[8:] for name in off if name.startswith("stage_a")} == idle


def first_block(part, **knobs):
    stages = reference(
        "inception_v1" if "stage" in part else "inception_v3", knobs={part: knobs}
    ).stages
    return next(stage.blocks for stage in stages if stage.name == part)


def test_the_naive_module_is_the_papers():
    module, *_ = first_block("stage_a", naive=True, factorization="5x5")
    assert module == Concat(
        ((Conv(64),), (Conv(128, (3, 3)),), (Conv(32, (5, 5)),), (Pool("max"),))
    )


def test_a_bank_has_both_orientations_side_by_side():
    module, *_ = first_block(
        "stage_a", factorization="asymmetric", n=5, bank=True, pooling="average", drop="short"
    )
    bank = Concat(((Conv(16, (1, 5)),), (Conv(16, (5, 1)),)))
    assert module == Concat(((Conv(64),), (Conv(16), bank), (Pool("average"), Conv(32))))


def test_a_separable_convolution_is_a_depthwise_and_a_pointwise_one():
    node = Conv(16, (3, 5), 2, separable=True)
    assert measure((node,), Shape(8, 9, 9)) == (Shape(16, 5, 5), 25 * 8 * (15 + 16), 8 * 31 + 32)
    first, second, *_ = first_block("stem", separable=True)
    assert (first.separable, second.separable) == (False, True)


@pytest.mark.parametrize(("stride", "widths"), [(1, [160]), (2, [160]), (8, [40, 80, 160])])
def test_the_conv_pool_stem_has_its_stride(stride, widths):
    knobs = {"stem": {"form": "conv_pool", "stride": stride}}
    stem = reference("inception_v3", size=32, knobs=knobs).stages[0].blocks
    assert [node.channels for node in stem if isinstance(node, Conv)] == widths
    assert measure(stem, Shape(3, 32, 32)).shape.height == 32 // stride


def test_serial_reductions_give_the_parallel_ones_grid_and_width():
    before = Shape(288, 35, 35)
    parallel, pool_first, conv_first = (
        measure(first_block("reduction_a", order=order), before)
        for order in ("parallel", "pool_first", "conv_first")
    )
    assert parallel.shape == pool_first.shape == conv_first.shape == Shape(768, 17, 17)
    assert conv_first.flops * 17**2 == pool_first.flops * 35**2


def test_taps_that_cannot_reach_the_grid_make_no_new_network():
    space, point = SPACES["inception_v3"], published_point("inception_v3") | {"stem.stride": 4}
    assert len({space.architecture(point | {"stage_c.n": n}, CIFAR) for n in (3, 5, 7)}) == 1
    assert len({space.architecture(point | {"stage_b.n": n}, CIFAR) for n in (3, 5, 7)}) == 3


@pytest.mark.parametrize("split", [0.25, 0.5, 0.7])
def test_split_is_the_share_of_convolved_channels(split):
    point = published_point("inception_v3") | {"reduction_a.split": split}
    architecture = SPACES["inception_v3"].architecture(point, IMAGENET)
    before, after = (
        measure(sum((s.blocks for s in architecture.stages[:n]), ()), input_shape(architecture))
        for n in (2, 3)
    )
    assert 1 - before.shape.channels / after.shape.channels == pytest.approx(split, abs=0.02)


@pytest.mark.parametrize("name", SPACES)
@settings(max_examples=8)
@given(strategies.integers(0, 10**6))
def test_fit_gives_the_widest_network_within_the_budget(name, seed):
    generator, space = random.Random(seed), SPACES[name]
    point = space.draw(generator)
    budget = Budget(generator.randint(10**6, 10**8), generator.choice([None, 300_000]))
    prices = [cost(space.architecture(point, CIFAR, 0.003 * 1.2**step)) for step in range(38)]
    allowed = [price.flops for price in prices if budget.allows(price)]
    fitted = space.fit(point, CIFAR, budget)
    assert (fitted is not None) == bool(allowed)
    if fitted:
        assert budget.allows(cost(fitted))
        assert cost(fitted).flops >= max(allowed)


def test_rescalings_cross_three_depths_with_the_strides():
    found = {
        (knobs["stem"].stride, *(knobs[f"stage_{s}"].depth for s in "abc"))
        for knobs in (each.knobs(32) for each in rescalings(space_for("space=inception_v4"), CIFAR))
    }
    assert found == {(s, *d) for s in (2, 4, 8) for d in ((4, 7, 3), (2, 4, 2), (1, 1, 1))}


@pytest.mark.parametrize("text", ["20M", "20m", "0.02G", "2e7", 2e7, 20_000_000, "20000k", "20 M"])
def test_amounts_parse(text):
    assert parse_amount(text) == 20_000_000


@pytest.mark.parametrize("text", ["", "M", "-5M", "0", "nan", "inf", "20MB", "1,5M", None, True])
def test_bad_amounts_are_refused(text):
    with pytest.raises(ValueError, match="such as 20M"):
        parse_amount(text)


def test_amounts_print_briefly():
    assert list(map(format_amount, (950, 999_900, 16_640_000))) == ["950", "1M", "16.6M"]


@pytest.mark.parametrize(
    ("budget", "message"),
    [
        (Budget(1000), r"budget.flops=1,000 is out of reach.* \d+k to [\d.]+[GT] FLOPs"),
        (Budget(10**15), "budget.flops=.* is out of reach"),
        (Budget(10**7, 100), r"budget.params=100 is out of reach.*k parameters or more"),
        (Budget(10**10, 30_000), "raise budget.params or change budget.flops"),
    ],
)
def test_unreachable_budgets_are_refused_with_the_range(budget, message):
    with pytest.raises(UserError, match=message):
        Candidates(
            space_for(), Scratch(CIFAR), Limits(budget.flops, budget.params)
        ).check_reachable()


@pytest.mark.parametrize("budget", [Budget(500_000), Budget(10**7, 25_000)])
def test_budgets_near_the_edge_still_find_networks(budget):
    candidates = Candidates(space_for(), Scratch(CIFAR), Limits(budget.flops, budget.params))
    candidates.check_reachable()
    assert budget.allows(cost(candidates.realize(candidates.draw(random.Random(0))).architecture))
