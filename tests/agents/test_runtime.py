"""Each part of the runtime, over real HTTP. The scripted model succeeds only if it is told what that part tells."""

import base64
import json
import re

import cv2
import numpy as np
import pytest

from capgym.agents import ChatAgent, Model, ModelDescriber, ModelGrounder, Usage
from capgym.bench import bench
from capgym.errors import InputError, ModelSetupError
from capgym.report.notes import notes
from capgym.runs import load_results, play, replay
from tests.support import PICK_RED, ModelServer, block, cli, completion, counts, one_cube

LIFT = f"{PICK_RED}move_by([0, 0, 0.15])\n"
MISS = LIFT.replace("move_to(grasp.position)", "move_to(grasp.position + [0, 0, 0.07])")


def parts(message, kind):
    content = message["content"]
    listed = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return [part[kind] for part in listed if part["type"] == kind]


def last_text(request):
    return "".join(parts(request["messages"][-1], "text"))


def pictures(message):
    files = (base64.b64decode(each["url"].partition(",")[2]) for each in parts(message, "image_url"))
    return [cv2.imdecode(np.frombuffer(each, np.uint8), cv2.IMREAD_COLOR)[..., ::-1] for each in files]


def run(server, folder, *flags, task="capbench/lift"):
    given = ("--model", "m", "--base-url", server.url, "--out", folder, "--no-video", "--turns", 4)
    result = cli(
        "run",
        task,
        *given,
        *flags,
        OPENAI_API_KEY="our-secret",
        OPENAI_BASE_URL=server.url,
        OPENAI_ORG_ID="secret",
        OPENAI_CUSTOM_HEADERS="X-Key: secret",
    )
    assert result.returncode == 0, result.stderr
    return load_results(folder).episode(task, 0)


@pytest.mark.slow
@pytest.mark.parametrize("given", [True, False])
def test_the_trace_tells_an_outcome_that_the_code_did_not_print(server, tmp_path, given):
    def go_on(request):
        found = re.search(r"\[ran\] close_gripper\(\) -> Grip\(holding=True", last_text(request))
        return block("move_by([0, 0, 0.15]); done()" if found else "done()")

    server.replies = [block(PICK_RED), go_on]
    episode = run(server, tmp_path, "--no-images", *["--trace"] * given)
    assert episode.success == given
    assert ("[ran] find_objects, grasps\n[ran] move_to(" in episode.turns[0].output) == given


@pytest.mark.slow
@pytest.mark.parametrize(("tier", "success"), [("M3", True), ("M1", False)])
def test_measured_changes_tell_a_model_that_cannot_see_where_a_cube_fell(server, tmp_path, tier, success):
    carry = """
green, (p, q) = get_object_pose("green cube")[0], sample_grasp_pose("red cube")
goto_pose(p, q, 0.1); close_gripper(); goto_pose(p + [0, 0, 0.12], q)
goto_pose(green + {}, q, 0.05); open_gripper(); home_pose()"""

    def check(request):
        said = last_text(request)
        is_beside = re.search(r"\[changed\] the red object .* moved \d+ cm", said) and "rests on the green" not in said
        return block(carry.format([0, 0, 0.05]) if is_beside else "done()")

    server.replies = [block(carry.format([0.09, 0, 0])), check]
    episode = run(server, tmp_path, "--tier", tier, "--turns", 11, task="capbench/stack")
    assert episode.success == success and load_results(tmp_path).setup.tier == tier
    assert not any(parts(message, "image_url") for request in server.requests for message in request["messages"])


@pytest.mark.slow
@pytest.mark.parametrize("given", [True, False])
def test_a_describer_sees_for_a_model_that_cannot_and_its_tokens_count(server, tmp_path, given):
    server.replies = [
        block(MISS),
        lambda request: block(f"open_gripper(); home(){LIFT}" * ("still" in last_text(request)) + "done()"),
    ]
    with ModelServer() as eyes:
        eyes.replies = ["<think>hm</think>The cube is\nstill on the table."]
        episode = run(server, tmp_path, "--no-images", *["--describer", f"eyes,{eyes.url}"] * given)
    assert episode.success == given and episode.usage == Usage(100 * (2 + given), 7 * (2 + given))
    if given:
        before, after = pictures(eyes.requests[0]["messages"][0])
        assert (before != after).any() and "[changed] The cube is still on the table." in episode.turns[0].output
        assert replay(tmp_path / "episodes/capbench-lift/0").matches


