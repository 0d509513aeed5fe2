"""What an export keeps of the network that it was narrowed from."""

import json
from pathlib import Path

from nas.errors import UserError
from search_spaces import Architecture
from search_spaces.kept import KeptLayer, kept_layers

START, ORIGINS = "start.json", "origins.json"


def origin_files(start: Architecture, origins: list[str]) -> dict[str, bytes]:
    """`origins` has, for each layer of the exported network, its path in `start`."""
    return {START: start.to_json().encode(), ORIGINS: json.dumps(origins, indent=1).encode()}


def read_kept(folder: Path) -> list[KeptLayer]:
    """Each layer of the start with what the export has of it; none if it was not narrowed."""
    if not (folder / ORIGINS).is_file():
        return []
    try:
        start, narrowed = (
            Architecture.from_json((folder / name).read_bytes())
            for name in (START, "architecture.json")
        )
        if not isinstance(start, Architecture) or not isinstance(narrowed, Architecture):
            raise ValueError("a timm model is never narrowed")
        return kept_layers(start, narrowed, json.loads((folder / ORIGINS).read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise UserError(f"cannot read {folder / ORIGINS} and {START}: {error}") from None
