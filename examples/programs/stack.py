# capgym run capbench/stack --program examples/programs/stack.py

# %% Find both cubes while the arm is out of the way.
cubes = {cube.color: cube for cube in find_objects()}
red, green = cubes["red"], cubes["green"]
print(red, green, sep="\n")

# %% Pick up the red one.
grasp = grasps(red.points)[0]
open_gripper(grasp.opening)
move_to(grasp.position + np.array([0, 0, 0.1]), grasp.quaternion)
move_to(grasp.position)
print(close_gripper())
move_by([0, 0, 0.1])

# %% Feel for the top of the green one, and let go.
x, y, _ = green.position + grasp.position - red.position
move_to([x, y, robot_state().position[2]])
print(move_until_contact([0, 0, -1]))
open_gripper()
move_by([0, 0, 0.1])
done()
