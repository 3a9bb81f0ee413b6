import dataclasses
import json
import re
import runpy
import shlex
import shutil
from importlib.metadata import entry_points

import msgspec.inspect
import pytest

from capgym.env import Options
from capgym.expert import Expert
from capgym.hardware import TomlTable, protocol
from capgym.runs import Episode, Turn, play
from tests import public_surface
from tests.support import ROOT, cli, value

PAGES = [ROOT / "README.md", *sorted(page for page in (ROOT / "docs").glob("*.md") if page.name != "prompt.md")]
EXAMPLES = [(page, code) for page in PAGES for code in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)]


@pytest.mark.slow
@pytest.mark.parametrize(("page", "code"), EXAMPLES, ids=[page.name for page, _ in EXAMPLES])
def test_python_in_the_docs_runs(page, code):
    exec(compile(code, page, "exec"), {"__name__": "example"})


@pytest.mark.slow
def test_the_readmes_commands_run(tmp_path, server):
    server.replies = ["done()"]
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    commands = re.findall(r"^capgym (.*)", (ROOT / "README.md").read_text(), re.MULTILINE)
    assert len(commands) >= 4
    for command in commands:
        arguments = shlex.split(re.sub(r"http://\S+", server.url, command))
        result = cli(*arguments, *["--no-video"] * (arguments[0] in ("run", "bench")), cwd=tmp_path)
        assert result.returncode == 0, result.stderr
    assert json.loads((tmp_path / "runs/mine/summary.json").read_text())["tasks"]["capbench/stack"]["successes"] == 1


def test_every_command_in_the_docs_and_the_scripts_has_the_flags_that_it_is_given():
    known = dict(public_surface.commands())
    used = [
        command
        for file in [*PAGES, *ROOT.glob("examples/**/*.sh")]
        for command in re.findall(r"capgym ([a-z][^`\n#&]*--[^`\n#&]*)", file.read_text().replace("\\\n", ""))
    ]
    assert len(used) > 30
    for command in used:
        name = max((name for name in known if f"capgym {command}".startswith(name)), key=len)
        assert set(re.findall(r"--[a-z-]+", command)) <= {*known[name], "--help"}, command


def test_the_examples_work(make):
    env = make(ROOT / "examples/tower.py", primitives=[ROOT / "examples/own_primitive.py"])
    assert value(env, "height_below([0.3, 0.3, 0.05])") == pytest.approx(0, abs=0.002)
    assert play(env, Expert(env), 0).success


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https://)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists()
        assert not anchor or f"#-{anchor}\n" in file.read_text().lower().replace(" ", "-")


def test_the_reference_of_primitives_is_up_to_date():
    generator = runpy.run_path(str(ROOT / "docs/write_prompt.py"))
    assert generator["PAGE"].read_text() == generator["page"](), "run `make format`"


def test_every_key_of_the_protocol_and_of_a_robot_file_is_documented():
    def keys(kind):
        parts = [*getattr(kind, "types", ()), *getattr(kind, "item_types", ()), getattr(kind, "item_type", None)]
        fields = getattr(kind, "fields", ())
        inner = (keys(each) for each in [*filter(None, parts), *(field.type for field in fields)])
        return {getattr(kind, "tag", None), *(field.name for field in fields)}.union(*inner) - {None}

    for entry in [*entry_points(group="capgym.drivers"), *entry_points(group="capgym.cameras")]:
        entry.load()
    tables = [each for each in TomlTable.__subclasses__() if each.__module__.startswith("capgym.")]
    for page, kinds in (
        ("protocol.md", [protocol.Command, protocol.Signal, protocol.AnyReply]),
        ("robot-file.md", tables),
    ):
        text = (ROOT / "docs" / page).read_text()
        assert not {key for kind in kinds for key in keys(msgspec.inspect.type_info(kind)) if f"`{key}`" not in text}


def test_every_option_and_every_field_of_a_record_is_documented():
    options, records = (ROOT / "docs/env.md").read_text(), (ROOT / "docs/records.md").read_text()
    for field in dataclasses.fields(Options):
        assert f"| `{field.name}` | `{field.default!r}` |".replace("'", '"') in options
    for name in {*Episode.__struct_fields__, *Turn.__struct_fields__} - {"format"}:
        assert f"`{name}`" in records


def test_the_architecture_names_only_files_and_classes_that_exist():
    text = (ROOT / "docs/architecture.md").read_text()
    folders = ("capgym", "robots", "primitives", "tasks", "hardware")
    source = "".join(file.read_text() for folder in folders for file in (ROOT / folder).rglob("*.py"))
    paths = re.findall(rf"`((?:{'|'.join(folders)})/[\w/.]+)`", text)
    classes = re.findall(r"`([A-Z][a-z]\w+)`", text)
    assert len(paths) > 20 and not [path for path in paths if not (ROOT / path).exists()]
    assert len(classes) > 20 and not [name for name in classes if not re.search(rf"^class {name}\b", source, re.M)]
