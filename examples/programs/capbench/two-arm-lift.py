# capgym run capbench/two-arm-lift --tier S2 --program examples/programs/capbench/two-arm-lift.py

left, left_turn = sample_grasp_pose_arm0("the pot's left handle")
right, right_turn = sample_grasp_pose_arm1("the pot's right handle")
goto_pose_both(left, left_turn, right, right_turn, z_approach=0.1)
close_gripper_arm0()
close_gripper_arm1()
up = np.array([0, 0, 0.15])
goto_pose_both(left + up, left_turn, right + up, right_turn)
