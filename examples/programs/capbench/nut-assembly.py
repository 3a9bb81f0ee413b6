# capgym run capbench/nut-assembly --tier S2 --program examples/programs/capbench/nut-assembly.py


def down(yaw):
    return [0, -math.sin(yaw / 2), math.cos(yaw / 2), 0]


peg, (w, _, _, z), _ = get_object_pose("yellow peg")
nut, _, size = get_object_pose("brown nut", return_bbox_extent=True)
handle, _, _ = get_object_pose("the nut's handle")

# The ring is square, so its centre is half a width from the end opposite the handle.
along = (handle - nut)[:2] / np.linalg.norm((handle - nut)[:2])
reach = np.linalg.norm((handle - nut)[:2]) + (max(size[:2]) - min(size[:2])) / 2
heading = math.atan2(along[1], along[0])
yaw = (heading + math.pi / 2) % math.pi - math.pi / 2
twist = (2 * math.atan2(z, w) - yaw + math.pi / 4) % (math.pi / 2) - math.pi / 4

goto_pose([*handle[:2], 0.012], down(yaw), z_approach=0.1)
close_gripper()
goto_pose([*handle[:2], 0.14], down(yaw))
x, y = peg[:2] + reach * np.array([math.cos(heading + twist), math.sin(heading + twist)])
goto_pose([x, y, 0.075], down(yaw + twist), z_approach=0.065)
open_gripper()
goto_pose([x, y, 0.2], down(yaw + twist))
