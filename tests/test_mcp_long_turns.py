"""Turns that outlast their calls, with a server in a process of its own. A turn lasts until the test opens its gate."""

import asyncio
import base64
import itertools
import json
import re
import sys
from contextlib import contextmanager

import pytest

from capgym.hardware import clear_stop
from capgym.runs import load_results
from tests.hardware.support import SLOW_MOTION, process, robot_file, serve
from tests.support import plain_environment, until

mcp = pytest.importorskip("mcp")

GATE = '''
import time
from pathlib import Path

from capgym.primitives import primitive


@primitive
def gate() -> None:
    """Wait for the test."""
    Path(__file__).with_name("reached").touch()
    while not Path(__file__).with_name("open").exists():
        time.sleep(0.02)
'''
LONG_TURN = "print('before'); gate(); print(move_by([0, 0, 0.02]).status)"
PATIENCE = 30
"""Seconds after which a test fails, if what it waits for has not happened."""


class Trial:
    """One `capgym mcp`, in simulation or across a bridge."""

    def __init__(self, folder, bridge=None):
        self.folder, self.bridge, self.out = folder, bridge, folder / "run"
        (folder / "gate.py").write_text(GATE)

    def command(self, call_seconds=None):
        script = "import capgym.cli.main, capgym.mcp.server\n"
        if call_seconds:
            script += f"capgym.mcp.server.CALL_SECONDS = {call_seconds}\n"
        script += "capgym.cli.main.main()"
        subject = ["capbench/lift", "--no-video", "--set", "image_size=64"]
        if self.bridge:
            subject = ["--robot", self.bridge.address, "--instruction", "Move.", "--yes"]
        return ["-c", script, "mcp", *subject, "--primitives", str(self.folder / "gate.py"), "--out", str(self.out)]

    def play(self, body, call_seconds=None, **settings):
        async def connect():
            arguments = self.command(call_seconds)
            server = mcp.StdioServerParameters(command=sys.executable, args=arguments, env=plain_environment())
            async with mcp.Client(server, **settings) as client:
                return await body(client)

        return asyncio.run(connect())

    def open_gate(self):
        (self.folder / "open").touch()

    async def until_exists(self, name):
        await asyncio.to_thread(until, (self.folder / name).exists, PATIENCE)

    def episode(self):
        results = load_results(self.out)
        return results.episode(results.scores[0].task, 0)

    def pictures_of_turn(self, number):
        (folder,) = self.out.glob("episodes/*/0")
        return [(folder / file).read_bytes() for file in self.episode().turns[number - 1].images.values()]


@pytest.fixture
def simulated(tmp_path):
    return Trial(tmp_path)


@pytest.fixture
def bridged(tmp_path):
    with serve(robot_file(tmp_path), pace=1) as bridge:
        yield Trial(tmp_path, bridge)


async def run(client, code, seconds=PATIENCE, **settings):
    return await client.call_tool("run_code", {"code": code}, read_timeout_seconds=seconds, **settings)


async def wait_for_turn(client):
    """What the reply tells an agent to do."""
    while True:
        result = await run(client, "")
        if "still running" not in text_of(result):
            return result


async def start_waiting(client, code):
    """A call that the server has taken up, as its first progress notification shows."""
    is_waiting = asyncio.Event()

    async def note(progress, total, message):
        is_waiting.set()

    call = asyncio.create_task(run(client, code, progress_callback=note))
    await asyncio.wait_for(is_waiting.wait(), PATIENCE)
    return call


async def cancel(call):
    call.cancel()
    await asyncio.wait([call])


def text_of(result):
    return "\n".join(part.text for part in result.content if part.type == "text")


def pictures_of(result):
    return [base64.b64decode(part.data) for part in result.content if part.type == "image"]


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_progress_grows_while_a_turn_runs_and_tells_nothing_else(simulated, mode):
    notes = []

    async def note(progress, total, message):
        notes.append((progress, total, message))
        if len(notes) == 3:
            simulated.open_gate()

    result = simulated.play(lambda client: run(client, LONG_TURN, progress_callback=note), mode=mode)
    assert text_of(result).startswith("before\nreached") and len(notes) >= 3
    assert notes == [(count, None, "Turn 1 is running.") for count in range(1, len(notes) + 1)]


