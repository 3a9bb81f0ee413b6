import pytest

from tests.support import ROOT, python


@pytest.mark.slow
@pytest.mark.parametrize("hidden", [(), ("torch", "transformers", "trl", "peft", "sklearn", "mcp", "distributed")])
def test_the_public_surface_is_the_listed_one_with_and_without_the_extras(hidden):
    """A line may be added, or gain an optional argument at its end. Any other change breaks users' programs."""
    hide = f"import runpy, sys; sys.modules.update(dict.fromkeys({hidden}))"
    result = python("-c", f"{hide}; runpy.run_module('tests.public_surface', run_name='__main__')", cwd=ROOT)
    assert result.stdout.splitlines() == (ROOT / "tests/public_surface.txt").read_text().splitlines(), result.stderr


@pytest.mark.slow
@pytest.mark.parametrize("command", ["", "run", "bench", "train rl", "bridge stop"])
def test_help_imports_no_simulator(command):
    result = python("-X", "importtime", "-m", "capgym", *command.split(), "--help")
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "Usage" in result.stdout and "typer" in imported and not imported & {"mujoco", "cv2", "torch", "openai"}
