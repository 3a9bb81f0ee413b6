"""The chat agent against servers as they really answer: streams, errors, limits, tools and keys."""

import json
import time
from email.utils import formatdate

import numpy as np
import pytest

from capgym.agents import ChatAgent, Model, ModelDescriber, ModelGrounder
from capgym.agents.completion import ChatClient
from capgym.errors import ModelError, ModelSetupError
from capgym.runs import play
from tests.support import block, cli, completion, delta, error, streamed

DONE = block("done()")
HELLO = [{"role": "user", "content": "hello"}]
KEY = "sk-0123456789abcdef0123"


def chat(server, **settings):
    return ChatAgent(Model("m", server.url, **settings))


def texts(request):
    contents = [each["content"] for each in request["messages"]]
    return [each if isinstance(each, str) else "".join(part.get("text", "") for part in each) for each in contents]


def picture_count(request):
    return json.dumps(request).count('"type": "image_url"')


def call(arguments, name="python", **more):
    return {"id": "call_1", "type": "function", "function": {"name": name, "arguments": arguments}} | more


@pytest.mark.parametrize("piece", [delta("and so "), delta(reasoning_details=[{"text": "hm"}])], ids=("text", "hidden"))
def test_a_reply_that_runs_on_costs_its_turn_and_is_not_asked_for_again(env, server, piece):
    endless = [delta(block("move_by([0, 0, 0.1])")), *[0.05, piece] * 400]
    server.replies = [endless, DONE]
    episode = play(env, ChatAgent(Model("m", server.url, timeout=1), episode_tokens=10**6), 0)
    assert (episode.outcome, episode.retries, len(server.requests), env.robot.time) == ("failure", 0, 2, 0)
    assert "cut off" in episode.turns[0].problem and "move_by" in episode.turns[0].reply


@pytest.mark.slow
@pytest.mark.parametrize(
    "fault",
    [
        [delta("```python\nwait(1)\n```"), 2.5],
        [delta("", role="assistant"), *[0.1, ": keep-alive"] * 25],
        [delta("```python\nwait(1)\n```")],
        [delta("```python\nwait(1)\n```"), delta("", "error"), "data: [DONE]"],
        [delta("x"), {"error": {"code": "server_error", "message": "The provider went away."}}],
        ["data: [DONE]"],
        completion("", "error"),
        completion("wait(1)", "abort"),
        (200, {"error": {"code": 502, "message": "Bad gateway"}}),
        (200, completion("")[1] | {"error": "overloaded"}),
        (200, {"choices": [{"message": {"content": ""}, "error": {"code": 429, "message": "slow down"}}]}),
        completion("wait(1)", "cancelled"),
        error(503, "no healthy upstream for llama-3.2-vision; contact support"),
        error(500, "CUDA out of memory. Reduce max_model_len."),
        error(429, "Per-minute usage limit reached. Try again in 20ms."),
        error(503, "down", {"x-ratelimit-reset": 3600}),
        (400, "hiccup", {"x-should-retry": "true"}),
    ],
    ids=lambda fault: str(fault)[:60],
)
def test_a_servers_own_fault_costs_the_model_nothing(env, server, fault):
    server.replies = [fault, DONE]
    episode = play(env, chat(server, timeout=1), 0)
    assert [turn.code for turn in episode.turns] == ["done()"] and episode.retries == 1


@pytest.mark.parametrize(
    "reply",
    [
        (400, {"error": {"code": "tool_use_failed", "failed_generation": "credit balance is too low"}}),
        error(400, "data_inspection_failed: Output data may contain inappropriate content."),
        [delta(block("wait(1)")), {"error": {"code": "content_filter"}}],
        completion(block("wait(1)"), "max_output_tokens"),
        error(500, "error parsing tool call: raw='x'"),
        (200, {"choices": [{"finish_reason": "error", "native_finish_reason": "MALFORMED_FUNCTION_CALL"}]}),
        (200, {"choices": [{"finish_reason": "content_filter: RECITATION"}]}),
        completion(block("wait(1)"), "content_filter"),
        [delta(block("wait(1)")), {"error": {"code": 500, "message": "Context size has been exceeded."}}],
        completion(None, "length", tool_calls=[call('{"code": "wait(1)"}')]),
        completion(None, tool_calls=[call('{"code": "wait(1)')]),
        completion(None, tool_calls=[call('{"position": [0, 0, 1]}', "move_to")]),
    ],
    ids=lambda reply: str(reply)[:70],
)
def test_a_models_own_bad_output_costs_its_turn(env, server, reply):
    server.replies = [reply, DONE]
    episode = play(env, chat(server), 0)
    assert [bool(turn.problem) for turn in episode.turns] == [True, False]
    assert (episode.retries, env.robot.time) == (0, 0)


