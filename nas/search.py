"""The search command."""

from typing import TYPE_CHECKING

from nas.config.command import run_command

if TYPE_CHECKING:
    from nas.config.settings import Settings

USAGE = """
usage: python -m nas.search +space=NAME [OPTION=VALUE ...]

Finds the best Inception network at every cost up to a budget, compares it with hand-designed
Inception-v3 and v4, and exports the networks. One FLOP is one multiply-add.

What to search
  +space=inception_v3|inception_v4|FILE.yaml
  space.stage_a.depth=2         fix a knob; [1,2] lists choices; depth.high=6 moves one end
  budget.flops=20M              also 0.5G, 2e7 or inception_v3 (default: by image size and device)
  budget.params=1M              (default: no limit)

Images
  data=fashion_subset|fashion_mnist|cifar10|cifar100    (default: the bundled fashion_subset)
  data.path=DIR                 class folders, optionally inside train, val and test folders
  data.size=64                  the side of the training images, in pixels
  data.flip=true                random mirroring
  data.shift=0.1                random shifts, as a share of the side

Effort
  search.trials=40              architectures to try
  search.minutes=30             or the time to search for; the comparison comes on top
  search.sampler=default|random|tpe|nsga2|gp
  recipe=fast|sgd               Muon or SGD
  recipe.epochs=10              the full training length; or recipe.images=100k
  compare.seeds=5               fresh seeds for each entrant (default: 3)
  compare.budgets=[5M,10M]      lower budgets to compare at as well
  profile=smoke                 every step, in under a minute

Running
  run=runs/NAME                 the output folder; repeat the command to continue a stopped run
  seed=0
  device=auto|cpu|cuda|cuda:1|mps
  workers=auto                  trainings at once (default: one per core, up to 3 on a GPU)

Examples
  python -m nas.search +space=inception_v3
  python -m nas.search +space=inception_v4 data.path=photos budget.flops=50M search.minutes=30
"""


def main(settings: "Settings") -> None:
    # Imported one by one, so that help and mistakes are answered before torch has loaded.
    from nas.study.plan import Plan

    plan = Plan.make(settings)

    from nas.study.coordinator import coordinate

    coordinate(plan)


if __name__ == "__main__":
    run_command(main, USAGE)
