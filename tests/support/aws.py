"""The two AWS emulators, and the settings that reach one.

Their pins clash, so `make servers` gives each an environment of its own. With
WARRENER_TEST_AWS_ENDPOINT set, the tests use that endpoint instead of either; `aws` there means
AWS itself, with the keys in WARRENER_TEST_AWS_ACCESS_KEY_ID and _SECRET_ACCESS_KEY.
"""

import contextlib
import json
import os
import urllib.request

from tests.support.environment import ROOT, SERVERS
from tests.support.needs import unavailable
from tests.support.ports import LOOPBACK, is_listening
from tests.support.server import Server

PINS = ROOT / "tests/support/emulators"
REGION = os.environ.get("WARRENER_TEST_AWS_REGION", "us-east-1")
ROLE = os.environ.get("WARRENER_TEST_AWS_ROLE", "arn:aws:iam::123456789012:role/warrener-tests")
OTHER_ENDPOINT = os.environ.get("WARRENER_TEST_AWS_ENDPOINT")


def environment_of(emulator):
    return SERVERS.parent / emulator


def aws_settings(endpoint):
    """For an `Env` or a child process."""
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_REGION": REGION,
        "AWS_DEFAULT_REGION": REGION,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_MAX_ATTEMPTS": "1",  # a call that an emulator lacks is a 500
    }


def ignore_own_aws_account():
    """A client that is given no settings reaches a loopback port where nothing can listen."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    os.environ.update(aws_settings(f"http://{LOOPBACK}:0"))


@contextlib.contextmanager
def settings_for(emulator):
    """Start the emulator, unless another endpoint is named, and give the settings to reach it."""
    if not OTHER_ENDPOINT:
        with emulator() as server:
            yield aws_settings(server.url)
        return
    settings = aws_settings(OTHER_ENDPOINT)
    if OTHER_ENDPOINT == "aws":
        settings["AWS_ENDPOINT_URL"] = ""
        os.environ.pop("AWS_ENDPOINT_URL", None)
    for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN"):
        if value := os.environ.get(f"WARRENER_TEST_AWS_{name}"):
            settings[f"AWS_{name}"] = value
    yield settings


class Emulator(Server):
    name: str
    program: str

    def __init__(self):
        self.path = environment_of(self.name) / "bin" / self.program
        if not self.path.exists():
            unavailable(f"{self.name} is not installed: run `make servers`")
        super().__init__(local=True)
        self.url = f"http://{LOOPBACK}:{self.port}"

    def _run(self, *arguments, **env):
        # Neither may find Docker: MiniStack would clean up its containers.
        no_docker = {"DOCKER_HOST": f"unix://{self.directory}/none.sock", "TMPDIR": self.directory}
        return self._spawn([self.path, *arguments], aws_settings(self.url) | no_docker | env)

    def _answers(self):
        return is_listening(self.port)


class Moto(Emulator):
    name, program = "moto", "moto_server"

    def start(self):
        super().start()
        config = {"stepfunctions": {"execute_state_machine": True}, "lambda": {"use_docker": False}}
        request = urllib.request.Request(
            f"{self.url}/moto-api/config",
            json.dumps(config).encode(),
            {"Content-Type": "application/json"},
        )
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).close()

    def _launch(self):
        # State machines call back on MOTO_PORT.
        return self._run("-H", LOOPBACK, "-p", self.port, MOTO_PORT=self.port)


class MiniStack(Emulator):
    name = program = "ministack"

    def _launch(self):
        return self._run(
            BIND_HOST=LOOPBACK,
            MINISTACK_HOST=LOOPBACK,
            GATEWAY_PORT=self.port,
            SFTP_ENABLED=0,
            IOT_MTLS_ENABLED=0,
            LAMBDA_EXECUTOR="local",
        )
