"""The hand-designed networks, each written as data."""

from search_spaces.families.blueprint import Family
from search_spaces.families.efficientnet import EFFICIENTNET_B0
from search_spaces.families.inception_mobile import INCEPTION_MOBILE
from search_spaces.families.inception_next import INCEPTION_NEXT_ATTO
from search_spaces.families.inception_resnet import INCEPTION_RESNET_V1, INCEPTION_RESNET_V2
from search_spaces.families.inception_v1 import INCEPTION_V1
from search_spaces.families.inception_v2 import INCEPTION_V2
from search_spaces.families.inception_v3 import INCEPTION_V3
from search_spaces.families.inception_v4 import INCEPTION_V4
from search_spaces.families.mixnet import MIXNET_S
from search_spaces.families.mobilenet_v3 import MOBILENETV3_LARGE, MOBILENETV3_SMALL
from search_spaces.families.own import is_own, own_family

FAMILIES = {
    family.name: family
    for family in (
        INCEPTION_V1,
        INCEPTION_V2,
        INCEPTION_V3,
        INCEPTION_V4,
        INCEPTION_RESNET_V1,
        INCEPTION_RESNET_V2,
        INCEPTION_MOBILE,
        MOBILENETV3_LARGE,
        MOBILENETV3_SMALL,
        EFFICIENTNET_B0,
        MIXNET_S,
        INCEPTION_NEXT_ATTO,
    )
}


def family_named(name: object) -> Family:
    """One of ours, or a user's own, which is named FILE.py:FUNCTION."""
    if is_own(name):
        return own_family(str(name))
    if not isinstance(name, str) or name not in FAMILIES:
        raise ValueError(f"unknown family {name!r}; the choices are {', '.join(FAMILIES)}")
    return FAMILIES[name]
