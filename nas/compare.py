"""The compare command."""

from typing import TYPE_CHECKING

from nas.config.command import run_command

if TYPE_CHECKING:
    from nas.config.settings import RepeatSettings

USAGE = """
usage: python -m nas.compare run=DIR [OPTION=VALUE ...]

Repeats a finished search's comparison, and adds the result to its report. Earlier verdicts are
kept, and what you leave out stays as in the search. Repeat the command to continue a stopped one.

  recipe.epochs=10              the training length; or recipe.images=500k
  compare.seeds=5
  compare.budgets=[2.5M,5M]     lower budgets to compare at as well
  compare.rates=[0.5,1,2]       each entrant gets its best of these multiples of the learning rate
  baselines=[inception_v3]      families, fitted to each budget
  baselines=[inception_v3@20M,timm:resnet18,FILE.json]      and baselines at a cost of their own
  device=auto workers=auto launcher=local|slurm
  data.path=DIR data.cache=DIR  if they have moved

Example
  python -m nas.compare run=runs/NAME recipe.epochs=10 compare.budgets=[2.5M]
"""


def main(settings: "RepeatSettings") -> None:
    from nas.results.reading import read_results, run_path

    run = run_path(settings.run)
    results = read_results(run, finished=True)

    from nas.study.repeat import repeat_comparison

    repeat_comparison(settings, run, results)


if __name__ == "__main__":
    run_command(main, "RepeatSettings", USAGE)