@pytest.mark.slow
def test_a_long_turn_outlives_its_call_and_stops_no_arm(bridged):
    async def play(client):
        for code in (LONG_TURN, ""):
            early = await run(client, code)
            assert not early.is_error and re.search("Turn 1 is still running.*empty code", text_of(early))
        bridged.open_gate()
        return await wait_for_turn(client), await run(client, "")

    result, again = bridged.play(play, call_seconds=0.3)
    assert "before\nreached" in text_of(result) and "Turns left: 19" in text_of(result) and again == result
    assert pictures_of(result) == bridged.pictures_of_turn(1) != []
    assert [turn.code for turn in bridged.episode().turns] == [LONG_TURN] and not clear_stop(bridged.bridge.address)


@pytest.mark.slow
def test_waiting_for_no_turn_is_no_episode(simulated):
    assert "No turn has run yet" in text_of(simulated.play(lambda client: run(client, " \n")))
    assert not simulated.out.exists()


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_a_client_that_times_out_and_retries_neither_stops_the_arm_nor_moves_it_twice(bridged, mode):
    async def retry(client):
        with pytest.raises(mcp.MCPError, match="timed out"):
            await run(client, LONG_TURN, seconds=2)
        again = asyncio.create_task(run(client, LONG_TURN))
        await bridged.until_exists("reached")
        await client.list_tools()
        bridged.open_gate()
        return await again, await run(client, "6 * 7")

    refused, following = bridged.play(retry, mode=mode)
    assert not clear_stop(bridged.bridge.address)
    assert re.search("NOT run.*Turn 1, which an earlier call started.*before\nreached", text_of(refused), re.DOTALL)
    assert pictures_of(refused) == bridged.pictures_of_turn(1) and text_of(following).startswith("42")
    assert [turn.code for turn in bridged.episode().turns] == [LONG_TURN, "6 * 7"]


@pytest.mark.slow
@pytest.mark.parametrize("tool", ["read_task", "run_code"])
@pytest.mark.parametrize("ending", ["", "; done()"], ids=["first turn", "last turn"])
def test_the_output_of_a_cancelled_call_comes_with_the_next(simulated, tool, ending):
    async def play(client):
        call = asyncio.create_task(run(client, LONG_TURN + ending))
        await simulated.until_exists("reached")
        await cancel(call)
        await client.list_tools()
        simulated.open_gate()
        result = await client.call_tool(tool, {"code": "print('new')"} if tool == "run_code" else {})
        assert "earlier call" not in text_of(await client.call_tool("read_task", {}))
        return result

    result = simulated.play(play)
    assert "Turn 1, which an earlier call started, has ended. Its output:\nbefore\nreached" in text_of(result)
    assert ("episode is over" in text_of(result)) == bool(ending) and not result.is_error
    assert pictures_of(result)[-2:] == simulated.pictures_of_turn(1)
    assert [turn.output for turn in simulated.episode().turns] == ["before\nreached\n"]


@pytest.mark.slow
@pytest.mark.parametrize("code", [LONG_TURN, "print('new')"], ids=["same code", "other code"])
def test_a_client_that_gives_up_without_a_word_gets_the_output_with_its_next_call(simulated, code):
    async def play(client):
        notes = []

        async def note(progress, total, message):
            notes.append(progress)

        abandoned = asyncio.create_task(run(client, LONG_TURN, progress_callback=note))
        # The same code is a retry at once. Other code has to come too late to be of the same batch.
        await asyncio.to_thread(until, lambda: len(notes) >= (1 if code == LONG_TURN else 3), PATIENCE)
        assert "still running" in text_of(await client.call_tool("read_task", {}))
        call = await start_waiting(client, code)
        simulated.open_gate()
        await abandoned
        return await call

    assert re.search("NOT run.*before\nreached", text_of(simulated.play(play)), re.DOTALL)
    assert len(simulated.episode().turns) == 1


