"""What the server makes of a camera's output: its conventions, its latency, its repeats, and whose it is."""

import collections
import io
import itertools
import json
import shutil
import time
from types import SimpleNamespace

import av
import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import capgym
from capgym.errors import BridgeError, DriverError, InputError
from capgym.hardware import Calibration, CameraDriver, RobotFile, Server, Shot, check_bridge
from capgym.hardware.calibration.recognition import device_digest, make_view
from capgym.hardware.calibration.stored import calibration_path, store_calibration
from capgym.hardware.cameras import video_devices
from capgym.hardware.cameras.latency import Movement, latency_bound
from capgym.robots import Guard, Intrinsics, Pose
from capgym.robots.camera import pixel_rays, table_depth
from tests.hardware.support import ANYWHERE, robot_file, shift
from tests.support import ROOT, cli

ARM = f'[driver]\nname = "{ROOT}/examples/own_driver.py:MyArm"\naddress = ""\n[arm]\nmodel = "panda"\n'
LENS, PLACE, TARGET = Intrinsics.from_field_of_view(160, 120, 0.9), (0.7, 0, 0.6), (0.5, 0, 0)
TABLE = table_depth(LENS, Pose.looking_at(PLACE, TARGET), 0.0)
HOLE = np.s_[:10, :10]
rng = np.random.default_rng(0)


def noise():
    return rng.integers(120, 130, (120, 160, 3), np.uint8)


@pytest.fixture
def camera(tmp_path, opened, monkeypatch):
    """Serve an arm with a user's own cameras. Each is a function that gives its next picture."""

    def serve(lens=LENS, **pictures):
        class Own(CameraDriver):
            intrinsics = lens

            def __init__(self, entry):
                self._picture = pictures[entry.name]

            def read(self):
                time.sleep(1 / 30)
                return self._picture()

        monkeypatch.setattr("capgym.hardware.server.calibrated_cameras.load_class", lambda *details: Own)
        keys = f'driver = "own"\nsize = [160, 120]\nposition = {list(PLACE)}\ntarget = {list(TARGET)}\n'
        file = robot_file(tmp_path, ARM + "".join(f"[cameras.{name}]\n{keys}" for name in pictures))
        return opened(Server(file, ANYWHERE))

    return serve


def with_hole(mark):
    depth = TABLE.copy()
    depth[HOLE] = mark
    return depth


@pytest.mark.slow
@pytest.mark.parametrize(
    "depth",
    [
        *(with_hole(mark) for mark in (np.nan, 0, np.inf, -np.inf, -1, 65.535)),
        with_hole(0).astype(np.float64)[..., None],
        np.ma.masked_equal(with_hole(5), 5),
    ],
    ids=["nan", "zero", "inf", "-inf", "-1", "saturated", "with a channel", "masked"],
)
def test_depth_that_can_mean_only_one_thing_is_taken(camera, connect, depth):
    frame = connect(camera(front=lambda: Shot(noise(), depth))).capture("front")
    assert np.array_equal(frame.depth, with_hole(np.nan), equal_nan=True)
    assert abs(frame.points()[:, 2]).max() < 1e-5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shot", "words"),
    [
        (lambda: Shot(noise(), (1000 * TABLE).astype(np.uint16)), "of the type uint16"),
        (lambda: Shot(noise(), 1000 * with_hole(0)), "millimetres"),
        (lambda: Shot(noise(), 100 * TABLE), "millimetres or another small unit"),
        (lambda: Shot(noise(), TABLE / 1000), "too small"),
        (lambda: Shot(noise(), -TABLE), "negative"),
        (lambda: Shot(noise(), TABLE[::2, ::2]), r"depth has the shape \(60, 80\)"),
        (lambda: Shot(noise(), TABLE.T), "depth has the shape"),
        (lambda: Shot(noise().transpose(2, 0, 1)), "colours have the shape"),
        (lambda: Shot(noise().astype(np.uint16) << 8), "colours are of the type uint16"),
    ],
)
def test_any_other_convention_is_refused_by_name(camera, shot, words):
    with pytest.raises(DriverError, match=f'camera "front" cannot be used: .*{words}'):
        camera(front=shot)


def test_a_convention_that_changes_later_is_refused_too(camera, connect):
    scale = SimpleNamespace(factor=1)
    robot = connect(camera(front=lambda: Shot(noise(), scale.factor * TABLE)))
    scale.factor = 1000
    robot.wait(0.3)
    with pytest.raises(BridgeError, match="millimetres"):
        robot.capture("front")


