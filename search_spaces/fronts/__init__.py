"""Architectures that searches found, as files. docs/networks.md says how they were found."""

from pathlib import Path

FOUND = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.json"))}
