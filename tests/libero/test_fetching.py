"""The real `huggingface_hub` runs here against a loopback server that answers as GitHub and the Hub do."""

import hashlib
import io
import json
import random
import socket
import tarfile
import threading
import time
from dataclasses import dataclass, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import pytest
from huggingface_hub import constants

import capgym
from capgym.errors import FaultError, InputError, TaskError
from capgym.tasks.suites.libero import file_cache, github_archive, sources, suite_files
from capgym.tasks.suites.libero.fetcher import fetch
from capgym.tasks.suites.libero.sources import LIBERO, LIBERO_PRO_OBJECTS, LIBERO_PRO_TASKS, ROBOSUITE
from tests.support import cli, python

TOKEN = "hf_only_for_this_test"
SCENE = "libero/libero/assets/scenes/room.xml"
SCENE_CONTENT = random.Random(0).randbytes(10_000)
HUB_FILE = "init_files/libero_10_task/task 9.pruned_init"
HUB_GIT_FILE = "bddl_files/libero_10_task/task 9.bddl"
PAGE_SIZE = 20


def task_files(suites, prefix=""):
    return {
        f"{prefix}{kind}/{suite_files.upstream_name(suite)}/task {number}.{suffix}": f"{suite} {number} {kind}".encode()
        for suite in suites
        for number in range(suite_files.SUITE_SIZES[suite])
        for kind, suffix in (("bddl_files", "bddl"), ("init_files", "pruned_init"))
    }


REPOSITORIES = {
    LIBERO: task_files(suite_files.LIBERO_SIZES, "libero/libero/")
    | {SCENE: SCENE_CONTENT, f"libero/libero/{suite_files.TASK_ORDER_FILE}": b"", "setup.py": b"unwanted"},
    ROBOSUITE: {
        f"robosuite/models/assets/{name}": name.encode()
        for name in (
            "robots/panda/robot.xml",
            "grippers/panda_gripper.xml",
            "mounts/rethink_mount.xml",
            "robots/sawyer/robot.xml",
        )
    },
    LIBERO_PRO_OBJECTS: {SCENE: SCENE_CONTENT, "libero/libero/assets/stable_scanned_objects/red_basket/a.xml": b"new"},
    LIBERO_PRO_TASKS: task_files(suite_files.PRO_SUITES) | {"README.md": b"unwanted"},
}


