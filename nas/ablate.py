"""The ablate command."""

from typing import TYPE_CHECKING

from nas.config.command import TRAINING_OPTIONS, run_command

if TYPE_CHECKING:
    from nas.config.settings import AblateSettings

USAGE = f"""
usage: python -m nas.ablate +space=NAME [OPTION=VALUE ...]

Tests the Inception papers' claims on your images. Each variant of the space's hand-designed network
is fitted to the same FLOPs, trained on several seeds, and compared with its claim's control.

What to test
  only=[bottlenecks,residual]   some of: bottlenecks, factorization, length, reduction, scaling,
                                bank, auxiliary, label_smoothing, batch_norm, residual, branches
                                (default: all that are about the space's kind of module)
  claims=FILE.yaml              your own claims, in place of those
  space.stem.stride=2           change the network that all variants start from
  budget.flops=20M              one FLOP is one multiply-add (default: by image size and device)
  compare.seeds=5               (default: 3)
{TRAINING_OPTIONS}  workers=auto                  trainings at once; see also launcher=slurm

Example
  python -m nas.ablate +space=inception_v3 data.path=photos only=[factorization,auxiliary]
"""


def main(settings: "AblateSettings") -> None:
    from nas.config.claims import read_claims

    claims = read_claims(settings)

    from nas.study.ablation import ablate

    ablate(settings, claims)


if __name__ == "__main__":
    run_command(main, "AblateSettings", USAGE)
