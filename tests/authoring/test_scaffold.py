import configparser
import io
import json
import stat
import sys
from zipfile import ZipFile

import pytest
import yaml

from tests.support.environment import ROOT
from tests.support.needs import node_package
from tests.support.process import run
from warrener import WarrenerError
from warrener.env import read_env_file
from warrener.runtime.discovery import Fleet
from warrener.scaffold import DeployFileError, create_fleet, create_worker, deploy, wheel

SERVERS = {"rabbitmq", "mongodb", "redis", "migrate"}


@pytest.fixture
def root(tmp_path):
    create_fleet(tmp_path / "My Shop", tracker=False)
    return tmp_path / "My Shop"


def compose(root, stage="prod"):
    return yaml.safe_load((root / f"docker-compose.{stage}.yml").read_text())


def programs(root):
    config = configparser.RawConfigParser()
    config.read(root / "supervisord.conf")
    return {name[8:]: dict(config[name]) for name in config if name.startswith("program:")}


def contents(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


def test_a_plain_fleet_has_nothing_of_the_tracker(root):
    texts = b"".join(data for path, data in contents(root).items() if path.suffix != ".whl")

    for word in (b"collector", b"grouper", b"event_secret", b"hawk", b"tracker", b"make "):
        assert word not in texts.lower()
    assert set(compose(root)["services"]) == set(compose(root, "dev")["services"]) == SERVERS
    assert compose(root)["name"] == "my-shop"


def test_the_tracker_comes_when_asked_for(tmp_path):
    create_fleet(tmp_path, tracker=True)

    assert set(Fleet(tmp_path).names()) == set(Fleet(ROOT).names())
    assert set(compose(tmp_path)["services"]) == set(compose(ROOT)["services"])
    assert programs(tmp_path) == programs(ROOT)
    assert len(list(tmp_path.glob("migrations/*.py"))) == len(list(ROOT.glob("migrations/*.py")))
    assert len(read_env_file(tmp_path / ".env")["EVENT_SECRET"]) >= 32


def test_its_secrets_are_its_own_and_stay_private(root):
    assert len(read_env_file(root / ".env")["MONGO_PASSWORD"]) >= 32
    assert read_env_file(root / ".env.example")["MONGO_PASSWORD"] == ""
    assert stat.S_IMODE((root / ".env").stat().st_mode) == 0o600
    assert ".env" in (root / ".gitignore").read_text().split()


def test_it_installs_warrener_from_its_own_wheel_alone(root):
    [vendored] = root.glob("vendor/*.whl")
    for file in root.glob("requirements*.txt"):
        named = [line for line in file.read_text().splitlines() if "warrener" in line]
        assert {line.partition("[")[0] for line in named if line[0] != "#"} == {
            f"./vendor/{vendored.name}"
        }
    dockerfile = (root / "Dockerfile").read_text()
    assert "--requirement requirements.txt" in dockerfile and "lib lib" in dockerfile


def test_the_wheel_takes_no_secret_from_a_checkout(tmp_path, monkeypatch):
    (tmp_path / "mail").mkdir()
    for name in ("__init__.py", ".env", ".env.local", ".env.example"):
        (tmp_path / "mail" / name).touch()
    monkeypatch.setattr(wheel, "BUNDLED", tmp_path)

    names = ZipFile(io.BytesIO(wheel.pack()[1])).namelist()

    packed = {name.rpartition("/")[2] for name in names if "/bundled/mail/" in name}
    assert packed == {"__init__.py", ".env.example"}


def test_a_new_worker_is_deployed_as_the_bundled_ones_are(root):
    node_package("pm2")
    for name in ("send-mail", "no"):
        done = run([sys.executable, "-m", "warrener", "new", name], cwd=root)
        assert (done.returncode, done.stderr) == (0, "")

    def renamed(theirs):
        return json.loads(json.dumps(theirs).replace("nodejs", "send_mail"))

    for stage in ("dev", "prod"):
        ours, theirs = compose(root, stage)["services"], compose(ROOT, stage)["services"]
        assert set(ours) == SERVERS | {"send_mail", "no"}
        but = {"environment": None}
        assert ours["send_mail"] | but == renamed(theirs["nodejs"]) | but
    assert programs(root)["send_mail"] == renamed(programs(ROOT)["nodejs"])
    apps = run(["node", "-p", "JSON.stringify(require('./ecosystem.config.js').apps)"], cwd=root)
    assert [app["args"] for app in json.loads(apps.stdout)] == [["run", "send_mail"], ["run", "no"]]


def test_nothing_is_ever_overwritten(root):
    create_worker(root, "send_mail")
    (root / "Dockerfile").unlink()
    before = contents(root)

    with pytest.raises(WarrenerError, match="already there"):
        create_worker(root, "send-mail")
    with pytest.raises(WarrenerError, match=r"already has .*\.env"):
        create_fleet(root, tracker=True)

    assert contents(root) == before


@pytest.mark.parametrize("name", ["../up", "Big", "class", "", "9", "a b", "a\n", "x" * 61])
def test_a_name_that_cannot_be_a_workers_is_refused(tmp_path, name):
    with pytest.raises(WarrenerError, match="cannot name a worker"):
        create_worker(tmp_path, name)


def test_new_says_which_files_it_could_not_extend_and_leaves_them_alone(root):
    edited = {
        "docker-compose.dev.yml": "services:\n  mine:\n    image: mine\n",
        "ecosystem.config.js": "module.exports = require('./mine');\n",
    }
    for name, text in edited.items():
        (root / name).write_text(text)
    (root / "supervisord.conf").unlink()

    done = run([sys.executable, "-m", "warrener", "new", "mail"], cwd=root)

    for name, text in edited.items():
        assert f"Not added to {name}" in done.stderr
        assert (root / name).read_text() == text
    assert 'worker("mail")' in done.stderr
    assert "mail" in compose(root)["services"]
    assert not (root / "supervisord.conf").exists()


def test_a_service_goes_among_the_services_whatever_follows_them(root):
    file = root / "docker-compose.prod.yml"
    text = file.read_text() + "\n# Ours\nnetworks:\n  mail: {}"
    file.write_text(text, newline="\r\n")

    deploy.add_worker_to(file, "mail")

    assert compose(root)["services"]["mail"]["command"] == "run mail"
    assert compose(root)["networks"] == {"mail": {}}
    assert file.read_bytes().count(b"\n") == file.read_bytes().count(b"\r\n")
    with pytest.raises(DeployFileError, match="already has an entry named redis"):
        deploy.add_worker_to(file, "redis")


@pytest.mark.slow
def test_from_a_wheel_it_makes_a_fleet_that_installs_and_passes_its_test(tmp_path):
    def do(*command, cwd=tmp_path):
        done = run(command, cwd=cwd)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    uv, shop = [sys.executable, "-m", "uv"], tmp_path / "shop"
    pinned = ["--constraints", ROOT / "requirements-dev.txt"]
    do(*uv, "build", "--out-dir", tmp_path, cwd=ROOT)
    do(*uv, "venv", "--python", sys.executable, "first")
    do(*uv, "pip", "install", "--python", "first", *pinned, *tmp_path.glob("*.whl"))
    do(tmp_path / "first/bin/warrener", "init", "shop")
    do(*uv, "venv", "--python", sys.executable, cwd=shop)
    do(*uv, "pip", "install", "--python", ".venv", *pinned, "-r", "requirements-dev.txt", cwd=shop)

    do(shop / ".venv/bin/warrener", "new", "mail", cwd=shop)

    assert "2 passed" in do(shop / ".venv/bin/pytest", cwd=shop)
    assert "grouper (bundled)" in do(shop / ".venv/bin/warrener", "run", "--list", cwd=shop)
    assert set(compose(shop)["services"]) == SERVERS | {"mail"}
