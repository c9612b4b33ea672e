import pytest

from tests.support.fleet import Fleet
from tests.support.needs import unavailable
from tests.support.released import HistoryMissing, ReleasedFleet, released
from tests.upgrade.version import Version


@pytest.fixture(scope="session")
def release():
    try:
        return released()
    except HistoryMissing as missing:
        reason = str(missing)
    unavailable(reason)


@pytest.fixture
def settings(release, amqp_url, mongo_url, redis_url):
    """What both versions are given. It asks for the release first, so a skip starts no server."""
    return {"REGISTRY_URL": amqp_url, "MONGO_URL": mongo_url, "REDIS_URL": redis_url}


@pytest.fixture
def old(release, settings, tmp_path):
    with Version("old", ReleasedFleet(env=settings), tmp_path, release.python) as version:
        yield version


@pytest.fixture
def new(settings, tmp_path):
    with Version("new", Fleet(env=settings), tmp_path) as version:
        yield version
