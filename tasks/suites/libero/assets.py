"""Upstream's MJCF files, read into parts that can be put together in one model."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import cv2

from capgym.errors import TaskError
from capgym.source_files import data_folder
from capgym.tasks.suites.libero.facts import FOLDERS

MAX_TEXTURE = 1024
"""Pixels a side. Upstream's have up to 4096, which a picture of the scene never resolves, and take 50 MB each."""
SMALL_FILE = 100_000
_REFERENCES = ("name", "mesh", "material", "texture")


@dataclass(frozen=True, eq=False)
class Piece:
    assets: list[Element]
    world: Element


def read_piece(path: Path, prefix: str = "") -> Piece:
    """With its defaults written out, its files' paths made whole, and `prefix` on every name."""
    try:
        root = ElementTree.parse(path).getroot()
    except (OSError, ElementTree.ParseError) as error:
        raise TaskError(f"Cannot read {path}: {error}. `capgym tasks fetch` mends missing files.") from error
    defaults = {
        each.get("class"): {rule.tag: rule.attrib for rule in each} for each in root.iterfind("default/default")
    }
    for element in (each for part in root if part.tag != "default" for each in part.iter()):
        element.attrib = defaults.get(element.attrib.pop("class", ""), {}).get(element.tag, {}) | element.attrib
        element.attrib |= {key: prefix + element.attrib[key] for key in _REFERENCES if key in element.attrib}
        if file := element.get("file"):
            element.set("file", os.path.normpath(path.parent / file))
    # Of two assets with one name, the first counts.
    assets = {(each.tag, each.get("name")): each for each in reversed(root.findall("asset/*"))}
    if (world := root.find("worldbody")) is None:
        raise TaskError(f"{path} has no worldbody.")
    return Piece(list(reversed(assets.values())), world)


def find_kind(folders: Sequence[Path], kind: str) -> tuple[Path, str] | None:
    """The file of a kind of object, and the collection that it is of."""
    places = (
        (root / "assets" / name / inner / f"{kind}.xml", name)
        for root in folders
        for name in FOLDERS
        for inner in (kind, "")
    )
    return next(((path, name) for path, name in places if path.is_file()), None)


def known_kinds(folders: Sequence[Path]) -> list[str]:
    stems = {path.stem for root in folders for name in FOLDERS for path in (root / "assets" / name).rglob("*.xml")}
    return sorted(stem for stem in stems if find_kind(folders, stem))


def lighter_texture(path: Path) -> Path:
    """A smaller copy, kept beside the data; or the file itself, if it is small or no copy can be made."""
    with suppress(OSError):
        content = path.read_bytes()
        copy = data_folder() / "textures" / f"{hashlib.sha256(content).hexdigest()[:32]}-{MAX_TEXTURE}.png"
        if len(content) < SMALL_FILE or copy.exists():
            return copy if len(content) >= SMALL_FILE else path
        if (picture := cv2.imread(str(path), cv2.IMREAD_COLOR)) is None:
            raise TaskError(f"{path} is no picture. `capgym tasks fetch` mends damaged files.")
        while max(picture.shape) > MAX_TEXTURE:
            picture = cv2.resize(picture, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        copy.parent.mkdir(exist_ok=True)
        (partial := copy.with_name(f"{os.getpid()}-{copy.name}")).write_bytes(
            cv2.imencode(".png", picture)[1].tobytes()
        )
        return partial.replace(copy)
    return path


def numbers(values: Sequence[float]) -> str:
    return " ".join(repr(float(value)) for value in values)


def child(element: Element, path: str) -> Element:
    if (found := element.find(path)) is None:
        raise TaskError(f"One of LIBERO's files lacks its {path}. `capgym tasks fetch` mends damaged files.")
    return found
