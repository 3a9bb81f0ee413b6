"""The chat agent against `transformers serve` with a real, small model, which need not solve the task."""

import importlib.util
import json
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from capgym.runs import load_episode, load_results
from tests.support import cli

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture
def real_server(tmp_path):
    if not all(map(importlib.util.find_spec, ("torch", "transformers", "uvicorn"))):
        pytest.skip("needs the extra test-extras (torch and transformers)")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [
        Path(sys.executable).with_name("transformers"),
        "serve",
        MODEL,
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    log = tmp_path / "server.log"
    with (
        log.open("w") as file,
        subprocess.Popen([*command, "--device", "cpu", "--dtype", "float32"], stdout=file, stderr=file) as server,
    ):
        try:
            deadline = time.monotonic() + 900
            while True:
                assert server.poll() is None and time.monotonic() < deadline, log.read_text()
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.5)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


@pytest.mark.slow
def test_a_real_model_plays_two_turns_from_the_command_line(real_server, tmp_path):
    out = tmp_path / "run"
    model = ["--model", MODEL, "--base-url", real_server, "--max-tokens", 40, "--temperature", 0, "--no-images"]
    result = cli("run", "capbench/lift", *model, "--turns", 2, "--no-video", "--out", out)
    assert result.returncode == 0, result.stderr

    first, second = load_episode(out / "episodes/capbench-lift/0").turns
    assert first.reply and second.reply and 0 < first.usage.output_tokens <= 40
    assert second.usage.input_tokens > first.usage.input_tokens > 1000
    assert json.loads((out / "summary.json").read_text())["tasks"]["capbench/lift"]["errors"] == 0
    assert cli("replay", out).returncode == 0


@pytest.mark.slow
def test_the_whole_preset_runs_against_a_real_vision_model(tmp_path):
    """So small a model cannot solve the task. Every part asks it, with real pictures, and is counted."""
    pytest.importorskip("transformers")
    from contextlib import closing

    from capgym.train.inference.chat_model import ChatModel
    from capgym.train.inference.policy_server import PolicyServer

    model, seen = ChatModel("HuggingFaceTB/SmolVLM-256M-Instruct"), []

    def sample(contexts):
        seen.extend(len(each.images) for each in contexts)
        return model.sample(contexts, 0, 8)

    (prompt := tmp_path / "prompt.txt").write_text("Reply with this code and nothing else: home()")
    (skills := tmp_path / "skills.py").write_text("def nod():\n    move_by([0, 0, -0.05])")
    with closing(PolicyServer(model, sample, 8, 4)) as server:
        flags = ("--model", "smol", "--base-url", server.url, "--prompt", prompt, "--turns", 2, "--no-video")
        flags += ("--preset", "full", "--candidates", 2, "--rehearse", "--describer", "smol", "--skills", skills)
        result = cli("run", "capbench/lift", *flags, "--keep-images", 1, "--out", tmp_path / "run")
    episode = load_results(tmp_path / "run").episode("capbench/lift", 0)
    assert result.returncode == 0 and len(episode.usages) == len(seen) >= 6 and min(seen) >= 2
    assert all(turn.reply and len(turn.candidates) == 2 and "[ran]" in turn.output for turn in episode.turns)
