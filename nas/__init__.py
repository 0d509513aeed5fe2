"""Neural architecture search over the Inception design space."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nas.network.plain import build
    from nas.results.exports import load

__all__ = ["build", "load"]

_HOMES = {"build": "nas.network.plain", "load": "nas.results.exports"}


def __getattr__(name: str) -> Any:
    # Importing on first use keeps torch, and its seconds of start-up, out of `import nas`.
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'nas' has no attribute {name!r}")
