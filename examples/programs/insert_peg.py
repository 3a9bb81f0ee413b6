# capgym run tabletop/insert-peg --program examples/programs/insert_peg.py

# %% Pick up the peg, square to its sides.
found = {thing.color: thing for thing in find_objects()}
peg, socket = found["red"], found["gray"]
grip = peg.position + np.array([0, 0, 0.005])
move_to(grip + np.array([0, 0, 0.08]), gripper_down(peg.yaw))
move_to(grip)
print(close_gripper(40))
move_by([0, 0, socket.size[2] + 0.03])

# %% The hole is hidden. Tap all over a ring, from its middle outwards, until the peg meets nothing.
x, y, z = socket.position[0], socket.position[1], grip[2] + socket.size[2]
move_to([x, y, z + 0.03], gripper_down(socket.yaw))
spiral = [(0.00026 * math.sqrt(step), 2.4 * step) for step in range(60, 240)]
for radius, angle in sorted(spiral, key=lambda tap: abs(tap[0] - 0.003)):
    move_to([x + radius * math.cos(angle), y + radius * math.sin(angle), z + 0.001])
    if move_until_contact([0, 0, -1], distance=0.004, force=2, speed=0.02).status == "reached":
        break

# %% Push it home, and let the hole guide it.
print(move_until_contact([0, 0, -1], distance=0.05, force=10, compliance=[0.002, 0.002, 0]))
open_gripper()
move_by([0, 0, 0.08])
done()
