# capgym run capbench/lift --tier S2 --program examples/programs/capbench/lift.py

grasp, turn = sample_grasp_pose("red cube")
goto_pose(grasp, turn, z_approach=0.1)
close_gripper()
goto_pose(grasp + np.array([0, 0, 0.1]), turn)
