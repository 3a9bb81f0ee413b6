"""This example serves a simulated arm behind the bridge, and drives it as it would a real one.

Run it with `python examples/drive_arm.py`.
"""

import capgym
from capgym.hardware import RobotFile, Server

# For a real arm, use RobotFile.read("robot.toml"), or connect to a `capgym bridge serve` that runs beside it.
robot = RobotFile().with_driver("sim", task="capbench/lift", seed=0)

with Server(robot, "tcp://127.0.0.1:0") as server, capgym.connect(server.address, "Point at the cube.") as env:
    env.reset()
    observation, *_ = env.step("cube = find_objects()[0]\nmove_to(cube.position + [0, 0, 0.15])")
    print(observation["text"])
