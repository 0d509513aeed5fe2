import re
from itertools import product
from pathlib import Path

import pytest
import yaml
from helpers import command, plan_for, settings_for, space_for

from nas.command import run_command
from nas.config.files import choices
from nas.config.groups import GROUPS
from nas.errors import UserError
from search_spaces import cost, reference
from search_spaces.ranges import Choice, Interval


def test_space_works_with_and_without_the_plus():
    assert settings_for("space=inception_v4") == settings_for("+space=inception_v4")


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
    assert (settings.data.flip, settings.data.shift) == ("auto", "auto")


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("space=inception_v9", "the choices are .*inception, inception_mobile"),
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
        ("space.stage_z.depth=2", "unknown part space.stage_z; the parts are stem"),
        ("space.stage_a.n=4", "space.stage_a.n must be one of 3, 5, 7"),
        ("space.stage_a.n.high=9", "not an interval"),
        ("space.stage_a.depth.low=7", "low=7 above high=4"),
        ("space.stage_a.factorization=7x7", "one of 5x5, 3x3, 3x3_linear"),
        ("space.stages=2", "space.stage_a must hold knobs"),
        ("principles.enforce=[deep]", "all, or a list of gentle_volume"),
        ("principles.balance.lo=1", "did you mean principles.balance.low"),
        ("baselines=[resnet]", "unknown family 'resnet'"),
        ("recipe.auxiliary=true", "'plain' or 'bn'"),
        ("arch=inception_v3", "unknown option arch"),
        ("storage=nonsense", "storage=: "),
        ("storage=postgresql://me:p@ss@127.0.0.1/x", "as %40"),
    ],
)
def test_mistakes_get_one_line_with_the_choices(argument, message):
    with pytest.raises(UserError, match=message) as caught:
        plan_for(argument)
    assert "\n" not in str(caught.value)


def test_automatic_values_follow_the_data():
    plan = plan_for("device=cpu")
    assert plan.flops == 8_000_000
    assert plan.setup.images >= 40_000
    assert plan.trials >= 24
    assert plan_for("device=cpu", "data.size=14").flops == 2_000_000


def test_named_budgets_and_epochs():
    plan = plan_for("budget.flops=inception_v3", "recipe.epochs=2")
    assert plan.flops == cost(reference("inception_v3", size=28, channels=1, classes=10))[0]
    assert 0 <= plan.setup.images - 2 * 11_050 < plan.setup.recipe.batch_size


def test_a_group_of_parts_sets_each_part_that_is_not_set_itself():
    ranges = space_for("space.stage_b.depth=3", "space.stages.depth=2").ranges
    assert [ranges[f"stage_{stage}.depth"].values for stage in "abc"] == [(2,), (3,), (2,)]


def test_presets_set_the_augmentation_and_single_options_win():
    data = settings_for("data=cifar10", "augment=strong", "data.flip=false").data
    assert (data.flip, data.shift, data.crop) == (False, 0, 0.35)


@pytest.mark.parametrize(
    "name", ["search", "compare", "train", "ablate", "describe", "report", "export", "predict"]
)
def test_help_needs_no_heavy_import(name):
    result = command(name, "--help", python=["-X", "importtime"])
    assert result.stdout.startswith(f"usage: python -m nas.{name}")
    assert "torch" not in result.stderr


@pytest.mark.parametrize(
    ("name", "message"),
    [("ablate", "name a space"), ("train", "arch= is required"), ("report", "name the search's")],
)
def test_a_missing_option_is_one_line(name, message):
    (line,) = command(name, status=2).stderr.splitlines()
    assert line.startswith(f"error: {message}")


def test_the_command_line_wins_over_a_profile_whose_space_is_kept():
    recipe = settings_for("profile=study", "recipe.images=1024").recipe
    assert (recipe.images, recipe.epochs) == (1024, None)
    assert settings_for("profile=smoke", "recipe.epochs=3").recipe.epochs == 3
    assert settings_for("profile=study", "init=pretrained").space["stem"]["stride"] == 2
    with pytest.raises(UserError, match=r"cannot follow stem.stride"):
        plan_for("profile=study", "init=pretrained", "data.size=75")
    assert settings_for("init=pretrained", "recipe=sgd").recipe == settings_for("recipe=sgd").recipe


