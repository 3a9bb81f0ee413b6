"""What upstream makes of some tasks. fidelity.py runs this in upstream's environment, with a folder of requests."""

import json
import sys
from pathlib import Path

import mujoco
import numpy as np
from libero.libero.envs.env_wrapper import ControlEnv
from physical import parameters

SETTLING_STEPS, SIZE = 30, 256
STILL = [0, 0, 0, 0, 0, 0, -1]


def random_state(env, rng: np.random.Generator, start: np.ndarray) -> np.ndarray:
    """With the goal's objects somewhere about their places, and the fixtures' joints anywhere or near an end."""
    model, data = env.sim.model._model, env.sim.data._data
    data.qpos[:] = start
    for joint in range(9, model.njnt):
        if model.jnt_type[joint] != mujoco.mjtJoint.mjJNT_FREE:
            low, high = model.jnt_range[joint]
            data.qpos[model.jnt_qposadr[joint]] = low + (high - low) * np.clip(rng.uniform(-0.3, 1.3), 0.001, 0.999)
    for _, moved, *target in env.parsed_problem["goal_state"]:
        if target:
            mujoco.mj_kinematics(model, data)
            place = env.object_states_dict[target[0]].get_geom_state()["pos"]
            offset = rng.normal(size=3) * rng.choice([0.005, 0.02, 0.06]) + (0, 0, rng.uniform(0, 0.04))
            data.joint(f"{moved}_joint0").qpos[:3] = place + offset
    mujoco.mj_kinematics(model, data)
    mujoco.mj_collision(model, data)
    return data.qpos.copy()


def touches(env, predicate: str, moved: str, target: str = "") -> bool | None:
    """For a predicate that asks for contact, whether this MuJoCo finds any."""
    if predicate != "on":
        return None
    support = env.get_object(getattr(env.object_states_dict[target], "parent_name", target))
    return support and bool(env.check_contact(support, env.get_object(moved)))


def examine(request: dict) -> dict:
    np.random.seed(0)  # noqa: NPY002
    drawing, rng = request["picture"], np.random.default_rng(0)
    env = ControlEnv(
        request["bddl"], use_camera_obs=False, has_offscreen_renderer=drawing, hard_reset=False, ignore_done=True
    ).env
    answer: dict = {"starts": []}
    for start in request["starts"]:
        env.reset()
        model, data = env.sim.model._model, env.sim.data._data
        env.sim.set_state_from_flattened(np.array(start))
        env.sim.forward()
        fixtures = {
            name: [*data.body(f"{name}_main").xpos, *data.body(f"{name}_main").xquat] for name in env.fixtures_dict
        }
        answer.setdefault("parameters", parameters(model, data, data.body("robot0_base").xpos))
        for _ in range(SETTLING_STEPS):
            env.step(STILL)
        answer["starts"].append({"fixtures": fixtures, "qpos": data.qpos.tolist()})
    if drawing:
        env.sim.forward()
        answer["picture"] = env.sim.render(SIZE, SIZE, camera_name="agentview")[::-1].tolist()
    settled, answer["states"] = data.qpos.copy(), []
    for _ in range(request["states"]):
        qpos = random_state(env, rng, settled)
        goals = env.parsed_problem["goal_state"]
        verdicts = [bool(env._eval_predicate(each)) for each in goals]
        answer["states"].append([qpos.tolist(), verdicts, [touches(env, *each) for each in goals]])
    env.close()
    return answer


if __name__ == "__main__":
    for file in map(Path, sys.argv[1:]):
        file.with_suffix(".answer").write_text(json.dumps(examine(json.loads(file.read_text()))))
