"""Making a namespace's domain, and removing what the namespace has put in it."""

import msgspec

from warrener.errors import SettingError
from warrener.transports.aws.client import unless
from warrener.transports.aws.swf.namespace import Kind
from warrener.workflows.swf.client import SwfClient


class Contents(msgspec.Struct, frozen=True):
    runs: list[str]
    """The ids of the open runs."""
    types: list[tuple[Kind, str]]


async def set_up(client: SwfClient, retention_days: int = 30) -> bool:
    """Returns whether the domain is new. Types are registered when they are first used."""
    swf = client.namespace
    if not 1 <= retention_days <= 90:
        raise SettingError("SWF keeps finished runs for 1 to 90 days")
    domain = {"name": swf.domain, "workflowExecutionRetentionPeriodInDays": str(retention_days)}
    register = swf.aws.call("register_domain", **domain)
    return await unless(register, "DomainAlreadyExistsFault") is not None


async def contents(client: SwfClient) -> Contents:
    swf, kinds = client.namespace, tuple[Kind, ...](("workflow", "activity"))
    types = [
        (kind, type)
        for kind in kinds
        async for info in swf.each(
            f"list_{kind}_types", "typeInfos", registrationStatus="REGISTERED"
        )
        if (type := swf.ours(info[f"{kind}Type"]["name"]))
    ]
    return Contents([run.id for run in await client.list(open_only=True, limit=None)], types)


async def tear_down(client: SwfClient, listed: Contents) -> None:
    """Remove only what was listed. The domain stays, as other namespaces may share it."""
    swf = client.namespace
    for id in listed.runs:
        await swf.terminate(swf.named(id), "its namespace was torn down")
    for kind, type in listed.types:
        await swf.call(f"deprecate_{kind}_type", **{f"{kind}Type": swf.type(type)})
    swf.forget_types()
