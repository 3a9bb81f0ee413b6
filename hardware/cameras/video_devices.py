"""This module finds out which physical USB camera is behind each of Linux's video device numbers.

The numbers, as in /dev/video0, can change with every boot. A camera's USB details, which Linux lists in sysfs, do not.
"""

import re
from collections import Counter
from pathlib import Path

SYSFS = Path("/sys/class/video4linux")


def device_number(source: int | str) -> int | None:
    """Return the number of a source such as 0 or "/dev/video0", or None for a source that is not given by number."""
    match = re.fullmatch(r"(?:/dev/video)?(\d+)", str(source).strip())
    if match is None:
        return None
    return int(match[1])


def device_ids() -> dict[int, str]:
    """Return a lasting id for each USB video device, keyed by its present number.

    An id holds the camera's make, its serial, and which of that camera's streams the device is. Cheap cameras of one
    make all have the same serial or none, so where two ids would be equal they also hold the USB port. Such an id lasts
    only while the camera stays in its port and its twin stays plugged in.
    """
    ids = {}
    ports = {}
    for node in SYSFS.glob("video*"):
        usb_interface = (node / "device").resolve()
        usb_device = usb_interface.parent
        if (usb_device / "idVendor").exists():
            number = int(node.name.removeprefix("video"))
            ids[number] = _read_id(node, usb_interface, usb_device)
            # The numbers of the USB buses are cut out of the path, since they can change too.
            ports[number] = re.sub(r"/usb\d+|(?<=/)\d+-", "", str(usb_device))
    id_counts = Counter(ids.values())
    for number, port in ports.items():
        if id_counts[ids[number]] > 1:
            ids[number] += f" {port}"
    return ids


def _read_id(node: Path, usb_interface: Path, usb_device: Path) -> str:
    """Join the identifying details of a video device, from those of their files that exist in its sysfs folders."""
    files = [
        usb_device / "idVendor",
        usb_device / "idProduct",
        usb_device / "serial",
        usb_interface / "bInterfaceNumber",
        node / "index",
    ]
    return " ".join(file.read_text(errors="replace").strip() for file in files if file.exists())
