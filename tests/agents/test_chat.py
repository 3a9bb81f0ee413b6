import base64
import json
import socket
import time

import cv2
import numpy as np
import pytest

from capgym.agents import ChatAgent, Model
from capgym.agents.completion import ChatClient
from capgym.errors import InputError, ModelError, ModelSetupError
from capgym.runs import play
from tests.support import PICK_RED, completion, error

DONE = "```python\ndone()\n```"
HELLO = [{"role": "user", "content": "hello"}]
KEY = "sk-a-key-for-the-test"


def pictures(message):
    parts = message["content"] if isinstance(message["content"], list) else []
    urls = [part["image_url"]["url"] for part in parts if part["type"] == "image_url"]
    return [cv2.imdecode(np.frombuffer(base64.b64decode(url.split(",")[1]), np.uint8), 1)[..., ::-1] for url in urls]


def test_a_model_solves_a_task_over_several_turns_with_images(make, server):
    env = make("capbench/lift", images=True, image_size=256)
    server.replies = [
        "I look.\n```python\nprint('hello')\nshow(look().depth)\n```",
        completion(f"```python{PICK_RED}move_by([0, 0, 0.1])\n```", reasoning_content="```python\nopen_gripper()\n```"),
        DONE,
    ]
    episode = play(env, ChatAgent(Model("tiny", server.url)), 0)

    assert episode.success and episode.turns[1].reasoning and episode.turns[0].usage.output_tokens == 7
    first, second, third = (request["messages"] for request in server.requests)
    assert [message["role"] for message in third] == ["system", *["user", "assistant"] * 2, "user"]
    assert env.prompt in first[0]["content"] and episode.instruction in first[1]["content"][0]["text"]
    assert (pictures(first[1])[0] == env.reset(seed=0)[0]["images"]["front"]).all()
    assert "hello" in second[3]["content"][0]["text"]
    assert [len(pictures(message)) for message in third[1::2]] == [0, 3, 2]
    assert "success" not in json.dumps([message for message in third if message["role"] == "user"])


def test_each_model_has_its_own_settings(server, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY + "\n")
    server.replies = [DONE]
    model = Model(
        "m", server.url + "/", "MY_KEY", temperature=0, max_tokens=50, reasoning_effort="low", extra={"top_k": 3}
    )
    for agent in (ChatAgent(model, "Be brief. {manual} {braces}"), ChatAgent(Model("plain", server.url), "")):
        agent.reset("MANUAL")
        agent.act("task", {})
    tuned, plain = server.requests
    for request in (tuned, plain):
        assert request.pop("stream") and request.pop("stream_options") == {"include_usage": True}
    assert tuned.pop("messages")[0] == {"role": "system", "content": "Be brief. MANUAL {braces}"}
    assert tuned == {"model": "m", "temperature": 0, "max_tokens": 50, "reasoning_effort": "low", "top_k": 3}
    assert plain == {"model": "plain", "messages": [{"role": "user", "content": "Task: task"}]}
    assert [headers["Authorization"] for headers in server.headers] == [f"Bearer {KEY}", "Bearer none"]