@pytest.mark.parametrize(
    "convert",
    [lambda rgb: rgb / 255, lambda rgb: np.dstack([rgb, np.full((120, 160), 255, np.uint8)]), lambda rgb: rgb[..., 0]],
    ids=["fractions", "alpha", "grey"],
)
def test_plain_colours_of_another_kind_are_taken(camera, connect, convert):
    rgb = connect(camera(front=lambda: Shot(convert(noise())))).picture("front")
    assert rgb.shape == (120, 160, 3) and (rgb.min(), rgb.max()) == (120, 129)


@pytest.mark.parametrize("lens", [Intrinsics(160, 120, 0.8, 1, 0.5, 0.5), Intrinsics(640, 480, 500, 500, 320, 240)])
def test_intrinsics_that_do_not_fit_the_picture_are_refused(camera, lens):
    with pytest.raises(DriverError, match="its intrinsics are"):
        camera(lens, front=lambda: Shot(noise(), TABLE))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("depth", "passed", "words"),
    [
        (TABLE, True, "0.0 mm from limits.table"),
        (table_depth(LENS, Pose.looking_at(PLACE, TARGET), -0.02), False, "-20.0 mm"),
        (TABLE + np.linspace(-0.03, 0.03, 160), False, "tilted or curved"),
        (TABLE * np.linalg.norm(pixel_rays(LENS), axis=-1), False, "alibrate"),
        (np.full_like(TABLE, 3.0), None, "could not be checked: it sees no table"),
        (np.zeros_like(TABLE), False, "no depth anywhere"),
    ],
    ids=["right", "too low", "tilted", "along each ray", "no table", "no depth"],
)
def test_a_cameras_check_passes_fails_or_says_that_it_could_not_be_made(camera, depth, passed, words):
    findings = {each.subject: each for each in check_bridge(camera(front=lambda: Shot(noise(), depth)).address)}
    assert findings["camera front"].passed is passed
    assert words in findings["camera front"].text


@pytest.mark.slow
def test_a_check_that_could_not_be_made_is_no_pass(camera, tmp_path):
    bare = camera(front=lambda: Shot(noise(), TABLE), side=lambda: Shot(noise(), TABLE))
    result = cli("bridge", "check", "--robot", bare.address, "--out", tmp_path)
    assert result.returncode == 3 and "??    front and side: could not be checked" in result.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arm", "task", "seed"), [("so101", "tabletop/pick-named", 0), ("widowxai", "capbench/stack", 4)]
)
def test_exact_cameras_pass_on_small_arms(bridge, renderer_with_gl, arm, task, seed):
    server = bridge(f'[arm]\nmodel = "{arm}"', task=task, seed=seed)
    assert [each for each in check_bridge(server.address) if not each.passed] == []


class LateCamera:
    """It shows the arm's first joint as the place of a bar, as it was some time ago."""

    def __init__(self, late):
        self.arm, self.late, self._past = None, late, collections.deque()

    def __call__(self):
        self._past.append((time.monotonic(), self.arm.angles[0] if self.arm else 0.0))
        while self._past[0][0] < time.monotonic() - self.late and len(self._past) > 1:
            self._past.popleft()
        picture, column = noise(), self.column(self._past[0][1])
        picture[:, column - 3 : column + 4] = 250
        return Shot(picture)

    def column(self, angle):
        return round(80 + 400 * angle)


@pytest.mark.slow
@pytest.mark.parametrize("late", [0.0, 0.8, 2.0])
def test_a_late_stream_is_waited_for_after_long_motions_and_short_ones(camera, connect, late):
    server = camera(front=(stream := LateCamera(late)))
    stream.arm, robot = server.driver.arm, connect(server)
    for steps in ([0.04], [-0.005], [-0.04, 0.004]):
        for step in steps:
            robot.wait(0.3)
            robot.execute(shift(robot, [0, step, 0]), Guard())
        seen = np.flatnonzero(robot.picture("front")[0, :, 0] > 200).mean()
        assert seen == pytest.approx(stream.column(stream.arm.angles[0]), abs=1)
    assert late - 0.1 < robot.camera_latencies["front"] < late + 0.6


