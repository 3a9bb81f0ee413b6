"""This module works out where a failed episode began to go wrong.

The cause is the first mishap, such as a missed grasp or an error in the code, that the policy did not recover from.
`capgym.runs.mishaps` finds that. If there was no such mishap, the cause is read from how the episode ended. In the
details, "it" is the policy: whatever wrote the code that drove the robot.
"""

from capgym.records.episode import Episode, Failure
from capgym.runs.mishaps import MOVED_DISTANCE, MishapTracker
from capgym.tasks.state import ThingState
from capgym.tasks.world import World

MOVED_OPENING = 0.05
"""A drawer, door or knob has moved if its joint has changed by more than this share of its travel."""
MAX_DETAIL_LENGTH = 300


def diagnose(episode: Episode, world: World) -> Failure:
    """Return the cause of an episode that was judged a failure, given its world as it ended."""
    last_turn = len(episode.turns)
    if episode.ending == "unstable":
        return Failure("other", last_turn, "it made the physics unstable")
    try:
        tracker = MishapTracker(world)
        for number, turn in enumerate(episode.turns, 1):
            tracker.follow_turn(number, turn)
        return tracker.mishap or _cause_from_ending(episode, world, tracker)
    except Exception as error:
        # Raising would turn this failure into an error, which counts in no rate, and so inflate the success rate.
        detail = f"its cause could not be worked out ({type(error).__name__}: {error})"
        return Failure("other", last_turn, detail[:MAX_DETAIL_LENGTH])


def _cause_from_ending(episode: Episode, world: World, tracker: MishapTracker) -> Failure:
    """Name the cause of a failure in which nothing went visibly wrong, but the goal was not reached."""
    last_turn = len(episode.turns)
    # The server is that of the language model which played.
    if episode.ending == "refused":
        return Failure("other", last_turn, "the server's moderation refused the conversation")
    # An episode of a single turn always meets the limit on turns, so that explains nothing.
    is_only_turn = episode.ending == "turn_limit" and last_turn <= 1
    if episode.ending.endswith("_limit") and not is_only_turn:
        return Failure("limit", last_turn, f"it met the {episode.ending.replace('_', ' ')}")
    if not world.at_rest:
        return Failure("placement", last_turn, "the scene did not come to rest")

    start = world.start
    end = world.state()
    moved = [name for name in end.things if _has_moved(start[name], end[name])]
    # The marks are the spots of a spill that are still to be wiped off the table.
    has_wiped = len(end.marks) < len(start.marks)
    # The policy has advanced if it ever took one of `goal_objects` in hand, or newly met a condition of the goal.
    if tracker.has_advanced or has_wiped or not tracker.goal_objects.isdisjoint(moved):
        return Failure("placement", last_turn, "it stopped with the goal not yet met")
    if moved:
        return Failure("placement", last_turn, f"it moved the {moved[0]}, and stopped with the goal not yet met")
    if tracker.has_hand_moved:
        return Failure("reach", last_turn, "the hand moved, and never took hold of what the goal is about")
    return Failure("other", last_turn, "it stopped with nothing done")


def _has_moved(start: ThingState, end: ThingState) -> bool:
    """Return whether an object, or the moving part of a fixture, is no longer where it began."""
    distance = start.moving_pose.distance(end.moving_pose)
    return distance > MOVED_DISTANCE or abs(start.opening - end.opening) > MOVED_OPENING
