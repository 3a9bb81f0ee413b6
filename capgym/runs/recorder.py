"""This module defines the recorder, which plays the turns that it is given in an env, and builds their record.

A turn is one piece of code that the agent, or policy, has written. The env is a simulated task (`CodeEnv`), or a robot
that is reached over the network (`BridgeEnv`). A fault is an exception from outside the policy's code, such as a lost
connection. It ends the episode with no verdict.
"""

import dataclasses
import time
from collections.abc import Mapping
from dataclasses import dataclass
from types import TracebackType
from typing import Self

from capgym.agents.agent import Action
from capgym.agents.conversation import SHOWN_PICTURE_PREFIX
from capgym.agents.meter import metered
from capgym.env import BridgeEnv, CodeEnv
from capgym.env.call_log import Exchange
from capgym.env.code_env import UNSTABLE
from capgym.env.turn_env import RECORD_FULL, Info, Observation, Step
from capgym.records.agent import AgentInfo
from capgym.records.episode import Ending, Episode, Turn
from capgym.records.snapshots import Snapshot
from capgym.robots.pose import Array
from capgym.robots.robot import Trajectory
from capgym.runs import events
from capgym.runs.diagnosis import diagnose
from capgym.runs.journal import Journal
from capgym.runs.provenance import blank_record
from capgym.runs.record_files import RecordFiles, SaveFile
from capgym.runs.true_state import recorded_motion, take_snapshot
from capgym.source_files import valid_text

_ENDING_BY_ERROR: dict[str | None, Ending] = {
    "SimTimeLimit": "time_limit",
    "Stopped": "stopped",
    RECORD_FULL.error: "record_limit",
    UNSTABLE: "unstable",
}
"""This gives the record's word for each error with which an env cuts an episode short."""


@dataclass(frozen=True)
class AgentView:
    """This is all that an agent may be given before a turn. It says nothing of success or progress.

    Attributes:
        text: The instruction before the first turn, and the last turn's output after that.
        images: The cameras' RGB pictures by name, and then any that the policy's code has shown.
    """

    text: str
    images: Mapping[str, Array]


