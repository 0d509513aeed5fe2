"""The export command."""

from typing import TYPE_CHECKING

from nas.config.command import run_command

if TYPE_CHECKING:
    from nas.config.settings import ExportSettings

USAGE = """
usage: python -m nas.export run=DIR [budget.flops=5M] [budget.params=1M] [budget.latency_ms=2]

Takes a search's best network within the budget, and writes it for timm, as ONNX and for
torch.export, with a model card. Each format is reloaded and compared with the trained network.
The search itself has already done this for export/best.
"""


def main(settings: "ExportSettings") -> None:
    from nas.results.reading import read_results, run_path
    from nas.study.exporting import choose_export, complete_export

    run = run_path(settings.run)
    results = read_results(run, finished=True)
    print(complete_export(run, results, choose_export(results, settings.budget)))


if __name__ == "__main__":
    run_command(main, "ExportSettings", USAGE)
