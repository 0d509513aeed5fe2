"""The describe command."""

from pathlib import Path

from nas.command import run_command


def main(*arguments: str) -> None:
    """Print a network's shapes, cost and principles, and draw its modules."""
    # Imported here, so that --help needs none of them.
    from dataclasses import replace

    from nas.config.architectures import Template
    from nas.config.compose import read_settings
    from nas.config.settings import DescribeSettings
    from nas.exports.origins import read_kept
    from nas.files import write_whole
    from nas.results.description import describe, describe_kept
    from search_spaces import TimmModel
    from search_spaces.diagram import diagrams
    from search_spaces.kept import draw_kept

    settings = read_settings(DescribeSettings, arguments)
    template = Template(settings.arch, settings.knobs)
    given = {"size": settings.data.size, "channels": settings.channels, "classes": settings.classes}
    task = replace(template.task, **{name: v for name, v in given.items() if v != "auto"})  # type: ignore[arg-type]
    architecture = template.realize(task, settings.budget)
    if template.stored:
        architecture = replace(architecture, parent=template.stored.parent)
    print(describe(template.name, architecture, settings.principles.thresholds()))
    if isinstance(architecture, TimmModel):
        return

    folder = Path(settings.out).expanduser()
    if settings.out == "auto":
        folder = Path("runs", "diagrams", f"{template.name}-{architecture.fingerprint[:6]}")
    drawn: list[tuple[str, str]] = list(diagrams(architecture))
    if architecture == template.stored and (kept := read_kept(Path(settings.arch).expanduser())):
        print(describe_kept(kept))
        drawn.append(("kept", draw_kept(kept)))
    for name, svg in drawn:
        write_whole(folder / f"{name}.svg", svg)
    print(f"\n{len(drawn)} diagrams in {folder}")


if __name__ == "__main__":
    run_command("describe", main)
