"""Real camera libraries, on a stream served here and on a recording made here."""

import gc
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import cv2
import numpy as np
import pytest

import capgym
from capgym.errors import BridgeError, DriverError, InputError
from capgym.hardware import RobotFile, Server
from capgym.hardware.calibration.stored import Calibration, store_calibration
from capgym.hardware.cameras import stream
from capgym.robots import Guard, Intrinsics, Pose
from tests.hardware.support import ANYWHERE, failures, robot_file, shift
from tests.support import ROOT, play_turn, value

ARM = f'[driver]\nname = "{ROOT}/examples/own_driver.py:MyArm"\naddress = ""\n[arm]\nmodel = "panda"\n'
LENS, POSE = Intrinsics(320, 240, 300, 300, 165, 115), Pose.looking_at((0.9, 0, 0.5), (0.5, 0, 0))
SPOT, BARREL = np.array([0.55, 0.2, 0.0]), (-0.3, 0.1, 0.0, 0.0)


@pytest.fixture
def webcam():
    """Motion JPEG of a red spot on the table, through a distorting lens. Its corner's shade is `webcam.shade()`."""
    rng, pixel = (
        np.random.default_rng(0),
        cv2.projectPoints(POSE.inverse().apply(SPOT), (0, 0, 0), (0, 0, 0), LENS.matrix, BARREL),
    )

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            data = b""
            with suppress(OSError):
                while server.mode != "off":
                    time.sleep(0.03)
                    if server.mode == "live":
                        picture = rng.integers(120, 130, (240, 320, 3), np.uint8)
                        picture[100:140, 140:180] = server.shade()
                        cv2.circle(picture, (pixel[0].ravel() * 16).round().astype(int), 128, (0, 0, 255), -1, shift=4)
                        data = cv2.imencode(".jpg", picture)[1].tobytes()
                    head = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(data)
                    self.wfile.write((head + data + b"\r\n") * (server.mode != "silent"))

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.mode, server.shade = "live", lambda: 125
        server.entry = (
            f'[cameras.front]\ndriver = "opencv"\nsize = [320, 240]\nsource = "http://127.0.0.1:{server.server_port}/"'
        )
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.mode = "off"
        server.shutdown()


def calibrated(file):
    errors = {"pictures": 9, "pixel_error": 0, "position_error": 0, "angle_error": 0}
    place = {"position": POSE.position.tolist(), "quaternion": POSE.quaternion.tolist()}
    known = Calibration(identity=file.cameras[0].identity, intrinsics=LENS, distortion=BARREL, **place, **errors)
    store_calibration(file.path, "front", known)
    return RobotFile.read(file.path)


def test_an_opencv_cameras_points_come_from_the_table(webcam, tmp_path, opened):
    server = opened(Server(calibrated(robot_file(tmp_path, ARM + webcam.entry)), ANYWHERE))
    env = opened(capgym.connect(server.address, "Look."))
    observation, _ = env.reset()
    assert observation in env.observation_space and observation["images"]["front"].shape == (240, 320, 3)
    assert '"front" has no depth' in env.prompt and "320 x 240" in env.prompt
    play_turn(env, "rgb = look().rgb.astype(int)\nv, u = np.argwhere(rgb[..., 0] - rgb[..., 2] > 120).mean(axis=0)")
    assert value(env, "deproject(u, v)") == pytest.approx(SPOT, abs=0.002)
    assert value(env, "segment(u, v).points.mean(axis=0)") == pytest.approx(SPOT, abs=0.004)
    # The spot is drawn as a circle, which is the outline of a small ball.
    assert value(env, "[(o.color, o.position) for o in find_objects()]") == [["red", pytest.approx(SPOT, abs=0.025)]]


def test_a_camera_that_is_not_calibrated_is_not_given_to_a_policy(webcam, tmp_path, opened):
    calibrated(robot_file(tmp_path, ARM + webcam.entry))
    another = robot_file(
        tmp_path,
        ARM + webcam.entry.replace('/"', '/another"') + "\nposition = [1, 0, 1]\ntarget = [0, 0, 0]\nfield_of_view = 1",
    )
    server = opened(Server(another, ANYWHERE))
    with pytest.raises(InputError, match='"front" is not calibrated'):
        capgym.connect(server.address, "Look.")
    assert [each.subject for each in failures(server.address)] == ["camera front"]
    with pytest.raises(InputError, match=r"cameras.front.size: the camera gives \[320, 240\]"):
        Server(robot_file(tmp_path, ARM + webcam.entry.replace("320", "640")), ANYWHERE)


@pytest.mark.slow
def test_a_picture_is_from_after_the_motion_and_a_frozen_one_is_an_error(
    webcam, tmp_path, opened, connect, monkeypatch
):
    monkeypatch.setattr(stream, "MAX_REPEATING_SECONDS", 1.5)
    server = opened(Server(calibrated(robot_file(tmp_path, ARM + webcam.entry)), ANYWHERE))
    robot, arm = connect(server), server.driver.arm
    webcam.shade = lambda: (
        250 if abs(arm.angles - robot.rig.home).max() > 0.01 and abs(arm.goal - arm.angles).max() < 0.003 else 0
    )
    robot.execute(shift(robot, [0, 0.05, 0]), Guard())
    assert robot.picture("front")[120, 160].min() > 200
    for mode, words in (("repeating", "same picture"), ("silent", "frozen")):
        webcam.mode = mode
        time.sleep(1)
        with pytest.raises(BridgeError, match=words):
            robot.capture("front")
    webcam.mode = "live"


