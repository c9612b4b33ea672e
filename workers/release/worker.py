import asyncio
from typing import Any
from weakref import WeakValueDictionary

import msgspec

from warrener import NonCriticalError, Worker
from warrener.protocol import payloads
from warrener.tracking.bundles import AddBundle, Assembly, Chunks
from warrener.tracking.cleanup import as_text
from warrener.tracking.events import ERRORS_EXCHANGE
from warrener.tracking.storage import EVENTS_DATABASE, RELEASES, SOURCE_MAPS, ensure_indexes_or_warn

from .assembler import store_bundle
from .bundle import InvalidBundleError
from .store import StoredRelease
from .upload import Release, Upload, read_commits, read_maps


class _Kind(msgspec.Struct):
    type: str = "add-release"


_decode_kind: payloads.Decoder[_Kind] = payloads.Decoder(_Kind)
_decode_bundle: payloads.Decoder[AddBundle] = payloads.Decoder(AddBundle)
_decode_upload: payloads.Decoder[Upload] = payloads.Decoder(Upload)


class ReleaseWorker(Worker[Any]):
    """Stores a release's commits and source maps."""

    type = "release"
    exchange = ERRORS_EXCHANGE
    simultaneous_tasks = 4  # each holds its maps in memory

    def decode(self, body: bytes) -> Upload | AddBundle:
        # A tagged union would refuse an upload that leaves out its `type`.
        is_bundle = _decode_kind(body).type == "add-bundle"
        return _decode_bundle(body) if is_bundle else _decode_upload(body)

    async def setup(self) -> None:
        self._locks: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()

    async def handle(self, task: Upload | AddBundle) -> None:
        if isinstance(task, AddBundle):
            await self._add_bundle(task)
        else:
            await self._add_release(task)

    async def _add_bundle(self, task: AddBundle) -> None:
        await ensure_indexes_or_warn(self.db.database(EVENTS_DATABASE)[SOURCE_MAPS], self.logger)
        problem = None
        try:
            await store_bundle(self.db, task)
        except InvalidBundleError as error:
            # The tool that uploaded it shows this. A replay from the stash could not mend it.
            problem = str(error)
            self.logger.warning("a bundle is not valid", project=task.project_id, reason=problem)
        await Assembly(self.db, task).finish(problem)
        await Chunks(self.db, task.payload.owner).spend(task.payload.chunks)

    async def _add_release(self, task: Upload) -> None:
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
        # The collector has told the uploader of the files that it marked.
        marked = {file.name for file in release.files or [] if file.ambiguous}
        if shared := [each.name for each in maps if each.is_ambiguous and each.name not in marked]:
            errors.append(f"different maps have these names, so none is used: {', '.join(shared)}")
        await stored.save(commits, maps)
        return errors
