"""Setting a scene up for a test."""


def set_down(env, name, position, quaternion=(1, 0, 0, 0)):
    """Puts a thing in a pose that would take a long program to reach, and leaves the rest to the physics."""
    model, data = env.world.physics.model, env.world.physics.data
    data.joint(model.body(f"thing/{name}").jntadr[0]).qpos = (*position, *quaternion)
