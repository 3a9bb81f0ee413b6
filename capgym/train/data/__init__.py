"""This package collects a teacher's episodes, and reads them back as conversations to train on."""
