"""Neural architecture search over the Inception design space."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nas.exports.folder import load
    from nas.network.inference import for_inference
    from nas.network.plain import build
    from nas.network.pretrained import pretrained
    from nas.results.opened import open_run
    from nas.search import find
    from nas.train import fit

__all__ = ["build", "find", "fit", "for_inference", "load", "open_run", "pretrained"]

_HOMES = {
    "build": "nas.network.plain",
    "find": "nas.search",
    "fit": "nas.train",
    "open_run": "nas.results.opened",
    "for_inference": "nas.network.inference",
    "load": "nas.exports.folder",
    "pretrained": "nas.network.pretrained",
}


def __getattr__(name: str) -> Any:
    # Importing on first use keeps torch, and its seconds of start-up, out of `import nas`.
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'nas' has no attribute {name!r}")
