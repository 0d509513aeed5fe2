"""Which folders are splits, which are classes and which are groups."""

import re
from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from nas.data.companions import refuse_companions
from nas.data.groups import groups_by_pattern
from nas.data.labels import in_natural_order
from nas.data.listing import SPLIT_NAMES, Entry, Found, counted, split_in
from nas.data.settings import DataSettings
from nas.data.tree import Tree, excluding, only
from nas.errors import UserError, some

_MOST_SPLITS = 5
_SPLIT_WORD = re.compile("|".join(sorted(SPLIT_NAMES, key=len, reverse=True)))
_OUTSIDE = ""
"""The split of a folder that lies beside the splits' folders."""

Folder = tuple[str, ...]


class NoClassFolders(UserError):
    """The pictures are not sorted into folders, so only a table can label them."""


class _Place(NamedTuple):
    """What a picture's path says about it."""

    split: str
    levels: Folder
    """The folders around a picture that may be its class, from the outermost."""


def list_folders(tree: Tree, settings: DataSettings, wanted: list[str] | None) -> Found:
    members = defaultdict(list)
    for name in tree.pictures:
        members[name.rpartition("/")[0]].append(name)
    held = {tuple(path.split("/")) if path else (): names for path, names in members.items()}
    places = _places(held, tree, settings, wanted or ())
    trained = {place.levels for place in places.values() if place.split == "train"} - {()}
    if len(trained) < 2:
        raise _no_classes(tree, places, trained)
    splits = {name: places[folder].split for folder, names in held.items() for name in names}
    refuse_companions(tree, splits, settings, wanted or ())
    _refuse_lost_split(places, tree, settings)
    level = _chosen_level(trained, held, places, tree, settings)
    _refuse_empty_folders(tree, held, settings, wanted)

    found = Found([])
    classes = {f: _class(p.levels, level) for f, p in places.items() if p.split != _OUTSIDE}
    groups = _groups(places, classes, level, found.notes) if settings.group is None else {}
    by_name: dict[str, Entry] = {}
    for folder, label in classes.items():
        split, group = places[folder].split, groups.get(folder, "")
        for name in held[folder]:
            by_name[name] = Entry(name, label, split, group, tree.pictures[name])
    found.entries = [by_name[name] for name in tree.pictures if name in by_name]
    if outside := [name for name in tree.pictures if name not in by_name]:
        found.left_out += [(name, "", "outside the splits' folders") for name in outside]
        found.notes.append(counted(outside, "left out for lying outside the splits' folders"))
    for split in ("val", "test"):
        own = [folder for folder, place in places.items() if place.split == split]
        if own and not any(classes[folder] for folder in own):
            found.notes.append(
                f"{'/'.join(own[0]) + '/'!r} has no class folders, so it is not used"
            )
    return found


def _places(
    held: Collection[Folder], tree: Tree, settings: DataSettings, wanted: Collection[str]
) -> dict[Folder, _Place]:
    inside: defaultdict[Folder, set[str]] = defaultdict(set)
    for folder in held:
        for depth, name in enumerate(folder):
            inside[folder[:depth]].add(name)

    splits: dict[Folder, dict[str, str]] = {}
    places = {}
    for folder in held:
        split, levels = None, []
        for depth, name in enumerate(folder):
            parent = folder[:depth]
            if split is None and parent not in splits:
                below = {own: inside.get((*parent, own), set()) for own in sorted(inside[parent])}
                splits[parent] = _splits_among(below, parent, tree, settings, wanted)
            if split is None and name in splits[parent]:
                split = splits[parent][name]
                levels += [name] if split == _OUTSIDE else []
            elif len(inside[parent]) > 1 or not split or split_in(name) != split:
                levels.append(name)  # unless it is the second of `test/test`
        places[folder] = _Place("train" if split is None else split, tuple(levels))

    # A folder around every picture, such as a wrapper or `CLASS/images`, tells none apart.
    trained = {place.levels for place in places.values() if place.split == "train"} - {()}
    shared = set.intersection(*map(set, trained)) if len(trained) > 1 else set()
    return {
        folder: _Place(split, tuple(name for name in levels if name not in shared))
        for folder, (split, levels) in places.items()
    }


