"""The claims that `nas.ablate` tests, from YAML."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from nas.config.files import CONF, read_yaml
from nas.config.options import dotted
from nas.config.settings import AblateSettings, Rates, RecipeSettings
from nas.config.validation import validate
from nas.errors import UserError, some, users_fault
from search_spaces import Space
from search_spaces.baselines import single_network
from search_spaces.families.own import is_own, short_name
from search_spaces.space import NoSuchKnobError

_KEYS = {"claim", "variants", "common", "rates"}


@dataclass(frozen=True)
class Variant:
    """One side of a claim: a network, and how its training differs."""

    name: str
    network: Space
    """A space of one point."""
    recipe: dict[str, Any]
    """The options that differ from the command's recipe."""


@dataclass(frozen=True)
class Claim:
    """A statement about networks, with the variants that test it."""

    name: str
    statement: str
    variants: list[Variant]
    """The first is the control."""
    rates: list[float]

    def to_config(self) -> dict[str, Any]:
        variants = {v.name: v.network.fixed | v.recipe for v in self.variants}
        return {"rates": self.rates, "control": self.variants[0].name, "variants": variants}


@dataclass(frozen=True)
class _Rates:
    """A claim's learning rates, in a form that `validate` can check."""

    rates: Rates


def read_claims(settings: AblateSettings) -> list[Claim]:
    """Those in `only`; without it, all of the user's, or else the papers' that suit the family."""
    papers = read_yaml(CONF / "claims.yaml", "claims")
    own = read_yaml(Path(settings.claims).expanduser(), "claims") if settings.claims else papers
    known = papers | own
    if unknown := [name for name in settings.only if name not in known]:
        raise UserError(f"unknown claim {some(unknown)}; the choices are {', '.join(known)}")
    if not (names := dict.fromkeys(settings.only or own)):
        raise UserError(f"{settings.claims} has no claims")
    with users_fault():
        space = Space.from_dict(settings.space)
    claims = []
    for name in names:
        with users_fault(f"claim {name}: "):
            try:
                claims.append(_claim(name, known[name], space, settings.recipe))
            except NoSuchKnobError as error:
                if settings.claims and name in own:
                    raise
                if settings.only:
                    family = short_name(space.family.name)
                    raise ValueError(f"it is not about {family}'s modules ({error})") from None
    return claims


def _claim(name: str, written: Any, space: Space, recipe: RecipeSettings) -> Claim:
    if not isinstance(written, dict) or not written.keys() <= _KEYS:
        raise ValueError("it takes `claim`, `variants`, and optionally `common` and `rates`")
    if not isinstance(written.get("variants"), dict) or len(written["variants"]) < 2:
        raise ValueError("`variants` needs two or more named entries, the control first")
    variants = []
    for label, own in written["variants"].items():
        knobs: dict[str, Any] = {}
        changes = _flat(written.get("common")) | _flat(own)
        for option, value in changes.items():
            part, _, knob = option.removeprefix("space.").removeprefix("knobs.").partition(".")
            if not knob and part != "recipe" and is_own(space.family.name):
                knobs[part] = value  # such a family's knobs belong to no part
            else:
                knobs.setdefault(part, {})[knob] = value
        options = knobs.pop("recipe", {})
        if unknown := options.keys() - (asdict(recipe).keys() - {"images", "epochs"}):
            raise ValueError(f"a variant cannot set recipe.{min(unknown)}")
        checked = validate(RecipeSettings, asdict(recipe) | options)
        if checked.freeze_norm:
            raise ValueError(f"{label!r} sets an option of init=pretrained")
        network = single_network(space.family.name, knobs, prefix="")
        base = {knob: values for knob, values in space.ranges.items() if knob in space.fixed}
        network = replace(network, ranges=base | network.ranges)
        variants.append(Variant(str(label), network, {o: getattr(checked, o) for o in options}))
    rates = validate(_Rates, {"rates": written.get("rates") or [1]}).rates
    return Claim(name, str(written.get("claim", name)), variants, rates)


def _flat(changes: Any) -> dict[str, Any]:
    """`stages: {depth: 2}` and `stages.depth: 2` mean the same."""
    if not isinstance(changes, Mapping | None):
        raise ValueError(
            f"write changes as {{stages.depth: 2, recipe.dropout: 0.2}}, not {changes!r}"
        )
    return {name: value for name, value in dotted(changes or {}).items() if value != {}}
