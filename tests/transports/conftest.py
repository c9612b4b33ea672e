import pytest

from warrener.env import Env
from warrener.transports import open_transport


@pytest.fixture
async def connect():
    """Opens a transport as another process would, and closes it after the test."""
    opened = []

    def connect(url, **settings):
        opened.append(open_transport(Env({"REGISTRY_URL": url, **settings})))
        return opened[-1]

    yield connect
    for transport in opened:
        await transport.close()