def _splits_among(
    below: dict[str, set[str]],
    parent: Folder,
    tree: Tree,
    settings: DataSettings,
    wanted: Collection[str],
) -> dict[str, str]:
    """The split of each of these sibling folders that is not a class. `below` has their folders."""
    named = {name: split for name, split in _named_splits(below).items() if name not in wanted}
    others = [name for name in below if name not in named]
    if len(below) == 1:
        return {name: split for name, split in named.items() if name.lower() in SPLIT_NAMES}
    trains = [name for name, split in named.items() if split == "train"]
    # "train" may also be a class, beside "bus" and "car".
    is_class = len(others) > 1 and not any(below[name] for name in trains)
    if trains and len(named) > len(trains) and not is_class:
        for split in sorted(set(named.values())):
            alike = [name for name in named if named[name] == split]
            if len(alike) > 1:
                extra = [only("/".join((*parent, name))) for name in sorted(alike, key=len)[1:]]
                raise UserError(
                    f"in {tree.root}, which of {some(alike)} is the {split} split? Leave the "
                    f"others out, as with {excluding(settings.exclude, *extra)}"
                )
        return named | dict.fromkeys(others, _OUTSIDE)

    splits = {}
    for name in sorted(named.keys() - trains):
        if below[name] & below.keys():
            splits[name] = named[name]
        elif len(below) == 2:  # "valid" beside "invalid": without it there is nothing to tell apart
            continue
        elif name.lower() in SPLIT_NAMES.keys() - {"valid"}:
            splits[name] = named[name]
        elif settings.level is None:
            path = only("/".join((*parent, name)))
            raise UserError(
                f"in {tree.root}, is {name!r} a class or a split? data.level=1 takes it for a "
                f"class; {excluding(settings.exclude, path)} leaves it out"
            )
    return splits


def _named_splits(names: Collection[str]) -> dict[str, str]:
    """The split that each name stands for. Among many classes, only a split's very name does."""
    if len(names) > _MOST_SPLITS:
        return {name: SPLIT_NAMES[name.lower()] for name in names if name.lower() in SPLIT_NAMES}
    named = {name: split for name in names if (split := split_in(name))}
    # `trainset` and `testset` differ in nothing but that word.
    alike: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for name in names:
        if word := _SPLIT_WORD.search(name.lower()):
            alike[_SPLIT_WORD.sub("*", name.lower(), 1)][name] = SPLIT_NAMES[word[0]]
    for family in alike.values():
        named |= family if len(family) > 1 else {}
    return named


def _no_classes(tree: Tree, places: dict[Folder, _Place], trained: set[Folder]) -> UserError:
    tops = sorted({folder[0] for folder in places if folder})
    if not tree.pictures:
        return UserError(f"{tree.root} holds no images")
    if trained:
        problem = f"the data needs two or more classes; it has only {min(trained)[-1]!r}"
    elif len({place.split for place in places.values()}) > 1:
        problem = f"in {tree.root}, {some(tops)} look like splits, not classes"
    else:
        problem = f"{tree.root} has no class folders"
    return NoClassFolders(
        f"{problem}. Put each class in a folder of its own, or list the pictures and their labels "
        "in a table and give data.path=FILE.csv"
    )


