# capgym run capbench/restack --tier S2 --program examples/programs/capbench/restack.py

up = np.array([0, 0, 1.0])


def carry(name, spot):
    centre, _, _ = get_object_pose(name)
    grasp, turn = sample_grasp_pose(name)
    goto_pose(grasp, turn, z_approach=0.1)
    close_gripper()
    goto_pose(grasp + 0.1 * up, turn)
    target = grasp - centre + spot + 0.002 * up
    goto_pose(target, turn, z_approach=0.08)
    open_gripper()
    goto_pose(target + 0.08 * up, turn)
    home_pose()


red, _, size = get_object_pose("red cube", return_bbox_extent=True)
carry("green cube", red + np.array([0, 0.12, 0]))
carry("red cube", get_object_pose("green cube")[0] + size[2] * up)
