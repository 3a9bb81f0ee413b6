"""Through the official client, and a server in a process of its own."""

import asyncio
import base64
import json
import re
import shlex
import signal
import sys

import pytest

from capgym.hardware import clear_stop
from capgym.runs import load_results, replay
from tests.hardware.support import SLOW_MOTION, process, robot_file, serve, verdict
from tests.support import PICK_RED, ROOT, cli, counts, plain_environment, until

mcp = pytest.importorskip("mcp")


def session(body, *arguments, **settings):
    async def connect():
        command = ["-m", "capgym", "mcp", *map(str, arguments)]
        server = mcp.StdioServerParameters(command=sys.executable, args=command, env=plain_environment())
        async with mcp.Client(server, **settings) as client:
            return await body(client)

    return asyncio.run(connect())


def text_of(result):
    return "\n".join(part.text for part in result.content if part.type == "text")


async def lift(client):
    first = await client.call_tool("run_code", {"code": f"{PICK_RED}grip"})
    last = await client.call_tool("run_code", {"code": "move_by([0, 0, 0.15]); done()"})
    return first, last


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_the_official_client_solves_a_task_and_learns_nothing_privileged(tmp_path, mode):
    async def solve(client):
        assert client.instructions.startswith("Task: ") and "move_until_contact(" in client.instructions
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert set(tools) == {"read_task", "run_code"} and list(tools["run_code"].input_schema["properties"]) == [
            "code"
        ]
        start = await client.call_tool("read_task", {})
        denied = await client.call_tool("run_code", {"code": "open('/etc/hostname').read()"})
        assert "PermissionError" in text_of(denied) and "Turns left: 19" in text_of(denied)
        first, last = await lift(client)
        assert counts(tmp_path) == {"capbench/lift": (1, 1, 0)}
        late = await client.call_tool("run_code", {"code": "open_gripper()"})
        assert late.is_error and "over" in text_of(late) and "holding=True" in text_of(first)
        assert not re.search("success|progress|seed", "".join(map(text_of, (first, last, late))).lower())
        return [
            [base64.b64decode(part.data) for part in each.content if part.type == "image"] for each in (start, first)
        ]

    start, first = session(solve, "capbench/lift", "--seed", 3, "--out", tmp_path, "--no-video", mode=mode)
    folder, episode = tmp_path / "episodes/capbench-lift/3", load_results(tmp_path).episode("capbench/lift", 3)
    assert start[0] == (folder / episode.images["front"]).read_bytes() and len(first) == 2 and first != start
    assert episode.agent.kind == "mcp" and episode.agent.name.startswith("mcp") and replay(folder).matches


@pytest.mark.slow
def test_calls_at_once_run_in_turn_and_the_limit_holds(tmp_path):
    async def flood(client):
        return await asyncio.gather(*(client.call_tool("run_code", {"code": f"wait(0.1); {n}"}) for n in range(5)))

    answers = session(flood, "capbench/lift", "--turns", 3, "--out", tmp_path, "--no-images", "--no-video")
    assert sum(each.is_error for each in answers) == 2
    assert all(text_of(each).startswith(str(n)) for n, each in enumerate(answers) if not each.is_error)
    assert load_results(tmp_path).scores[0].ending == "turn_limit"


@pytest.mark.slow
def test_a_client_that_leaves_is_judged_and_one_that_ran_nothing_leaves_nothing(tmp_path):
    session(lambda client: client.call_tool("read_task", {}), "capbench/lift", "--out", tmp_path / "idle")
    code = {"code": f"{PICK_RED}move_by([0, 0, 0.15])"}
    session(lambda client: client.call_tool("run_code", code), "capbench/lift", "--out", tmp_path / "left")
    assert not (tmp_path / "idle").exists() and counts(tmp_path / "left") == {"capbench/lift": (1, 1, 0)}


@pytest.mark.slow
def test_a_client_that_leaves_in_a_long_turn_loses_nothing(tmp_path):
    async def leave(client):
        await client.call_tool("run_code", {"code": "print('kept')"})
        call = asyncio.create_task(client.call_tool("run_code", {"code": "import time; time.sleep(15)"}))
        await asyncio.sleep(1)
        call.cancel()

    session(leave, "capbench/lift", "--out", tmp_path, "--no-images", "--no-video")
    assert load_results(tmp_path).episode("capbench/lift", 0).turns[0].output == "kept\n"


@pytest.mark.slow
def test_a_signal_ends_the_episode_as_it_stands(tmp_path):
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "<b>x", "version": "1"}}
    messages = [
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": {"name": "run_code", "arguments": {"code": "6 * 7"}}},
    ]
    with process("-m", "capgym", "mcp", "capbench/lift", "--out", tmp_path, "--no-images", "--no-video") as server:
        for message in messages:
            print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)
            answer = server.stdout.readline() if "id" in message else ""
        server.send_signal(signal.SIGTERM)
        assert "42" in answer and server.wait(60) == 0
    assert counts(tmp_path) == {"capbench/lift": (1, 0, 0)} and "<b>x" not in (tmp_path / "report.html").read_text()


@pytest.mark.slow
def test_it_drives_an_arm_across_the_bridge_and_a_cancelled_call_stops_that(tmp_path):
    with serve(robot_file(tmp_path), "capbench/lift", pace=10) as server:
        trial = ("--robot", server.address, "--instruction", "Lift the cube.")
        assert "--yes" in cli("mcp", *trial, typed="").stderr
        session(lift, *trial, "--yes", "--out", tmp_path / "run")
        assert verdict(server).endswith("success.") and load_results(tmp_path / "run").scores[0].outcome == "unjudged"

    async def cancel(client):
        call = asyncio.create_task(client.call_tool("run_code", {"code": SLOW_MOTION}))
        await asyncio.to_thread(server.driver.until_moving)
        call.cancel()
        await asyncio.to_thread(until, lambda: (tmp_path / "cut/summary.json").exists())

    with serve(robot_file(tmp_path), pace=1) as server:
        session(cancel, "--robot", server.address, "--instruction", "Move.", "--yes", "--out", tmp_path / "cut")
        assert load_results(tmp_path / "cut").scores[0].ending == "stopped" and clear_stop(server.address)


def test_every_client_in_the_docs_is_given_the_data_folder():
    page = (ROOT / "docs/mcp.md").read_text()
    commands = re.findall(r"\w+ mcp add [^`\n]*", page)
    settings = [json.loads(block) for block in re.findall(r"```json\n(.*?)```", page, re.DOTALL)]
    assert commands and settings
    for words in map(shlex.split, commands):
        options_of_the_client = words[: words.index("--")]
        assert options_of_the_client[-2:] == ["--env", "CAPGYM_DATA=/path/to/data"]
    for setting in settings:
        (servers,) = setting.values()
        assert servers["robot"]["env"] == {"CAPGYM_DATA": "/path/to/data"}