def test_a_model_that_wants_the_newer_name_for_the_token_limit_gets_it(server):
    server.replies = [error(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."), DONE]
    client = ChatClient(Model("m", server.url, max_tokens=9))
    client.complete(HELLO)
    client.complete(HELLO, max_tokens=1)
    assert [request["max_completion_tokens"] for request in server.requests[1:]] == [9, 1]
    assert not any("max_tokens" in request for request in server.requests[1:])


@pytest.mark.parametrize(
    "reply", [completion("```python\nmove_by([0, 0, 0.1])\nmove_by([", "length"), completion(None)]
)
def test_a_cut_off_or_null_reply_runs_nothing_is_explained_and_costs_a_turn(make, server, reply):
    env = make(turns=2)
    server.replies = [reply]
    episode = play(env, ChatAgent(Model("m", server.url)), 0)
    assert episode.ending == "turn_limit" and env.world.robot.time == 0
    *_, said, told = server.requests[1]["messages"]
    assert "nothing ran" in told["content"] and told["content"] == episode.turns[0].problem and said["content"]


def test_transient_failures_are_retried_with_growing_pauses(server):
    pauses = []
    server.replies = [
        error(500, "oops"),
        "drop",
        (200, "<html>proxy</html>"),
        error(429, "slow", {"Retry-After": 20}),
        DONE,
    ]
    assert ChatClient(Model("m", server.url), pauses.append).complete(HELLO).content == DONE
    assert pauses[0] < pauses[1] < pauses[2] < 3 and pauses[3] == 20


def test_a_server_that_does_not_answer_times_out(server):
    server.replies = [lambda request: time.sleep(1) or "drop"]
    with pytest.raises(ModelError, match=r"failed 2 times.*Timeout"):
        ChatClient(Model("m", server.url, timeout=0.05, retries=1), lambda pause: None).complete(HELLO)


def test_a_server_that_trickles_times_out(server):
    server.replies = ["trickle"]
    with pytest.raises(ModelError, match=r"silent for 0\.5 s"):
        ChatClient(Model("m", server.url, timeout=0.5, retries=0)).complete(HELLO)


def test_a_picture_too_thin_for_a_server_is_padded(make, server):
    server.replies = ["show(np.ones((1, 900)))", DONE]
    play(make(images=True, image_size=64), ChatAgent(Model("m", server.url)), 0)
    assert pictures(server.requests[1]["messages"][-1])[-1].shape == (45, 900, 3)


def test_lasting_failures_make_the_episode_an_error_and_not_a_failure(env, server):
    server.replies = ["```python\nx = 1\n```", error(503, "overloaded")]
    episode = play(env, ChatAgent(Model("m", server.url, retries=1)), 0)
    assert (episode.success, episode.ending, len(episode.turns), len(server.requests)) == (None, "fault", 1, 3)
    assert "ModelError" in episode.fault and "overloaded" in episode.fault


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (error(401, f"Incorrect API key provided: {KEY}"), "refused the key in OPENAI_API_KEY"),
        (error(404, "The model `m` does not exist."), 'has no model "m"'),
        (error(400, "temperature is out of range"), "temperature is out of range"),
        (error(429, "insufficient_quota"), "insufficient_quota"),
        (error(402, "Insufficient credits. Add more."), "no credit"),
        (error(400, "Your credit balance is too low to access the API."), "no credit"),
        ((200, {"error": {"code": 402, "message": "Pay up."}}), "no credit"),
        (error(400, "API key not valid. Please pass a valid API key."), "refused the key"),
        (error(429, "Daily limit", {"Retry-After": 7200}), "wait of 120 minutes"),
        (error(400, "At most 0 image(s) may be provided in one prompt."), "--no-images"),
        (error(400, "m is not a multimodal model"), "--no-images"),
        (error(500, "image input is not supported - hint: provide the mmproj"), "--no-images"),
        (error(400, "This model's maximum context length is 512 tokens."), "too small"),
    ],
)
def test_a_mistake_in_the_setup_stops_the_run_at_once_and_names_it(make, server, monkeypatch, reply, cause):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    server.replies = [reply]
    with pytest.raises(ModelSetupError) as caught:
        play(make(images=True, image_size=64), ChatAgent(Model("m", server.url, "OPENAI_API_KEY")), 0)
    assert cause in str(caught.value) and KEY not in str(caught.value) and len(server.requests) == 1


def test_a_refused_connection_stops_the_run_at_once():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        model = Model("m", f"http://127.0.0.1:{unheard.getsockname()[1]}/v1")
        with pytest.raises(ModelSetupError, match="Is the server running"):
            ChatClient(model, pytest.fail).complete(HELLO)


def test_openai_itself_needs_a_key_before_anything_is_sent(server):
    with pytest.raises(ModelSetupError, match="Set OPENAI_API_KEY"):
        ChatAgent(Model("any"))


def test_a_text_model_gets_no_pictures(make, server):
    server.replies = ["show(look())", DONE]
    play(make(images=True, image_size=64), ChatAgent(Model("m", server.url, images=False)), 0)
    assert all(isinstance(message["content"], str) for message in server.requests[-1]["messages"])


def test_a_full_context_drops_old_pictures_and_then_old_turns(make, server):
    accepted = []

    def small_context(request):
        messages = request["messages"]
        if len(messages) > 8 or sum(map(bool, map(pictures, messages))) > 1:
            return error(400, "the request exceeds the available context size")
        accepted.append(messages)
        return completion(f"print('turn {len(accepted)}')")

    server.replies = [small_context]
    episode = play(make(images=True, image_size=32, turns=8), ChatAgent(Model("m", server.url)), 0)
    assert episode.ending == "turn_limit"
    system, task, *rest = accepted[-1]
    assert episode.instruction in task["content"] and "left out" in task["content"] and system["role"] == "system"
    assert [message["role"] for message in rest] == ["assistant", "user"] * (len(rest) // 2)
    for said, told in zip(rest[::2], rest[1::2], strict=True):
        assert said["content"].split("'")[1] in json.dumps(told["content"])
    assert "turn 7" in rest[-1]["content"][0]["text"] and len(pictures(rest[-1])) == 2


@pytest.mark.parametrize(
    "settings",
    [
        {"base_url": "localhost:8000"},
        {"base_url": "http://localhost:port"},
        {"key_variable": KEY},
        {"temperature": -1},
        {"timeout": float("nan")},
        {"extra": {"stream": True}},
        {"extra": [1]},
    ],
    ids=lambda settings: next(iter(settings)),
)
def test_a_bad_setting_is_refused_without_being_echoed(settings):
    with pytest.raises(InputError) as caught:
        Model("m", **settings)
    assert KEY not in str(caught.value)


@pytest.mark.parametrize(
    "extra",
    [
        {"access_token": "hunter2-hunter2"},
        {"auth": {"api_key": "hunter2-hunter2"}},
        {"fallbacks": [{"headers": {"Authorization": "Bearer hunter2-hunter2"}}]},
    ],
)
def test_a_credential_anywhere_in_the_extra_fields_stays_out_of_the_record(extra):
    settings = Model("m", "http://127.0.0.1:1/v1", extra=extra | {"eos_token": "<|end_of_text|>"}).settings()
    assert "hunter2" not in str(settings) and settings["extra"]["eos_token"] == "<|end_of_text|>"
