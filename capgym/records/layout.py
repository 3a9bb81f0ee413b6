"""This module says where things lie in a run's folder, in which each episode has `episodes/TASK/SEED/`."""

from pathlib import Path

from capgym.errors import InputError

EPISODES_FOLDER = "episodes"
EPISODE_FILE = "episode.json"
VIDEO_FILE = "video.mp4"
DAMAGED_FOLDER = "damaged"
"""A benchmark run moves a record that it cannot read to here, before it plays that episode again."""
SCRATCH_FOLDER = ".capgym-scratch"
"""A benchmark run writes each record here first, so that only whole ones ever appear among the episodes."""
MAX_NAME_LENGTH = 80


def safe_name(name: str) -> str:
    """Turn a task's id or a camera's name into one part of a path, so that "capbench/lift" is "capbench-lift"."""
    characters = [character if character.isalnum() or character in "-_" else "-" for character in name]
    return "".join(characters[:MAX_NAME_LENGTH])


def episode_folder(run: Path, task: str, seed: int) -> Path:
    """Return the folder of one episode within the folder of its run."""
    return run / EPISODES_FOLDER / safe_name(task) / str(seed)


def find_episodes(folder: Path) -> list[Path]:
    """Return the folders of all the episodes in or under `folder`, which may also be one `episode.json`."""
    if folder.name == EPISODE_FILE and folder.is_file():
        return [folder.parent]
    if not folder.is_dir():
        raise InputError(f"There is no folder {folder}.")
    episodes = []
    for record in folder.rglob(EPISODE_FILE):
        parents = record.relative_to(folder).parts
        if DAMAGED_FOLDER not in parents and SCRATCH_FOLDER not in parents:
            episodes.append(record.parent)
    if not episodes:
        raise InputError(f"{folder} holds no episode records. `capgym run --out {folder}` would leave one there.")
    return sorted(episodes)