def archive_of(source, *extra_entries, commit=None):
    """Make an archive as `git archive` does, with one top folder and the commit as its comment."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz", pax_headers={"comment": commit or source.commit}) as archive:
        for path, content in REPOSITORIES[source].items():
            entry = tarfile.TarInfo(f"top/{path}")
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
        for entry in extra_entries:
            archive.addfile(entry)
    return buffer.getvalue()


def hub_entry(path, content):
    entry = {"type": "file", "path": path, "size": len(content)}
    if not path.endswith(".pruned_init"):
        return entry | {"oid": hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()}
    lfs = {"oid": hashlib.sha256(content).hexdigest(), "size": len(content), "pointerSize": 130}
    return entry | {"oid": "0" * 40, "lfs": lfs}


@dataclass
class Request:
    kind: str
    name: str
    authorization: str | None


class Hosts(BaseHTTPRequestHandler):
    """Only the pinned commits exist. A test sets the server's `refusals` and `spoiled` by a request's kind and name."""

    def do_GET(self):
        path = unquote(self.path.partition("?")[0])
        hub = LIBERO_PRO_TASKS
        for source in self.server.archives:
            if path == f"/{source.repository}/archive/{source.commit}.tar.gz":
                return self.reply(b"", 302, {"Location": f"{self.server.url}/codeload/{source.repository}"})
            if path == f"/codeload/{source.repository}":
                # GitHub does not state the length of an archive that it is still making.
                return self.serve("archive", source.title, self.server.archives[source], {"Content-Length": None})
        if path == f"/api/datasets/{hub.repository}/tree/{hub.commit}":
            entries = [hub_entry(*file) for file in self.server.hub_files.items()]
            entries.append({"type": "directory", "path": "bddl_files", "oid": "0" * 40})
            if "cursor" in self.path:
                return self.serve("listing", "", json.dumps(entries[PAGE_SIZE:]).encode(), {})
            link = f'<{self.server.url}{self.path}&cursor=1>; rel="next"'
            return self.serve("listing", "", json.dumps(entries[:PAGE_SIZE]).encode(), {"Link": link})
        name = path.removeprefix(f"/datasets/{hub.repository}/resolve/{hub.commit}/")
        if name not in self.server.hub_files:
            return self.reply(b"", 404, {})
        content = self.server.hub_files[name]
        headers = {"X-Repo-Commit": hub.commit, "ETag": f'"{hashlib.sha256(content).hexdigest()}"'}
        return self.serve("metadata" if self.command == "HEAD" else "file", name, content, headers)

    def do_HEAD(self):
        self.do_GET()

    def serve(self, kind, name, content, headers):
        self.server.requests.append(Request(kind, name, self.headers.get("Authorization")))
        refusals = self.server.refusals.get((kind, name))
        if refusals:
            return self.reply(b"", *refusals.pop(0))
        spoil = self.server.spoiled.get((kind, name), bytes)
        return self.reply(spoil(content), 200, headers)

    def reply(self, body, status, headers):
        self.send_response(status)
        for name, text in ({"Content-Length": len(body)} | headers).items():
            if text is not None:
                self.send_header(name, text)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *details):
        pass


@pytest.fixture(autouse=True)
def hosts(monkeypatch, tmp_path):
    look_up = socket.getaddrinfo
    other_hosts = []

    def look_up_only_loopback(host, *arguments, **options):
        if host != "127.0.0.1":
            other_hosts.append(host)
            raise OSError(f"{host} is not the test's server")
        return look_up(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", look_up_only_loopback)
    with ThreadingHTTPServer(("127.0.0.1", 0), Hosts) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.archives = {source: archive_of(source) for source in (LIBERO, ROBOSUITE, LIBERO_PRO_OBJECTS)}
        server.hub_files = dict(REPOSITORIES[LIBERO_PRO_TASKS])
        server.requests, server.refusals, server.spoiled, server.pauses = [], {}, {}, []
        server.asked = lambda kind: [request.name for request in server.requests if request.kind == kind]
        server.socket.listen(64)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setattr(time, "sleep", server.pauses.append)
        monkeypatch.setattr(github_archive, "GITHUB_URL", server.url)
        # The library read its variables when it was imported. A subprocess reads them anew.
        for name, value in {
            "ENDPOINT": server.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_DISABLE_TELEMETRY": True,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": False,
            "HF_HUB_OFFLINE": False,
        }.items():
            monkeypatch.setattr(constants, name, value)
        for name, value in {
            "HF_ENDPOINT": server.url,
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": "0",
            "HF_HUB_OFFLINE": "0",
            "HF_HOME": str(tmp_path / "huggingface"),
            "HF_TOKEN": TOKEN,
            "HF_OIDC_RESOURCE": "",
            "no_proxy": "127.0.0.1",
            "CAPGYM_DATA": str(tmp_path / "cache"),
        }.items():
            monkeypatch.setenv(name, value)
        yield server
        server.shutdown()
    assert not other_hosts


@pytest.fixture
def one_pro_suite(monkeypatch, hosts):
    """With 20 files on the Hub in place of 320, a fetch is quick."""
    monkeypatch.setattr(suite_files, "PRO_SUITES", ["libero-pro-10-task"])
    hosts.hub_files = task_files(suite_files.PRO_SUITES)


def assert_incomplete(benchmark):
    with pytest.raises(TaskError, match=f"capgym tasks fetch {benchmark}$"):
        suite_files.folder_of(benchmark)


def make_clone(source, folder):
    for path, content in REPOSITORIES[source].items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content)
    return folder


def test_without_the_files_the_error_gives_the_command():
    for task, benchmark in (("libero-goal/7", "libero"), ("libero-pro-goal-swap/0", "libero-pro")):
        with pytest.raises(TaskError, match=f"capgym tasks fetch {benchmark}$"):
            capgym.make(task)


@pytest.mark.slow
def test_only_what_is_needed_is_kept_with_one_archive_for_each_repository(hosts, tmp_path):
    progress = {}
    folder = fetch("LIBERO-pro", on_progress=lambda title, done, total: progress.update({title: done / total}))
    assert list(progress.values()) == [1] * 4
    assert hosts.asked("archive") == [LIBERO.title, ROBOSUITE.title, LIBERO_PRO_OBJECTS.title]
    assert sorted(hosts.asked("file")) == sorted(task_files(suite_files.PRO_SUITES))

    cache = tmp_path / "cache"
    expected = {"libero/complete", "libero-pro/complete"}
    for source, place in (
        (LIBERO, "libero"),
        (ROBOSUITE, "libero/robosuite"),
        (LIBERO_PRO_OBJECTS, "libero-pro"),
        (LIBERO_PRO_TASKS, "libero-pro"),
    ):
        expected.add(f"{place}/manifest.json")
        for path, content in REPOSITORIES[source].items():
            if content != b"unwanted" and "sawyer" not in path:
                name = f"{place}/{path.removeprefix(source.root)}"
                expected.add(name)
                assert (cache / name).read_bytes() == content
    assert {file.relative_to(cache).as_posix() for file in cache.rglob("*") if file.is_file()} == expected
    assert (folder / "assets/scenes/room.xml").samefile(cache / "libero/assets/scenes/room.xml")


@pytest.mark.usefixtures("one_pro_suite")
def test_the_users_token_goes_to_the_hub_and_never_to_github(hosts):
    fetch("libero-pro")
    sent = {(request.kind, request.authorization) for request in hosts.requests}
    assert sent == {("archive", None), *((kind, f"Bearer {TOKEN}") for kind in ("listing", "metadata", "file"))}


@pytest.mark.usefixtures("one_pro_suite")
def test_a_second_fetch_downloads_only_what_is_damaged(hosts, tmp_path):
    folder = fetch("libero-pro")
    hosts.requests.clear()
    fetch("libero")
    fetch("libero-pro")
    assert {request.kind for request in hosts.requests} == {"listing"}

    # The two benchmarks share this file, so both are damaged.
    (tmp_path / "cache/libero/assets/scenes/room.xml").write_text("damaged")
    (folder / HUB_FILE).write_text("damaged")
    (folder / HUB_GIT_FILE).unlink()
    fetch("libero")
    fetch("libero-pro")
    assert hosts.asked("archive") == [LIBERO.title] and sorted(hosts.asked("file")) == [HUB_GIT_FILE, HUB_FILE]
    assert (folder / "assets/scenes/room.xml").read_bytes() == SCENE_CONTENT
    assert (folder / HUB_FILE).read_bytes() == hosts.hub_files[HUB_FILE]


def test_the_files_of_another_commit_do_not_count_as_fetched(hosts, monkeypatch):
    fetch("libero")
    moved = replace(ROBOSUITE, commit="1" * 40)
    monkeypatch.setitem(sources.SOURCES, "libero", (LIBERO, moved))
    hosts.archives = {moved: archive_of(ROBOSUITE, commit=moved.commit)}
    hosts.requests.clear()
    fetch("libero")
    assert hosts.asked("archive") == [ROBOSUITE.title]


@pytest.mark.usefixtures("one_pro_suite")
def test_a_rate_limit_is_waited_out_for_as_long_as_the_server_asks(hosts):
    hosts.refusals = {
        ("archive", LIBERO.title): [(429, {"Retry-After": "100"})],
        ("listing", ""): [(429, {"RateLimit": '"api";r=0;t=200'})],
        ("metadata", HUB_FILE): [(429, {"RateLimit": '"resolvers";r=0;t=300'})] * 2,
        ("file", HUB_FILE): [(429, {"RateLimit": '"resolvers";r=0;t=400'})],
    }
    assert (fetch("libero-pro") / HUB_FILE).read_bytes() == hosts.hub_files[HUB_FILE]
    assert [round(pause, -2) for pause in hosts.pauses if pause > 50] == [100, 200, 300, 400]


@pytest.mark.usefixtures("one_pro_suite")
@pytest.mark.parametrize(
    ("kind", "name", "status", "message"),
    [
        ("archive", LIBERO_PRO_OBJECTS.title, 404, r"LIBERO-PRO/archive/.*answered 404"),
        ("archive", LIBERO_PRO_OBJECTS.title, 429, r"LIBERO-PRO/archive/.*answered 429"),
        ("listing", "", 401, r"LIBERO-Pro: the server answered 401.*HF_TOKEN"),
        ("metadata", HUB_FILE, 429, r"LIBERO-Pro: the server answered 429.*HF_TOKEN"),
        ("file", HUB_FILE, 500, r"LIBERO-Pro: the server answered 500"),
    ],
)
def test_a_lasting_refusal_is_explained_and_the_same_command_goes_on(hosts, kind, name, status, message):
    hosts.refusals[kind, name] = [(status, {})] * 99
    with pytest.raises(FaultError, match=f"{message}.*The same command goes on.*--from"):
        fetch("libero-pro")
    assert_incomplete("libero-pro")
    hosts.refusals.clear()
    fetch("libero-pro")
    assert hosts.asked("archive").count(LIBERO.title) == 1
    assert all(hosts.asked("file").count(path) == 1 for path in hosts.hub_files if path != name)


def with_wrong_crc(archive):
    """The CRC is in gzip's last eight bytes, which come after all that `tarfile` reads."""
    return archive[:-8] + bytes(4) + archive[-4:]


