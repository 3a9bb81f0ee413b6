# capgym run capbench/stack --tier S2 --program examples/programs/capbench/stack.py

red, _, red_size = get_object_pose("red cube", return_bbox_extent=True)
green, _, green_size = get_object_pose("green cube", return_bbox_extent=True)
up = np.array([0, 0, 1.0])

grasp, turn = sample_grasp_pose("red cube")
goto_pose(grasp, turn, z_approach=0.1)
close_gripper()
goto_pose(grasp + 0.1 * up, turn)

target = grasp - red + green + ((green_size[2] + red_size[2]) / 2 + 0.002) * up
goto_pose(target, turn, z_approach=0.06)
open_gripper()
goto_pose(target + 0.1 * up, turn)