@pytest.mark.parametrize(
    "reply",
    [
        completion(None, refusal="I cannot help with that."),
        completion([{"type": "refusal", "refusal": "I cannot help with that."}]),
        [delta(refusal="I cannot "), delta(None, "stop", refusal="help with that.")],
    ],
    ids=("field", "part", "stream"),
)
def test_a_refusals_text_is_kept(env, server, reply):
    server.replies = [reply, DONE]
    turn = play(env, chat(server), 0).turns[0]
    assert (turn.reply, turn.code) == ("I cannot help with that.", "") and "declined" in turn.problem


@pytest.mark.slow
@pytest.mark.parametrize(
    "wording",
    [
        error(400, "The input token count (9000) exceeds the maximum number of tokens allowed (8192)."),
        error(400, "Input tokens exceed the configured limit of 272000 tokens."),
        error(400, "Invalid 'messages[3].content': string too long."),
        error(400, "This model's maximum prompt length is 8192 but the request contains 9000 tokens."),
        error(429, "Request too large for m on tokens per min (TPM): Limit 8000, Requested 9000."),
        error(500, "the request exceeds the available context size"),
        (200, {"error": {"message": "Your input exceeds the context window of this model."}}),
        error(400, "A wording that nobody has seen before."),
    ],
    ids=lambda wording: str(wording)[20:70],
)
def test_output_that_does_not_fit_is_shortened(make, server, wording):
    env = make()
    room = len(env.prompt) + 1500

    def small(request):
        if sum(map(len, texts(request))) > room:
            return wording
        return DONE if len(request["messages"]) > 2 else block("print('first', *range(9000), 'last')")

    server.replies = [small]
    episode = play(env, chat(server), 0)
    assert (episode.ending, episode.shortened) == ("done", True)
    shown = texts(server.requests[-1])
    assert "first" in shown[-1] and "last" in shown[-1] and episode.instruction in shown[1]


@pytest.mark.parametrize(
    ("refusal", "ending"),
    [
        (error(400, "This model's maximum context length is 4096 tokens."), "context_limit"),
        (error(403, "m requires moderation. Your input was flagged for violence."), "refused"),
    ],
)
def test_an_episode_that_its_own_output_has_made_impossible_is_judged_as_it_stands(make, server, refusal, ending):
    lift = "g = grasps(find_objects()[0].points)[0]; move_to(g.position + [0, 0, 0.1], g.quaternion)\n"
    lift += "move_to(g.position); close_gripper(); move_by([0, 0, 0.15])"
    for code, outcome in ((lift, "success"), ("print(1)", "failure")):
        server.replies = [block(code), refusal]
        episode = play(make("capbench/lift"), chat(server), 0)
        assert (episode.outcome, episode.ending, len(episode.turns)) == (outcome, ending, 1)


@pytest.mark.parametrize(
    ("wording", "most"),
    [
        ("At most 4 image(s) may be provided in one prompt.", 4),
        ("Too many images provided.  This model supports up to 3 images", 3),
        ("Total number of images exceeds the maximum allowed of 5.", 5),
        ("this model only supports one image while more than one image requested", 1),
    ],
)
def test_the_oldest_pictures_go_when_there_are_too_many(make, server, wording, most):
    replies = iter([block("for _ in range(4): show(look())"), block("pass"), DONE])
    accepted = []

    def limited(request):
        if picture_count(request) > most:
            return error(400, wording)
        accepted.append(request)
        return next(replies)

    server.replies = [limited]
    assert play(make(images=True, image_size=32), chat(server), 0).ending == "done"
    assert [picture_count(each) for each in accepted] == [min(2, most), most, most]
    assert texts(accepted[1])[-1].endswith("Picture: shown-4") and "Picture: front (left" not in texts(accepted[0])[-1]


