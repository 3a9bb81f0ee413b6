from pathlib import Path

_checkout = Path(__file__).resolve().parent.parent
if (_checkout / "robots" / "rig.py").is_file():
    __path__.append(str(_checkout))
