"""The predict command."""

import time
from contextlib import ExitStack

from nas.command import run_command
from nas.errors import UserError


def main(*arguments: str) -> None:
    """Label pictures with exported networks, and score the answers where there are labels."""
    # Imported here, so that --help needs none of them.
    from nas.config.compose import read_settings, split_options
    from nas.config.shipping import PredictSettings
    from nas.files import write_csv
    from nas.shipping.ensemble import Ensemble
    from nas.shipping.inputs import find_inputs
    from nas.shipping.labelling import Labelling, output_files

    settings = read_settings(PredictSettings, arguments)
    if not split_options(arguments).keys() & {"data", "data.path", "data.hub"}:
        raise UserError("name the pictures: data.path=PICTURE, FOLDER or TABLE")
    out, scores = output_files(settings.out)
    ensemble = Ensemble(settings.model, settings.crops)

    with ExitStack() as closing:
        inputs = find_inputs(settings.data.for_reading(), ensemble.classes, closing)
        labelling, start = Labelling(ensemble, inputs, settings), time.monotonic()
        write_csv(out, labelling.rows())
    done, seconds = len(labelling) - labelling.unreadable, time.monotonic() - start
    print(f"Labelled {done:,} picture{'s' * (done != 1)} in {seconds:.1f} s: {out}")
    print(*labelling.summary(), sep="\n")

    scores.unlink(missing_ok=True)  # it would belong to the answers that were replaced
    if labelling.scores:
        write_csv(scores, labelling.scores.rows())
        print(f"All scores: {scores}")
    if not done:
        raise UserError(f"no picture could be read; {out} has the reasons")


if __name__ == "__main__":
    run_command("predict", main)
