"""On a real Dask cluster, on loopback."""

import json
import threading

import pytest

from capgym.bench import bench
from capgym.errors import InputError
from capgym.runs import load_results, replay
from tests.support import SMALL, all_gone, outcomes, stored, until

pytest.importorskip("distributed", reason="needs the extra dask")

QUIET = {"DASK_LOGGING__DISTRIBUTED": "error"}
TASK = """
import os
from pathlib import Path
from capgym.tasks import Cube, Lifted, Task
from shades import COLOR

assert __file__ != os.environ.get("ON_ANOTHER_DISK")

class Mine(Task):
    instruction = "Lift it."

    def build(self, scene, rng):
        size = float((Path(__file__).parent / "data/size.txt").read_text())
        return Lifted(scene.add(Cube("cube", size, COLOR)))
"""


@pytest.fixture
def cluster(start, tmp_path):
    """Its address, and a function that adds a worker."""
    file, local = (
        tmp_path / "scheduler.json",
        ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"),
    )
    start("distributed.cli.dask_scheduler", *local, "--port", 0, "--scheduler-file", file, **QUIET)
    address = json.loads(until(lambda: file.exists() and file.read_text()))["address"]
    settings = (*local, "--no-nanny", "--nthreads", 1, "--local-directory", tmp_path / "dask")
    return address, lambda **variables: start("distributed.cli.dask_worker", address, *settings, **QUIET, **variables)


@pytest.mark.slow
def test_a_users_task_gives_the_same_results_on_a_cluster_that_loses_a_worker(cluster, start, tmp_path):
    (folder := tmp_path / "mes tâches" / "data").mkdir(parents=True)
    (folder / "size.txt").write_text("0.04")
    (folder.parent / "shades.py").write_text('COLOR = "blue"')
    (file := folder.parent / "mine.py").write_text(TASK)
    address, add_worker = cluster
    workers, out = [add_worker(ON_ANOTHER_DISK=str(file)) for _ in range(2)], tmp_path / "run"
    options = ("--seeds", "0-39", "--set", "image_size=128", "--ship", folder, "--scheduler", address, "--out", out)
    run = start("capgym", "bench", file, *options)

    until(lambda: len(stored(out)) >= 4 and all(len(worker.children(recursive=True)) >= 2 for worker in workers))
    ours = [child for worker in workers for child in worker.children(recursive=True)]
    workers[0].kill()
    assert len(stored(out)) < 40
    text = run.communicate()[0]
    assert run.returncode == 0, text
    assert all_gone(ours) and workers[1].is_running()
    assert outcomes(load_results(out)) == outcomes(bench(file, range(40), tmp_path / "local", workers=2, **SMALL))
    assert replay(out / "episodes/mine/7").matches and len(list(out.rglob("video.mp4"))) == 1


@pytest.mark.slow
def test_a_worker_that_draws_otherwise_is_refused(cluster, tmp_path):
    address, add_worker = cluster
    if bench("capbench/lift", [0], tmp_path / "run", **SMALL).setup.renderer != "egl":
        pytest.skip("needs EGL")
    add_worker(__EGL_VENDOR_LIBRARY_FILENAMES="none")
    with pytest.raises(InputError, match=r'the renderer is .* now, and was "egl"'):
        bench("capbench/lift", [0, 1], tmp_path / "run", scheduler=address, **SMALL)


def test_an_address_with_no_scheduler_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr("capgym.workers.cluster_pool.CONNECT_SECONDS", 0.5)
    with pytest.raises(InputError, match="Cannot reach a Dask scheduler at tcp://127"):
        bench("capbench/lift", [0], tmp_path, scheduler="tcp://127.0.0.1:1")


@pytest.mark.slow
def test_an_episode_goes_on_from_its_last_turn_when_its_dask_worker_dies(cluster, start, tmp_path, server):
    address, add_worker = cluster
    first, killed = add_worker(), threading.Event()
    server.replies = ["kept = 1; wait(0.1)", lambda request: killed.wait(120) and "drop", "kept; done()"]
    flags = ("--seeds", 0, "--model", "m", "--base-url", server.url, "--no-video", "--no-images")
    run = start("capgym", "bench", "capbench/lift", *flags, "--scheduler", address, "--out", tmp_path / "run")
    journal = tmp_path / "run/unfinished/capbench-lift/0.json"
    until(lambda: len(server.requests) == 2 and journal.exists() and json.loads(journal.read_text())["turns"])
    first.kill()
    add_worker()
    assert run.wait() == 0
    killed.set()
    turns = load_results(tmp_path / "run").episode("capbench/lift", 0).turns
    assert [(turn.code, turn.error) for turn in turns] == [("kept = 1; wait(0.1)", None), ("kept; done()", None)]
