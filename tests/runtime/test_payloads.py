import dataclasses
import json
import time
from typing import Generic, TypedDict, TypeVar

import msgspec
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.waiting import eventually
from warrener import InvalidTaskError, OperationsWorker, Worker, operation
from warrener.protocol import payloads
from warrener.protocol.message import Message

T = TypeVar("T")
decode = payloads.Decoder()


class AsStruct(msgspec.Struct):
    n: int


@dataclasses.dataclass
class AsDataclass:
    n: int


class AsTypedDict(TypedDict):
    n: int


class AsModel(pydantic.BaseModel):
    n: int


@pytest.mark.parametrize("kind", [AsStruct, AsDataclass, AsTypedDict, AsModel])
async def test_a_payload_is_checked_by_its_sender_and_by_its_worker(bench, kind):
    class Declared(Worker[kind]):
        type = "t"

        async def validate(self, task):
            if task == kind(n=13):
                raise ValueError("unlucky")

    class Typed(Declared):
        async def handle(self, task):
            return task == kind(n=1)

    await bench.start(Typed)

    assert await bench.client.call(Declared, kind(n=1)) is True
    for bad, reason in (({"n": "hunter2"}, "n"), ({"n": 13}, "unlucky")):
        with pytest.raises(InvalidTaskError, match=reason):
            await bench.client.submit(Declared, bad)
        await bench.client.submit("t", bad)
    await eventually(lambda: bench.client.transport.store.count("stash/t") == 2)
    first, second = await bench.reasons()
    assert "does not fit" in first and "hunter2" not in first
    assert second == "the task is not valid: unlucky"


def test_the_payload_type_is_found_through_generic_bases():
    class Mixin(Generic[T]): ...

    class Lists(Mixin[str], Worker[list[T]], Generic[T]): ...

    class Leaf(Lists[AsStruct]): ...

    class Child(Leaf): ...

    assert Child().decode(b'[{"n": 1}]') == [AsStruct(1)]
    assert Worker().decode(b"[null]") == [None]


@pytest.mark.parametrize(
    ("body", "value"),
    [
        (rb'"\ud83d"', "\ufffd"),
        (rb'"\uDE00\ud83d\ude00\ud83dx"', "\ufffd😀\ufffdx"),
        (rb'["\\ud83d", "\ud83d"]', ["\\ud83d", "\ufffd"]),
        (b'\xef\xbb\xbf{"a": 1}\r\n', {"a": 1}),
    ],
)
def test_what_other_languages_send_is_read(body, value):
    assert decode(body) == value


@settings(derandomize=True, deadline=None)
@given(st.integers(250, 262), st.text('[]{}"\\ a', max_size=12))
def test_only_real_nesting_counts_toward_the_limit(depth, text):
    value = text * 300
    for level in range(depth):
        value = [text, value] if level % 2 else {text: value}
    body = json.dumps(value).encode()

    if depth <= payloads.MAX_DEPTH:
        assert decode(body) == value
    else:
        with pytest.raises(InvalidTaskError, match="nested more than 256"):
            decode(body)


def test_a_body_past_a_limit_is_refused_quickly():
    huge, deep = b" " * (payloads.MAX_SIZE + 1), b"[" * payloads.MAX_SIZE
    began = time.process_time()
    for body, reason in ((huge, "the limit is 67,108,864"), (deep, "nested")):
        with pytest.raises(InvalidTaskError, match=reason):
            decode(body)
    assert time.process_time() - began < 5


async def not_negative(task):
    if task.n < 0:
        raise ValueError("negative")


class Maths(OperationsWorker):
    type = "t"

    @operation(validate=not_negative)
    async def double(self, task: AsStruct):
        return [task.n * 2, self.message.id]

    @operation("sumUp", queue="t/slow")
    def add(self, task: list[int]):
        return sum(task)


async def test_operations_have_their_own_types_checks_and_queues(bench):
    id = await bench.client.submit(Maths.add, [1, 2])
    [sent] = await bench.waiting("t/slow")
    assert json.loads(sent.body) == {"taskId": id, "operationName": "sumUp", "payload": [1, 2]}
    await bench.start(Maths)

    assert await bench.client.call(Maths.add, [1, 2]) == 3
    assert (await bench.client.call(Maths.double, AsStruct(2)))[0] == 4
    for bad in (AsStruct(-1), [1]):
        with pytest.raises(InvalidTaskError):
            await bench.client.submit(Maths.double, bad)


async def test_an_unknown_operation_is_stashed_and_a_foreign_task_has_its_bodys_id(bench):
    worker = await bench.start(Maths)
    body = b'{"taskId": "theirs", "operationName": "triple", "payload": 1}'

    await bench.client.submit("t", msgspec.Raw(body))

    assert await eventually(bench.reasons) == [
        "there is no operation 'triple'; there are: sumUp, double"
    ]
    assert worker.identify(Message(body)).id == "theirs"
