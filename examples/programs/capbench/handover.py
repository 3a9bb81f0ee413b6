# capgym run capbench/handover --tier S2 --program examples/programs/capbench/handover.py


def down(yaw):
    return [0, -math.sin(yaw / 2), math.cos(yaw / 2), 0]


handle, _, size = get_object_pose("the hammer's handle", return_bbox_extent=True)
head, _, _ = get_object_pose("the hammer's gray head")
along = (handle - head) * [1, 1, 0] / np.linalg.norm((handle - head)[:2])
half = 0.38 * max(size)
flip = math.pi if along[0] < 0 else 0

grip = handle - half * along
goto_pose_arm0(grip, down(math.atan2(along[1], along[0]) - flip), z_approach=0.1)
close_gripper_arm0()
goto_pose_arm0([0.6 - half, 0, 0.2], down(-flip))
goto_pose_arm1([0.6 + half, 0, 0.2], down(math.pi), z_approach=0.08)
close_gripper_arm1()
open_gripper_arm0()
goto_pose_arm0([0.6 - half, 0, 0.28], down(-flip))
