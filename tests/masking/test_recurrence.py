"""A value that is masked once is masked wherever its event or task is shown."""

import json
import time
from urllib.parse import quote

import pytest

from warrener import BatchWorker, Message, NonCriticalError, RetryPolicy, Worker
from warrener.client.stash import Selection, StashedTask
from warrener.masking import FILTERED, mask
from warrener.protocol.message import REASON, TRACEBACK
from warrener.transports.locks import sanitize

PASSWORD = "it's a  swordfish"


@pytest.mark.parametrize(
    ("named", "secret"),
    [
        ({"password": "hunter2"}, "hunter2"),
        ({"password": "'hunter2'"}, "hunter2"),
        ({"password": ["tiger"]}, "tiger"),
        ({"otp": 493817}, "493817"),
        ({"Authorization": "Bearer k3Jd9sLq0Zx7"}, "k3Jd9sLq0Zx7"),
        ({"cookies": {"theme": "dark", "sid": "hunter2"}}, "hunter2"),
        ("postgres://ann:hunter2@db/shop", "hunter2"),
        ("login failed with password=hunter2", "hunter2"),
        (["--password", "hunter2"], "hunter2"),
    ],
    ids=str,
)
def test_a_named_secret_is_also_hidden_where_it_has_no_name(named, secret):
    masked = mask({"args": ["ann", secret], "title": f"{secret} is wrong", "elsewhere": named})
    assert masked["args"] == ["ann", FILTERED]
    assert masked["title"] == f"{FILTERED} is wrong"


@pytest.mark.parametrize("write", [str, repr, json.dumps, quote, lambda text: repr(text.encode())])
def test_a_secret_is_found_however_it_is_escaped(write):
    password = "sword'\\\"fïsh &c"
    assert "sword" not in mask({"password": password, "message": write(password)})["message"]


def test_ordinary_values_beside_a_secret_stay():
    secrets = {"password": "test", "pin": 12, "session": {"user": "annabel"}, "token": "None"}
    secrets["required"] = ["password", "tests"]
    text = "annabel ran 12 of the latest tests: None"
    assert mask({**secrets, "text": text})["text"] == text


def test_many_secrets_take_linear_time():
    def seconds(count):
        rows = [{"password": f"pw{n}x", "note": f"pw{n}x " + "a" * 500} for n in range(count)]
        started = time.process_time()
        mask(rows)
        return time.process_time() - started

    assert seconds(8000) < 30 * seconds(1000)


class Login(Worker):
    type = "login"
    retry = RetryPolicy(attempts=2)

    async def handle(self, task):
        self.logger.info(f"trying {task['password']}", given=[task["password"]])
        raise ValueError(f"{task['password']!r} is wrong for {task['user']}")


class Logins(BatchWorker):
    type = "logins"

    async def handle_batch(self, tasks):
        self.logger.info("trying", given=[task.payload["password"] for task in tasks])
        for task in tasks:
            task.fail(NonCriticalError(f"{task.payload['password']} is wrong for ann"))


@pytest.mark.parametrize("worker", [Login, Logins])
def test_a_tasks_secret_is_in_neither_its_log_nor_its_stash_record(worker, sandbox, capsys):
    sandbox.submit(worker, {"user": "ann", "password": PASSWORD})
    last = sandbox.run(worker)[-1]

    record, log = last.outcome.message.headers, capsys.readouterr().err
    assert "is wrong for ann" in record[REASON]
    assert "trying" in log and "task stashed" in log
    assert "swordfish" not in f"{record} {last.reason} {log}"


@pytest.mark.parametrize("padding", [0, 200_000, 3_000_000])
def test_a_task_that_was_stashed_with_its_secret_in_clear_is_shown_without_it(padding):
    body = json.dumps({"password": PASSWORD, "endpoint": "https://a/x1", "file": " " * padding})
    text = f"{PASSWORD} was refused by https://a/x1"
    message = Message(body.encode(), "1", {REASON: text, TRACEBACK: text})

    shown = StashedTask.preview(message)
    assert shown.reason == shown.traceback == f"{FILTERED} was refused by {FILTERED}"
    assert not Selection(reason="swordfish").includes(message)


def test_a_reply_to_a_platform_holds_no_secret_of_its_task():
    task = Message(json.dumps({"password": PASSWORD}).encode())
    assert sanitize(f"{PASSWORD} is wrong", 100, task) == f"{FILTERED} is wrong"
