"""This package draws scenes with detailed meshes and textures, which are kept apart from the scene's MuJoCo model.

A model that holds its own visual meshes and textures may take 100 MB, and each episode needs a model to itself. With a
`Scenery`, the model has only a stand-in for each such mesh, and all the scenes in a process share the meshes and
textures. The meshes are simplified, and a fixed camera draws only what has moved.
"""