class Recorder:
    """This records one episode. It has no loop and asks no agent: its caller steps it, from wherever the code comes.

    Use it as a context manager, so that an exception is noted as the episode's fault before it is raised:

        with Recorder(env, agent_info, seed) as recorder:
            view = recorder.begin()
            while recorder.ending is None:
                view = recorder.step(Action(write_code(view)))
            episode = recorder.finish()

    Attributes:
        episode: The record so far.
        ending: Why the env has ended the episode, or None while it can go on.
        listeners: The functions that are called with each of the events in `capgym.runs.events`.
        journal: What has been played so far, in a form from which the episode can go on in another process. To go on
            from an earlier one, set this after `begin`, and step the recorder through that journal's actions.
    """

    def __init__(
        self,
        env: CodeEnv | BridgeEnv,
        agent: AgentInfo,
        seed: int,
        save_file: SaveFile | None = None,
        *,
        is_rollout: bool = False,
    ) -> None:
        """Prepare a blank record. `save_file` is given each file that belongs beside it, such as a picture.

        A rollout is played for training, and nobody looks at it. So it gets only the file of snapshots, which the
        critic reads, and the cause of a failure is not worked out.
        """
        self.episode = blank_record(env, agent, seed)
        self.ending: Ending | None = None
        self.listeners: list[events.EventListener] = []
        self.journal = Journal()
        self._env = env
        self._files = RecordFiles(save_file, only_snapshots=is_rollout)
        self._is_rollout = is_rollout
        self._snapshots: list[Snapshot] = []
        self._info: Info = {}
        self._start_time = time.monotonic()
        self._is_complete = False

    def begin(self) -> AgentView:
        """Reset the env to the episode's seed, and return the instruction with the first pictures."""
        env = self._env
        episode = self.episode
        self._start_time = time.monotonic()
        observation, self._info = env.reset(seed=episode.seed)
        env.hooks.on_call = self._emit_call
        env.hooks.on_plan = self._emit_plan
        episode.instruction = observation["text"]
        episode.state = self._state_digest()
        episode.confinement = env.confinement
        episode.images = self._files.save_pictures(0, observation["images"])
        # The prompt says where the cameras are, and a scene may move them for each seed.
        episode.prompt = env.prompt
        self._take_snapshot()
        self._emit(events.EpisodeBegan(episode))
        return _agent_view(observation, self._info)

    def step(self, action: Action) -> AgentView:
        """Play one turn, and return what the agent is to see next. If the env ends the episode, `ending` is set."""
        action = _storable(action, self._env.options.source_bytes)
        # A journal from before an interruption may hold this turn's action already.
        if len(self.journal.actions) == len(self.episode.turns):
            self.journal.actions.append(action)
        self._emit(events.TurnBegan(self.episode, action))
        try:
            observation, _, terminated, truncated, self._info = self._play_turn(action)
        except BaseException as error:
            # The turn is kept as far as it got, with no verdict.
            unjudged = {"error": type(error).__name__, "success": None, "progress": self._info["progress"]}
            self._add_turn(action, AgentView(self._env.printed_so_far(), {}), unjudged, state=None)
            raise
        view = _agent_view(observation, self._info)
        turn = self._add_turn(action, view, self._info, self._state_digest())
        self._take_snapshot()
        self._emit(events.TurnEnded(self.episode, turn))
        self.ending = self._ending_after(terminated, truncated)
        return view

    def finish(self, ending: Ending = "agent_stopped") -> Episode:
        """Judge the episode as it stands, and return its record. `ending` applies if the env has not ended it."""
        episode = self.episode
        episode.ending = self.ending or ending
        episode.success = self._info["success"]
        episode.success_at_rest = self._info["success_at_rest"]
        episode.progress = self._info["progress"]
        if episode.success is False and isinstance(self._env, CodeEnv) and not self._is_rollout:
            episode.failure = diagnose(episode, self._env.world)
        self._complete_record()
        return episode

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        """Make an exception the fault of an episode that has not been finished, and keep what was played."""
        if error is None or self._is_complete:
            return
        episode = self.episode
        episode.ending = "fault"
        episode.fault = fault_text(error)
        episode.success = None
        episode.success_at_rest = None
        self._complete_record()

    def _play_turn(self, action: Action) -> Step:
        """Run the action's code, or repeat the turn exactly if the journal shows that it has been played before."""
        env = self._env
        turn_index = len(self.episode.turns)
        # The env may itself call a vision model, to find an object or to say what moved, and the meter counts those.
        with metered(self.journal.meter):
            if turn_index < len(self.journal.turns):
                step, _ = env.repeat_turn(self.journal.turns[turn_index])
            else:
                step = env.step(action.code)
                self.journal.turns.append(env.past_turns[-1])
        return step

    def _add_turn(self, action: Action, view: AgentView, info: Info, state: str | None) -> Turn:
        """Add the turn that the env has just played to the record, and save its files."""
        env = self._env
        number = len(self.episode.turns) + 1
        turn = Turn(
            reply=action.reply,
            reasoning=action.reasoning,
            problem=action.problem,
            usage=action.usage,
            reply_id=action.reply_id,
            injected=action.injected,
            candidates=list(action.candidates),
            code=action.code,
            calls=[exchange.call for exchange in env.last_calls],
            calls_file=self._files.save_calls(number, env.last_calls),
            output=view.text,
            error=info["error"],
            timed_out=env.last_timed_out,
            images=self._files.save_pictures(number, view.images),
            success=info["success"],
            progress=info["progress"],
            time=env.robot.time,
            state=state,
        )
        self.episode.turns.append(turn)
        return turn

    def _ending_after(self, terminated: bool, truncated: bool) -> Ending | None:
        """Turn Gymnasium's two flags into the reason why the episode has ended, or None if it has not."""
        if not (terminated or truncated):
            return None
        cut_short = self._env.cut_short
        # The physics may become unstable even while the scene settles after done().
        if cut_short and (truncated or cut_short.error == UNSTABLE):
            return _ENDING_BY_ERROR[cut_short.error]
        return "done" if terminated else "turn_limit"

    def _complete_record(self) -> None:
        """Add the totals of the calls of models and the time taken, and save the files of the whole episode."""
        self._is_complete = True
        env = self._env
        env.hooks.clear()
        episode = self.episode
        meter = self.journal.meter
        episode.side_calls = meter.side_calls
        episode.answered_by = meter.answered_by
        episode.retries = meter.retries
        episode.shortened = meter.shortened
        episode.longest_reply_seconds = round(meter.longest_reply_seconds, 3)
        episode.wall_seconds = round(time.monotonic() - self._start_time, 3)
        # The digest of the start, `episode.state`, is None if a fault came before the scene had been built.
        if self._files.are_kept and episode.state and isinstance(env, CodeEnv):
            self._files.save_true_state(recorded_motion(env.world), self._snapshots)
        self._emit(events.EpisodeEnded(episode))

    def _take_snapshot(self) -> None:
        """Note the true state, if there is a simulation and its files are kept.

        The snapshots are for the critic, a model that learns to predict success from them.
        """
        if self._files.are_kept and isinstance(self._env, CodeEnv):
            self._snapshots.append(take_snapshot(self._env, self._info["success"], self._info["progress"]))

    def _state_digest(self) -> str | None:
        """Return a digest of the simulator's state, against which a replay is checked. A real robot has none."""
        return self._env.world.digest() if isinstance(self._env, CodeEnv) else None

    def _emit_call(self, exchange: Exchange) -> None:
        self._emit(events.CallEnded(self.episode, exchange.call))

    def _emit_plan(self, trajectory: Trajectory) -> None:
        self._emit(events.MotionPlanned(self.episode, trajectory))

    def _emit(self, event: events.Event) -> None:
        for listener in self.listeners:
            listener(event)


def fault_text(error: BaseException) -> str:
    """Return an exception's kind and message, as the record stores a fault."""
    return valid_text(f"{type(error).__name__}: {error}".rstrip(": "))


def _agent_view(observation: Observation, info: Info) -> AgentView:
    """Join an observation's pictures with those that the policy's code has shown."""
    shown = {f"{SHOWN_PICTURE_PREFIX}{number}": image for number, image in enumerate(info["shown"], 1)}
    return AgentView(observation["text"], observation["images"] | shown)


def _storable(action: Action, max_source_bytes: int) -> Action:
    """Return the action with text that UTF-8 can hold.

    Code that is too long is cut to one character over the limit, so that it is still too long to run.
    """
    code = action.code
    # Anything but a string is left for the env to refuse.
    if isinstance(code, str):
        code = valid_text(code[: max_source_bytes + 1])
    reply = action.reply and valid_text(action.reply)
    reasoning = action.reasoning and valid_text(action.reasoning)
    return dataclasses.replace(action, code=code, reply=reply, reasoning=reasoning)
