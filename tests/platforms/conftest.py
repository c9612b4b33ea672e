from collections import defaultdict

import pytest

from tests.support.aws import OTHER_ENDPOINT
from warrener.transports.aws.client import Aws, error_for
from warrener.transports.aws.sqs import queue


@pytest.fixture(autouse=True)
def _queues_appear_at_once(monkeypatch):
    if not OTHER_ENDPOINT:
        monkeypatch.setattr(queue, "_TIME_TO_APPEAR", 0)


@pytest.fixture
def quirks(monkeypatch):
    """By operation: the next answers, or `Code: message` errors, to give as only AWS would."""
    coming, call = defaultdict(list), Aws.call

    async def quirky(self, operation, /, **parameters):
        if not coming[operation]:
            return await call(self, operation, **parameters)
        if isinstance(answer := coming[operation].pop(0), str):
            raise error_for(answer.partition(":")[0], answer, server_fault=False)
        return answer

    monkeypatch.setattr(Aws, "call", quirky)
    return coming
