import asyncio
from weakref import WeakValueDictionary

from warrener import NonCriticalError, Worker
from warrener.tracking.cleanup import as_text
from warrener.tracking.events import ERRORS_EXCHANGE
from warrener.tracking.storage import EVENTS_DATABASE, RELEASES, ensure_indexes_or_warn

from .store import StoredRelease
from .upload import Release, Upload, read_commits, read_maps


class ReleaseWorker(Worker[Upload]):
    """Stores a release's commits and source maps."""

    type = "release"
    exchange = ERRORS_EXCHANGE
    simultaneous_tasks = 4  # each holds its maps in memory

    async def setup(self) -> None:
        self._locks: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()

    async def handle(self, task: Upload) -> None:
        key = task.project_id.lower(), as_text(task.payload.release)
        # Uploads to one release keep their order, so that the later of two maps stays.
        async with self._locks.setdefault(key, asyncio.Lock()):
            await ensure_indexes_or_warn(self.db.database(EVENTS_DATABASE)[RELEASES], self.logger)
            errors = await self._save(StoredRelease(self.db, *key), task.payload)
        if errors:
            raise NonCriticalError(f"the rest of the upload is stored, but {' and '.join(errors)}")

    async def _save(self, stored: StoredRelease, release: Release) -> list[str]:
        """Store the valid parts of an upload, and describe the invalid ones."""
        errors = []
        try:
            commits = await asyncio.to_thread(read_commits, release.commits)
        except ValueError as error:
            commits = []
            errors.append(f"its commits are not valid ({error})")
        maps, refused = await asyncio.to_thread(read_maps, release.files or [])
        if refused:
            errors.append(f"these files are not JSON objects: {', '.join(refused)}")
        await stored.save(commits, maps)
        return errors
