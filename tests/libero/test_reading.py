import contextlib
import math
import os
import pickle
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from capgym.errors import TaskError
from capgym.tasks.suites.libero.bddl import read_problem
from capgym.tasks.suites.libero.starts import read_starts
from tests.support import ROOT

EXAMPLE = (ROOT / "examples/bowl_on_plate.bddl").read_text()


def read(folder, content):
    (path := folder / "task.bddl").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_problem(path)


def meaning(problem):
    statements = [(each.predicate, each.names) for each in (*problem.init, *problem.goal)]
    regions = {name: (region.target, region.rectangles, region.yaw_range) for name, region in problem.regions.items()}
    return problem.language.lower(), [(each.name, each.kind) for each in problem.objects], regions, statements


def test_a_file_is_read(tmp_path):
    problem = read(tmp_path, EXAMPLE.replace("((0 0))", "((-np.pi/2 0.5*pi))"))
    assert problem.language == "Put the bowl on the plate and turn the stove on"
    assert [(each.predicate, each.names, each.line) for each in problem.goal] == [
        ("on", ("akita_black_bowl_1", "plate_1"), 24),
        ("turnon", ("flat_stove_1",), 24),
    ]
    region = problem.regions["kitchen_table_stove_region"]
    assert (region.rectangles, region.yaw_range) == (((-0.25, 0.2, -0.23, 0.22),), (-math.pi / 2, math.pi / 2))


@pytest.mark.parametrize(
    "saved",
    [EXAMPLE.encode("utf-8-sig"), EXAMPLE.encode("utf-16"), EXAMPLE.replace("\n", "\r\n\r\n"), EXAMPLE.upper()],
    ids=["BOM", "UTF-16", "CRLF and blank lines", "capitals"],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, saved):
    assert meaning(read(tmp_path, saved)) == meaning(read(tmp_path, EXAMPLE))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("(TurnOn flat_stove_1)", "(Ignite flat_stove_1)", "line 24: .*ignite"),
        ("(TurnOn flat_stove_1)", "(TurnOn stove)", "line 24: .*stove"),
        ("(On akita_black_bowl_1 plate_1)", "(On plate_1)", "line 24: On takes 2"),
        ("0.05 0.05))", "0.05))", "line 7: expected 4 numbers"),
        ("0.05 0.05))", "0.05 nan))", "line 7: expected 4 numbers"),
        ("((0 0))", "((0 __import__))", "line 8: expected 2 numbers"),
        ("0.0 -0.02 0.05", "0.1 -0.02 0.05", "line 7: a range is"),
        ("plate_1 - plate", "plate_1", "line 16: .*has no kind"),
        ("plate_1 - plate", "plate_1 plate_1 - plate", "line 16: plate_1 is declared twice"),
        ("(:domain robosuite)", "(:domain robosuite", "line 3: a \\( from here on is not closed before :language"),
        ("(On akita_black_bowl_1 plate_1)", "(On plate_1 plate_1)", "line 24: plate_1 cannot be on itself"),
        ("(plate_region (", "(bowl_region (", "line 7: .*given twice"),
        ("(:domain robosuite)", "(" * 50, "line 3: .*nested 12 deep"),
        ("(:domain robosuite)", "(:domain " + "x " * 100_001 + ")", "line 3: .*100000 words"),
    ],
    ids=lambda text: text[:24],
)
def test_a_mistake_is_named_with_its_line(tmp_path, old, new, message):
    with pytest.raises(TaskError, match=f"task.bddl, {message}"):
        read(tmp_path, EXAMPLE.replace(old, new))


@given(st.integers(0, len(EXAMPLE)), st.integers(0, 30), st.text("()-; \n:a1.", max_size=6))
def test_any_edit_is_read_or_refused(tmp_path_factory, at, cut, inserted):
    with contextlib.suppress(TaskError):
        assert read(tmp_path_factory.mktemp("edit"), EXAMPLE[:at] + inserted + EXAMPLE[at + cut :]).goal


def starts_file(folder, content):
    """As torch saves one."""
    with zipfile.ZipFile(path := folder / "task.pruned_init", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("archive/data.pkl", content)
    return path


def test_starts_are_read_from_a_pickle_and_from_npz(tmp_path):
    starts = np.arange(12.0).reshape(3, 4)
    np.savez(tmp_path / "task.npz", starts)
    for path in (starts_file(tmp_path, pickle.dumps(starts.astype(">f8"), 2)), tmp_path / "task.npz"):
        assert (read_starts(path) == starts).all()


def test_a_start_file_cannot_run_code(tmp_path):
    class Hostile:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    np.savez(tmp_path / "task.npz", np.array([Hostile()]))
    for path in (starts_file(tmp_path, pickle.dumps(Hostile(), 2)), tmp_path / "task.npz"):
        with pytest.raises(TaskError, match="damaged"):
            read_starts(path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "content",
    [
        b"",
        pickle.dumps([], 2),
        pickle.dumps(np.full((2, 2), np.nan), 2),
        bytes(17 << 20),
        pickle.dumps([np.zeros(1 << 17)] * 99, 2),
    ],
    ids=["empty", "no starts", "not numbers", "too large", "repeated"],
)
def test_a_damaged_start_file_is_named(tmp_path, content):
    with pytest.raises(TaskError, match=r"task\.pruned_init are damaged"):
        read_starts(starts_file(tmp_path, content))
