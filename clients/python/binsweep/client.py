"""`get_or_load` for any cache client, blocking or for asyncio."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Protocol, TypedDict, Unpack

from binsweep.connection import AsyncConnection, Connection
from binsweep.fills import Fills, Key, Source
from binsweep.settings import Settings
from binsweep.steps import Steps, run, run_async
from binsweep.store import Store


class Cache(Protocol):
    """Each method must wait for the cache's reply. `get` returns `None` for a miss."""

    def get(self, key: Any, /) -> Any: ...
    def set(self, key: Any, value: Any, ttl: int | None, /) -> Any: ...
    def delete(self, key: Any, /) -> Any: ...


class Options(TypedDict, total=False):
    jitter: float
    not_found: tuple[object, int]
    bloom: tuple[str, Key]
    depends_on: Sequence[Key]


class Client:
    """Threads may share one."""

    def __init__(self, settings: Settings) -> None:
        self._fills = Fills(settings, Store(settings, Connection), time.sleep)

    def get_or_load(
        self,
        cache: Cache,
        key: Key,
        load: Callable[[Source], object],
        ttl: int | None,
        **options: Unpack[Options],
    ) -> Any:
        """The cached value, or else what `load` returns, which is `None` for no row."""
        return run(read(self._fills, cache, key, load, ttl, options))

    def written(self, cache: Cache, key: Key) -> bool:
        """Call it after a commit, to read that write at once. False if no mark could be set."""
        return run(written(self._fills, cache, key))

    def close(self) -> None:
        self._fills.store.close()


class AsyncClient:
    """The same as `Client`, for the tasks of one event loop."""

    def __init__(self, settings: Settings) -> None:
        self._fills = Fills(settings, Store(settings, AsyncConnection), asyncio.sleep)

    async def get_or_load(
        self,
        cache: Cache,
        key: Key,
        load: Callable[[Source], Awaitable[object]],
        ttl: int | None,
        **options: Unpack[Options],
    ) -> Any:
        return await run_async(read(self._fills, cache, key, load, ttl, options))

    async def written(self, cache: Cache, key: Key) -> bool:
        return await run_async(written(self._fills, cache, key))

    def close(self) -> None:
        self._fills.store.close()


def read(
    fills: Fills,
    cache: Cache,
    key: Key,
    load: Callable[[Source], object],
    ttl: int | None,
    options: Options,
) -> Steps[Any]:
    value: object = None
    marker, marker_ttl = options.get("not_found", (None, None))
    jitter = options.get("jitter", 0)
    # Some caches take 0 for no expiry, and it would pass for a short TTL.
    if any(each is not None and each < 1 for each in [ttl, marker_ttl]):
        raise ValueError("a ttl must be at least 1 second, or None for no expiry")
    if not 0 <= jitter <= 1:
        raise ValueError("jitter must be from 0 to 1, such as 0.1")

    def look() -> Steps[bool]:
        nonlocal value
        value = yield cache.get(key)
        return value is not None

    miss = None
    if not (yield from look()):
        miss = yield from fills.begin(
            key, look, options.get("depends_on", ()), options.get("bloom")
        )
    if miss is None:
        return None if marker is not None and value == marker else value
    try:
        value = None if miss.is_absent else (yield load(miss.source))
    except BaseException:
        yield from fills.give_back(miss)
        raise
    entry, ttl = (marker, marker_ttl) if value is None else (value, ttl)
    if ttl is not None:
        ttl -= int(ttl * jitter * random.random())
    miss.may_fill &= entry is not None and not miss.is_absent
    yield from fills.fill(
        miss, ttl, lambda ttl: cache.set(key, entry, ttl), lambda: cache.delete(key)
    )
    return value


def written(fills: Fills, cache: Cache, key: Key) -> Steps[bool]:
    is_marked = yield from fills.mark(key)
    yield cache.delete(key)
    return is_marked
