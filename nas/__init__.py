"""Neural architecture search over the Inception design space."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nas.exports.folder import load
    from nas.network.inference import for_inference
    from nas.network.plain import build
    from nas.network.pretrained import pretrained

__all__ = ["build", "for_inference", "load", "pretrained"]

_HOMES = {
    "build": "nas.network.plain",
    "for_inference": "nas.network.inference",
    "load": "nas.exports.folder",
    "pretrained": "nas.network.pretrained",
}


def __getattr__(name: str) -> Any:
    # Importing on first use keeps torch, and its seconds of start-up, out of `import nas`.
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'nas' has no attribute {name!r}")