@pytest.mark.parametrize(
    ("failure", "least", "most"),
    [
        (error(429, "slow", {"Retry-After": "90"}), 90, 90),
        (error(429, "slow", {"Retry-After": "2.5"}), 2.5, 2.5),
        (error(429, "slow", {"retry-after-ms": "7500"}), 7.5, 7.5),
        (lambda request: error(503, "slow", {"Retry-After": formatdate(time.time() + 200, usegmt=True)}), 100, 200),
        (lambda request: error(429, "slow", {"X-RateLimit-Reset": int(1000 * time.time()) + 200_000}), 100, 200),
        (error(429, "Rate limit reached. Please try again in 1m23.5s."), 83.5, 83.5),
        (error(429, "Please wait 45 seconds."), 45, 45),
        ((429, {"error": "slow", "retry_after": 12}), 12, 12),
        (error(429, "Please retry after 20 seconds."), 20, 20),
        (
            (429, [{"error": {"message": "You exceeded your current quota", "details": [{"retryDelay": "41s"}]}}]),
            41,
            41,
        ),
        (
            error(
                429,
                "slow",
                {"x-ratelimit-reset-requests": "9h", "x-ratelimit-remaining-requests": "7"}
                | {"x-ratelimit-reset-tokens": "33s", "x-ratelimit-remaining-tokens": "0"},
            ),
            33,
            33,
        ),
        (error(429, "slow", {"Retry-After": "soon"}), 0, 1),
        (error(429, "slow", {"Retry-After": "nan"}), 0, 1),
    ],
)
def test_a_servers_hint_of_how_long_to_wait_is_honoured(server, failure, least, most):
    server.replies, pauses = [failure, DONE], []
    ChatClient(Model("m", server.url), pauses.append).complete(HELLO)
    assert len(pauses) == 1 and least <= pauses[0] <= most


def test_with_no_hint_the_retries_outlast_a_limit_per_minute(server):
    pauses = []
    server.replies = [lambda request: error(429, "Rate limit exceeded") if sum(pauses) < 61 else DONE]
    assert ChatClient(Model("m", server.url), pauses.append).complete(HELLO).content == DONE


@pytest.mark.parametrize("field", ["stream_options", "stream"])
def test_a_server_that_refuses_to_stream_is_still_used(server, field):
    server.replies = [lambda request: error(400, f"Unsupported: '{field}'") if field in request else DONE]
    assert ChatClient(Model("m", server.url)).complete(HELLO).content == DONE


@pytest.mark.parametrize(
    "reply",
    [
        completion(
            "I will wait.", "tool_calls", tool_calls=[call('{"code": "wait(0.1)"}'), call('{"code": "done()"}')]
        ),
        completion(None, tool_calls=[call({"script": "wait(0.1)\ndone()"}, "run_code")]),
        completion(None, function_call={"name": "python", "arguments": "wait(0.1)\ndone()"}),
        completion(block("wait(0.1)"), tool_calls=[call(json.dumps({"code": block("wait(0.1)\ndone()")}))]),
        [
            delta(tool_calls=[call('{"code": "wa', index=0)]),
            delta(tool_calls=[{"index": 0, "function": {"arguments": 'it(0.1)"}'}}]),
            delta(None, "tool_calls", tool_calls=[call('{"code": "done()"}', index=0, id="call_2")]),
        ],
        [
            delta(tool_calls=[call('{"code": "wait(0.1)', index=0)]),
            delta(None, "tool_calls", tool_calls=[call('\\ndone()"}', index=0, id=None)]),
        ],
    ],
    ids=("two", "object", "older", "fenced", "stream", "repeated name"),
)
def test_code_in_a_tool_call_runs(env, server, reply):
    server.replies = [reply]
    (turn,) = play(env, chat(server), 0).turns
    assert turn.code == "wait(0.1)\ndone()" and "done()" in turn.reply and "tools" not in server.requests[0]


