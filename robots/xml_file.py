"""This module parses a URDF or MJCF file as plain XML, to get at what MuJoCo does not keep of it.

MuJoCo drops a URDF joint's velocity limit and its soft limits, for example. Its parser is also more lenient than XML
allows, so this one has to accept the same faults.
"""

import re
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree
from xml.parsers import expat

from capgym.errors import InputError

_COMMENT = re.compile(r"<!--.*?-->", re.DOTALL)
_BARE_AMPERSAND = re.compile(r"&(?!(?:amp|lt|gt|quot|apos|#\w+);)")
_MAY_CONTAIN_URDF = re.compile(r"<(robot|attach|include)\b", re.IGNORECASE)
"""A file with none of these tags is not a URDF, and cannot bring one in."""


class _Document(NamedTuple):
    """This is the root element of one MJCF file, with the folder that the file lies in."""

    root: ElementTree.Element
    folder: Path


def read_xml(path: Path) -> ElementTree.Element:
    """Return the file's root element. Tags lose their namespace prefixes, since many URDFs do not declare them."""
    # MuJoCo accepts anything inside a comment, and an ampersand that is not escaped.
    text = _COMMENT.sub("", _read_text(path))
    text = _BARE_AMPERSAND.sub("&amp;", text.strip())
    builder = ElementTree.TreeBuilder()
    parser = expat.ParserCreate()
    parser.StartElementHandler = lambda tag, attributes: builder.start(_without_prefix(tag), attributes)
    parser.EndElementHandler = lambda tag: builder.end(_without_prefix(tag))
    parser.CharacterDataHandler = builder.data
    try:
        parser.Parse(text, True)
    except expat.ExpatError as error:
        raise InputError(f"{path} is not well-formed XML: {error}.") from error
    return builder.close()


def urdf_joints(path: Path) -> dict[str, ElementTree.Element]:
    """Return the <joint> elements of a URDF, or of the URDFs that an MJCF file attaches, by their names in MuJoCo.

    MuJoCo must have read the file first, which shows that its parts exist and do not include one another in a circle.
    """
    if not _MAY_CONTAIN_URDF.search(_read_text(path)):
        return {}
    root = read_xml(path)
    if root.tag.lower() == "robot":
        return {joint.get("name", ""): joint for joint in root.findall("joint")}

    documents = _with_includes(root, path, top_folder=path.parent)
    model_files = _model_files(documents, top_folder=path.parent)
    joints = {}
    for document in documents:
        for attachment in document.root.iter("attach"):
            attached_file = model_files.get(attachment.get("model", ""))
            if attached_file is None:
                continue
            prefix = attachment.get("prefix", "")
            for name, joint in urdf_joints(attached_file).items():
                joints[prefix + name] = joint
    return joints


def _with_includes(root: ElementTree.Element, path: Path, top_folder: Path) -> list[_Document]:
    """Return an MJCF file and every file that it includes, directly or not."""
    documents = [_Document(root, path.parent)]
    for include in root.iter("include"):
        included_file = _find_file(include.get("file", ""), path.parent, top_folder)
        documents += _with_includes(read_xml(included_file), included_file, top_folder)
    return documents


def _model_files(documents: list[_Document], top_folder: Path) -> dict[str, Path]:
    """Return the file of each <model> asset, by the name with which an <attach> element refers to it."""
    files = {}
    for document in documents:
        for asset in document.root.iter("model"):
            file = _find_file(asset.get("file", ""), document.folder, top_folder)
            name = asset.get("name") or _model_name(file)
            files[name] = file
    return files


def _find_file(name: str, folder: Path, top_folder: Path) -> Path:
    """Look for a file as MuJoCo does: first beside the top file, and then in the folder of the file that names it."""
    if (top_folder / name).is_file():
        return top_folder / name
    return folder / name


def _model_name(path: Path) -> str:
    """Return the name that a URDF or MJCF file gives to its model."""
    root = read_xml(path)
    return root.get("name") or root.get("model", "")


def _read_text(path: Path) -> str:
    return path.read_text("utf-8-sig", "replace")


def _without_prefix(tag: str) -> str:
    return tag.rpartition(":")[2]
