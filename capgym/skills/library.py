"""This module holds a library of skills while it is being gathered, and writes it out as Python source.

A skill is a function that a model wrote to control the robot, and that is kept for later episodes. It comes with its
closure, which is the function together with the helper functions, imports and constants that it needs. Comments in the
source tell the env which functions are skills, to be listed in the prompt, and which are only helpers.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from capgym.env.skills import FORMAT, HELPER
from capgym.skills.definitions import Definition


@dataclass
class SkillLibrary:
    """This collects skills, with all that they need.

    Attributes:
        level: Which set of the robot's own functions (its primitives) the skills call: "low", "high" or "brief".
        definitions: The skills, helpers, imports and constants by name, in the order in which they were added.
        tasks_by_skill: The tasks that each skill came from. A function that is not listed here is only a helper.
    """

    level: str
    definitions: dict[str, Definition] = field(default_factory=dict)
    tasks_by_skill: dict[str, set[str]] = field(default_factory=dict)

    def conflicting_name(self, closure: Mapping[str, Definition]) -> str | None:
        """Return the first name in a closure that the library already has with different code, or None."""
        for name, definition in closure.items():
            if name in self.definitions and self.definitions[name].normalized_ast != definition.normalized_ast:
                return name
        return None

    def add(self, skill_name: str, closure: Mapping[str, Definition], tasks: Iterable[str]) -> None:
        """Add a skill that came from these tasks. A name that the library already has keeps its first definition."""
        for name, definition in closure.items():
            self.definitions.setdefault(name, definition)
        # A task's name goes into a comment, so it must stay on one line.
        one_line_tasks = [" ".join(task.split()) for task in tasks]
        self.tasks_by_skill.setdefault(skill_name, set()).update(one_line_tasks)

    def source(self) -> str:
        """Return the library as a Python file: a header, the imports, the constants, and then the functions."""
        sections = [self._preamble()]
        for name, definition in self.definitions.items():
            if definition.is_function:
                sections.append(f"{self._comment_above(name)}\n{definition.source}")
        return "\n\n\n".join(sections) + "\n"

    def _preamble(self) -> str:
        """Return all that comes before the first function."""
        statements = sorted(definition.source for definition in self.definitions.values() if not definition.is_function)
        imports = [statement for statement in statements if "import " in statement]
        constants = [statement for statement in statements if "import " not in statement]
        lines = [
            "# Skills for capgym. Edit them as you like: they run only in its sandbox.",
            f"# Format: {FORMAT}",
            f"# Level: {self.level}",
            "",
            *imports,
            *constants,
        ]
        return "\n".join(lines).rstrip()

    def _comment_above(self, function_name: str) -> str:
        """Return the comment that says which tasks a skill came from, or that a function is only a helper."""
        if function_name not in self.tasks_by_skill:
            return HELPER
        return f"# From: {', '.join(sorted(self.tasks_by_skill[function_name]))}"
