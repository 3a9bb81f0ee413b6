"""A guide as a shell script that follows it: python -m tests.guides NAME"""

import re
import sys

from tests.support import ROOT

SERVE = """{} >server.log 2>&1 &
trap "kill $!; wait" EXIT
until grep -q Serving server.log; do kill -0 $!; sleep 0.1; done
"""


def script(name):
    """The reader's model is in the variables MODEL and URL."""
    steps = ["set -e\n"]
    page = (ROOT / f"docs/guide-{name}.md").read_text()
    for prose, language, block in re.findall(r"(.*?)```(\w+)\n(.*?)```", page, re.DOTALL):
        if language != "sh":
            file = re.findall(r"`(\w+\.py)`", prose)[-1]
            steps.append(f"cat >{file} <<'END'\n{block}END\n")
        else:
            steps.append(SERVE.format(block.strip()) if "bridge serve" in block else re.sub("export .*\n", "", block))
    return "".join(steps)


if __name__ == "__main__":
    print(script(sys.argv[1]))