@pytest.mark.parametrize(
    "spoil",
    [lambda data: data[:1000], lambda data: data[:-4], lambda data: b"", lambda data: b"<html>", with_wrong_crc],
    ids=["cut", "cut at the very end", "empty", "no archive", "wrong checksum"],
)
def test_a_damaged_archive_is_noticed_and_nothing_of_it_is_kept(hosts, tmp_path, spoil):
    hosts.spoiled["archive", LIBERO.title] = spoil
    with pytest.raises(FaultError, match="did not arrive intact"):
        fetch("libero")
    assert_incomplete("libero")
    assert not any(file.is_file() for file in (tmp_path / "cache").rglob("*"))


def test_a_connection_that_breaks_is_tried_again_and_then_named(hosts):
    hosts.refusals["archive", LIBERO.title] = [(200, {"Content-Length": 1000})] * 99
    with pytest.raises(FaultError, match="the connection failed"):
        fetch("libero")
    assert hosts.asked("archive") == [LIBERO.title] * 4


def test_an_archive_that_is_cut_once_is_asked_for_again(hosts):
    lengths = iter([1000, None])
    hosts.spoiled["archive", LIBERO.title] = lambda data: data[: next(lengths)]
    assert (fetch("libero") / "assets/scenes/room.xml").read_bytes() == SCENE_CONTENT