@pytest.mark.slow
def test_a_stream_that_falls_behind_is_waited_for(camera, connect):
    server = camera(front=(stream := LateCamera(0.0)))
    stream.arm, robot = server.driver.arm, connect(server)
    for step, stream.late in ((0.03, 0.0), (-0.03, 0.0), (0.02, 1.5)):
        robot.wait(stream.late)
        robot.execute(shift(robot, [0, step, 0]), Guard())
        seen = np.flatnonzero(robot.picture("front")[0, :, 0] > 200).mean()
        assert seen == pytest.approx(stream.column(stream.arm.angles[0]), abs=1)


def test_a_scene_that_is_never_still_gives_no_latency():
    movements = [Movement(100, 101), Movement(103, 104.5)]
    assert latency_bound(np.arange(90, 112, 1 / 30).tolist(), movements) is None


def test_a_camera_with_no_depth_fails_if_it_cannot_see_the_workspace(bridge):
    entry = "[cameras.front]\nsenses_depth = false\nposition = [1.1, 0, 0.3]\ntarget = "
    for target, passed in (("[0.5, 0, 0]", True), ("[0, 0, 1.2]", False)):
        findings = {each.subject: each for each in check_bridge(bridge(entry + target).address)}
        assert findings["camera front"].passed is passed


@pytest.mark.slow
def test_the_check_gives_a_cameras_latency_or_says_that_it_saw_no_motion(camera):
    server = camera(front=(stream := LateCamera(0.8)), side=lambda: Shot(noise()))
    stream.arm = server.driver.arm
    findings = {each.subject: each for each in check_bridge(server.address, move=True)}
    assert findings["camera front's latency"].passed and findings["camera side's latency"].passed is None


@given(st.floats(0, 2.5), st.integers(0, 2**32 - 1))
def test_the_measured_latency_is_never_too_short_though_the_arm_is_seen_only_in_part(late, seed):
    draw, movements, changes, moment = np.random.default_rng(seed), [], [], 100.0
    for _ in range(draw.integers(1, 6)):
        began = moment + draw.uniform(0.1, 5)
        movements.append(Movement(began, moment := began + draw.uniform(0.1, 3)))
        changes += np.arange(*np.sort(draw.uniform(began, moment, 2)) + late, 1 / 30).tolist()
    bound = latency_bound(sorted([*changes, *draw.uniform(100, moment, 2)]), movements)
    assert bound is None or bound >= late - 0.02


@pytest.mark.slow
def test_a_video_of_a_still_scene_is_not_frozen(camera, connect):
    """Between its key frames, H.264 drops the sensor's noise and gives the very same picture."""
    scene, data = np.tile(np.linspace(60, 200, 160)[None, :, None], (120, 1, 3)), io.BytesIO()
    with av.open(data, "w", "h264") as video:
        track = video.add_stream("libx264", 30, {"crf": "35", "g": "90", "threads": "1"}, width=160, height=120)
        for seed in range(540):
            rgb = (scene + np.random.default_rng(seed).normal(0, 1, scene.shape)).astype(np.uint8)
            video.mux(track.encode(av.VideoFrame.from_ndarray(rgb, "rgb24")))
        video.mux(track.encode())
    data.seek(0)
    with av.open(data, "r", "h264") as video:
        frames = [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]
    changes = [index for index in range(1, len(frames)) if not np.array_equal(frames[index], frames[index - 1])]
    longest = np.diff(changes).argmax()
    repeating = frames[changes[longest] : changes[longest + 1] + 1]
    assert len(repeating) > 2.1 * 30
    playing = itertools.cycle(repeating)
    robot = connect(camera(front=lambda: Shot(next(playing))))
    for _ in range(3):
        robot.wait(0.15)
        assert robot.picture("front").mean() == pytest.approx(scene.mean(), abs=3)


def room(seed):
    layout = cv2.resize(np.random.default_rng(seed).integers(30, 220, (6, 8, 3), np.uint8), (160, 120))
    return layout + rng.integers(0, 5, layout.shape, np.uint8)


def calibrate_as(file, name, **known):
    identity = next(entry.identity for entry in file.cameras if entry.name == name)
    errors = {"pictures": 9, "pixel_error": 0, "position_error": 0, "angle_error": 0}
    place = {"position": PLACE, "quaternion": (0, 1, 0, 0)}
    store_calibration(file.path, name, Calibration(identity=identity, intrinsics=LENS, **place, **errors, **known))


