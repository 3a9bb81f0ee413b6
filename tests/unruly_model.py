"""A mock model that lifts the cube in about half of its episodes, and fails in many ways in the others.

It tosses one coin for each first turn that it answers. So every run of so many episodes scores what the coins say,
unless an episode is begun twice, or is left out.
"""

import json
import random
import threading

from capgym.agents import ChatAgent, Model
from capgym.bench import bench
from tests.support import PICK_RED, ModelServer, block, completion, delta, error, streamed

TIMEOUT, CONTEXT, MOST_PICTURES = 3, 20_000, 4
WIN = block(f"{PICK_RED}move_by([0, 0, 0.15]); done()")
"""It must never run where it is only a draft."""
CONTROL = {"prints a number": block("print(1)")}
FAILURES = {
    "prints more than its context holds": block("print(point_cloud().tolist())"),
    "writes more than its context holds": "Hmm. " * 6000 + block("print(1)"),
    "talks past the timeout": [delta(WIN), *[0.1, delta("and so ")] * 200],
    "is cut off in its thinking": streamed(f"Perhaps this:\n{WIN}\nBut wait", "length"),
    "only thinks": f"[THINK]{WIN}[/THINK]I do not know.",
    "shows too many pictures": block("for _ in range(8): show(look())"),
    "refuses": completion(None, refusal="I cannot move a robot."),
    "trips the moderation": block("print('FORBIDDEN')"),
    "botches a tool call": (400, {"error": {"code": "tool_use_failed", "message": "Failed to call a function."}}),
    "crashes its interpreter": block("import ctypes; ctypes.string_at(0)"),
    "never stops computing": block("while True: pass"),
    "never stops looking": block("while True: look()"),
}
OUTAGES = [
    error(503, "Overloaded"),
    error(429, "Slow down", {"retry-after-ms": 50}),
    "drop",
    [delta("Let me")],
    [delta("Let me"), delta("", "error")],
    (200, {"error": {"code": 502, "message": "The provider went away."}}),
    [delta("Let me"), TIMEOUT + 1],
]


class UnrulyModel:
    def __init__(self, failures, outages, seed):
        self._failures, self._outage_share = list(failures.values()), outages
        self._coin, self._weather, self._lock = random.Random(seed), random.Random(seed + 1), threading.Lock()
        self.first_turns = self.lost = self.outages = self.requests = 0

    def __call__(self, request):
        with self._lock:
            self.requests += 1
            if self._weather.random() < self._outage_share:
                self.outages += 1
                return self._weather.choice(OUTAGES)
            return self._refusal(request["messages"]) or self._reply(request["messages"])

    def _refusal(self, messages):
        parts = [part for each in messages if isinstance(each["content"], list) for part in each["content"]]
        pictures = [part for part in parts if part["type"] == "image_url"]
        text = json.dumps(messages)
        if len(pictures) > MOST_PICTURES:
            return error(400, f"At most {MOST_PICTURES} image(s) may be provided in one prompt.")
        if len(text) - len(json.dumps(pictures)) > CONTEXT:
            return error(400, "The input token count exceeds the maximum number of tokens allowed.")
        return error(403, "Your input was flagged by moderation.") if "FORBIDDEN" in text else None

    def _reply(self, messages):
        replies = [each["content"] for each in messages if each["role"] == "assistant"]
        if replies:
            # A success takes more turns than a failure, so leaving out long episodes would show too.
            rest = {block(PICK_RED): block("move_by([0, 0, 0.15])")}
            return rest.get(replies[-1], block("done()"))
        self.first_turns += 1
        if self._coin.random() < 0.5:
            return block(PICK_RED)
        self.lost += 1
        return self._failures[self.lost % len(self._failures)]


def score(failures, outages, concurrency, episodes, out, seed=1):
    """The tally of a run, and the model that played it. One retry a request leaves work for the episodes' own."""
    model = UnrulyModel(failures, outages, seed)
    with ModelServer() as server:
        server.replies = [model]
        agent = ChatAgent(Model("unruly", server.url, timeout=TIMEOUT, retries=1))
        options = {"image_size": 128, "cpu_seconds": 0.5, "calls": 300, "video": False, "episode_retries": 5}
        return bench(
            "capbench/lift", range(episodes), out, agent=agent, concurrency=concurrency, **options
        ).overall, model