@pytest.mark.usefixtures("one_pro_suite")
@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        (HUB_FILE, lambda data: data[::-1], "checksum"),
        (HUB_GIT_FILE, lambda data: data[::-1], "checksum"),
        (HUB_FILE, lambda data: data[:5], "should be of size"),
        (HUB_FILE, lambda data: bytes(2 << 20), "larger than 1 MiB"),
    ],
)
def test_a_wrong_file_from_the_hub_is_refused(hosts, tmp_path, monkeypatch, name, spoil, message):
    monkeypatch.setattr(file_cache, "MAX_FILE_BYTES", 1 << 20)
    hosts.spoiled["file", name] = spoil
    with pytest.raises(FaultError, match=message):
        fetch("libero-pro")
    assert_incomplete("libero-pro")
    assert not (tmp_path / "cache/libero-pro" / name).exists()


@pytest.mark.usefixtures("one_pro_suite")
def test_a_file_that_the_hub_lists_as_too_large_is_never_asked_for(hosts, monkeypatch):
    monkeypatch.setattr(file_cache, "MAX_FILE_BYTES", 1 << 20)
    hosts.hub_files[HUB_FILE] = bytes(2 << 20)
    with pytest.raises(FaultError, match=r"pruned_init is larger than 1 MiB"):
        fetch("libero-pro")
    assert not hosts.asked("file")


