"""What several test files share."""

import dataclasses
import json
import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import msgspec
import numpy as np
import psutil

from capgym.agents import Action, AgentInfo, Usage
from capgym.env import Options
from capgym.records.episode import Episode, Failure, Turn
from capgym.records.layout import episode_folder
from capgym.robots import FixedCamera, Mount, Rig
from capgym.stored import to_json
from capgym.tasks import Cube, Lifted, Task

CUBE_TASKS = ("capbench/lift", "capbench/stack", "capbench/restack")
SMALL = {"image_size": 128, "video": False}
ROOT = Path(__file__).parent.parent
TWO_ARMS = Rig(
    arms=(Mount(), Mount(position=(1.1, 0, 0), yaw=np.pi)),
    cameras=(FixedCamera("front", (0.55, -0.8, 0.7), (0.55, 0, 0.1), 1.0),),
)

PICK_RED = """
red = next(o for o in find_objects() if o.color == "red")
grasp = grasps(red.points)[0]
move_to(grasp.position + [0, 0, 0.1], grasp.quaternion)
move_to(grasp.position)
grip = close_gripper()
"""


def task_of(build, rig=None):
    """A task from a function of (scene, rng). Unless that returns a goal, it is to lift the first thing."""

    class Made(Task):
        instruction = "Do as the test says."

        def build(self, scene, rng):
            goal = build(scene, rng)
            return goal if hasattr(goal, "holds") else Lifted(next(iter(scene.placements.values())).thing, 5.0)

    Made.rig = rig or Made.rig
    return Made()


def one_cube(rig=None, at=(0.5, 0.0), **properties):
    return task_of(lambda scene, rng: scene.add(Cube("red cube", 0.04, "red", **properties), at=at, yaw=0), rig)


def play_turn(env, code):
    """The turn's text. The code must run to its end."""
    observation, *_, info = env.step(code)
    assert info["error"] is None, observation["text"]
    return observation["text"]


def value(env, expression):
    """An expression's value in the sandbox, through JSON."""
    text = play_turn(env, f"import json\nprint(json.dumps(({expression}), default=lambda array: array.tolist()))")
    return json.loads(text.splitlines()[-1])


def hand(env, arm=0):
    return env.privileged_state().hands[arm].pose


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