@pytest.mark.slow
def test_code_that_was_sent_along_with_a_long_turn_does_not_run_behind_the_agents_back(simulated):
    async def play(client):
        replies = await asyncio.gather(run(client, LONG_TURN), run(client, "print('second')"))
        simulated.open_gate()
        await wait_for_turn(client)
        return replies

    first, second = simulated.play(play, call_seconds=0.3)
    assert "still running" in text_of(first) and re.search("NOT run.*still running", text_of(second), re.DOTALL)
    assert len(simulated.episode().turns) == 1


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_cancelling_the_wait_for_a_turn_stops_the_arm_and_keeps_the_output(bridged, mode):
    async def play(client):
        with pytest.raises(mcp.MCPError, match="timed out"):
            await run(client, f"print('before'); {SLOW_MOTION}", seconds=2)
        await asyncio.to_thread(bridged.bridge.driver.until_moving)
        await cancel(await start_waiting(client, ""))
        return await client.call_tool("read_task", {})

    result = bridged.play(play, mode=mode)
    assert re.search("Its output:\nbefore\n.*Stopped.*episode is over", text_of(result), re.DOTALL)
    assert bridged.episode().ending == "stopped" and clear_stop(bridged.bridge.address)


@pytest.mark.slow
def test_a_client_that_leaves_between_calls_stops_the_arm(bridged):
    async def leave(client):
        assert "still running" in text_of(await run(client, f"print('before'); {SLOW_MOTION}", seconds=15))
        await asyncio.to_thread(bridged.bridge.driver.until_moving)

    bridged.play(leave, call_seconds=0.3)
    episode = bridged.episode()
    assert episode.ending == "stopped" and episode.turns[0].output.startswith("before\n")
    assert clear_stop(bridged.bridge.address)


@pytest.mark.slow
def test_a_turn_whose_agent_never_comes_back_runs_to_its_end_and_is_recorded(bridged):
    async def forget(client):
        assert "still running" in text_of(await run(client, f"{LONG_TURN}; done()"))
        bridged.open_gate()
        await bridged.until_exists("run/summary.json")

    bridged.play(forget, call_seconds=0.3)
    assert bridged.episode().turns[0].output == "before\nreached\n" and not clear_stop(bridged.bridge.address)


class Wire:
    """A client that writes its own messages, since the official one cannot be made to cancel just too late."""

    def __init__(self, server):
        self._server, self._ids, self.last_id = server, itertools.count(1), None

    def send(self, *messages):
        self._server.stdin.write("".join(json.dumps({"jsonrpc": "2.0", **each}) + "\n" for each in messages))
        self._server.stdin.flush()

    def ask(self, method, params, after=()):
        self.last_id = next(self._ids)
        self.send(*after, {"id": self.last_id, "method": method, "params": params})
        replies = map(json.loads, self._server.stdout)
        return next(reply["result"] for reply in replies if reply.get("id") == self.last_id)

    def run(self, code, after=()):
        result = self.ask("tools/call", {"name": "run_code", "arguments": {"code": code}}, after)
        return mcp.types.CallToolResult.model_validate(result)

    def cancellation(self):
        return {"method": "notifications/cancelled", "params": {"requestId": self.last_id}}


@contextmanager
def wired(trial, call_seconds=None):
    with process(*trial.command(call_seconds), stderr=None) as server:
        wire, client = Wire(server), {"name": "wire", "version": "1"}
        wire.ask("initialize", {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client})
        wire.send({"method": "notifications/initialized"})
        yield wire
        server.stdin.close()
        server.wait(PATIENCE)


@pytest.mark.slow
def test_a_reply_that_crosses_its_cancellation_is_sent_again(simulated):
    with wired(simulated) as wire:
        for number, code in enumerate(["6 * 7", "print(42); done()"], 1):
            lost = wire.run(code)
            # The reply that makes up for it may be lost in the same way.
            for _ in range(2):
                result = wire.run(code, after=[wire.cancellation()])
                assert re.search(f"NOT run.*Turn {number}, .*:\n42", text_of(result), re.DOTALL)
                assert pictures_of(result) == pictures_of(lost) != []
    assert len(simulated.episode().turns) == 2


@pytest.mark.slow
def test_a_cancellation_that_crosses_the_news_of_a_running_turn_stops_the_arm(bridged):
    with wired(bridged, call_seconds=0.3) as wire:
        assert "still running" in text_of(wire.run(SLOW_MOTION))
        bridged.bridge.driver.until_moving()
        wire.send(wire.cancellation())
        until((bridged.out / "summary.json").exists, PATIENCE)
    assert bridged.episode().ending == "stopped" and clear_stop(bridged.bridge.address)
