import pytest

from capgym.agents import ProgramAgent
from capgym.errors import InputError
from capgym.runs import play
from tests.support import PICK_RED

PROGRAM = "# About this program.\n\n# %% one\nx = '°'\n\n#%%\nprint(x)\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_cells_are_turns_however_the_file_was_saved(env, tmp_path, encoding, newline):
    (file := tmp_path / "mon programme é.py").write_bytes(PROGRAM.replace("\n", newline).encode(encoding))
    episode = play(env, ProgramAgent(file), 0)
    assert [(turn.code, turn.output) for turn in episode.turns] == [("x = '°'", ""), ("print(x)", "°\n")]


def test_a_program_that_never_calls_done_is_judged_at_its_end(make, tmp_path):
    (file := tmp_path / "lift.py").write_text(f"{PICK_RED}move_by([0, 0, 0.1])")
    env, agent = make("capbench/lift"), ProgramAgent(file)
    for seed in (0, 1):
        episode = play(env, agent, seed)
        assert (episode.success, episode.ending, len(episode.turns)) == (True, "agent_stopped", 1)


def test_a_traceback_gives_the_files_own_line_numbers(env, tmp_path):
    (file := tmp_path / "broken.py").write_text("\n\n# comment\n1 / 0\n")
    assert "line 4" in play(env, ProgramAgent(file), 0).turns[0].output


def test_an_empty_program_is_refused(tmp_path):
    (file := tmp_path / "empty.py").write_text("\n \n")
    with pytest.raises(InputError, match="is empty"):
        ProgramAgent(file)
