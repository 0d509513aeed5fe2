"""The hand-designed networks, each written as data."""

from search_spaces.families.blueprint import Family
from search_spaces.families.inception_v3 import INCEPTION_V3
from search_spaces.families.inception_v4 import INCEPTION_V4

FAMILIES = {family.name: family for family in (INCEPTION_V3, INCEPTION_V4)}


def family_named(name: object) -> Family:
    if not isinstance(name, str) or name not in FAMILIES:
        raise ValueError(f"unknown family {name!r}; the choices are {', '.join(FAMILIES)}")
    return FAMILIES[name]
