"""`init=auto`: a search starts from ImageNet weights unless something speaks against that."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from nas.config.compose import split_options
from nas.config.groups import bundled
from nas.config.settings import SearchSettings
from nas.data.sources import load_dataset
from nas.errors import UserError
from nas.run.config import located, read_config
from nas.run.request import requested
from nas.study.plan import Plan, plan_search

SMALLEST_PHOTOGRAPH = 64
"""In pixels. Below it, a network made for such images is cheaper than one that enlarges them."""


def plan_requested(arguments: Sequence[str]) -> tuple[SearchSettings, Plan]:
    """The settings that a search's arguments come to, once its start is known, and its plan."""
    settings = requested(SearchSettings, arguments, {})
    if settings.init != "auto":
        return settings, _planned(settings, "")

    def starting(init: str) -> SearchSettings:
        return requested(SearchSettings, [*arguments, f"init={init}"], {})

    folder = Path(settings.run).expanduser()
    if settings.run != "auto" and (stored := read_config(folder, SearchSettings)):
        return (settings := starting(stored["init"])), _planned(settings, "")
    if split_options(arguments).keys() == {"run"}:  # a slip must not start a search of other data
        raise UserError(f"run={folder} is no run to continue; to start one, name data or a space")
    if settings.weights or settings.widths or settings.recipe.freeze_norm:
        return (settings := starting("pretrained")), _planned(settings, "")
    if not (reason := _too_small(settings)):
        try:
            return (settings := starting("pretrained")), _planned_from_imagenet(settings)
        except UserError as error:  # one that has nothing to do with the start will come again
            reason = str(error).partition(";")[0]
    return (settings := starting("scratch")), _planned(settings, reason)


def _planned(settings: SearchSettings, reason: str) -> Plan:
    plan = plan_search(located(settings, settings.family))
    return replace(plan, why_this_start=reason)


def _too_small(settings: SearchSettings) -> str:
    data = replace(settings.data, top_up=settings.data.top_up is not False)
    size = load_dataset(data, SMALLEST_PHOTOGRAPH)[0].task.size
    return f"the images are under {SMALLEST_PHOTOGRAPH} px" if size < SMALLEST_PHOTOGRAPH else ""


def _planned_from_imagenet(settings: SearchSettings) -> Plan:
    """Raises a `UserError` that says why not."""
    from nas.network.pretrained import pretrained

    tuned = bundled("recipe", "finetune")["recipe"]
    for name in ("optimizer", "learning_rate", "adam_rate"):
        if (value := getattr(settings.recipe, name)) != tuned[name]:
            raise UserError(f"recipe.{name}={value} is not that for fine-tuning")
    plan = _planned(settings, "they do far better on images of this size")
    pretrained(plan.space.stems[0])
    return plan
