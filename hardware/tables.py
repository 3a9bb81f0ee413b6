"""This module reads a table of a TOML file into a typed struct, and names the key of each mistake.

msgspec does the checking. Its messages are reworded here for someone who knows no Python, and is editing a robot file:
the TOML file that describes one robot.
"""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from capgym.errors import InputError, unknown_name


class TomlTable(msgspec.Struct):
    """Subclass this to define a table of a robot file. Its fields are the table's keys."""


TableT = TypeVar("TableT", bound=TomlTable)

UNITS_HINT = " Units are metres, radians, seconds, newtons and kilograms."
_TYPE_WORDS = {"float": "a number", "int": "a whole number", "str": "text", "bool": "true or false", "array": "a list"}


@dataclass(frozen=True)
class Section:
    """This is one table of a TOML file, whose values have not been checked yet.

    Attributes:
        file: The path of the file.
        key: The table's dotted name, such as "cameras.front", or "" for the top level.
        values: The table's values by their keys, which are in lower case and have underscores for dashes.
    """

    file: str
    key: str
    values: Mapping[str, Any] = field(default_factory=dict)

    def error(self, key: str, problem: str) -> InputError:
        """Return an error to raise, which names the file and one of this table's keys."""
        return InputError(f"{self.file}: {self._dotted_name(key)}: {problem}")

    def resolve_path(self, name: str) -> Path:
        """Resolve a path that the file gives, which is relative to the file's folder."""
        return Path(self.file).parent / Path(name).expanduser()

    def table(self, key: str) -> "Section":
        """Return the table under a key of this one, which is empty if the file leaves it out."""
        return self.child(key, self.values.get(key, {}))

    def child(self, key: str, value: object) -> "Section":
        """Return `value` as this table's sub-table `key`. Its keys may be in any letter case, and may have dashes."""
        if not isinstance(value, dict):
            raise self.error(key, f"expected a table, as in [{self._dotted_name(key)}].")
        values = {_normalize_key(name): item for name, item in value.items()}
        if len(values) < len(value):
            spelling_counts = Counter(map(_normalize_key, value))
            repeated_key, _ = spelling_counts.most_common(1)[0]
            raise self.error(f"{key}.{repeated_key:.80}".lstrip("."), "it is given twice, in different spellings.")
        return Section(self.file, self._dotted_name(key), values)

    def without(self, *keys: str) -> "Section":
        """Return a copy of this table that lacks these keys."""
        return Section(self.file, self.key, {key: value for key, value in self.values.items() if key not in keys})

    def read(self, table_type: type[TableT], other_keys: tuple[str, ...] = ()) -> TableT:
        """Check the values, and return them as a `table_type`. `other_keys` are read elsewhere, and so are no error."""
        known_keys = (*table_type.__struct_fields__, *other_keys)
        unknown_keys = self.values.keys() - set(known_keys)
        if unknown_keys:
            key = next(iter(unknown_keys))
            raise self.error(key[:80], unknown_name("key", key, known_keys))
        try:
            return msgspec.convert(self.values, table_type, strict=False)
        except msgspec.ValidationError as error:
            raise self._reword(error) from None

    def _reword(self, error: msgspec.ValidationError) -> InputError:
        """Turn a message of msgspec's, such as "Expected `float` <= 2.0 - at `$.speed`", into one for the user."""
        problem, _, location = str(error).partition(" - at `$.")
        missing_field = re.fullmatch(r"Object missing required field `(\w+)`", problem)
        if missing_field:
            return self.error(missing_field[1], "this key is needed.")
        problem = re.sub(r"`([a-z |]+)`", lambda match: _describe_types(match[1]), problem)
        sentence = f"{problem[0].lower()}{problem[1:]}."
        # A value that breaks a bound such as "<= 2.0" is often in the wrong unit.
        if "=" in problem:
            sentence += UNITS_HINT
        return self.error(location.rstrip("`"), sentence)

    def _dotted_name(self, key: str) -> str:
        return ".".join(part for part in (self.key, key) if part)


def _normalize_key(key: str) -> str:
    return key.strip().lower().replace("-", "_")


def _describe_types(types: str) -> str:
    """Put a union of msgspec's types, such as "float | null", into plain words. TOML has no null."""
    return " or ".join(_TYPE_WORDS.get(name, "a table") for name in types.split(" | ") if name != "null")
