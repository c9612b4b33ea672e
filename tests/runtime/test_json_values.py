"""A value arrives as it was sent, or is refused."""

import dataclasses
import enum
import json
import struct
from typing import Any

import msgspec
import numpy
import pydantic
import pytest
from django.utils.safestring import mark_safe

from warrener import InvalidTaskError, TaskFailedError, Worker
from warrener.protocol import payloads
from warrener.workflows.blobs import decode_value, pack

INF, NAN = float("inf"), float("nan")
# Some of its bytes are those that start an infinity in MessagePack.
[LOOKS_INFINITE] = struct.unpack(">d", b"\x40\xcb\x7f\xf0\0\0\0\0")


class Count(int): ...


class Limit(enum.Enum):
    NONE = INF


class Point(msgspec.Struct):
    x: Any


@dataclasses.dataclass
class Reading:
    x: float


class Model(pydantic.BaseModel):
    x: Any


class Bare(pydantic.BaseModel, ser_json_inf_nan="constants"):
    x: float


class Quoted(pydantic.BaseModel, ser_json_inf_nan="strings"):
    x: float
    y: None = None


@pytest.mark.parametrize(
    "value",
    [
        {None: 1, True: 2, False: 3, 4: 4, 1.5: 5},
        [{"deep": ({None: None},)}],
        {Count(1): Count(2), mark_safe("<b>"): mark_safe("<i>")},
        [numpy.float64(0.1), numpy.str_("a"), None],
        [2**200, -(2**64), None, 1e308, -0.0],
        ["null", "NaN", "Infinity", None],
        [None, LOOKS_INFINITE],
    ],
)
def test_what_json_dumps_takes_arrives_as_it_would(value):
    expected = json.loads(json.dumps(value))
    assert decode_value(payloads.encode(value)) == expected
    assert decode_value(bytes(pack(value, {}).json)) == expected


def test_such_keys_are_taken_beside_structs_and_models():
    assert payloads.encode([Point({None: 1}), Model(x=2)]) == b'[{"x":{"null":1}},{"x":2}]'


@pytest.mark.parametrize(
    "value",
    [
        *(INF, -INF, NAN, numpy.float64("nan"), Limit.NONE, {NAN}, [2**70, INF], {None: NAN}),
        *(Point([NAN]), Reading(INF), Model(x=[INF]), Bare(x=NAN), [Point(Model(x=NAN))]),
    ],
    ids=repr,
)
def test_a_number_that_json_lacks_is_refused_in_any_container(value):
    for encode in (payloads.encode, lambda value: pack(value, {})):
        with pytest.raises(InvalidTaskError, match=r"is -?(inf|nan), which JSON lacks"):
            encode(value)


def test_a_model_that_writes_an_infinity_as_text_gets_it_back():
    assert payloads.Decoder(Quoted)(payloads.encode(Quoted(x=INF))).x == INF


async def test_a_number_that_json_lacks_is_refused_wherever_it_is_sent(bench):
    class Sender(Worker):
        type = "t"

        async def handle(self, task):
            if task == "child":
                self.add_task("next", {"price": NAN})
            return {"total": INF}

    await bench.start(Sender)

    with pytest.raises(InvalidTaskError, match=r"`\$.prices\[1\]` is inf"):
        await bench.client.submit("next", {"prices": [1, INF]})
    with pytest.raises(TaskFailedError, match=r"`\$.price` is nan"):
        await bench.client.call(Sender, "child")
    with pytest.raises(TaskFailedError, match=r"total` is inf"):
        await bench.client.call(Sender, "result")
    assert await bench.waiting("next") == []
