"""Warrener's fixtures. Pytest loads this in every run, so each imports what it needs itself."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from warrener import testing

_ADDRESSES = (
    "REGISTRY_URL",
    "SOURCE_URL",
    "MONGO_URL",
    "MONGO_EVENTS_DATABASE_URI",
    "MONGO_ACCOUNTS_DATABASE_URI",
    "REDIS_URL",
)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "embedded_servers: give the sandbox an empty embedded MongoDB and Redis"
    )


@pytest.fixture(scope="session")
def warrener_servers() -> Iterator[testing.EmbeddedServers]:
    """The embedded servers, started when a test first asks for them."""
    from warrener.testing import EmbeddedServers

    with EmbeddedServers() as servers:
        yield servers


@pytest.fixture
def sandbox_env() -> dict[str, str]:
    """Override this fixture to give the sandbox settings."""
    return {}


@pytest.fixture
def _sandbox_settings(
    request: pytest.FixtureRequest, sandbox_env: dict[str, str]
) -> dict[str, str]:
    if request.node.get_closest_marker("embedded_servers") is None:
        return sandbox_env
    servers: testing.EmbeddedServers = request.getfixturevalue("warrener_servers")
    return sandbox_env | servers.fresh()


@pytest.fixture
def sandbox(
    _sandbox_settings: dict[str, str], monkeypatch: pytest.MonkeyPatch
) -> Iterator[testing.BlockingSandbox]:
    """A private fleet, for a plain test."""
    from warrener.testing import BlockingSandbox

    with BlockingSandbox(_sandbox_settings) as sandbox:
        _redirect(monkeypatch, sandbox.env)
        yield sandbox


@pytest.fixture
def async_sandbox(
    _sandbox_settings: dict[str, str], monkeypatch: pytest.MonkeyPatch
) -> Iterator[testing.Sandbox]:
    """A private fleet, for an async test."""
    from warrener.testing import Sandbox

    with Sandbox(_sandbox_settings) as sandbox:
        _redirect(monkeypatch, sandbox.env)
        yield sandbox


@pytest.fixture
def recording_client() -> Iterator[testing.BlockingRecordingClient]:
    """Replaces a BlockingClient. Its `sent` lists what was submitted."""
    from warrener.testing import BlockingRecordingClient

    with BlockingRecordingClient() as client:
        yield client


@pytest.fixture
def async_recording_client() -> testing.RecordingClient:
    """Replaces a Client. Its `sent` lists what was submitted."""
    from warrener.testing import RecordingClient

    return RecordingClient()


def _redirect(monkeypatch: pytest.MonkeyPatch, env: Mapping[str, str]) -> None:
    """Point any client that the tested code creates at the sandbox instead of `.env`."""
    for name in _ADDRESSES:
        monkeypatch.setenv(name, env.get(name, ""))