def record(rs, path, frames=90):
    """A step in a wall, seen by a depth sensor that is 5 cm beside the colour one and counts in fifths of a mm."""
    device, sensors = rs.software_device(), {}
    for number, (name, kind, form, size) in enumerate(
        [("Depth", rs.stream.depth, rs.format.z16, 2), ("Color", rs.stream.color, rs.format.rgb8, 3)]
    ):
        lens, stream = rs.intrinsics(), rs.video_stream()
        lens.width, lens.height, lens.fx, lens.fy, lens.ppx, lens.ppy = 160, 120, 150, 150, 80, 60
        lens.model, lens.coeffs = rs.distortion.brown_conrady, [0.01 * number, 0, 0, 0, 0]
        stream.type, stream.fmt, stream.bpp, stream.uid, stream.intrinsics = kind, form, size, number, lens
        stream.width, stream.height, stream.fps = 160, 120, 30
        sensors[name] = (sensor := device.add_sensor(name)), sensor.add_video_stream(stream, True), size
    sensors["Depth"][0].add_read_only_option(rs.option.depth_units, 0.0002)
    beside = rs.extrinsics()
    beside.rotation, beside.translation = [1, 0, 0, 0, 1, 0, 0, 0, 1], [0.05, 0, 0]
    sensors["Depth"][1].register_extrinsics_to(sensors["Color"][1], beside)
    device.create_matcher(rs.matchers.default)
    recorder, kept = rs.recorder(str(path), device), []
    for sensor, (_, profile, _) in zip(recorder.query_sensors(), sensors.values(), strict=True):
        sensor.open(profile)
        sensor.start(lambda frame: None)
    depth = np.tile(np.where(np.arange(160) < 80, 2500, 5000).astype(np.uint16), (120, 1))
    depth[:20] = 0
    for number in range(frames):
        colour = np.full((120, 160, 3), (200, number, 10), np.uint8)
        for (sensor, profile, size), pixels in zip(sensors.values(), (depth, colour), strict=True):
            kept.append(frame := rs.software_video_frame())
            frame.pixels, frame.bpp, frame.stride, frame.depth_units = pixels, size, 160 * size, 0.0002
            frame.timestamp, frame.frame_number, frame.domain = (
                number * 1000 / 30,
                number + 1,
                rs.timestamp_domain.hardware_clock,
            )
            frame.profile = profile.as_video_stream_profile()
            sensor.on_video_frame(frame)
        time.sleep(1 / 30)
    for sensor in recorder.query_sensors():
        sensor.stop()
        sensor.close()


@pytest.mark.slow
def test_a_realsense_gives_metres_aligned_to_colour_until_it_freezes(tmp_path, opened, connect):
    record(pytest.importorskip("pyrealsense2"), tmp_path / "step.db3", frames=150)
    gc.collect()
    entry = '[cameras.front]\ndriver = "realsense"\nsize = [160, 120]\nposition = [1, 0, 1]\ntarget = [0, 0, 0]\n'
    robot = connect(opened(Server(robot_file(tmp_path, f'{ARM}{entry}recording = "step.db3"'), ANYWHERE)))
    frame = robot.capture("front")
    assert frame.intrinsics == Intrinsics(160, 120, 150, 150, 80, 60) and frame.rgb[60, 80, ::2].tolist() == [200, 10]
    # At half a metre, 5 cm is 15 pixels.
    assert frame.depth[60, [30, 92, 98, 150]] == pytest.approx([0.5, 0.5, 1, 1])
    assert np.isnan(frame.depth[:18]).all() and np.isnan(frame.depth[60, :13]).all()
    with pytest.raises(BridgeError, match="frozen"):
        for _ in range(600):
            robot.wait(0.1)
            robot.capture("front")
    with pytest.raises(DriverError, match=r"cameras\.front: no camera gives"):
        Server(robot_file(tmp_path, f'{ARM}{entry}serial = "012345"'), ANYWHERE)
    with pytest.raises(InputError, match=r"cameras\.front\.serial: this key is needed"):
        Server(robot_file(tmp_path, ARM + entry), ANYWHERE)


def test_the_check_tells_a_camera_that_has_been_knocked(bridge, renderer_with_gl):
    server = bridge(task="capbench/stack")
    assert not failures(server.address)
    rig = server.driver.rig
    knocked = type(rig.cameras[0])(
        "front", *(np.add(each, (0, 0.025, 0)) for each in (rig.cameras[0].position, rig.cameras[0].target))
    )
    server.driver.rig = type(rig)(rig.arms, (knocked,))
    assert [each.subject for each in failures(server.address)] == ["camera front", "front and wrist"]


def test_point_cloud_fuses_cameras(env):
    play_turn(env, "front, wrist, both = (point_cloud(camera=each) for each in ('front', 'Wrist', ['front', 'wrist']))")
    play_turn(env, "from scipy.spatial import KDTree\ngap = lambda a, b: KDTree(b).query(a)[0].max()")
    assert max(value(env, "[gap(front, both), gap(wrist, both), gap(both, np.vstack([front, wrist]))]")) < 0.0035
    assert value(env, "[gap(wrist, front) > 0.01, len(both) < len(front) + len(wrist) / 2]") == [True, True]
    assert "one camera" in env.step("point_cloud(look().depth > 0, ['front', 'wrist'])")[0]["text"]
