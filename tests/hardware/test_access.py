"""Who may do what with a server that was started with no flags."""

import json
import os
import stat
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest
import zmq

from capgym.errors import BridgeError
from capgym.hardware import RemoteRobot, check_bridge, clear_stop, protocol
from capgym.hardware.addresses import Address
from tests.hardware.support import robot_file, server_process
from tests.support import cli

NOBODY = 65534
BECOME_NOBODY = f"import os; os.setgroups([]); os.setgid({NOBODY}); os.setuid({NOBODY})"


@pytest.fixture
def may_change_user():
    if os.geteuid() and subprocess.run(["env", "sudo", "-n", "true"], capture_output=True).returncode:
        pytest.skip("needs root or sudo, to act as a second user")


def as_second_user(code, *arguments, **settings):
    """The imports come first, since that user may not be able to read this Python's files."""
    imports = "import json, sys, zmq, msgspec, encodings.ascii\nimport capgym.hardware as h\n"
    imports += "from capgym.errors import BridgeError\nh.RemoteRobot, h.stop\n"
    command = [*["sudo", "-n"] * bool(os.geteuid()), sys.executable, "-c", f"{imports}{BECOME_NOBODY}\n{code}"]
    return subprocess.Popen([*command, *map(str, arguments)], stdout=subprocess.PIPE, text=True, **settings)


def raw(address, **request):
    """As a client written from docs/protocol.md would."""
    with zmq.Context() as context, context.socket(zmq.DEALER) as socket:
        socket.linger, socket.rcvtimeo = 0, 30_000
        socket.connect(str(address))
        socket.send(msgspec.msgpack.encode({"version": 1, "id": 1} | request))
        return msgspec.msgpack.decode(socket.recv())


STRANGER = """
address, token_file, found = *sys.argv[1:], {}
socket = zmq.Context().socket(zmq.DEALER)
socket.connect(address)
socket.send(msgspec.msgpack.encode({"type": "acquire", "version": 1}))
found["acquire"] = msgspec.msgpack.decode(socket.recv()).get("code", "done")
attempts = {
    "control": lambda: h.RemoteRobot(address),
    "look": lambda: h.RemoteRobot(address, control=False).capture("front"),
    "read the token": lambda: open(token_file).read(),
    "stop": lambda: h.stop(address),
    "clear": lambda: h.clear_stop(address),
}
for name, attempt in attempts.items():
    try:
        attempt()
        found[name] = "done"
    except (BridgeError, OSError) as error:
        found[name] = str(error)
print(json.dumps(found))
"""


@pytest.mark.slow
def test_a_second_user_can_stop_the_arm_and_do_nothing_else(may_change_user, tmp_path):
    with server_process("--driver", "sim", "--task", "capbench/lift") as server:
        token_file = raw(server.address, type="describe").get("token_file", "none")
        found = json.loads(as_second_user(STRANGER, server.address, token_file).communicate(timeout=120)[0])
        assert found.pop("acquire") == "forbidden"
        assert found.pop("stop") == "done" and "Permission denied" in found.pop("read the token")
        assert all("started by another user" in text for text in found.values()), found
        assert clear_stop(server.address) == "The arm has been stopped."
        with RemoteRobot(server.address) as robot:
            assert robot.picture("front").any()


def test_without_the_token_only_stops_and_queries_are_taken(bridge):
    server = bridge()
    commands, signals = server.address, Address.of(server.address).stop_address
    latch = raw(commands, type="stop")["latch"]
    assert raw(signals, type="stop")["latch"] != latch
    latch = raw(signals, type="query")["latch"]
    for token in ({}, {"token": "0" * 64}, {"token": "é"}):
        requests = [(commands, {"type": kind}) for kind in ("describe", "sense", "acquire")]
        requests += [
            (commands, {"type": "capture", "camera": "front"}),
            (signals, {"type": "clear", "latch": latch["id"]}),
        ]
        assert {raw(port, **request, **token).get("code") for port, request in requests} == {"forbidden"}
    assert raw(signals, type="query")["latch"] == latch


def test_a_client_in_another_language_reads_the_token_from_the_file_that_it_is_told(bridge):
    server = bridge()
    file = Path(raw(server.address, type="describe")["token_file"])
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert raw(server.address, type="acquire", token=file.read_text())["type"] == "lease"
    file.unlink()
    RemoteRobot(server.address, control=False).close()
    file = Path(raw(server.address, type="describe")["token_file"])
    server.close()
    assert not file.exists()


@pytest.mark.slow
def test_its_own_user_needs_nothing_from_the_environment(bridge, tmp_path):
    address, bare = bridge().address, {"HOME": str(tmp_path), "TMPDIR": str(tmp_path)}
    assert cli("bridge", "stop", "--robot", address, **bare).returncode == 0
    assert "Cleared" in cli("bridge", "stop", "--clear", "--robot", address, **bare).stdout
    assert {each.subject: each.passed for each in check_bridge(address)}["other users"]


IMPOSTOR = """
socket = zmq.Context().socket(zmq.ROUTER)
print(socket.bind_to_random_port("tcp://127.0.0.1"), flush=True)
heard = []
while socket.poll(1000 if heard else 60_000):
    peer, message = socket.recv_multipart()
    heard.append(request := msgspec.msgpack.decode(message))
    reply = {"type": "refused", "version": 1, "id": request["id"], "code": "forbidden", "message": ""}
    socket.send_multipart([peer, msgspec.msgpack.encode(reply | {"token_file": sys.argv[1]})])
print(json.dumps(heard))
"""


@pytest.mark.slow
@pytest.mark.parametrize("wanted", ["our server's token", "another file"])
def test_another_users_server_cannot_get_a_client_to_send_it_a_secret(may_change_user, bridge, tmp_path, wanted):
    file = raw(bridge().address, type="describe")["token_file"] if "token" in wanted else robot_file(tmp_path).path
    with as_second_user(IMPOSTOR, file) as impostor:
        with pytest.raises(BridgeError, match="another user"):
            RemoteRobot(f"tcp://127.0.0.1:{impostor.stdout.readline().strip()}")
        assert json.loads(impostor.stdout.read()) == [{"type": "describe", "version": 1, "id": 1}]


def test_a_request_without_a_token_has_only_the_keys_that_the_first_release_knew():
    assert msgspec.msgpack.decode(protocol.encode(protocol.Sense())) == {"type": "sense", "version": 1, "id": 0}
