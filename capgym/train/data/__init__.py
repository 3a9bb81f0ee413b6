"""This package collects a teacher's episodes, and reads them back as conversations to train on.

The teacher is the agent whose way of playing a model is to learn.
"""