@pytest.mark.slow
def test_a_model_that_is_offered_the_tool_gets_its_results_as_a_tools(server, tmp_path):
    signed = call('{"code": "print(6 * 7)"}', extra_content={"signature": "s"})
    server.replies = [completion("Look.", tool_calls=[signed], reasoning_content="Hm."), "No call.", DONE]
    flags = ("--model", "m", "--base-url", server.url, "--tool", "--no-video", "--set", "image_size=32")
    assert cli("run", "capbench/lift", *flags, "--out", tmp_path).returncode == 0
    request = server.requests[-1]
    system, _, called, result, pictures, _, problem = request["messages"]
    assert [tool["function"]["name"] for tool in request["tools"]] == ["python"] and "python tool" in system["content"]
    assert called == {"role": "assistant", "content": "Look.", "tool_calls": [signed], "reasoning_content": "Hm."}
    assert result == {"role": "tool", "tool_call_id": "call_1", "content": "Output:\n42"}
    assert pictures["role"] == "user" and "Call the python tool" in problem["content"][0]["text"]


def forgetful(room, seen, words=100, **facts):
    """Like Ollama, it keeps the system prompt and as many of the latest messages as fit, and says nothing."""

    def answer(request):
        system, *rest = texts(request)
        while len(rest) > 1 and len(system + "".join(rest)) > room:
            del rest[0]
        kept = (system + "".join(rest))[-room:]
        seen.append((kept, len(kept) < sum(map(len, texts(request)))))
        return streamed(block(f"print(*['word {len(seen)}'] * {words})"), prompt_tokens=len(kept) // 4, **facts)

    return answer


@pytest.mark.parametrize("words", [100, 2000])
@pytest.mark.parametrize("facts", [{}, {"system_fingerprint": "fp_ollama"}], ids=("any", "ollama"))
def test_no_reply_to_a_conversation_that_the_server_cut_is_used(make, server, facts, words):
    env, seen = make(turns=8), []
    server.replies = [forgetful(len(env.prompt) + 2800, seen, words, **facts)]
    episode = play(env, chat(server), 0)
    answered = [seen[int(turn.code.split("'")[1].split()[1]) - 1] for turn in episode.turns]
    assert len(answered) == 8 and episode.shortened and any(was_cut for _, was_cut in seen)
    assert all(episode.instruction in kept and not was_cut for kept, was_cut in answered)


def test_a_count_that_leaves_out_the_cache_is_not_taken_for_a_cut(make, server):
    cached = [""]

    def caching(request):
        prompt = "".join(texts(request))
        fresh, cached[0] = len(prompt.removeprefix(cached[0])), prompt
        return streamed(block("print(1)"), prompt_tokens=fresh // 4 + 1)

    server.replies = [caching]
    episode = play(make(turns=5), chat(server), 0)
    assert (episode.ending, episode.shortened, len(server.requests)) == ("turn_limit", False, 6)


def test_one_refusal_for_no_known_reason_does_not_shorten_the_conversation(env, server):
    server.replies = [block("print(1)"), error(400, "Error in stream: provider hiccup"), DONE]
    episode = play(env, chat(server), 0)
    assert (episode.shortened, episode.retries) == (False, 1) and server.requests[1] == server.requests[2]


def test_a_server_that_counts_nothing_cannot_lose_the_task(make, server):
    env, seen = make(turns=8), []
    answer = forgetful(len(env.prompt) + 2800, seen)
    server.replies = [lambda request: [event for event in answer(request) if "usage" not in event]]
    episode = play(env, chat(server), 0)
    assert seen[-1][1] and all(episode.instruction in kept for kept, _ in seen)


def test_a_context_that_silently_cuts_the_manual_stops_the_run(env, server):
    server.replies = [forgetful(4 * 2048, [], system_fingerprint="fp_ollama")]
    with pytest.raises(ModelSetupError, match="OLLAMA_CONTEXT_LENGTH"):
        play(env, chat(server), 0)


def test_text_that_takes_few_tokens_is_not_taken_for_a_cut(make, server):
    def counting_words(request):
        words = sum(len(text.split()) for text in texts(request) if "<think>" not in text)
        reply = f"<think>{'many words here ' * 500}</think>" + block("print('-' * 9000, ' ' * 5000, 1)")
        return streamed(reply, prompt_tokens=words + 10 * len(request["messages"]), system_fingerprint="fp_ollama")

    server.replies = [counting_words]
    episode = play(make(turns=4), chat(server), 0)
    assert len(episode.turns) == 4 and not episode.shortened


@pytest.mark.parametrize(
    ("base_variable", "key_variable", "is_sent"),
    [(None, None, False), ("http://127.0.0.1:1/v1", None, False), ("same", None, True), (None, "OPENAI_API_KEY", True)],
)
def test_openais_key_goes_only_where_it_is_meant_to(server, monkeypatch, base_variable, key_variable, is_sent):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"X-Key: {KEY}")
    monkeypatch.setenv("OPENAI_ORG_ID", KEY)
    if base_variable:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url + "/" if base_variable == "same" else base_variable)
    server.replies = [error(401, "no")]
    with pytest.raises(ModelSetupError, match="the key in OPENAI_API_KEY" if is_sent else "--key-variable"):
        ChatClient(Model("m", server.url, key_variable)).complete(HELLO)
    assert (KEY in str(server.headers[0])) == (KEY in server.headers[0]["Authorization"]) == is_sent


