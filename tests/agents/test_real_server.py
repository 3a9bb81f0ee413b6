"""The chat agent against `transformers serve` with a real, small model, which need not solve the task."""

import importlib.util
import json
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from capgym.runs import load_episode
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
