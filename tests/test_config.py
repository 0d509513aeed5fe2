import subprocess
import sys

import pytest
from helpers import settings_for, space_for

from nas.config.compose import GROUPS, choices, compose_config
from nas.errors import UserError
from nas.study.plan import Plan
from search_spaces import cost, reference
from search_spaces.ranges import Choice, Interval


def test_space_works_with_and_without_the_plus():
    assert compose_config(["space=inception_v4"]) == compose_config(["+space=inception_v4"])


@pytest.mark.parametrize(
    "option", [f"{g}={n}" for g in GROUPS for n in choices(g) if n != "folder"]
)
def test_every_shipped_config_is_valid(option):
    assert space_for(option).free


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("space.stage_a.depth=2", Choice((2,))),
        ("space.stage_a.depth=[1,6]", Choice((1, 6))),
        ("space.stage_a.depth.high=9", Interval(1, 9, log=True, whole=True)),
        ("space.stage_a.depth={low:2,high:3}", Interval(2, 3, whole=True)),
    ],
)
def test_knobs_can_be_fixed_listed_and_widened(override, expected):
    assert space_for(override).ranges["stage_a.depth"] == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_users_space_changes_only_what_it_names(tmp_path, encoding):
    path = tmp_path / "mon espace é.yaml"
    text = "family: inception_v4\nstage_b:\n  depth: [1, 2]\n  factorization: 3x3\n"
    path.write_text(text, encoding, newline="\r\n")
    changes = {"stage_b.depth": Choice((1, 2)), "stage_b.factorization": Choice(("3x3",))}
    assert space_for(f"+space={path}").ranges == space_for("space=inception_v4").ranges | changes


@pytest.mark.parametrize("text", ["2024", "~/é, [x]=(1) it's ${a}"])
def test_paths_stay_text(text):
    settings = settings_for(f"run={text}", f"data.path={text}")
    assert settings.run == settings.data.path == text
    assert (settings.data.flip, settings.data.shift) == (False, 0)


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("space=inception_v9", "the choices are inception_v3, inception_v4"),
        ("space=missing.yaml", "cannot read the space missing.yaml"),
        ("data=mnist", "the choices are cifar10, cifar100"),
        ("data=folder", "needs data.path"),
        ("budget.flop=20M", r"did you mean budget.flops\?.*budget.params"),
        ("+zzz=1", "unknown option zzz; the choices are space, data"),
        ("budget=20M", "group of options: budget.flops, budget.params"),
        ("budget.flops=lots", "budget.flops=lots: .*20M.*inception_v3"),
        ("search.sampler=best", "search.sampler=best: .*'tpe'"),
        ("search.trials=0", "search.trials=0: .*greater than or equal to 1 or 'auto'"),
        ("search.rungs=[0.5,0.2]", "must rise"),
        ("recipe.epochs=-1", "recipe.epochs=-1: .*greater than 0"),
        ("recipe.learning_rate=nan", "recipe.learning_rate=nan: .*finite"),
        ("compare.seeds=2", "compare.seeds=2: .*3"),
        ("compare.budgets=[10k]", "outside the searched range of 1M to 8M"),
        ("seed=1,2", "write one value"),
        ("seed", "expected OPTION=VALUE"),
        ("device=tpu", "auto, cpu, cuda"),
        ("space.stage_a.dept=2", "unknown knob space.stage_a.dept; the knobs are depth"),
        ("space.stage_z.depth=2", "unknown option space.stage_z.depth"),
        ("space.stage_a.n=4", "space.stage_a.n must be one of 3, 5, 7"),
        ("space.stage_a.n.high=9", "not an interval"),
        ("space.stage_a.depth.low=7", "low=7 above high=4"),
        ("space.stage_a.factorization=7x7", "one of 5x5, 3x3, asymmetric"),
    ],
)
def test_mistakes_get_one_line_with_the_choices(argument, message):
    with pytest.raises(UserError, match=message) as caught:
        Plan.make(settings_for(argument))
    assert "\n" not in str(caught.value)


def test_automatic_values_follow_the_data():
    plan = Plan.make(settings_for("device=cpu"))
    assert plan.budget.flops == 8_000_000
    assert plan.images >= 40_000
    assert plan.trials >= 24
    assert Plan.make(settings_for("device=cpu", "data.size=14")).budget.flops == 2_000_000


def test_named_budgets_and_epochs():
    plan = Plan.make(settings_for("budget.flops=inception_v3", "recipe.epochs=2"))
    assert plan.budget.flops == cost(reference("inception_v3", size=28, channels=1, classes=10))[0]
    assert 0 <= plan.images - 2 * 11_050 < plan.settings.recipe.batch_size


def command(*arguments):
    line = [sys.executable, "-X", "importtime", "-m", "nas.search", *arguments]
    return subprocess.run(line, capture_output=True, text=True)


def test_help_needs_no_heavy_import():
    result = command("--help")
    assert (result.returncode, "budget.flops" in result.stdout) == (0, True)
    assert "torch" not in result.stderr


def test_a_missing_space_is_one_line():
    result = command()
    lines = [line for line in result.stderr.splitlines() if not line.startswith("import time:")]
    assert result.returncode == 2
    assert lines == ["error: name a space: +space=inception_v3|inception_v4|FILE.yaml"]