def test_two_cameras_whose_pictures_have_swapped_lose_their_calibration(camera, tmp_path):
    rooms = {"front": lambda: Shot(room(1)), "side": lambda: Shot(room(2))}
    camera(**rooms)
    for name, shot in rooms.items():
        calibrate_as(RobotFile.read(tmp_path / "robot.toml"), name, view=make_view(shot().rgb))
    assert not camera(**rooms).description.uncalibrated
    assert not camera(front=lambda: Shot(room(3)), side=rooms["side"]).description.uncalibrated
    swapped = camera(front=rooms["side"], side=rooms["front"])
    assert sorted(swapped.description.uncalibrated) == ["front", "side"] and "have swapped" in swapped.log[0]
    with pytest.raises(InputError, match="not calibrated"):
        capgym.connect(swapped.address, "Look.")


class Capture:
    """In place of OpenCV's. Its picture's shade tells which USB port its camera is in."""

    def __init__(self, port):
        self._port = port

    def read(self):
        time.sleep(1 / 30)
        return True, noise() + np.uint8(20 * self._port)

    def isOpened(self):  # noqa: N802
        return True

    def set(self, *setting):
        pass

    def release(self):
        pass


class TestNumberedCameras:
    @pytest.fixture
    def boot(self, tmp_path, monkeypatch):
        """Lay out a sysfs as Linux does. Each camera is a serial and a port, and they are numbered in this order."""
        root, buses = tmp_path / "sys", itertools.count(1)
        monkeypatch.setattr(video_devices, "SYSFS", root / "class")

        def boot(*cameras):
            shutil.rmtree(root, ignore_errors=True)
            bus = next(buses)
            for number, (serial, port) in enumerate(cameras):
                device = root / f"pci0000:00/0000:00:14.0/usb{bus}/{bus}-{port}"
                (interface := device / f"{bus}-{port}:1.0").mkdir(parents=True)
                (node := root / f"class/video{number}").mkdir(parents=True)
                (node / "device").symlink_to(interface)
                for name, text in (("idVendor", "046d"), ("idProduct", "0825"), ("serial", serial)):
                    (device / name).write_text(f"{text}\n")
            monkeypatch.setattr(cv2, "VideoCapture", lambda number: Capture(cameras[number][1]))

        return boot

    @pytest.fixture
    def file(self, tmp_path):
        keys = 'driver = "opencv"\nsize = [160, 120]\nsource ='
        return robot_file(tmp_path, f'{ARM}[cameras.front]\n{keys} 0\n[cameras.side]\n{keys} "/dev/video1"')

    def calibrate_both(self, file):
        with Server(file, ANYWHERE) as server:
            for name, device in server.description.devices.items():
                calibrate_as(file, name, device=device)

    @pytest.mark.parametrize("serials", [("A", "B"), ("0001", "0001")], ids=["own serials", "twins"])
    def test_each_keeps_its_name_and_calibration_when_their_numbers_swap(self, boot, file, opened, connect, serials):
        first, second = (serials[0], 1), (serials[1], 2)
        boot(first, second)
        self.calibrate_both(file)
        boot(second, first)
        robot = connect(opened(Server(RobotFile.read(file.path), ANYWHERE)))
        assert not robot.description.uncalibrated
        assert [robot.picture(name).min() for name in ("front", "side")] == [140, 160]

    def test_another_camera_does_not_get_the_calibration(self, boot, file, opened):
        boot(("A", 1), ("B", 2))
        self.calibrate_both(file)
        boot(("C", 1), ("B", 2))
        server = opened(Server(RobotFile.read(file.path), ANYWHERE))
        assert server.description.uncalibrated == ["front"] and "another device" in server.log[0]

    def test_calibrations_that_do_not_say_whose_they_are_open_but_are_not_trusted(self, boot, file, opened):
        boot(("A", 1), ("B", 2))
        self.calibrate_both(file)
        stored = json.loads((path := calibration_path(file.path)).read_text())
        for camera in stored["cameras"].values():
            del camera["device"], camera["view"], camera["format"]
        path.write_text(json.dumps(stored | {"format": 1}))
        assert opened(Server(RobotFile.read(file.path), ANYWHERE)).description.uncalibrated == ["front", "side"]
        calibrate_as(file, "front", device=device_digest(video_devices.device_ids()[0]))
        assert [each.calibration.format for each in RobotFile.read(file.path).cameras] == [2, 1]
        assert opened(Server(RobotFile.read(file.path), ANYWHERE)).description.uncalibrated == ["side"]
