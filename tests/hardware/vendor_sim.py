"""A simulator that speaks a vendor's protocol, as a process. It prints its address, and a line of input is a fault."""

import sys


def franka():
    from franky_sim import SimulationServer
    from franky_sim.mujoco_simulator import MujocoSimulator

    with MujocoSimulator() as sim:
        # With its default damping the simulated wrist chatters.
        robot = sim.add_robot(initial_q=(0, -0.3, 0, -2.4, 0, 2.1, 0.785), kv=(450, 450, 350, 350, 100, 100, 30))
        with SimulationServer(sim) as server:
            server.run_async()
            print("at", robot.hostname, flush=True)
            sys.stdin.read()


def trossen():
    from trossen_arm_sim.protocol import ErrorState
    from trossen_arm_sim.server import TrossenArmSimServer
    from trossen_arm_sim.sim import WidowXSim

    (sim := WidowXSim()).start()
    (server := TrossenArmSimServer(sim, host="127.0.0.1")).start()
    print("at 127.0.0.1", flush=True)
    for _ in sys.stdin:
        server.fault(ErrorState.JOINT_OVERHEATED, "injected by a test")


if __name__ == "__main__":
    {"franka": franka, "trossen": trossen}[sys.argv[1]]()
