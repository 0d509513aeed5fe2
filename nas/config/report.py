"""The `report.*` options."""

from dataclasses import dataclass


@dataclass(frozen=True)
class PageSettings:
    """What `report.html` may hold."""

    images: bool | None = None
    """Whether it shows the user's pictures. Unset, it does unless the run was started without."""
