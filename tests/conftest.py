import os
import signal

import pytest
from hypothesis import settings

import capgym
from capgym.robots.sim.renderers import choose_renderer
from tests.support import ModelServer

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")
# A shell's background job ignores Ctrl-C, and so would the processes that tests send it to.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """Where everything is installed, a skip would hide a test that no longer runs."""
    report = yield
    if report.skipped and os.environ.get("CAPGYM_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"skipped, and CAPGYM_NO_SKIPS is set: {report.longrepr}"
    return report


@pytest.fixture(autouse=True, scope="session")
def own_cache(tmp_path_factory):
    os.environ["CAPGYM_DATA"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def make():
    """`capgym.make`, reset, with no pictures unless asked, and closed afterwards."""
    made = []

    def make(task="capbench/stack", seed=0, **options):
        made.append(env := capgym.make(task, **{"images": False} | options))
        env.reset(seed=seed)
        return env

    yield make
    for env in made:
        env.close()


@pytest.fixture
def env(make):
    return make()


@pytest.fixture(params=["opengl", "raycast"])
def renderer(request):
    if request.param == "raycast":
        return "raycast"
    if (chosen := choose_renderer("auto")) == "raycast":
        pytest.skip("needs OpenGL (EGL or OSMesa)")
    return chosen


@pytest.fixture
def server(monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL"):
        monkeypatch.delenv(name, raising=False)
    with ModelServer() as running:
        yield running
