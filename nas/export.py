"""The export command."""

import sys

from nas.command import run_command
from nas.errors import UserError


def main(*arguments: str) -> None:
    """Make one of a run's networks ready to ship: every format, its threshold, and int8."""
    # Imported here, so that --help needs none of them.
    from nas.config.compose import read_settings, split_options
    from nas.config.settings import ExportSettings
    from nas.exports.metadata import read_metadata
    from nas.run.images import dataset_of
    from nas.run.reading import run_path
    from nas.shipping.exporting import chosen_export, chosen_target, summarize

    settings = read_settings(ExportSettings, arguments)
    run = run_path(settings.run)
    folder = chosen_export(run, settings)
    metadata = read_metadata(folder)
    target = chosen_target(settings, metadata.classes)

    given = split_options(arguments)
    moved = {place: own for place, own in vars(settings.data).items() if f"data.{place}" in given}
    is_asked = settings.int8 or settings.positive is not None or moved
    dataset = None
    try:
        if is_asked or not metadata.measured:
            dataset = dataset_of(run, **moved)
    except UserError as error:
        if is_asked:
            raise
        print(f"Note: calibrating needs the run's images: {error}", file=sys.stderr)

    # torch loads here, after mistakes are answered.
    from nas.exports.assessment import assess
    from nas.exports.folder import add_formats

    add_formats(folder)
    if dataset:
        assess(folder, dataset, target, int8=settings.int8)
    print(summarize(folder))


if __name__ == "__main__":
    run_command("export", main)