def test_a_host_that_only_looks_like_openais_gets_no_key(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    others = ("https://api.openai.com.example/v1", "https://api.openai.com@example/v1", "http://api.openai.com/v1")
    assert not any(Model("m", url).key for url in others)
    assert Model("m").key == Model("m", "https://eu.api.openai.com/v1").key == KEY


@pytest.mark.parametrize("key", ["default", "matrix_to_quaternion"])
def test_hiding_the_key_leaves_the_models_words_alone(env, server, monkeypatch, key):
    monkeypatch.setenv("MY_KEY", key)
    server.replies = [block(code := "print(max([], default=None), matrix_to_quaternion(np.eye(3))); done()")]
    (turn,) = play(env, chat(server, key_variable="MY_KEY"), 0).turns
    assert (turn.code, turn.reply, turn.error) == (code, block(code), None)


def test_a_key_that_a_server_echoes_is_not_stored(env, server, monkeypatch, tmp_path):
    monkeypatch.setenv("MY_KEY", KEY)
    server.replies = [f"Your key is {KEY}.\n{DONE}"]
    play(env, chat(server, key_variable="MY_KEY"), 0, tmp_path)
    assert KEY not in (tmp_path / "episode.json").read_text()


def test_a_base_urls_query_is_sent_whole_and_its_key_is_never_shown(server):
    server.replies = [lambda request: error(500, f"No route for {server.paths[-1]}")]
    model = Model("m", f"{server.url}/chat/completions?api-version=2025-01-01&api-key={KEY}", retries=0)
    with pytest.raises(ModelError) as caught:
        ChatClient(model).complete(HELLO)
    assert server.paths == [f"/v1/chat/completions?api-version=2025-01-01&api-key={KEY}"]
    assert KEY not in f"{caught.value} {model.settings()}"


def test_no_error_shows_a_checkpoint_servers_secret_path(server):
    from capgym.agents import AgentInfo
    from capgym.train.inference.served_agent import ServedAgent

    server.replies = [lambda request: error(500, f"Out of memory at {server.paths[-1]}")]
    agent = ServedAgent(server.url.replace("v1", "a-secret-path"), "", False, AgentInfo("checkpoint", "c"))
    with pytest.raises(ModelError, match="Out of memory") as caught:
        agent.act("Go.", {})
    assert "a-secret-path" not in str(caught.value)


@pytest.mark.parametrize("reply", [completion("Maybe [500, 500], or", "length"), error(400, "content_filter")])
def test_a_helper_that_is_cut_off_or_moderated_says_nothing(server, reply):
    server.replies, model, picture = [reply], Model("m", server.url), np.zeros((32, 32, 3), np.uint8)
    assert ModelGrounder(model).point(picture, "the cube") is None
    assert ModelDescriber(model).describe(picture, picture.copy(), "Lift it.") == ""
