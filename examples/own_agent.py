"""capgym run capbench/lift --agent examples/own_agent.py:Lifter"""

PICK = """
grasp = grasps(find_objects()[0].points)[0]
move_to(grasp.position + [0, 0, 0.1], grasp.quaternion)
move_to(grasp.position)
close_gripper()
"""


class Lifter:
    def reset(self, prompt):
        """An episode begins. `prompt` is the manual of the primitives."""
        self.tries = 0

    def act(self, text, images):
        """`text` is the instruction, and later each turn's output. Return code, or None to give up."""
        if "holding=True" in text:
            return "move_by([0, 0, 0.15])\ndone()"
        self.tries += 1
        return f"open_gripper()\nhome()\n{PICK}" if self.tries <= 3 else None
