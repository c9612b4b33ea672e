"""What `warrener dev` adds for a fleet that tracks errors: a collector, and a project to use."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from warrener.db import Mongo
from warrener.env import Env
from warrener.log import configure_logging
from warrener.tracking.admin.projects import create_project, list_projects, name_of
from warrener.tracking.collector import collecting
from warrener.tracking.tokens import dsn_of


@asynccontextmanager
async def run_collector(env: Env, host: str, port: int) -> AsyncIterator[dict[str, str]]:
    """Run the collector, and yield an SDK's settings for the first project, by label."""
    configure_logging(env)
    async with Mongo(env) as db:
        project, *_ = await list_projects(db) or [await create_project(db, "dev")]
    token = project.document["token"]
    async with collecting(env, host, port) as url:
        yield {
            "Collector": url,
            "Project": name_of(project),
            "Token": token,
            "DSN": str(dsn_of(token, url)),
        }
