"""What no emulator provokes: entries that fail alone, odd names and odd attributes."""

import asyncio
import re

import pytest
from botocore.session import get_session
from botocore.validate import validate_parameters
from hypothesis import given, settings
from hypothesis import strategies as st

from warrener.errors import BrokerError, RefusedError
from warrener.protocol.message import DUE, Message
from warrener.transports.aws.client import AwsRefusedError
from warrener.transports.aws.sqs.batcher import Batcher
from warrener.transports.aws.sqs.names import aws_name
from warrener.transports.aws.sqs.wire import decode_message, to_entry


class FakeSendMessageBatch:
    """A fake, whose requests and replies are checked against botocore's model."""

    def __init__(self):
        self.model = get_session().get_service_model("sqs").operation_model("SendMessageBatch")
        self.stored, self.hiccups = [], 1

    async def __call__(self, **request):
        validate_parameters({"QueueUrl": "url", **request}, self.model.input_shape)
        bodies = {entry["Id"]: entry["MessageBody"] for entry in request["Entries"]}
        if "spoils" in bodies.values():
            raise AwsRefusedError("too long for this queue", "BatchRequestTooLong")
        reply = {"Successful": [], "Failed": []}
        for id, body in bodies.items():
            if body in ("wrong", "doomed") or (body == "hiccup" and self.hiccups):
                self.hiccups -= body == "hiccup"
                reply["Failed"].append({"Id": id, "Code": body, "SenderFault": body == "wrong"})
            elif body == "RequestThrottled":
                reply["Failed"].append({"Id": id, "Code": body, "SenderFault": True})
            else:
                self.stored.append(body)
                reply["Successful"].append({"Id": id, "MessageId": id, "MD5OfMessageBody": ""})
        validate_parameters(reply, self.model.output_shape)
        return reply


@pytest.mark.parametrize("spoiler", [[], ["spoils"]])
async def test_each_entry_gets_its_own_result_and_only_passing_faults_are_retried(spoiler):
    batches = Batcher(fake := FakeSendMessageBatch())
    bodies = ["fine", "hiccup", "wrong", "doomed", "RequestThrottled", *spoiler]

    fine, hiccup, wrong, doomed, throttled, *spoiled = await asyncio.gather(
        *(batches.add(*to_entry(Message(body.encode(), "id"), 0)) for body in bodies)
    )

    assert fine is None and hiccup is None and fake.stored == ["fine", "hiccup"]
    assert all(isinstance(error, RefusedError) for error in (wrong, *spoiled))
    assert isinstance(doomed, BrokerError) and isinstance(throttled, BrokerError)


@settings(derandomize=True, deadline=None)
@given(st.sets(st.text("a-/_.ü", min_size=1, max_size=5), min_size=30), st.integers(0, 100))
def test_different_queues_get_different_legal_names(endings, length):
    names = {aws_name("a" * length + ending) for ending in endings}

    assert len(names) == len(endings)
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,80}", name) for name in names)


def test_names_are_as_documented():
    assert aws_name("legacy-mail_2") == "legacy-mail_2"
    assert aws_name("stash/billing/invoices", "prod") == "prod--stash--billing--invoices"
    assert aws_name("mail.v2") == "mail_v2---15c800def9c044ca"


@pytest.mark.parametrize("nonsense", ["?", "[1]", "9" * 400, "-1", "[" * 9999])
def test_attributes_that_make_no_sense_are_passed_over(nonsense):
    attributes = {"warrener-headers": nonsense, DUE: nonsense, "warrener-encoding": "base64"}

    message, remaining_delay = decode_message('{"n": 1}', attributes)

    assert (message.body, message.headers, remaining_delay) == (b'{"n": 1}', {}, 0)
