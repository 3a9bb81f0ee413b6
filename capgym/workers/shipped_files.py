"""This module gathers the user's files that a run needs, so that they can be sent to workers on other machines."""

import ast
import hashlib
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from capgym.errors import InputError
from capgym.source_files import read_text
from capgym.workers.fingerprints import named_files, named_variables

MAX_SHIPPED_BYTES = 64 << 20
MAX_SHIPPED_FILES = 2000
_QUOTED_TEXT = re.compile(r"""(?<=["'])[^"'\n]+(?=["'])""")


class ShippedFiles:
    """This holds the contents of the files that are sent to the workers, in `contents`, by their absolute paths."""

    def __init__(self) -> None:
        self.contents: dict[str, bytes] = {}
        self._size = 0

    def add(self, paths: Iterable[Path]) -> str:
        """Read the files, and return one digest for them all, which does not depend on where they lie.

        It also covers the environment variables and the files of weights that a Python file names, though those are not
        sent.
        """
        digests = set()
        for path in paths:
            content = self._read(path)
            digests.add(hashlib.sha256(content + _outside_inputs(path, content)).hexdigest())
        if len(digests) == 1:
            return digests.pop()[:16]
        return hashlib.sha256("".join(sorted(digests)).encode()).hexdigest()[:16]

    def _read(self, path: Path) -> bytes:
        """Return a file's contents, which are read only once, and refuse a file that would pass the limits."""
        if str(path) in self.contents:
            return self.contents[str(path)]
        try:
            with path.open("rb") as file:
                content = file.read(MAX_SHIPPED_BYTES - self._size + 1)
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from error
        self.contents[str(path)] = content
        self._size += len(content)
        if self._size > MAX_SHIPPED_BYTES or len(self.contents) > MAX_SHIPPED_FILES:
            raise InputError(
                f"{path}: a run may ship {MAX_SHIPPED_FILES} files, of {MAX_SHIPPED_BYTES >> 20} MiB in all."
            )
        return content


def files_under(path: Path) -> Iterator[Path]:
    """Yield the files in a folder and its subfolders, without hidden ones and caches. A file yields itself."""
    if not path.is_dir():
        yield path
        return
    for file in path.rglob("*"):
        is_hidden = any(part.startswith((".", "__pycache__")) for part in file.relative_to(path).parts)
        if file.is_file() and not is_hidden:
            yield file


def with_local_imports(file: Path) -> list[Path]:
    """Return a Python file, and the modules in its folder that it imports, directly or not. A package comes whole.

    Only absolute `import` statements are followed, so a module that is loaded by `importlib` is missed.
    """
    files = [file]
    # The list grows while it is gone through, so the imports of each module found are followed too.
    for importer in files:
        for name in _imported_names(importer):
            package_modules = sorted((file.parent / name).rglob("*.py"))
            for module in [file.parent / f"{name}.py", *package_modules]:
                if module.is_file() and module not in files:
                    files.append(module)
    return files


def _imported_names(file: Path) -> list[str]:
    """Return the top-level names that a file's absolute imports use, other than capgym."""
    try:
        tree = ast.parse(read_text(file, "module"))
    except (SyntaxError, ValueError, RecursionError):
        # Running the file will report its mistake, if it is ever run.
        return []
    modules = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            modules.append(node.module)
    top_level_names = {module.partition(".")[0] for module in modules}
    return sorted(top_level_names - {"capgym"})


def _outside_inputs(path: Path, content: bytes) -> bytes:
    """Return the values of the environment variables, and the digests of the weights, that a Python file names.

    A name counts only where it is a whole quoted string.
    """
    if path.suffix.lower() != ".py":
        return b""
    quoted_texts = _QUOTED_TEXT.findall(content.decode(errors="replace"))
    inputs = []
    if b"environ" in content or b"getenv" in content:
        inputs += [ascii(variable).encode() for variable in named_variables(quoted_texts)]
    inputs += named_files(quoted_texts, path.parent)
    return b"".join(inputs)