@pytest.mark.slow
@pytest.mark.parametrize("given", [True, False])
def test_marks_outline_what_find_objects_numbers(server, tmp_path, given):
    def point(request):
        picture = pictures(request["messages"][-1])[0].astype(int)
        is_red = (picture[..., 0] > 2 * picture[..., 1] + 30).astype(np.uint8)
        v, u = np.nonzero(cv2.dilate(is_red, np.ones((3, 3))) & (picture == 255).all(axis=2))
        return block(
            f"{LIFT.replace('red.points', f'object_at({u.mean()}, {v.mean()}).points')}done()"
            if len(u) > 40
            else "done()"
        )

    server.replies = [point]
    assert run(server, tmp_path, *["--marks"] * given).success == given


@pytest.mark.slow
@pytest.mark.parametrize("given", [True, False])
def test_an_ensemble_merges_a_second_models_better_candidate(server, tmp_path, given):
    def merge(request):
        offered = re.findall(r"Candidate \d:\n```python\n(.*?)```", last_text(request), re.DOTALL)
        return block(offered[-1] if offered else f"{MISS}done()")

    server.replies = [merge]
    with ModelServer() as other:
        other.replies = [block(f"{LIFT}done()")]
        episode = run(server, tmp_path, "--no-images", *["--also", f"wise,{other.url}", "--candidates", 2] * given)
    assert episode.success == given and episode.usage.input_tokens == (500 if given else 100)
    if given:
        assert [each.model for each in episode.turns[0].candidates] == ["m", "wise"] * 2
        assert last_text(server.requests[-1]).count("Candidate") == 2 and not episode.agent.rehearses
        assert "secret" in server.headers[0]["Authorization"] and "secret" not in str(other.headers[0])
        assert "4 candidates a turn" in (tmp_path / "report.html").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("given", [True, False])
def test_a_rehearsal_shows_which_candidate_holds_and_is_labelled(server, tmp_path, given):
    def choose(request):
        offered = re.findall(
            r"Candidate \d:\n```python\n(.*?)```(.*?)(?=Candidate \d|$)", last_text(request), re.DOTALL
        )
        held = [code for code, outcome in offered if "holding=True" in outcome]
        return block(
            f"assert 'grip' not in globals() and kept\n{(held or [MISS])[0]}done()" if offered else f"{MISS}grip"
        )

    server.replies = [block("kept = 1")] * 2 + [choose]
    with ModelServer() as other:
        other.replies = [block("kept = 1"), block(f"assert kept{LIFT}print(grip)")]
        flags = ("--model", "m", "--base-url", server.url, "--also", f"wise,{other.url}", *["--rehearse"] * given)
        said = cli("bench", "capbench/lift", "--seeds", 0, "--out", tmp_path, "--no-video", *flags).stdout
    assert counts(tmp_path) == {"capbench/lift": (1, given, 0)}
    for shown in (said, (tmp_path / "report.html").read_text()):
        assert ("rehearsed its turns in the simulator" in shown) == given
    assert len(pictures(server.requests[-1]["messages"][-1])) == 2 + 2 * given
    assert not re.search("success|progress", last_text(server.requests[-1]))
    assert replay(tmp_path / "episodes/capbench-lift/0").matches


def test_an_episode_that_cannot_be_forked_goes_on_unrehearsed(server, make):
    env, model = make(turns=2, unconfined=True), Model("m", server.url)
    server.replies = [block("import time; wait(time.time() % 1 / 100)")]
    episode = play(env, ChatAgent(model, candidates=[model], rehearse_in=env), 0)
    assert episode.fault is None and "not rehearsed" in episode.turns[1].candidates[0].rehearsal


@pytest.mark.slow
@pytest.mark.parametrize("given", [True, False])
def test_keeping_few_turns_suits_a_server_that_silently_cuts_long_conversations(server, tmp_path, given):
    def truncating(request):
        knows_the_task = any("Task:" in "".join(parts(message, "text")) for message in request["messages"][-5:])
        return block("wait(0.1)" if len(server.requests) < 4 else f"{LIFT * knows_the_task}done()")

    server.replies = [truncating]
    assert run(server, tmp_path, *["--keep-turns", 2, "--keep-images", 1] * given).success == given
    assert sum(len(pictures(message)) for message in server.requests[-1]["messages"]) == (2 if given else 4)


