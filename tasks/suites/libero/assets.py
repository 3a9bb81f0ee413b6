"""This module reads LIBERO's and robosuite's MJCF files into fragments that can be joined in one MuJoCo model.

LIBERO is a benchmark that is built on the robosuite simulator, and MJCF is MuJoCo's XML format. Each room, object and
part of the robot has a file of its own, with its own defaults, names and relative paths. A fragment has those resolved,
so that it means the same inside any other model.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from capgym.errors import TaskError

_NAMING_ATTRIBUTES = ("name", "mesh", "material", "texture")
"""These attributes give an element its name, or refer to an asset by its name."""


@dataclass(frozen=True, eq=False)
class MjcfFragment:
    """This is the content of one MJCF file: its meshes, materials and textures, and its `<worldbody>` element."""

    assets: list[Element]
    worldbody: Element


def read_fragment(path: Path, prefix: str = "") -> MjcfFragment:
    """Read an MJCF file, with its defaults written out, its file paths made absolute, and `prefix` on every name."""
    try:
        root = ElementTree.parse(path).getroot()
    except (OSError, ElementTree.ParseError) as error:
        raise TaskError(f"Cannot read {path}: {error}. `capgym tasks fetch` mends missing files.") from error
    defaults = _default_attributes(root)
    for section in root:
        if section.tag == "default":
            continue
        for element in section.iter():
            class_name = element.attrib.pop("class", "")
            element.attrib = defaults.get((class_name, element.tag), {}) | element.attrib
            _resolve_references(element, prefix, path.parent)
    worldbody = root.find("worldbody")
    if worldbody is None:
        raise TaskError(f"{path} has no worldbody.")
    return MjcfFragment(_unique_assets(root), worldbody)


def _default_attributes(root: Element) -> dict[tuple[str | None, str], dict[str, str]]:
    """Return the file's default attributes, by the name of the class and the tag of the element that they are for.

    Only the classes directly under the top `<default>` are read. They inherit nothing from it.
    """
    classes = {default.get("class"): default for default in root.iterfind("default/default")}
    defaults = {}
    for class_name, default in classes.items():
        for element in default:
            defaults[class_name, element.tag] = element.attrib
    return defaults


def _resolve_references(element: Element, prefix: str, folder: Path) -> None:
    """Put `prefix` on the names in an element, and join the path of its file, if it has one, to `folder`."""
    for attribute in _NAMING_ATTRIBUTES:
        if attribute in element.attrib:
            element.set(attribute, prefix + element.attrib[attribute])
    file = element.get("file")
    if file:
        element.set("file", os.path.normpath(folder / file))


def _unique_assets(root: Element) -> list[Element]:
    """Return the file's assets. Of two with the same tag and name, the first counts, in the position of the last."""
    assets = {}
    for asset in reversed(root.findall("asset/*")):
        assets[asset.tag, asset.get("name")] = asset
    return list(reversed(assets.values()))


def format_numbers(values: Sequence[float]) -> str:
    """Write numbers as the value of an MJCF attribute, with no loss of precision."""
    return " ".join(repr(float(value)) for value in values)


def find_element(parent: Element, xpath: str) -> Element:
    """Return the first element that matches `xpath`, and raise an error if there is none."""
    element = parent.find(xpath)
    if element is None:
        raise TaskError(f"One of LIBERO's files lacks its {xpath}. `capgym tasks fetch` mends damaged files.")
    return element
