"""Every kind of file, as people save it, and cut short or far too large."""

import os
import shutil

import pytest

from capgym.errors import InputError
from capgym.records.credit import read_credit
from capgym.records.snapshots import read_snapshots
from capgym.runs import film, load_results, replay, write_report
from capgym.runs.call_files import read_calls
from capgym.train import Critic, credit_run
from tests.readers import KINDS, STORED
from tests.support import ROOT, python

FORMS = {
    "BOM": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "blank lines": lambda text: f"\n \n{text}\n\n".encode(),
    "no last line end": lambda text: text.rstrip().encode(),
    "UTF-16": lambda text: text.encode("utf-16"),
}
RECORD = "episodes/tabletop-pick-named/40"
UNDER_A_CAP = """
import resource, sys, psutil
from tests.readers import *
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (100 << 20),) * 2)
for kind, (sample, read) in KINDS.items():
    try:
        read(Path(sys.argv[1], kind, sample.name))
    except InputError as error:
        print(error)
"""


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", KINDS)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, kind, form):
    (sample, read), folder = KINDS[kind], shutil.copytree(STORED / "run", tmp_path / "mes données (2)")
    (file := folder / sample.name).write_bytes(sample.read_bytes())
    clean = read(file)
    file.write_bytes(FORMS[form](sample.read_text()))
    assert clean and read(file) == clean


def test_a_huge_file_of_any_kind_is_refused_without_being_read(tmp_path):
    for kind, (sample, _) in KINDS.items():
        (tmp_path / kind).mkdir()
        (file := tmp_path / kind / sample.name).touch()
        os.truncate(file, 8 << 30)
    ran = python("-c", UNDER_A_CAP, tmp_path, cwd=ROOT)
    assert len(refusals := ran.stdout.splitlines()) == len(KINDS), ran.stderr
    assert all(kind in said and "MiB" in said for kind, said in zip(KINDS, refusals, strict=True))


@pytest.mark.parametrize("share", [0, 0.5])
@pytest.mark.parametrize("name", ["episode.json", "states.json", "credit.json", "motion.npz", "turn-02-calls.gz"])
def test_a_file_of_a_record_that_is_cut_short_is_named_and_the_report_is_still_written(tmp_path, name, share):
    run = shutil.copytree(STORED / "run", tmp_path / "run")
    other = shutil.copytree(run / RECORD, run / RECORD.replace("40", "41")) / "episode.json"
    other.write_text(other.read_text().replace('"seed": 40', '"seed": 41'))
    os.truncate(file := run / RECORD / name, int(share * file.stat().st_size))
    write_report(results := load_results(run))
    assert results.score("tabletop/pick-named", 41).outcome == "success"
    needs_it = {
        "episode.json": lambda: replay(run / RECORD),
        "states.json": lambda: read_snapshots(run / RECORD),
        "credit.json": lambda: read_credit(run / RECORD),
        "motion.npz": lambda: film(run / RECORD),
        "turn-02-calls.gz": lambda: read_calls(file, results.episode("tabletop/pick-named", 40).turns[1].calls),
    }
    with pytest.raises(InputError, match=name):
        needs_it[name]()
    told, is_lost = [], name in ("episode.json", "states.json")
    assert credit_run(Critic.load(STORED), run, tell=told.append).episodes == 2 - is_lost
    assert (name in "".join(told)) == is_lost
