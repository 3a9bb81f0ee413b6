"""This module plays trials on a robot behind a bridge, with an operator who approves each turn and judges the end.

A trial is one episode on a robot, and the bridge is the network server that drives it. In each turn the agent writes a
piece of code. The operator is the person beside the robot.
"""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from capgym.agents.agent import Action, Agent
from capgym.agents.user_agent import UserAgent
from capgym.env.bridge_env import BridgeEnv
from capgym.errors import BridgeError
from capgym.records.episode import Episode
from capgym.records.episode_writer import EpisodeWriter
from capgym.records.layout import episode_folder
from capgym.records.results import load_results
from capgym.report.run_report import write_report
from capgym.robots.pose import Array
from capgym.runs.agent_loop import play_to_end
from capgym.runs.events import Watcher, watcher_as_listener
from capgym.runs.run_folder import recording_into


class Operator(Protocol):
    """This is the person beside the robot, as a run of trials consults them."""

    def approve(self, action: Action) -> bool | str:
        """Return True to run the code, or False to end the trial. A text declines the code, and goes to the agent."""

    def judge(self, episode: Episode) -> bool | None:
        """Return whether the trial succeeded, or None to leave it unjudged."""

    def approve_return(self) -> bool:
        """Return whether the arm may open its fingers and go back to where the trials began. False ends the run."""

    def reset_scene(self) -> bool:
        """Return True once the scene is ready for the next trial, or False to end the run."""


def run_trials(
    env: BridgeEnv,
    agent: Agent,
    operator: Operator,
    out: str | os.PathLike[str],
    *,
    trials: range = range(1),
    watch: Watcher | None = None,
) -> list[Episode]:
    """Play numbered trials into one folder, and return their records.

    A fault, such as a lost connection, or a stop of the arm ends the run. What was played is kept.

    Args:
        env: An env from `capgym.connect`.
        agent: Whatever writes each turn's code.
        operator: Whoever approves the code, judges each trial and resets the scene.
        out: The run's folder.
        trials: The numbers of the trials.
        watch: A function that follows each trial, as for `play`.
    """
    out = Path(out).expanduser()
    robot = env.remote
    start_joints = [robot.state(arm).joints for arm in range(len(robot.rig.arms))]
    supervised_agent = _SupervisedAgent(agent, operator)
    episodes: list[Episode] = []
    for number in trials:
        if episodes:
            if not operator.approve_return():
                break
            _return_to_start(env, start_joints)
            if not operator.reset_scene():
                break
        with recording_into(out, env, supervised_agent.describe(), number, joins_run=bool(episodes)) as recorder:
            if watch:
                recorder.listeners.append(watcher_as_listener(watch))
            play_to_end(recorder, supervised_agent, recorder.begin())
        episode = recorder.episode
        episodes.append(episode)
        # A server with a simulated arm now judges the trial for itself. The record takes only the operator's verdict.
        robot.end_trial()
        # The trial has been stored before this question, so nothing is lost if no answer comes.
        if not episode.fault:
            _store_verdict(out, episode, operator.judge(episode))
        if episode.fault or robot.is_stopped:
            break
    return episodes


def _store_verdict(out: Path, episode: Episode, success: bool | None) -> None:
    """Write the operator's verdict, if there is one, into the trial's record and the run's report."""
    if success is None:
        return
    episode.success = success
    episode.success_at_rest = success
    episode.progress = float(success)
    EpisodeWriter(episode_folder(out, episode.task, episode.seed)).write_episode(episode)
    write_report(load_results(out))


def _return_to_start(env: BridgeEnv, start_joints: Sequence[Array]) -> None:
    """Open each gripper, and move each arm slowly back to its joint angles at the start, or else home."""
    from capgym.hardware.setup_motions import go_to_joints, plan_to_joints

    robot = env.remote
    # The last trial may have used up its time, and this motion is no part of it.
    robot.time = 0.0
    robot.time_limit = math.inf
    for arm, joints in enumerate(start_joints):
        gripper = robot.rig.arms[arm].model.hand.gripper
        if gripper:
            robot.grip(arm, gripper.max_width, gripper.max_force)
        # The planner may refuse the start, as it does for an arm that began folded up.
        if plan_to_joints(robot, arm, joints).refusal:
            joints = robot.rig.home[robot.rig.joint_slices[arm]]
        outcome = go_to_joints(robot, arm, joints)
        if outcome.status != "reached":
            problem = outcome.reason or outcome.status
            raise BridgeError(f"The arm did not get back to its start, so no more trials are played: {problem}.")


class _SupervisedAgent(UserAgent):
    """This is an agent whose every action goes to the operator before it runs. A declined one still costs the turn."""

    def __init__(self, agent: Agent, operator: Operator) -> None:
        super().__init__(agent)
        self._operator = operator
        self._objection: str | None = None

    def reset(self, prompt: str) -> None:
        super().reset(prompt)
        self._objection = None

    def act(self, text: str, images: Mapping[str, Array]) -> Action | None:
        # A declined turn printed nothing, so the agent is told the objection in place of its output.
        action = super().act(self._objection or text, images)
        self._objection = None
        if action is None:
            return None
        answer = self._operator.approve(action)
        if answer is False:
            return None
        if answer is True:
            return action
        self._objection = f"The operator declined this code, and nothing ran. {answer}".strip()
        return replace(action, code="", reply=action.reply or action.code, problem=self._objection)