def all_gone(processes):
    def is_gone(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() == psutil.STATUS_ZOMBIE
        return True

    return until(lambda: all(map(is_gone, processes)), 20)


def counts(folder):
    """Each task's episodes, successes and errors, from summary.json."""
    tasks = json.loads((folder / "summary.json").read_text())["tasks"]
    return {task: (each["episodes"], each["successes"], each["errors"]) for task, each in tasks.items()}


def stored(folder):
    """When each of a run's records was written."""
    return {path: path.stat().st_mtime_ns for path in folder.glob("episodes/*/*/episode.json")}


def outcomes(results):
    """All of each score that must repeat, which includes a digest of the simulator's last state."""
    return [msgspec.structs.replace(score, wall_seconds=0, tries=1, retries=0) for score in results.scores]


def invented_run(folder, tasks, *, state="start", versions=None, **options):
    """Records with no simulation behind them. For each task, a + is a success, a - a failure and a ! an error."""
    turn = dict.fromkeys(("reply", "reasoning", "problem", "calls_file", "error", "success", "state"))
    turn = Turn(
        **turn, usage=Usage(10, 1), code="1", calls=[], output="", timed_out=False, images={}, progress=0, time=1
    )
    shared = {"task_source": None, "renderer": "egl", "started": "", "prompt": "", "state": state, "turns": [turn]}
    shared |= {"options": dataclasses.asdict(Options(**options)), "agent": AgentInfo("test", "invented")}
    shared |= {"versions": {"capgym": "1", "mujoco": "4"} | (versions or {})}
    endings = {"+": {"success": True}, "-": {"success": False, "failure": Failure("grasp", 1, "missed")}}
    for task, signs in tasks.items():
        for seed, sign in enumerate(signs):
            episode = Episode(task=task, seed=seed, **shared, **endings.get(sign, {"fault": "@fault\n=1"}))
            (place := episode_folder(folder, task, seed)).mkdir(parents=True)
            (place / "episode.json").write_bytes(to_json(episode))
    return folder


def plain_environment(**variables):
    return {name: text for name, text in os.environ.items() if not name.startswith("OPENAI_")} | variables


def python(*arguments, cwd=None, typed=None, **variables):
    command, environment = [sys.executable, *map(str, arguments)], plain_environment(**variables)
    return subprocess.run(command, input=typed, capture_output=True, text=True, cwd=cwd, env=environment, timeout=300)


def cli(*arguments, **settings):
    return python("-m", "capgym", *arguments, **settings)


def completion(content, finish_reason="stop", **fields):
    choice = {
        "index": 0,
        "finish_reason": finish_reason,
        "message": {"role": "assistant", "content": content, **fields},
    }
    return 200, {"choices": [choice], "usage": {"prompt_tokens": 100, "completion_tokens": 7}}


def error(status, message, *headers):
    return status, {"error": {"message": message}}, *headers


def block(code):
    return f"```python\n{code}\n```"


def delta(content=None, finish_reason=None, **fields):
    """One event of a stream."""
    return {"choices": [{"index": 0, "finish_reason": finish_reason, "delta": {"content": content, **fields}}]}


def streamed(text, finish_reason="stop", prompt_tokens=100, **facts):
    """The events of a whole reply, in two pieces."""
    usage = {"choices": [], "usage": {"prompt_tokens": prompt_tokens, "completion_tokens": 7}}
    events = [delta("", role="assistant"), delta(text[:5]), delta(text[5:]), delta(None, finish_reason), usage]
    return [*(event | facts for event in events), "data: [DONE]"]


class ModelServer:
    """A real HTTP server. Each reply is a text, (status, body[, headers]), a function, "drop" or "trickle".

    A list is a stream, in which a dict is an event, a text is a raw line, and a number is a pause.
    """

    def __init__(self):
        self.replies, self.requests, self.headers, self.paths = [], [], [], []
        outer = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                outer.requests.append(request := json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
                outer.paths.append(self.path)
                outer.headers.append(self.headers)
                reply = outer.replies.pop(0) if len(outer.replies) > 1 else outer.replies[0]
                reply = reply(request) if callable(reply) else reply
                if reply == "trickle":
                    self.send_response(200)
                    self.end_headers()
                    with suppress(OSError):
                        for _ in range(1000):
                            self.wfile.write(b" ")
                            time.sleep(0.02)
                if reply in ("drop", "trickle"):
                    return
                if isinstance(reply, str):
                    reply = streamed(reply) if request.get("stream") else completion(reply)
                with suppress(OSError):
                    self.stream(reply) if isinstance(reply, list) else self.answer(*reply)

            def stream(self, events):
                self.send_response(200)
                self.send_header("Content-Type", "text/event-stream")
                self.end_headers()
                for event in events:
                    if isinstance(event, int | float):
                        time.sleep(event)
                    else:
                        line = event if isinstance(event, str) else f"data: {json.dumps(event)}"
                        self.wfile.write(f"{line}\n\n".encode())

            def answer(self, status, body, *headers):
                data = (body if isinstance(body, str) else json.dumps(body)).encode()
                self.send_response(status)
                for name, text in {
                    "Content-Type": "application/json",
                    "Content-Length": len(data),
                    **dict(*headers),
                }.items():
                    self.send_header(name, str(text))
                self.end_headers()
                self.wfile.write(data)

            def log_message(self, *arguments):
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 128

        self._server = Server(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *details):
        self._server.shutdown()
        self._server.server_close()


class Scripted:
    """An agent that plays the given turns."""

    def __init__(self, *turns):
        self._turns = turns

    def describe(self):
        return AgentInfo("test", "scripted turns")

    def reset(self, prompt):
        self._remaining = iter(self._turns)

    def act(self, text, images):
        return next(map(Action, self._remaining), None)