def test_an_episodes_budget_counts_every_call_and_ends_it_as_it_stands(server, make):
    model = Model("m", server.url)
    env = make(one_cube(), level="high", changes=True, grounder=ModelGrounder(model), describer=ModelDescriber(model))
    server.replies = [block("open_gripper(); get_object_pose('cube')")]
    episode = play(env, ChatAgent(model, candidates=[model], episode_tokens=4 * 107 + 1), 0)
    assert (episode.ending, episode.outcome, len(episode.turns)) == ("token_limit", "failure", 2)
    assert [call.role for call in episode.side_calls[:3]] == ["candidate", "grounder", "describer"]
    assert episode.usage == Usage(100 * len(server.requests), 7 * len(server.requests))


@pytest.mark.slow
def test_a_runs_budget_stops_it_and_a_larger_one_goes_on(server, tmp_path):
    server.replies = [block("done()")]
    flags = ("bench", "capbench/lift", "--seeds", "0-5", "--out", tmp_path, "--no-video", "--concurrency", 1)
    flags += ("--model", "m", "--base-url", server.url, "--no-images", "--run-tokens")
    result = cli(*flags, 200)
    played = counts(tmp_path)["capbench/lift"][0]
    assert played == 2 and result.returncode == 0 and "tokens are spent, with 4 episodes" in result.stderr
    assert cli(*flags, 200).returncode == 0 and len(server.requests) == played
    cli(*flags, 9000)
    assert json.loads((tmp_path / "summary.json").read_text())["overall"]["input_tokens"] == 600


@pytest.mark.slow
def test_a_server_that_reports_no_usage_is_noted_and_cannot_have_a_budget(server, make, tmp_path):
    server.replies = [(200, {"choices": completion(block("pass"))[1]["choices"]})]
    model, settings = Model("m", server.url), {"turns": 2, "images": False, "video": False, "workers": 1}
    assert "leave out 2 calls" in notes(bench("capbench/lift", [0], tmp_path, agent=ChatAgent(model), **settings))[-1]
    with pytest.raises(ModelSetupError, match="does not report its usage"):
        play(make(), ChatAgent(model, episode_tokens=10), 0)
    with pytest.raises(ModelSetupError, match="does not report its usage"):
        bench("capbench/lift", range(9), tmp_path / "other", agent=ChatAgent(model), run_tokens=10, **settings)


@pytest.mark.parametrize(
    ("counts", "usage"),
    [({"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 90}, Usage(10, 80)), ({"prompt_tokens": 0}, None)],
)
def test_thinking_that_only_the_total_shows_is_counted(server, counts, usage):
    server.replies = [(200, completion("pass")[1] | {"usage": counts})]
    assert ChatAgent(Model("m", server.url)).act("Go.", {}).usage == usage


def test_the_first_picture_goes_with_the_turns_after_it(server):
    server.replies, agent = ["pass"], ChatAgent(Model("m", server.url), keep_turns=1)
    for shade in range(4):
        agent.act("Go.", {"front": np.full((32, 32, 3), shade, np.uint8)})
    assert [each.max() for message in server.requests[-1]["messages"] for each in pictures(message)] == [3]


def test_a_grounder_that_is_set_up_wrongly_is_not_the_policys_mistake(server, make):
    server.replies = [(401, "no")]
    with pytest.raises(ModelSetupError, match="refused"):
        make(tier="M1", grounder=ModelGrounder(Model("eyes", server.url))).step("get_object_pose('cube')")


@pytest.mark.slow
def test_the_preset_turns_all_on_and_a_flag_takes_one_away(server, tmp_path):
    server.replies = [block("done()")]
    episode = run(server, tmp_path, "--preset", "Full", "--no-marks")
    assert [episode.options[name] for name in ("trace", "marks", "changes")] == [True, False, True]
    assert len(episode.turns[0].candidates) == 3 and "[changed]" in episode.prompt


def test_settings_that_make_no_sense_are_refused(make):
    model = Model("m", "http://127.0.0.1:9/v1")
    limits = ({"keep_turns": 0}, {"keep_images": None}, {"episode_tokens": 0})
    for settings in (*limits, {"candidates": [model] * 17}, {"rehearse_in": make()}):
        with pytest.raises(InputError):
            ChatAgent(model, **settings)
    for settings in ({"marks": True}, {"describer": ModelDescriber(model)}, {"segmenter": "sam"}):
        with pytest.raises(InputError):
            make(**settings)
