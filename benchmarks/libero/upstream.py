"""This script records what the authors' own LIBERO code ("upstream") makes of some tasks, for `fidelity.py` to compare.

It runs in upstream's virtual environment, which has no capgym. Each argument is a JSON file with a request, and the
answer is written beside it with the suffix ".answer". `examine` describes both.
"""

import json
import sys
from pathlib import Path

import mujoco
import numpy as np
from libero.libero.envs.env_wrapper import ControlEnv
from physical import physical_parameters

SETTLING_STEPS = 30
"""The objects settle for this many control steps of 50 ms, which is as long as they do in capgym."""
IMAGE_SIZE = 256
IDLE_ACTION = [0, 0, 0, 0, 0, 0, -1]
"""This action holds the hand still, with the gripper open."""
ROBOT_JOINT_COUNT = 9
OFFSET_SCALES = [0.005, 0.02, 0.06]
"""An object is scattered round its place with one of these deviations in metres, so that both verdicts occur."""
MAX_LIFT = 0.04
"""It is also lifted by up to this many metres."""


def randomize_state(env, rng: np.random.Generator, settled_qpos: np.ndarray) -> np.ndarray:
    """Scatter the goal's objects round their places, set the fixtures' joints at random, and return the new `qpos`."""
    model = env.sim.model._model
    data = env.sim.data._data
    data.qpos[:] = settled_qpos
    for joint in range(ROBOT_JOINT_COUNT, model.njnt):
        if model.jnt_type[joint] == mujoco.mjtJoint.mjJNT_FREE:
            continue
        low, high = model.jnt_range[joint]
        # The draw is wider than the range, so that a joint is often near one end, where its thresholds lie.
        fraction = np.clip(rng.uniform(-0.3, 1.3), 0.001, 0.999)
        data.qpos[model.jnt_qposadr[joint]] = low + (high - low) * fraction
    for _, object_name, *place_names in env.parsed_problem["goal_state"]:
        if not place_names:
            continue
        mujoco.mj_kinematics(model, data)
        place_position = env.object_states_dict[place_names[0]].get_geom_state()["pos"]
        scatter = rng.normal(size=3) * rng.choice(OFFSET_SCALES)
        offset = scatter + np.array([0, 0, rng.uniform(0, MAX_LIFT)])
        data.joint(f"{object_name}_joint0").qpos[:3] = place_position + offset
    mujoco.mj_kinematics(model, data)
    mujoco.mj_collision(model, data)
    return data.qpos.copy()


def finds_contact(env, predicate: str, object_name: str, place_name: str = "") -> bool | None:
    """Return whether this MuJoCo finds the contact that a predicate asks for, or None if it asks for none."""
    if predicate != "on":
        return None
    # A region belongs to a parent object, unless it is a region of the table.
    support_name = getattr(env.object_states_dict[place_name], "parent_name", place_name)
    support = env.get_object(support_name)
    if support is None:
        return None
    return bool(env.check_contact(support, env.get_object(object_name)))


def examine(request: dict) -> dict:
    """Answer one request.

    The request has the path of a "bddl" file, some official "starts", a number of random "states", and whether to draw
    a "picture". The answer has:

    - "parameters": The scene's physical parameters at the first start.
    - "starts": For each start, the poses of the "fixtures", and the "qpos" once the objects have settled.
    - "picture": The main camera's picture of the last start, if that was asked for.
    - "states": For each random state, its `qpos`, the verdict of each predicate, and whether each found its contact.
    """
    np.random.seed(0)  # noqa: NPY002
    rng = np.random.default_rng(0)
    wrapper = ControlEnv(
        request["bddl"],
        use_camera_obs=False,
        has_offscreen_renderer=request["picture"],
        hard_reset=False,
        ignore_done=True,
    )
    env = wrapper.env
    answer: dict = {"starts": [], "states": []}
    for start in request["starts"]:
        env.reset()
        model = env.sim.model._model
        data = env.sim.data._data
        env.sim.set_state_from_flattened(np.array(start))
        env.sim.forward()
        fixture_poses = {}
        for name in env.fixtures_dict:
            body = data.body(f"{name}_main")
            fixture_poses[name] = [*body.xpos, *body.xquat]
        if "parameters" not in answer:
            answer["parameters"] = physical_parameters(model, data, data.body("robot0_base").xpos)
        for _ in range(SETTLING_STEPS):
            env.step(IDLE_ACTION)
        answer["starts"].append({"fixtures": fixture_poses, "qpos": data.qpos.tolist()})

    if request["picture"]:
        env.sim.forward()
        upside_down = env.sim.render(IMAGE_SIZE, IMAGE_SIZE, camera_name="agentview")
        answer["picture"] = upside_down[::-1].tolist()

    settled_qpos = data.qpos.copy()
    goal = env.parsed_problem["goal_state"]
    for _ in range(request["states"]):
        qpos = randomize_state(env, rng, settled_qpos)
        verdicts = [bool(env._eval_predicate(statement)) for statement in goal]
        contacts = [finds_contact(env, *statement) for statement in goal]
        answer["states"].append([qpos.tolist(), verdicts, contacts])
    env.close()
    return answer


def main() -> None:
    """Answer each request that the command line names."""
    for argument in sys.argv[1:]:
        request_file = Path(argument)
        answer = examine(json.loads(request_file.read_text()))
        request_file.with_suffix(".answer").write_text(json.dumps(answer))


if __name__ == "__main__":
    main()
