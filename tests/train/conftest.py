import pytest

from capgym.train import collect

TEXT_MODEL, VISION_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolVLM-256M-Instruct"


@pytest.fixture(scope="session")
def brief_data(tmp_path_factory):
    settings = {"level": "brief", "images": False, "turns": 4, "workers": 1, "student_prompt": "Control the robot."}
    folder = tmp_path_factory.mktemp("brief") / "data"
    collect("tabletop/pick-named", range(12), folder, faults=0.15, fatal_faults=0.1, **settings)
    return folder