@pytest.mark.parametrize(
    ("group", "text", "options"),
    [
        ("recipe", "dropout: 0.2\nepochs: 3", "recipe.dropout=0.2 recipe.epochs=3"),
        ("recipe", "defaults: [sgd]\nwarmup: 0.5", "recipe=sgd recipe.warmup=0.5"),
        ("recipe", "adam_rate: ${.learning_rate}", "recipe.adam_rate=0.5"),
        ("data", "path: photos\nsize: 48", "data.path=photos data.size=48"),
        ("augment", "vflip: true\nrotate: 10", "data.vflip=true data.rotate=10"),
        ("launcher", "name: slurm\nsbatch: {qos: low}", "launcher=slurm launcher.sbatch.qos=low"),
        (
            "profile",
            "defaults: [override /recipe: sgd]\nseed: 4\nspace: {stages: {depth: [1, 2]}}",
            "recipe=sgd seed=4 space.stages.depth=[1,2]",
        ),
        (
            "space",
            "family: inception_v4\nstem: {stride: 4}",
            "space=inception_v4 space.stem.stride=4",
        ),
    ],
)
def test_any_group_takes_a_file_by_its_path_or_from_a_folder(tmp_path, group, text, options):
    (tmp_path / group).mkdir()
    (file := tmp_path / group / "mine.yaml").write_text(text)
    expected = settings_for(*options.split(), rate := "recipe.learning_rate=0.5")
    assert settings_for(f"{group}={file}", rate) == expected
    assert settings_for(f"--config-dir={tmp_path}", f"{group}=mine", rate) == expected


def test_a_users_file_changes_the_starts_recipe_and_wins_over_ours_of_its_name(tmp_path):
    (tmp_path / "recipe").mkdir()
    (tmp_path / "recipe/sgd.yaml").write_text("dropout: 0.2")
    own = settings_for(f"--config-dir={tmp_path}", "recipe=sgd", "init=pretrained")
    assert own == settings_for("init=pretrained", "recipe.dropout=0.2")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("drpout: 0.2", r"mine.yaml: unknown option recipe.drpout \(did you mean recipe.dropout"),
        ("defaults: [absent]", "cannot compose .*recipe/absent"),
        ("dropout: ${nowhere}", "cannot compose .*nowhere"),
        ("dropout: 7", "recipe.dropout=7"),
    ],
)
def test_a_mistake_in_a_users_file_is_one_line(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(UserError, match=message) as caught:
        settings_for(f"recipe={tmp_path / 'mine.yaml'}")
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("name", "guess"),
    [
        ("recipe.loss", None),
        ("search.trial", "search.trials"),
        ("recipie.epochs", "recipe.epochs"),
        ("epochs", "recipe.epochs"),
        ("data.shuffle", None),
    ],
)
def test_only_near_misses_get_a_guess(name, guess):
    with pytest.raises(UserError, match="unknown option") as caught:
        settings_for(f"{name}=1")
    assert re.findall(r"did you mean (\S+)\?", str(caught.value)) == ([guess] if guess else [])


@pytest.fixture
def calls(monkeypatch):
    """Gives a command line to `nas.search`, and returns the settings of each run that it starts."""
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def run(*words):
        found = []
        monkeypatch.setattr("sys.argv", ["search", "+space=inception_v3", *words])
        run_command("search", lambda *arguments: found.append(settings_for(*arguments)))
        return found

    return run


def test_cfg_shows_the_options_and_runs_nothing(calls, capsys):
    url = "storage=postgresql://me:secret@host/db"
    assert calls("--cfg", "job", "recipe=sgd", "data.path=a@b", url) == []
    shown = yaml.safe_load(printed := capsys.readouterr().out)
    assert (shown["recipe"]["optimizer"], shown["data"]["path"]) == ("sgd", "a@b")
    assert "secret" not in printed


def test_multirun_gives_each_combination_a_folder_after_checking_them_all(calls, capsys):
    runs = calls("-m", "seed=range(2)", "recipe=fast,sgd", "search.rungs=[0.1,0.5]", "run=é (1)")
    assert [(s.seed, s.recipe.optimizer, Path(s.run)) for s in runs] == [
        (seed, optimizer, Path("é (1)", str(number)))
        for number, (seed, optimizer) in enumerate(product((0, 1), ("muon", "sgd")))
    ]
    assert runs[0].search.rungs == [0.1, 0.5]
    capsys.readouterr()
    with pytest.raises(SystemExit):
        calls("--multirun", "recipe=fast,absent")
    assert capsys.readouterr().out == ""
