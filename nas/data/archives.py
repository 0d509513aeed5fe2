"""Zip and tar files, as trees. No member's name is ever used as a path on disk."""

import lzma
import stat
import tarfile
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from nas.data.decoding import Packed
from nas.data.tree import HIDDEN, Tree, has_suffix, is_ours
from nas.errors import UserError

MOST_BYTES = 200 * 10**9
MOST_IMAGE_BYTES = 2 * 10**9
MOST_MEMBERS = 5_000_000
# RuntimeError is zipfile's word for a password, or a compression that it lacks.
DAMAGED = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError, RuntimeError)


class _Member(NamedTuple):
    """One file in an archive."""

    name: str
    size: int
    position: int
    read: Callable[[], bytes]
    link: str = ""


def open_archive(path: Path, closing: ExitStack) -> Tree:
    """Its files can be read until `closing` ends."""
    with _reporting_damage(path):
        # Tar comes first, because a tar that ends with a zip inside it passes for a zip.
        if tarfile.is_tarfile(path):
            return _tree(_tar_members(closing.enter_context(tarfile.open(path))), path)
        if zipfile.is_zipfile(path) or path.suffix.lower() == ".zip":
            return _tree(_zip_members(closing.enter_context(zipfile.ZipFile(path))), path)
    raise UserError(
        f"data.path: {path} is not a folder, a .csv, .tsv, .txt, .json, .jsonl, .npz or .parquet "
        "file, a zip, or a tar (plain, gzip, bzip2 or xz)"
    )


@contextmanager
def _reporting_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (*DAMAGED, OSError) as error:
        raise UserError(f"cannot unpack {path}: {error}") from None


def _zip_members(zipped: zipfile.ZipFile) -> Iterable[_Member]:
    for info in zipped.infolist():
        name = info.filename
        if not info.flag_bits & 0x800:  # macOS and Linux write UTF-8 names without this flag
            with suppress(UnicodeError):
                name = name.encode("cp437").decode()
        link = zipped.read(info).decode(errors="replace") if _is_link(info) else ""
        yield _Member(name, info.file_size, info.header_offset, partial(zipped.read, info), link)


def _is_link(info: zipfile.ZipInfo) -> bool:
    return stat.S_ISLNK(info.external_attr >> 16) and info.file_size < 2**12


def _tar_members(tar: tarfile.TarFile) -> Iterable[_Member]:
    def read(info: tarfile.TarInfo) -> bytes:
        try:
            file = tar.extractfile(info)
        except KeyError:  # a link that leaves the archive is reported as an unreadable image
            return b""
        return file.read(MOST_IMAGE_BYTES) if file else b""

    for info in tar:
        name, link = info.name + "/" * info.isdir(), info.linkname if info.issym() else ""
        yield _Member(name, info.size, info.offset, partial(read, info), link)

    # tarfile takes a missing or damaged header for the end. The real end is two blocks of zeros,
    # of which it has read one. Reading on also checks a compressed stream's checksum.
    stream = tar.fileobj
    assert stream is not None
    if stream.tell() < tar.offset + tarfile.BLOCKSIZE:
        raise EOFError(f"it is cut short after {len(tar.getmembers()):,} files; fetch it again")
    while block := stream.read(2**20):
        if block.strip(b"\0"):
            raise EOFError(f"it is damaged after {len(tar.getmembers()):,} files; fetch it again")


def _tree(members: Iterable[_Member], path: Path) -> Tree:
    files: dict[tuple[str, ...], _Member] = {}
    inside: defaultdict[tuple[str, ...], set[str]] = defaultdict(set)
    total = 0
    for count, member in enumerate(members, start=1):
        total += member.size
        *folders, name = member.name.replace("\\", "/").split("/")
        is_huge = member.size > MOST_IMAGE_BYTES and has_suffix(name)
        if total > MOST_BYTES or count > MOST_MEMBERS or is_huge:
            raise UserError(
                f"{path} is over an archive's limit of {MOST_BYTES / 1e9:g} GB unpacked, "
                f"{MOST_MEMBERS:,} files or {MOST_IMAGE_BYTES / 1e9:g} GB an image; "
                "unpack it and give the folder"
            )
        if ".." in folders:
            raise UserError(f"{path} holds {member.name!r}, a path that leaves the archive")
        parts = (*(folder for folder in folders if folder not in ("", ".")), name)
        if any(part.startswith(HIDDEN) for part in parts):
            continue
        for depth, part in enumerate(parts):
            inside[parts[:depth]].add(part)
        if name:
            files[parts] = member

    def read(member: _Member) -> bytes:
        with _reporting_damage(path):
            return member.read()

    tree = Tree(path, ours=["/".join(f) for f, names in inside.items() if f and is_ours(names)])
    ours = tuple(f"{folder}/" for folder in tree.ours)
    folders = ["/".join(folder) for folder in sorted(inside) if folder]
    tree.folders = [name for name in folders if not f"{name}/".startswith(ours)]
    for parts, member in sorted(files.items(), key=lambda item: item[0]):
        if parts in inside:
            raise UserError(f"{path} holds {member.name!r} both as a file and as a folder")
        if (name := "/".join(parts)).startswith(ours):
            continue
        if member.link and not has_suffix(name):
            tree.broken[name] = f"links to {member.link}, which an archive cannot follow"
        else:
            tree.add(name, Packed(member.size, member.position, partial(read, member)))
    return tree