def _refuse_lost_split(places: dict[Folder, _Place], tree: Tree, settings: DataSettings) -> None:
    """A folder such as `dev` beside the splits may be the one that is missing."""
    if {"val", "test"} <= {place.split for place in places.values()}:
        return
    known = {name for place in places.values() if place.split == "train" for name in place.levels}
    for folder, (split, levels) in places.items():
        if split == _OUTSIDE and known.intersection(levels):
            path = "/".join(folder[: folder.index(levels[0]) + 1])
            raise UserError(
                f"in {tree.root}, {path!r} lies beside the splits and has their classes. Rename it "
                f"val or test, or leave it out with {excluding(settings.exclude, only(path))}"
            )


def _chosen_level(
    trained: set[Folder],
    held: dict[Folder, list[str]],
    places: dict[Folder, _Place],
    tree: Tree,
    settings: DataSettings,
) -> int:
    deepest = max(map(len, trained))
    if settings.level == "last":
        return deepest
    if settings.level is not None and settings.level <= deepest:
        return settings.level
    if settings.level is None and len({levels[0] for levels in trained}) == len(trained):
        return 1
    if settings.level is None and settings.group and "/" in settings.group:
        # The user may already have said that the inner folders are the groups.
        inner = [folder for folder in held if len(places[folder].levels) > 1]
        groups = groups_by_pattern([held[folder][0] for folder in inner], settings.group)
        pairs = zip(groups, (places[folder].levels for folder in inner), strict=True)
        if all(group and group.split("/")[-1] in "/".join(own[1:]) for group, own in pairs):
            return 1
    choices = []
    for level in range(1, deepest + 1):
        classes = in_natural_order({_class(levels, level) for levels in trained})
        name = "last" if level == deepest else level
        choices.append(f"data.level={name} gives {len(classes):,}: {some(classes, 5)}")
    raise UserError(f"which folders in {tree.root} are the classes? {'; '.join(choices)}")


def _class(levels: Folder, level: int) -> str:
    """A picture that lies less deep than `level` has the class of its own folder."""
    return levels[:level][-1] if levels else ""


def _groups(
    places: dict[Folder, _Place], classes: dict[Folder, str], level: int, notes: list[str]
) -> dict[Folder, str]:
    """The folder below the class, or else those above it, wherever a class has enough of them."""
    groups = {}
    for folder in filter(classes.get, classes):
        split, levels = places[folder]
        above = levels[:level][:-1]
        groups[folder] = levels[level] if len(levels) > level else ""
        if above and not groups[folder]:  # a day or a batch binds only the splits that we cut
            groups[folder] = "/".join((split, *above))
    held_out = {group for folder, group in groups.items() if places[folder].split != "train"}
    every: defaultdict[str, set[str]] = defaultdict(set)
    for folder, group in groups.items():
        if group and places[folder].split == "train":
            every[classes[folder]].add(group)
    needed = 4 - len({places[folder].split for folder in groups})  # for train and each cut
    scarce = {label for label in every if len(every[label] - held_out) < max(2, needed)}
    if shared := sorted(label for label in scarce if len(every[label]) > 1):
        notes.append(f"too few folders to keep each in one split, in the classes {some(shared, 3)}")
    return {f: group for f, group in groups.items() if classes[f] in every.keys() - scarce}


def _refuse_empty_folders(
    tree: Tree, held: Collection[Folder], settings: DataSettings, wanted: list[str] | None
) -> None:
    """A folder without pictures beside folders of pictures is a class that has vanished."""
    filled = {"/".join(folder[:depth]) for folder in held for depth in range(len(folder) + 1)}
    for path in (*tree.ours, *tree.excluded):
        parts = path.split("/")
        filled.update("/".join(parts[:depth]) for depth in range(len(parts) + 1))
    parents = {"/".join(folder[:-1]) for folder in held if folder}
    empty = []
    for path in tree.folders:
        parent, _, name = path.rpartition("/")
        if path not in filled and parent in parents and (wanted is None or name in wanted):
            empty.append(path)
    if empty:
        raise UserError(
            f"these class folders in {tree.root} hold no images: {some(empty)}; if they are not "
            f"classes, give {excluding(settings.exclude, *map(only, empty))}"
        )
