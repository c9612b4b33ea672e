import json
import sys

import pytest

from tests.support.environment import ROOT
from tests.support.fleet import WARRENER
from tests.support.process import run
from tests.support.waiting import wait_until
from warrener.errors import DefinitionError, SettingError
from warrener.extras import needing
from warrener.runtime.discovery import Fleet

SOUND = """
    import os, warrener
    AT_IMPORT = os.environ.get("COLOUR")
    class Sound(warrener.Worker):
        type = "{name}"
        defaults = {{"SHADE": "default"}}
        async def handle(self, task):
            print("got", task, self.env["COLOUR"], self.env["SHADE"], AT_IMPORT)
"""


@pytest.fixture(autouse=True)
def queues(fleet):
    fleet.env["REGISTRY_URL"] = f"memory://{fleet.directory}/queues.db"


@pytest.mark.parametrize(
    ("source", "env", "message"),
    [
        ("import heavy", {}, "No module named 'heavy' (%s/__init__.py, line 1). Run: pip install"),
        ("def (", {}, "SyntaxError"),
        ("x = 1", {}, "has no subclass of warrener.Worker"),
        ("from warrener import *\nclass W(Worker): pass", {}, "W needs a type"),
        ("from warrener import *\nclass W(Worker): type='t'", {}, "W needs a method handle"),
        (SOUND.format(name="stash/x"), {}, "reserved"),
        (SOUND.format(name="t").replace("print", "yield "), {}, "would never run"),
        (SOUND.format(name="t") + "        async def identify(self, m): ...", {}, "plain `def`"),
        (SOUND.format(name="t") + "        retry_on = {(OSError,): 1}", {}, "one class"),
        (SOUND.format(name="t"), {"SIMULTANEOUS_TASKS": "many"}, "SIMULTANEOUS_TASKS must be"),
        (SOUND.format(name="t"), {"LOG_LEVEL": "loud"}, "LOG_LEVEL must be one of"),
        (SOUND.format(name="t"), {"REGISTRY_URL": "localhost"}, "must start with one of amqp://"),
    ],
    ids=range(12),
)
def test_a_worker_that_cannot_run_gives_one_clear_message(fleet, source, env, message):
    folder = fleet.add_worker("broken", source).parent
    fleet.write("workers/broken/requirements.txt", "heavy")

    done = fleet.command("run", "broken", **env)

    assert done.returncode == 1
    [line] = done.stderr.splitlines()
    assert message.replace("%s", str(folder)) in line


def test_an_unknown_name_is_met_with_the_nearest(fleet):
    done = fleet.command("run", "gruoper")

    assert done.returncode == 1 and "Did you mean 'grouper'?" in done.stderr


def test_a_path_or_a_type_is_met_with_the_folders_name(fleet):
    fleet.add_worker("mail", "")

    with pytest.raises(DefinitionError, match="Did you mean 'mail'"):
        Fleet(fleet.directory).source_of("workers/mail/")


@pytest.mark.parametrize("line", ["run mail", "dev", "new other"])
def test_a_command_in_a_subfolder_names_the_fleets_directory(fleet, line):
    folder = fleet.add_worker("mail", "").parent

    done = run([*WARRENER, *line.split()], cwd=folder)

    assert done.returncode == 1 and f"Run this in {fleet.directory}" in done.stderr


def test_the_advice_for_a_missing_extra_names_its_packages_and_never_warrener():
    with pytest.raises(SettingError) as raised, needing("embedded"):
        import not_installed  # noqa: F401

    packages = str(raised.value).partition("pip install")[2].lower()
    assert all(name in packages for name in ("secantusdb", "fakeredis[lua]", "aiohttp"))
    assert "warrener" not in packages and "symbolic" not in packages


def test_listing_marks_the_bundled_workers(fleet):
    done = run([sys.executable, "-m", "warrener", "run", "--list"], cwd=fleet.directory)

    assert "grouper (bundled)" in done.stdout


def test_listing_imports_no_worker_and_runner_py_is_the_same_command(fleet):
    fleet.add_worker("broken", "import heavy")
    fleet.write("workers/grouper/.env", "BATCH_SIZE=5")
    command = [sys.executable, ROOT / "runner.py", "--list", "--json"]

    listed = json.loads(run(command, cwd=fleet.directory).stdout)

    assert [each["name"] for each in listed if not each["bundled"]] == ["broken", "grouper"]
    assert {"name": "default", "bundled": True} in listed


def test_workers_see_their_own_settings_alone_and_together(fleet):
    for name, colour in (("red-one", "red"), ("blue_one", "blue")):
        fleet.add_worker(name, SOUND.format(name=colour))
        fleet.write(f"workers/{name}/.env", f"COLOUR={colour}")
        fleet.command("send", colour, "1")
    both = fleet.run("--all")
    both.wait_for("got 1 red default red")
    both.wait_for("got 1 blue default blue")
    assert both.stop() == 0
    fleet.write(".env", "SHADE=root")

    alone = fleet.run("hawk-worker-red_one")

    fleet.command("send", "red", "-2")
    alone.wait_for("got -2 red root red")


def test_send_reads_indented_objects_and_sends_none_if_one_is_cut_short(fleet):
    indented = "".join(json.dumps({"n": {"m": n}}, indent=2) + "\n" for n in (1, 2))
    refused = fleet.command("send", "t", "-", input=indented[:-2])
    assert refused.returncode == 1 and "The object at line 6" in refused.stderr

    assert len(fleet.command("send", "t", "-", input=indented).stdout.split()) == 2

    fleet.add_worker("sound", SOUND.format(name="t"))
    fleet.run("sound", COLOUR="-").wait_for("got {'n': {'m': 2}}")


def test_send_says_when_nothing_consumes_the_type(fleet):
    fleet.add_worker("sound", SOUND.format(name="t"))
    worker = fleet.run("sound", COLOUR="-")
    worker.wait_for("consuming")
    assert fleet.command("send", "t", "1").stderr == ""

    worker.kill()

    sent = fleet.command("send", "t", "1")
    assert sent.returncode == 0 and "nothing consumes t now" in sent.stderr


def test_send_reads_json_lines_as_people_save_them_and_sends_none_if_one_is_bad(fleet):
    fleet.add_worker("sound", SOUND.format(name="t"))
    refused = fleet.command("send", "t", "-", input='{"n": 0}\n\n{n: 1}\n')
    assert refused.returncode == 1 and "one JSON value. Line 3" in refused.stderr

    sent = fleet.command("send", "t", "-", input='\ufeff{"n": 1}\r\n\r\n  {"n": "é"}')

    assert len(set(sent.stdout.split())) == 2
    worker = fleet.run("sound", COLOUR="-")
    wait_until(lambda: worker.output.count("got ") == 2)
    assert "got {'n': 1}" in worker.output and "got {'n': 'é'}" in worker.output


def test_importing_warrener_loads_no_driver():
    done = run([sys.executable, "-c", "import sys, warrener; print(*sys.modules)"])

    loaded = set(done.stdout.split())
    assert "warrener" in loaded
    assert not loaded & {"aio_pika", "pymongo", "redis", "rich", "structlog", "opentelemetry"}
