"""The search command."""

from typing import TYPE_CHECKING

from nas.config.command import TRAINING_OPTIONS, run_command

if TYPE_CHECKING:
    from nas.config.settings import SearchSettings

USAGE = f"""
usage: python -m nas.search +space=NAME [OPTION=VALUE ...]

Finds the best Inception network at every cost up to a budget, compares it with hand-designed
Inception-v3 and v4, and exports the networks. One FLOP is one multiply-add.

What to search
  +space=inception_v1|inception_v2|inception_v3|inception_v4|inception_resnet_v1|inception_resnet_v2
  +space=inception_mobile       modules with depthwise branches
  +space=inception|FILE.yaml    the union of those, or a space or a family of your own
  +space=mobilenetv3_large|mobilenetv3_small|efficientnet_b0|mixnet_s|inception_next_atto
  space.stage_a.depth=2         fix a knob; [1,2] lists choices; depth.high=6 moves one end
  init=pretrained               each trial learns its widths from the family's ImageNet weights
  weights=FILE                  with that, timm's model.safetensors in place of the download
  principles.enforce=all        only networks that follow the design principles; or a list of them
  budget.flops=20M              also 0.5G, 2e7 or inception_v3 (default: by image size and device)
  budget.params=1M              (default: no limit)
  budget.latency_ms=2           for one image, in ONNX Runtime on one thread of this machine

Effort
  search.trials=40              architectures to try in all; raise it to extend a finished search
  search.minutes=30             or the time to search for; the comparison comes on top
  search.sampler=default|random|tpe|nsga2|gp
  baselines=[inception_v1]      the hand-designed baselines (default: v3, v4 and the space's own)
  baselines=[inception_v3@20M,timm:resnet18,FILE.json]      and baselines at a cost of their own
  compare.seeds=5               fresh seeds for each entrant (default: 3)
  compare.budgets=[5M,10M]      lower budgets to compare at as well
{TRAINING_OPTIONS}
Scale
  workers=auto                  trainings at once (default: one a core, or up to 3 on each GPU)
  launcher=slurm                workers as Slurm jobs; launcher.partition=NAME and others
  storage=postgresql://...      keep the Optuna study in a database
  wandb.project=NAME            show the search as a Weights & Biases sweep

Examples
  python -m nas.search +space=inception_v3
  python -m nas.search +space=inception_v4 data.path=photos budget.flops=50M search.minutes=30
"""


def main(settings: "SearchSettings") -> None:
    # Imported one by one, so that help and mistakes are answered before torch has loaded.
    from nas.study.plan import Plan

    plan = Plan.make(settings)

    from nas.study.coordinator import coordinate

    coordinate(plan)


if __name__ == "__main__":
    run_command(main, "SearchSettings", USAGE)
