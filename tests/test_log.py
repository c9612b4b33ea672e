"""Logging is process-wide, so each test has a process of its own."""

import json
import os
import pty
import subprocess
import sys
import textwrap

import pytest

from tests.support.process import run
from warrener.errors import SettingError
from warrener.log import logs_each_message

PRELUDE = """
import logging, os
from warrener.log import configure_logging, get_logger
log = get_logger(worker="billing")
"""
CONFIGURED = PRELUDE + "configure_logging(os.environ)\n"


def logged(source, prelude=CONFIGURED, **env):
    result = run([sys.executable, "-c", prelude + textwrap.dedent(source)], env=env)
    assert (result.returncode, result.stdout) == (0, ""), result.stderr
    return [json.loads(line, parse_constant=pytest.fail) for line in result.stderr.splitlines()]


def test_our_lines_and_the_standard_librarys_are_json_from_the_level_up():
    ours, theirs = logged(
        """
        log.info("dropped")
        log.warning("late", seconds=3)
        logging.getLogger("other").info("dropped")
        logging.getLogger("other").error("%d failed", 2)
        """,
        LOG_LEVEL="WARN",
    )
    assert ours.pop("timestamp").endswith("Z")
    assert ours == {"event": "late", "level": "warning", "seconds": 3, "worker": "billing"}
    assert (theirs["event"], theirs["level"], theirs["logger"]) == ("2 failed", "error", "other")


def test_drivers_that_would_log_bodies_stay_quiet_at_any_level():
    lines = logged(
        """
        logging.getLogger("aiormq.connection").error("frame")
        logging.getLogger("aio_pika.queue").debug("body")
        logging.getLogger("pymongo.command").debug("document")
        log.debug("ours")
        """,
        LOG_LEVEL="silly",
    )
    assert [line["event"] for line in lines] == ["ours"]


def test_no_secret_reaches_a_line():
    lines = logged(
        """
        import dataclasses, msgspec
        class Login(msgspec.Struct):
            password: str
        @dataclasses.dataclass
        class Session:
            token: str
        secret = "hunter" + "2"
        log.info(f"to amqp://me:{secret}@host", task={"users": [{"password": secret}]})
        log.info("objects", login=Login(secret), current=Session(secret))
        log.info("bytes", body=b'{"password": "%s"}' % secret.encode())
        log.info("a setting's value", text=f"signed with {os.environ['JWT_SECRET']}")
        logging.getLogger("other").warning("to %s", f"redis://:{secret}@host")
        try:
            raise ValueError(f"mongodb://me:{secret}@host")
        except ValueError as error:
            log.exception("failed", error=error)
            logging.getLogger("other").exception("failed")
        """,
        JWT_SECRET="a-long-hunter2",
    )
    assert len(lines) == 7
    assert all("[filtered]" in str(line) and "hunter2" not in str(line) for line in lines)
    assert all("Traceback" in line["exception"] for line in lines[-2:])


def test_a_script_that_configures_nothing_still_logs_no_locals():
    [line] = logged(
        """
        def fail(local):
            raise KeyError("missing")
        try:
            fail("hunter" + "2")
        except KeyError:
            log.exception("failed")
        """,
        prelude=PRELUDE,
    )
    assert "KeyError" in line["exception"]
    assert "hunter2" not in line["exception"]


def test_awkward_values_still_make_valid_json():
    [line] = logged(
        r"""
        loop = []
        loop.append(loop)
        log.info("odd", loop=loop, nan=float("nan"), keys={(1, 2): {3}}, half="\ud800")
        """
    )
    assert (line["nan"], line["keys"], line["half"]) == ("nan", {"(1, 2)": [3]}, "\ud800")


def test_a_terminal_gets_prose_and_no_escape_sequence_from_a_task():
    reader, terminal = pty.openpty()
    source = CONFIGURED + r"log.info('title \x1b[2J')"
    subprocess.run([sys.executable, "-c", source], stderr=terminal, check=True)
    output = os.read(reader, 4096).decode()
    os.close(reader)
    os.close(terminal)
    assert r"title \x1b[2J" in output
    assert "{" not in output


def test_only_verbose_and_silly_log_each_message():
    levels = ["error", "info", "debug", "verbose", "silly"]
    assert [name for name in levels if logs_each_message({"LOG_LEVEL": name})] == levels[-2:]
    with pytest.raises(SettingError, match=r"LOG_LEVEL must be one of .*verbose.*'loud'"):
        logs_each_message({"LOG_LEVEL": "loud"})


def test_importing_warrener_loads_no_heavy_library():
    source = """if True:
        import sys, warrener, warrener.cache, warrener.log
        import warrener.stores.blocking, warrener.stores.outages
        warrener.stores.outages.is_outage(ValueError())
        print({"motor", "pymongo", "bson", "redis", "rich", "structlog"} & set(sys.modules))
    """
    assert run([sys.executable, "-c", source]).stdout == "set()\n"


def printed(source):
    source = "import logging, sys, structlog\n" + PRELUDE + textwrap.dedent(source)
    result = run([sys.executable, "-c", source])
    assert result.returncode == 0, result.stderr
    return (result.stdout + result.stderr).splitlines()


@pytest.mark.parametrize("stream", ["sys.stdout", "sys.stderr"])
def test_a_programs_console_handler_and_level_are_kept_and_nothing_is_printed_twice(stream):
    assert printed(f"""
        logging.basicConfig(stream={stream}, format="mine %(message)s", level=logging.DEBUG)
        configure_logging(os.environ)
        logging.getLogger("shop").debug("paid")
    """) == ["mine paid"]


def test_the_handler_that_a_stray_call_installs_is_replaced():
    [line] = logged(
        """
        logging.info("this installs a handler")
        configure_logging(os.environ)
        configure_logging(os.environ)
        logging.info("paid", extra={"event": "sale", "order": 7})
        """,
        prelude=PRELUDE,
    )
    assert (line["event"], line["extra_event"], line["order"]) == ("paid", "sale", 7)


def test_a_programs_structlog_configuration_is_kept_and_masked():
    assert printed("""
        structlog.configure(processors=[structlog.processors.LogfmtRenderer()])
        configure_logging(os.environ)
        log.info("paid", password="hunter2")
    """) == ["worker=billing password=[filtered] event=paid"]
