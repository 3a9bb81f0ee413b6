"""Against a local server that answers as GitHub and the Hugging Face Hub are documented to."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import pytest

import capgym
from capgym.errors import FaultError, InputError, TaskError
from capgym.tasks.suites.libero import downloads, suite_files
from capgym.tasks.suites.libero.sources import fetch
from tests.support import cli

SCENE = "libero/libero/assets/scenes/room.xml"


def task_files(names, prefix=""):
    return {
        f"{prefix}{kind}/{suite_files.upstream_name(suite)}/task {number}.{suffix}": f"{suite} {number} {kind}".encode()
        for suite in names
        for number in range(suite_files.SIZES[suite])
        for kind, suffix in (("bddl_files", "bddl"), ("init_files", "pruned_init"))
    }


REPOSITORIES = {
    "LIBERO": task_files(suite_files.BASE, "libero/libero/")
    | {SCENE: bytes(range(256)) * 40, f"libero/libero/{suite_files.ORDER_FILE}": b"", "setup.py": b"unwanted"},
    "robosuite": {
        f"robosuite/models/assets/{name}": name.encode()
        for name in (
            "robots/panda/robot.xml",
            "grippers/panda_gripper.xml",
            "mounts/rethink_mount.xml",
            "robots/sawyer/robot.xml",
        )
    },
    "LIBERO-PRO": {
        SCENE: bytes(range(256)) * 40,
        "libero/libero/assets/../../../out.xml": b"",
        "libero/libero/assets/new.xml": b"new",
    },
    "LIBERO-Pro": task_files(suite_files.PRO),
}


class Authors(BaseHTTPRequestHandler):
    def do_GET(self):
        server, words = self.server, unquote(self.path.partition("?")[0]).split("/")
        at = next(index for index, word in enumerate(words) if word in REPOSITORIES)
        files = REPOSITORIES[words[at]]
        if words[at + 1] == "git":
            tree = [
                {
                    "path": path,
                    "type": "blob",
                    "size": len(data),
                    "sha": hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest(),
                }
                for path, data in files.items()
            ]
            return self.reply(json.dumps({"tree": tree}).encode())
        if words[at + 1] == "tree":
            tree = [
                {"path": path, "type": "file", "size": len(data), "lfs": {"oid": hashlib.sha256(data).hexdigest()}}
                for path, data in files.items()
            ]
            later = {} if "cursor" in self.path else {"Link": f'<{server.url}{self.path}&cursor=1>; rel="next"'}
            return self.reply(json.dumps(tree[:100] if later else tree[100:]).encode(), **later)
        path = "/".join(words[at + 2 + (words[at + 1] == "resolve") :])
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        server.asked.append((path, start))
        data = files[path][start:]
        return self.reply(server.spoil(data) if path == SCENE else data, 206 if start else 200, len(data))

    def reply(self, body, status=200, length=None, **headers):
        self.send_response(status)
        for name, text in (headers | {"Content-Length": length or len(body)}).items():
            self.send_header(name, text)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *details):
        pass


@pytest.fixture(autouse=True)
def authors(monkeypatch, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Authors) as server:
        server.url, server.asked, server.spoil = f"http://127.0.0.1:{server.server_port}", [], lambda data: data
        server.socket.listen(64)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        for name, value in (("GITHUB_API", server.url), ("GITHUB_FILES", server.url), ("FIRST_PAUSE", 0)):
            monkeypatch.setattr(downloads, name, value)
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("CAPGYM_DATA", str(tmp_path / "cache"))
        yield server
        server.shutdown()


def test_without_the_files_the_error_gives_the_command():
    for task, benchmark in (("libero-goal/7", "libero"), ("libero-pro-goal-swap/0", "libero-pro")):
        with pytest.raises(TaskError, match=f"capgym tasks fetch {benchmark}$"):
            capgym.make(task)


def test_what_is_needed_is_downloaded_once_with_progress(authors, tmp_path):
    seen = {}
    folder = fetch("LIBERO-pro", watch=lambda title, done, total: seen.update({title: done / total}))
    assert list(seen.values()) == [1] * 4
    assert (folder / "init_files/libero_10_task/task 9.pruned_init").read_bytes() == b"libero-pro-10-task 9 init_files"
    assert (folder / "assets/scenes/room.xml").samefile(tmp_path / "cache/libero/assets/scenes/room.xml")
    assert (tmp_path / "cache/libero/robosuite/grippers/panda_gripper.xml").exists()
    paths = [path for path, _ in authors.asked]
    assert len(set(paths)) == len(paths) and not any(word in str(paths) for word in ("setup.py", "sawyer", "out.xml"))

    authors.asked.clear()
    (tmp_path / "cache/libero/assets/scenes/room.xml").write_text("damaged")
    fetch("libero")
    assert authors.asked == [(SCENE, 0)]


def test_a_cut_download_goes_on_from_where_it_stopped(authors):
    authors.spoil = lambda data: data[:1000]
    with pytest.raises(FaultError, match=r"room\.xml.*The same command goes on"):
        fetch("libero")
    with pytest.raises(TaskError, match="capgym tasks fetch"):
        suite_files.folder_of("libero")
    authors.spoil = lambda data: data
    assert (fetch("libero") / "assets/scenes/room.xml").read_bytes() == REPOSITORIES["LIBERO"][SCENE]
    assert [start for path, start in authors.asked if path == SCENE] == [0, 1000, 2000, 3000, 4000]


def test_a_wrong_file_is_refused(authors, tmp_path):
    authors.spoil = lambda data: data[::-1]
    with pytest.raises(FaultError, match="checksum"):
        fetch("libero")
    assert not list(tmp_path.rglob("room.xml*"))


def test_clones_are_copied_with_no_download(authors, tmp_path):
    for name in ("LIBERO", "robosuite"):
        for path, data in REPOSITORIES[name].items():
            (file := tmp_path / name / path).parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(data)
    clones = [tmp_path / "LIBERO", tmp_path / "robosuite"]
    assert fetch("libero", clones) == tmp_path / "cache/libero" and not authors.asked
    result = cli("tasks", "fetch", "libero", "--from", clones[0], "--from", clones[1])
    assert result.returncode == 0 and str(tmp_path / "cache/libero") in result.stdout
    with pytest.raises(InputError, match="is no clone"):
        fetch("libero", [tmp_path])
