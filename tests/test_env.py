import os
from unittest import mock

import pytest

from warrener.embedded.settings import generated_secrets, publish_settings
from warrener.env import DEV_SETTINGS, Env
from warrener.errors import SettingError


@pytest.fixture(autouse=True)
def empty_environment():
    with mock.patch.dict(os.environ, clear=True):
        yield


@pytest.fixture
def load(tmp_path):
    def load(content):
        (tmp_path / ".env").write_bytes(content.encode() if isinstance(content, str) else content)
        return Env.load(tmp_path)

    return load


def worker_folder(root, name, settings):
    folder = root / "workers" / name
    folder.mkdir(parents=True)
    (folder / ".env").write_text(settings)
    return folder


def test_each_layer_beats_those_below_it(tmp_path):
    os.environ["A"] = "process"
    (tmp_path / ".data").mkdir()
    (tmp_path / ".env").write_text("A=root\nB=root\nC=root")
    folder = worker_folder(tmp_path, "one", "A=worker\nB=worker\nC=worker\nD=worker")
    with publish_settings(tmp_path, {"A": "dev", "B": "dev"}):
        env = Env.load(tmp_path, folder, dict.fromkeys([*"ABCDE", "LOG_LEVEL"], "default"))
    assert [env[name] for name in "ABCDE"] == ["process", "dev", "root", "worker", "default"]
    assert env["LOG_LEVEL"] == "default"
    assert env["REGISTRY_URL"] == "amqp://localhost"


def test_workers_do_not_see_each_others_layers_and_only_export_touches_the_process(tmp_path):
    first = Env.load(tmp_path, worker_folder(tmp_path, "first", "ONLY=first"))
    assert "ONLY" not in Env.load(tmp_path, worker_folder(tmp_path, "second", ""))
    assert "ONLY" not in os.environ
    first.export()
    assert os.environ["ONLY"] == "first"


def test_the_addresses_of_dev_arrive_intact_from_any_directory(tmp_path):
    (tmp_path / ".data").mkdir()
    url = r"memory:///it's my #1\\fleet/queues.db"
    with publish_settings(tmp_path, {"REGISTRY_URL": url}):
        assert Env.load(tmp_path)["REGISTRY_URL"] == url


def test_the_addresses_of_a_dead_dev_are_ignored(tmp_path):
    (tmp_path / ".data").mkdir()
    (tmp_path / DEV_SETTINGS).write_text("REDIS_URL=redis://127.0.0.1:1")
    assert Env.load(tmp_path)["REDIS_URL"] == "redis://localhost:6379"


def test_dev_makes_up_only_the_missing_secrets_and_keeps_them(tmp_path):
    (tmp_path / ".data").mkdir()
    worker_folder(tmp_path, "grouper", "EVENT_SECRET=mine")
    made_up = generated_secrets(tmp_path)
    assert list(made_up) == ["JWT_SECRET"]
    assert generated_secrets(tmp_path) == made_up


def test_another_file_can_replace_the_root_one_but_must_exist(tmp_path, load):
    (tmp_path / "staging.env").write_text("A=staging")
    os.environ["WARRENER_ENV_FILE"] = "staging.env"
    env = load("A=root\nB=root")
    assert (env["A"], env.get("B")) == ("staging", None)
    os.environ["WARRENER_ENV_FILE"] = "typo.env"
    with pytest.raises(SettingError, match=r"WARRENER_ENV_FILE.*typo\.env"):
        Env.load(tmp_path)


def test_a_virtualenv_called_dot_env_is_not_settings(tmp_path):
    (tmp_path / ".env").mkdir()
    assert Env.load(tmp_path) == Env(os.environ)


@pytest.mark.parametrize(
    ("content", "value"),
    [
        ("B=x\nA=pa$$w${B}rd$B", "pa$$w${B}rd$B"),
        ('B=x\nA="${B}"', "${B}"),
        ("A=p#ss@w=rd", "p#ss@w=rd"),
        ("A=#start", "#start"),
        ("A='p #ss' # why", "p #ss"),
        ('A=it\'s"so"', 'it\'s"so"'),
        (r"A=C:\new\table", r"C:\new\table"),
        ("\ufeffA=пароль\r\nB=2\r\n", "пароль"),
        ('A="one\r\ntwo"\r\n', "one\ntwo"),
        ("  export A = spaced  \n", "spaced"),
        (b"# caf\xe9\nA=1", "1"),
    ],
)
def test_values_arrive_intact(load, content, value):
    assert load(content)["A"] == value


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("B=1\n\n\nA='hunter2\n", "line 4 is not NAME=value"),
        ("B=1\r\nhunter2\r\n", "line 2 is not NAME=value"),
        ('A="hun"ter2"', "line 1 is not NAME=value"),
        ("A: hunter2", "line 1 is not NAME=value"),
        ("A\u200b=hunter2", "line 1 is not NAME=value"),
        ("A=hunter2".encode("utf-16"), "line 1 is not UTF-8"),
        ("A=hunter2".encode("utf-16-le"), "line 1 is not UTF-8"),
        ("# note\nA=hunter2".encode("utf-16-le"), "line 2 is not UTF-8"),
        ("B=1\nA=hunter2é".encode("cp1252"), "line 2 is not UTF-8"),
    ],
)
def test_a_bad_line_is_refused_by_number_and_not_shown(load, tmp_path, content, complaint):
    with pytest.raises(SettingError) as refusal:
        load(content)
    assert f"{tmp_path / '.env'}, {complaint}" in str(refusal.value)
    assert "ter2" not in str(refusal.value)


def test_typed_getters_convert():
    env = Env({"N": " 12 ", "F": "0.5", "ON": "Yes", "OFF": "false", "KIND": "QUORUM"})
    assert (env.integer("N", 1, minimum=12), env.number("F", 1)) == (12, 0.5)
    assert (env.flag("ON", False), env.flag("OFF", True)) == (True, False)
    assert env.choice("KIND", ("classic", "quorum"), "classic") == "quorum"


def test_an_empty_value_counts_as_unset():
    env = Env({"A": "", "LOG_LEVEL": "", "B": ""}, {"B": "default"})
    assert (env.integer("A", 3), env.number("A", 0.5), env.flag("A", True)) == (3, 0.5, True)
    assert (env["LOG_LEVEL"], env["B"]) == ("info", "default")
    with pytest.raises(SettingError, match="A is not set"):
        env.require("A")


@pytest.mark.parametrize(
    ("value", "read", "message"),
    [
        ("1.5", lambda env: env.integer("A", 1), "A must be a whole number, not '1.5'"),
        ("0", lambda env: env.integer("A", 1, minimum=1), "A must be at least 1, not '0'"),
        ("nan", lambda env: env.number("A", 1), "A must be a number"),
        ("maybe", lambda env: env.flag("A", False), "A must be one of true, yes"),
    ],
)
def test_a_bad_value_is_refused_by_name(value, read, message):
    with pytest.raises(SettingError, match=message):
        read(Env({"A": value}))


def test_neither_a_refusal_nor_the_repr_shows_a_secret():
    env = Env({"PIN": "hunter2"})
    with pytest.raises(SettingError) as refusal:
        env.integer("PIN", 0)
    assert "hunter2" not in f"{refusal.value} {env!r}"
