# capgym run capbench/wipe --tier S2 --program examples/programs/capbench/wipe.py

centre, (w, _, _, z), size = get_object_pose("brown spill", return_bbox_extent=True)
yaw = 2 * math.atan2(z, w)
turn = [0, -math.sin(yaw / 2), math.cos(yaw / 2), 0]
along, across = np.array([math.cos(yaw), math.sin(yaw), 0]), np.array([-math.sin(yaw), math.cos(yaw), 0])

# Lanes as wide as the pad, aimed 1 mm into the table.
lanes = np.linspace(-1, 1, 2 * math.ceil(size[1] / 0.1) + 1)[1::2] * size[1] / 2
strokes = [(side * (-1) ** number * size[0] / 2, lane) for number, lane in enumerate(lanes) for side in (-1, 1)]
for step, (x, y) in enumerate(strokes):
    point = centre + x * along + y * across
    goto_pose([point[0], point[1], -0.001], turn, z_approach=0.0 if step else 0.05)
