import pytest
from helpers import DENSE, Pretend, results_of
from PIL import Image

from nas.ablate import main
from nas.errors import UserError


@pytest.fixture
def ablate(tmp_path):
    def run(workers, *arguments, claims=None):
        base = ["+space=inception_v3", f"run={tmp_path / 'run'}", "device=cpu", "budget.flops=30M"]
        if claims is not None:
            (tmp_path / "claims.yaml").write_text(claims)
            base.append(f"claims={tmp_path / 'claims.yaml'}")
        with workers.serving():
            main(*base, *arguments)
        return {
            claim["name"]: claim["variants"] for claim in results_of(tmp_path / "run")["claims"]
        }

    return run


@pytest.mark.parametrize("family", DENSE)
def test_every_claim_is_tested_at_matched_flops_on_fresh_seeds(ablate, family):
    workers = Pretend()
    claims = ablate(workers, f"+space={family}")
    assert len(claims) == 10
    for name, (control, *others) in claims.items():
        assert "verdict" not in control
        for row in others:
            if (family, name) == ("inception_v1", "reduction"):  # its reductions are bare pools
                assert "same training" in row["withheld"]
            else:
                assert row["interval"][0] < row["difference"] < row["interval"][1]
            assert 0.97 * 30e6 < row["flops"] <= 30e6
            assert row["seeds"] == control["seeds"] == [1, 2, 3]
    assert len({job.key for job in workers.jobs}) == len(workers.jobs)


@pytest.mark.parametrize("family", ["inception_mobile", "mixnet_s", "inception_next_atto"])
def test_a_mobile_family_gets_the_claims_about_its_modules(ablate, family):
    claims = ablate(Pretend(), f"+space={family}")
    general = ["scaling", "auxiliary", "label_smoothing", "batch_norm", "residual"]
    assert list(claims) == [*general, "branches"]
    for _, *others in claims.values():
        assert all("verdict" in row and 0.95 * 30e6 < row["flops"] <= 30e6 for row in others)
    assert len({row["fingerprint"] for row in claims["branches"]}) == 4


@pytest.mark.parametrize(("family", "claim"), [("mixnet_s", "bank"), ("inception_v3", "branches")])
def test_asking_for_a_claim_about_other_modules_is_refused(ablate, family, claim):
    with pytest.raises(UserError, match=f"claim {claim}: it is not about {family}'s modules"):
        ablate(Pretend(), f"+space={family}", f"only={claim}")


def test_learning_rates_are_chosen_on_validation_data(ablate):
    workers = Pretend(
        fails=lambda job: job.recipe.learning_rate > 0.01 and not job.architecture.blocks[0].norm
    )
    plain, _ = ablate(workers, "only=batch_norm")["batch_norm"]
    tried = [job for job in workers.jobs if job.architecture.fingerprint == plain["fingerprint"]]
    best = max(
        (job for job in tried if not job.test), key=lambda job: workers.store.get(job).val_accuracy
    )
    assert [job.recipe for job in tried if job.test] == [best.recipe] * 3
    assert plain["learning_rate"] == best.recipe.learning_rate


def test_a_users_claim_runs_in_place_of_the_papers(ablate):
    text = """
mine:
  common: {stem.stride: 8}
  variants:
    as it is:
    dropout:
      recipe: {dropout: 0.5}
    huge: {stages.depth: 50, stem.stride: 1}
"""
    workers = Pretend()
    ((control, dropout, huge),) = ablate(workers, claims=text).values()
    assert control["fingerprint"] == dropout["fingerprint"]
    assert {job.recipe.dropout for job in workers.jobs} == {0, 0.5}
    assert "does not fit" in huge["withheld"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: {variants: {x: {}}}", "claim a: `variants` needs two"),
        ("a: {variant: {}}", "claim a: it takes"),
        ("a: {variants: {x: {}, y: {stages.deep: 1}}}", "claim a: unknown knob stage_a.deep"),
        ("a: {variants: {x: {}, y: {recipe.dropout: 2}}}", "claim a: dropout=2"),
        ("a: {variants: {x: {}, y: {recipe.epochs: 2}}}", "cannot set recipe.epochs"),
        ("a: {variants: {x: {}, y: deeper}}", "write changes as"),
        ("a: {rates: [0], variants: {x: {}, y: {}}}", "rates="),
        ("- a", "must have lines"),
        ("", "has no claims"),
    ],
)
def test_bad_claims_are_named(ablate, text, message):
    with pytest.raises(UserError, match=message):
        ablate(Pretend(), claims=text)


def test_the_command_prints_a_table_and_draws_it(colours, tmp_path, training_here, capsys):
    options = "+space=inception_v1", "only=[auxiliary]", f"run={tmp_path}", "workers=1"
    main(*colours, *options)
    printed = capsys.readouterr().out
    for row in results_of(tmp_path)["claims"][0]["variants"]:
        (line,) = [line for line in printed.splitlines() if line.startswith(f"  {row['name']} ")]
        assert row.get("verdict", "control") in line
    assert Image.open(tmp_path / "ablation.png").format == "PNG"