@pytest.mark.parametrize("name", ["top/libero/libero/assets/../../../out.xml", "{folder}/out.xml"])
def test_an_archive_with_an_unsafe_path_is_refused(hosts, tmp_path, name):
    hosts.archives[LIBERO] = archive_of(LIBERO, tarfile.TarInfo(name.format(folder=tmp_path)))
    with pytest.raises(FaultError, match="unsafe path"):
        fetch("libero")
    assert not list(tmp_path.rglob("*.xml"))


@pytest.mark.parametrize("kind", [tarfile.SYMTYPE, tarfile.LNKTYPE])
def test_a_link_in_an_archive_is_not_unpacked(hosts, kind):
    link = tarfile.TarInfo("top/libero/libero/assets/link.xml")
    link.type, link.linkname = kind, f"top/{SCENE}"
    hosts.archives[LIBERO] = archive_of(LIBERO, link)
    assert not list(fetch("libero").rglob("link.xml"))


def test_an_archive_of_another_commit_is_refused(hosts):
    hosts.archives[LIBERO] = archive_of(LIBERO, commit="1" * 40)
    with pytest.raises(FaultError, match="another commit"):
        fetch("libero")


@pytest.mark.parametrize(
    ("module", "limit", "message"),
    [
        (github_archive, "MAX_ARCHIVE_BYTES", ": it is larger than"),
        (github_archive, "MAX_UNPACKED_BYTES", "unpacks to more than"),
        (github_archive, "MAX_ARCHIVE_ENTRIES", "more than 100 entries"),
        (file_cache, "MAX_FILE_BYTES", r"room\.xml is larger than"),
    ],
)
def test_an_archives_sizes_are_bounded(monkeypatch, module, limit, message):
    monkeypatch.setattr(module, limit, 100)
    with pytest.raises(FaultError, match=message):
        fetch("libero")
    assert_incomplete("libero")


def test_clones_are_copied_with_no_download(hosts, tmp_path):
    clones = [make_clone(LIBERO, tmp_path / "LIBERO"), make_clone(ROBOSUITE, tmp_path / "robosuite")]
    assert fetch("libero", clones) == tmp_path / "cache/libero" and not hosts.requests
    assert (tmp_path / "cache/libero/assets/scenes/room.xml").read_bytes() == SCENE_CONTENT
    with pytest.raises(InputError, match="is no clone"):
        fetch("libero", [tmp_path])


def test_a_clone_that_lacks_a_task_is_not_marked_complete(tmp_path):
    clone = make_clone(LIBERO, tmp_path / "LIBERO")
    (clone / "libero/libero/init_files/libero_90/task 3.pruned_init").unlink()
    with pytest.raises(InputError, match="libero_90 should have 90 files"):
        fetch("libero", [clone])
    assert_incomplete("libero")


def test_the_command_downloads_what_no_clone_holds_from_the_users_endpoint(hosts, tmp_path):
    arguments = []
    for source in (LIBERO_PRO_OBJECTS, LIBERO, ROBOSUITE):
        arguments += ["--from", make_clone(source, tmp_path / source.repository)]
    make_clone(LIBERO_PRO_TASKS, tmp_path / "cache/libero-pro")
    (tmp_path / "cache/libero-pro" / HUB_FILE).unlink()
    result = cli("tasks", "fetch", "libero-pro", *arguments)
    assert result.returncode == 0 and str(tmp_path / "cache/libero-pro") in result.stdout, result.stderr
    assert hosts.asked("file") == [HUB_FILE] and TOKEN not in result.stdout + result.stderr
    assert {request.authorization for request in hosts.requests} == {f"Bearer {TOKEN}"}


def test_the_hubs_library_is_loaded_only_for_a_download():
    code = "import sys, capgym.tasks.suites.libero.fetcher; print('huggingface_hub' in sys.modules)"
    assert python("-c", code).stdout == "False\n"
