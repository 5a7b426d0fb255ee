"""A request's misses, which join each `get` to the `set` after it and steer the reads between."""

# Django has no type information.
# mypy: disable-error-code="import-untyped"

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from asgiref.sync import iscoroutinefunction, sync_to_async
from django.db import DEFAULT_DB_ALIAS, router

from binsweep.fills import Fills, Miss, Source
from binsweep.steps import run

# Outside a scope nothing ends a miss that is never filled. Past this many, expired ones make way.
MAX_EXPIRED = 10_000

# A store, and a whole key.
Place = tuple[Fills, str]


class Misses:
    """The request's tasks and threads all change this one object."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        # Oldest first. One that is over stays, so that a second fill does not pass for a write.
        self._all: OrderedDict[Place, Miss] = OrderedDict()
        self._on_primary: OrderedDict[Place, Miss] = OrderedDict()
        # One entry for each time that a reader was told of a miss, and has not set the key since.
        self._readers: dict[Place, list[Miss]] = {}

    def get(self, place: Place) -> Miss | None:
        miss = self._all.get(place)
        if miss is None or self._readers.get(place):
            return miss
        return None if miss.is_over and miss.has_expired() else miss

    def join(self, place: Place) -> bool:
        """Whether the key has an open miss, which the caller then shares."""
        with self._lock:
            if (miss := self.get(place)) is None or miss.is_over or miss.has_expired():
                return False
            self._readers[place].append(miss)
            return True

    def take(self, place: Place) -> Miss | None:
        """The key's miss, for a reader whose load is over."""
        with self._lock:
            miss = self.get(place)
            if readers := self._readers.get(place):
                readers.pop()
            return miss

    def add(self, place: Place, miss: Miss) -> None:
        with self._lock:
            earlier = [each for each in self._readers.get(place, []) if not each.has_expired()]
            # The next `set` could be another task's, whose load began before this claim.
            miss.may_fill &= not earlier
            self._readers[place] = [*earlier, miss]
            self._all.pop(place, None)
            self._all[place] = miss
            if miss.source is Source.PRIMARY:
                self._on_primary[place] = miss
            while len(self._all) > MAX_EXPIRED and next(iter(self._all.values())).has_expired():
                oldest, _ = self._all.popitem(last=False)
                self._on_primary.pop(oldest, None)
                del self._readers[oldest]

    def need_primary(self) -> bool:
        with self._lock:
            while self._on_primary:
                oldest = next(iter(self._on_primary.values()))
                if not oldest.is_over and not oldest.has_expired():
                    return True
                self._on_primary.popitem(last=False)
            return False

    def are_any_open(self) -> bool:
        with self._lock:
            return any(not miss.is_over for miss in self._all.values())

    def give_back(self) -> None:
        with self._lock:
            misses, self._all, self._on_primary = self._all, OrderedDict(), OrderedDict()
            self._readers.clear()
        for (fills, _), miss in misses.items():
            run(fills.give_back(miss))


_current: ContextVar[Misses] = ContextVar("misses")


def current() -> Misses:
    if (misses := _current.get(None)) is None:
        _current.set(misses := Misses())
    return misses


@contextmanager
def scope() -> Iterator[None]:
    """Does for a job what the middleware does for a request."""
    token = _current.set(misses := Misses())
    try:
        yield
    finally:
        _current.reset(token)
        misses.give_back()


def middleware(get_response: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def handle(request: Any) -> Any:
        with scope():
            return get_response(request)

    async def handle_async(request: Any) -> Any:
        token = _current.set(misses := Misses())
        try:
            return await get_response(request)
        finally:
            _current.reset(token)
            if misses.are_any_open():
                await sync_to_async(misses.give_back)()

    return handle_async if iscoroutinefunction(get_response) else handle


vars(middleware).update(sync_capable=True, async_capable=True)


class Router:
    """While a marked key is being loaded, it sends each read to where that model is written."""

    def db_for_read(self, model: type[Any], **hints: Any) -> str | None:
        if (misses := _current.get(None)) is None or not misses.need_primary():
            return None
        # Django's own last resort is the database of a related object, which may be a replica.
        writers = [each for each in router.routers if hasattr(each, "db_for_write")]
        aliases = (each.db_for_write(model, **hints) for each in writers)
        return str(next(filter(None, aliases), DEFAULT_DB_ALIAS))
