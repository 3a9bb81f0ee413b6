import pytest

from tests.public_surface import lines
from tests.support import ROOT, python


def test_the_public_surface_is_the_listed_one():
    """A line may be added, or gain an optional argument at its end. Any other change breaks users' programs."""
    pytest.importorskip("trl"), pytest.importorskip("mcp")
    assert list(lines()) == (ROOT / "tests/public_surface.txt").read_text().splitlines()


@pytest.mark.parametrize("command", ["", "run", "bench", "train rl", "bridge stop"])
def test_help_imports_no_simulator(command):
    result = python("-X", "importtime", "-m", "capgym", *command.split(), "--help")
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "Usage" in result.stdout and "typer" in imported and not imported & {"mujoco", "cv2", "torch", "openai"}
