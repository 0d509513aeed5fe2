"""Zip and tar files of class folders. No member's name is ever used as a path on disk."""

import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from nas.data.cache import check_space
from nas.data.decoding import spool
from nas.data.folders import HIDDEN, SUFFIXES, Tree
from nas.data.listing import Listing
from nas.errors import UserError

MOST_BYTES = 200 * 10**9
MOST_IMAGE_BYTES = 2 * 10**9
MOST_MEMBERS = 5_000_000
# RuntimeError is zipfile's word for a password, or a compression that it lacks.
DAMAGED = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError, RuntimeError)


class _Member(NamedTuple):
    name: str
    size: int
    position: int
    read: Callable[[], bytes]


def list_archive(path: Path, arrange: Callable[[Tree], Listing], scratch: Path) -> Listing:
    try:
        # Tar comes first, because a tar that ends with a zip inside it passes for a zip.
        if tarfile.is_tarfile(path):
            with tarfile.open(path) as tar:
                return _unpack(_tar_members(tar), path, arrange, scratch)
        if zipfile.is_zipfile(path) or path.suffix.lower() == ".zip":
            with zipfile.ZipFile(path) as zipped:
                return _unpack(_zip_members(zipped), path, arrange, scratch)
    except (*DAMAGED, OSError) as error:
        raise UserError(f"cannot unpack {path}: {error}") from None
    raise UserError(
        f"data.path: {path} is not a folder, a .csv, .npz or .parquet file, "
        "a zip, or a tar (plain, gzip, bzip2 or xz)"
    )


def _zip_members(zipped: zipfile.ZipFile) -> Iterable[_Member]:
    for info in zipped.infolist():
        name = info.filename
        if not info.flag_bits & 0x800:  # macOS and Linux write UTF-8 names without this flag
            with suppress(UnicodeError):
                name = name.encode("cp437").decode()
        yield _Member(name, info.file_size, info.header_offset, partial(zipped.read, info))


def _tar_members(tar: tarfile.TarFile) -> Iterable[_Member]:
    def read(info: tarfile.TarInfo) -> bytes:
        try:
            file = tar.extractfile(info)
        except KeyError:  # a link that leaves the archive is reported as an unreadable image
            return b""
        return file.read(MOST_IMAGE_BYTES) if file else b""

    for info in tar:
        yield _Member(info.name + "/" * info.isdir(), info.size, info.offset, partial(read, info))


def _unpack(
    members: Iterable[_Member], path: Path, arrange: Callable[[Tree], Listing], scratch: Path
) -> Listing:
    listing = arrange(_tree(members, path))
    check_space(scratch, sum(member.size for member in listing.pictures), f"unpacking {path}")
    # A compressed tar can only be read quickly from front to back.
    in_order = sorted(listing.pictures, key=lambda member: member.position)
    spans = spool((member.read() for member in in_order), len(in_order), scratch)
    unpacked = dict(zip(in_order, spans, strict=True))
    return replace(listing, pictures=[unpacked[member] for member in listing.pictures])


def _tree(members: Iterable[_Member], path: Path) -> Tree:
    tree: Tree = {}
    total = 0
    for count, member in enumerate(members, start=1):
        total += member.size
        *folders, name = member.name.replace("\\", "/").split("/")
        is_image = name.lower().endswith(SUFFIXES)
        if total > MOST_BYTES or count > MOST_MEMBERS or is_image * member.size > MOST_IMAGE_BYTES:
            raise UserError(
                f"{path} is over an archive's limit of {MOST_BYTES / 1e9:g} GB unpacked, "
                f"{MOST_MEMBERS:,} files or {MOST_IMAGE_BYTES / 1e9:g} GB an image; "
                "unpack it and give the folder"
            )
        if ".." in folders:
            raise UserError(f"{path} holds {member.name!r}, a path that leaves the archive")
        folders = [folder for folder in folders if folder not in ("", ".")]
        if any(part.startswith(HIDDEN) for part in (*folders, name)):
            continue
        branch = tree
        for folder in folders:
            if not isinstance(branch := branch.setdefault(folder, {}), dict):
                raise UserError(f"{path} holds {folder!r} both as an image and as a folder")
        if name:
            branch[name] = member if is_image else None
    return tree
