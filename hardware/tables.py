"""Reading a table of a TOML file into a typed struct, with each mistake named by its key."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from capgym.errors import InputError, unknown_name


class TomlTable(msgspec.Struct):
    """The base of a table's type: its fields are the table's keys."""


T = TypeVar("T", bound=TomlTable)
UNITS = " Units are metres, radians, seconds, newtons and kilograms."
_WORDS = {"float": "a number", "int": "a whole number", "str": "text", "bool": "true or false", "array": "a list"}


@dataclass(frozen=True)
class Section:
    """A table as it was typed, and where."""

    file: str
    key: str
    values: Mapping[str, Any] = field(default_factory=dict)

    def error(self, key: str, problem: str) -> InputError:
        return InputError(f"{self.file}: {self._full(key)}: {problem}")

    def beside(self, name: str) -> Path:
        """A path as the file gives it, which is relative to the file."""
        return Path(self.file).parent / Path(name).expanduser()

    def child(self, key: str, value: object) -> "Section":
        """Keys are read in any letter case, and with dashes for underscores."""
        if not isinstance(value, dict):
            raise self.error(key, f"expected a table, as in [{self._full(key)}].")
        tidy = {_tidy(name): each for name, each in value.items()}
        for name, count in Counter(map(_tidy, value)).most_common(1):
            if count > 1:
                raise self.error(f"{key}.{name:.80}".lstrip("."), "it is given twice, in different spellings.")
        return Section(self.file, self._full(key), tidy)

    def without(self, *keys: str) -> "Section":
        return Section(self.file, self.key, {key: value for key, value in self.values.items() if key not in keys})

    def read(self, kind: type[T], also: tuple[str, ...] = ()) -> T:
        """`also` names keys that another reader has taken, for the message about an unknown one."""
        for key in self.values.keys() - {*kind.__struct_fields__, *also}:
            raise self.error(key[:80], unknown_name("key", key, (*kind.__struct_fields__, *also)))
        try:
            return msgspec.convert(self.values, kind, strict=False)
        except msgspec.ValidationError as error:
            problem, _, place = str(error).partition(" - at `$.")
            if missing := re.fullmatch(r"Object missing required field `(\w+)`", problem):
                raise self.error(missing[1], "this key is needed.") from None
            problem = re.sub(r"`([a-z |]+)`", lambda match: _in_words(match[1]), problem)
            raise self.error(
                place.rstrip("`"), f"{problem[0].lower()}{problem[1:]}.{UNITS if '=' in problem else ''}"
            ) from None

    def _full(self, key: str) -> str:
        return ".".join(filter(None, (self.key, key)))


def _tidy(key: str) -> str:
    return key.strip().lower().replace("-", "_")


def _in_words(types: str) -> str:
    return " or ".join(_WORDS.get(name, "a table") for name in types.split(" | ") if name != "null")
