import subprocess
import sys

import psutil
import pytest

from tests.support import plain_environment


@pytest.fixture
def start():
    """Starts a Python module. All that it started is ended afterwards."""
    started = []

    def start(*arguments, **variables):
        command = [sys.executable, "-m", *map(str, arguments)]
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        started.append(process := psutil.Popen(command, env=plain_environment(**variables), **output))
        return process

    yield start
    for process in started:
        if process.poll() is None:
            process.kill()
        process.wait()
        process.stdout.close()
