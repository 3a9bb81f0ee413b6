"""The tasks that have an id: the built-in ones, and those of installed packages."""

from importlib.metadata import EntryPoint, entry_points

from capgym.tasks import capbench, tabletop, widowx
from capgym.tasks.task import Task

BUILT_IN: dict[str, type[Task]] = {
    "capbench/lift": capbench.Lift,
    "capbench/stack": capbench.Stack,
    "capbench/restack": capbench.Restack,
    "capbench/nut-assembly": capbench.NutAssembly,
    "capbench/wipe": capbench.Wipe,
    "capbench/two-arm-lift": capbench.TwoArmLift,
    "capbench/handover": capbench.Handover,
    "tabletop/open-drawer": tabletop.OpenDrawer,
    "tabletop/open-door": tabletop.OpenDoor,
    "tabletop/turn-knob": tabletop.TurnKnob,
    "tabletop/put-in-drawer": tabletop.PutInDrawer,
    "tabletop/pick-named": tabletop.PickNamed,
    "tabletop/sort": tabletop.Sort,
    "tabletop/tower": tabletop.Tower,
    "tabletop/move-near": tabletop.MoveNear,
    "tabletop/recover": tabletop.Recover,
    "tabletop/stand-up": tabletop.StandUp,
    "tabletop/press-in-order": tabletop.PressInOrder,
    "tabletop/ball-in-bowl": tabletop.BallInBowl,
    "tabletop/insert-peg": tabletop.InsertPeg,
    "tabletop/clutter": tabletop.Clutter,
    "tabletop/find-hidden": tabletop.FindHidden,
    "tabletop/tidy-up": tabletop.TidyUp,
    "widowx/spoon-on-towel": widowx.SpoonOnTowel,
    "widowx/carrot-on-plate": widowx.CarrotOnPlate,
    "widowx/stack-cube": widowx.StackCube,
    "widowx/eggplant-in-basket": widowx.EggplantInBasket,
}
HELD_OUT = frozenset(
    f"tabletop/{name}" for name in ("press-in-order", "ball-in-bowl", "insert-peg", "clutter", "find-hidden", "tidy-up")
)
"""The fixed split of `tabletop`: a policy is to be trained on the others only."""
SPLITS = {"tabletop-train": False, "tabletop-held-out": True}
PORTS = {"capbench": "CaP-Bench", "widowx": "SimplerEnv"}
"""The suites whose scores are not comparable with those of the benchmark that they follow."""
ENTRY_POINTS = "capgym.tasks"


def installed_tasks() -> dict[str, EntryPoint]:
    """Those that other packages declare in the entry point group "capgym.tasks"."""
    return {
        point.name.lower(): point for point in entry_points(group=ENTRY_POINTS) if point.name.lower() not in BUILT_IN
    }
