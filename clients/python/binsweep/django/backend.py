"""A Django cache backend that wraps the application's own.

A miss of a listed key takes a claim, and the `set` or `add` that follows is its fill. Other keys
pass straight through, and so do the arguments that only the wrapped backend knows.
"""

# Django has no type information, so mypy sees its base classes as Any.
# mypy: disable-error-code="import-untyped", allow-subclassing-any, warn-return-any=False

import fnmatch
import functools
import math
import re
import time
from collections.abc import Callable, Iterable
from typing import Any

from asgiref.sync import sync_to_async
from django.conf import settings as project
from django.core.cache.backends.base import DEFAULT_TIMEOUT, BaseCache
from django.core.exceptions import ImproperlyConfigured
from django.utils.module_loading import import_string

from binsweep.connection import Connection
from binsweep.django.misses import Place, current
from binsweep.django.transactions import after_commit, in_transaction
from binsweep.fills import Fills, Source
from binsweep.settings import Settings
from binsweep.steps import Steps, run
from binsweep.store import Store

MISSING = object()
MIDDLEWARE, ROUTER = "binsweep.django.middleware", "binsweep.django.Router"


@functools.cache
def fills_for(settings: Settings) -> Fills:
    """Django makes a backend for each thread, and all of them share the connections and the cap."""
    return Fills(settings, Store(settings, Connection), time.sleep)


def forward(name: str) -> Callable[..., Any]:
    """Django's own version of such a method would call `get` and `set`, or do nothing."""
    return lambda self, *args, **more: getattr(self.inner, name)(*args, **more)


def in_thread(name: str) -> Callable[..., Any]:
    async def method(self: Any, *args: Any, **more: Any) -> Any:
        return await sync_to_async(getattr(self, name))(*args, **more)

    return method


class Cache(BaseCache):
    make_key, has_key, touch = forward("make_key"), forward("has_key"), forward("touch")
    incr, decr, incr_version = forward("incr"), forward("decr"), forward("incr_version")
    delete, delete_many, clear = forward("delete"), forward("delete_many"), forward("clear")
    aget_or_set, aget_many = in_thread("get_or_set"), in_thread("get_many")
    aset_many, ahas_key, aincr = in_thread("set_many"), in_thread("has_key"), in_thread("incr")
    aincr_version = in_thread("incr_version")

    def __init__(self, location: Any, params: dict[str, Any]) -> None:
        params = dict(params)
        own = {name.lower(): value for name, value in params.pop("BINSWEEP", {}).items()}
        backend, globs = own.pop("backend", None), own.pop("keys", None)
        if not backend or not globs or isinstance(globs, str):
            raise ImproperlyConfigured(
                "This cache's BINSWEEP needs the BACKEND to wrap, and in KEYS a list of globs for "
                'the keys that binsweep\'s rules cover, such as ["product:*"].'
            )
        if MIDDLEWARE not in project.MIDDLEWARE:
            raise ImproperlyConfigured(f'Put "{MIDDLEWARE}" first in MIDDLEWARE.')
        if project.DATABASE_ROUTERS and project.DATABASE_ROUTERS[0] != ROUTER:
            raise ImproperlyConfigured(f'Put "{ROUTER}" first in DATABASE_ROUTERS.')
        try:
            self._fills = fills_for(Settings(**own))
        except (TypeError, ValueError) as error:
            raise ImproperlyConfigured(f"In this cache's BINSWEEP: {error}") from None
        self._listed = re.compile("|".join(map(fnmatch.translate, globs)))
        self.inner: BaseCache = import_string(backend)(location, params)
        super().__init__(params)

    def __getattr__(self, name: str) -> Any:
        """What the wrapped backend has beyond Django's interface, such as a lock."""
        return getattr(object.__getattribute__(self, "inner"), name)

    def get(self, key: Any, default: Any = None, version: int | None = None, **more: Any) -> Any:
        value = self.inner.get(key, MISSING, version=version, **more)
        if value is not MISSING:
            return value

        def look() -> Steps[bool]:
            nonlocal value
            value = yield self.inner.get(key, MISSING, version=version, **more)
            return value is not MISSING

        if (place := self._unclaimed(key, version)) and (
            miss := run(self._fills.begin(place[1], look))
        ):
            current().add(place, miss)
        return default if value is MISSING else value

    def get_many(
        self, keys: Iterable[Any], version: int | None = None, **more: Any
    ) -> dict[Any, Any]:
        """It waits for no other reader, since two with half of the keys each would both wait."""
        keys = list(dict.fromkeys(keys))
        found = self.inner.get_many(keys, version=version, **more)
        places = filter(None, (self._unclaimed(key, version) for key in keys if key not in found))
        misses = {place: run(self._fills.claim(place[1])) for place in places}
        # They are loaded together, and so count once towards the cap on the primary.
        if marked := [miss for miss in misses.values() if miss.source is Source.PRIMARY]:
            self._fills.admit(marked[0])
            for miss in marked if marked[0].source is Source.REPLICA else []:
                miss.source, miss.may_fill = Source.REPLICA, False
        for place, miss in misses.items():
            current().add(place, miss)
        return found

    def get_or_set(
        self, key: Any, default: Any, timeout: Any = DEFAULT_TIMEOUT, version: int | None = None
    ) -> Any:
        if not self._listed.match(str(key)):
            return self.inner.get_or_set(key, default, timeout=timeout, version=version)
        value = self.get(key, MISSING, version)
        if value is not MISSING:
            return value
        try:
            value = default() if callable(default) else default
        except BaseException:
            if miss := current().take(self._place(key, version)):
                run(self._fills.give_back(miss))
            raise
        is_added = self.add(key, value, timeout, version)
        return value if is_added else self.inner.get(key, value, version=version)

    def set(
        self,
        key: Any,
        value: Any,
        timeout: Any = DEFAULT_TIMEOUT,
        version: int | None = None,
        **more: Any,
    ) -> Any:
        miss = current().get(self._place(key, version))
        if miss is not None and miss.is_over:
            # It may be a newer value, or an old one that has been refused once already.
            self.inner.delete(key, version=version)
        put = functools.partial(self.inner.set, key, value, version=version, **more)
        return self._put(put, key, timeout, version)

    def add(
        self,
        key: Any,
        value: Any,
        timeout: Any = DEFAULT_TIMEOUT,
        version: int | None = None,
        **more: Any,
    ) -> bool:
        put = functools.partial(self.inner.add, key, value, version=version, **more)
        return self._put(put, key, timeout, version)

    def set_many(
        self,
        data: dict[Any, Any],
        timeout: Any = DEFAULT_TIMEOUT,
        version: int | None = None,
        **more: Any,
    ) -> list[Any]:
        others, failed = {}, []
        for key, value in data.items():
            if current().get(self._place(key, version)) is None:
                others[key] = value
            elif self.set(key, value, timeout, version, **more) is False:
                failed.append(key)
        if others:
            failed += self.inner.set_many(others, timeout=timeout, version=version, **more) or []
        return failed

    def written(self, key: Any, version: int | None = None) -> bool:
        """Call it after a commit, to read that write at once. False if no mark could be set."""
        place = self._place(key, version)
        is_marked = run(self._fills.mark(place[1]))
        self.inner.delete(key, version=version)
        # The next miss must ask for the mark.
        if miss := current().get(place):
            run(self._fills.give_back(miss))
        return is_marked

    def close(self, **more: Any) -> None:
        """Django calls it after each response, which may have read the cache as it streamed."""
        current().give_back()
        self.inner.close(**more)

    def _place(self, key: Any, version: int | None) -> Place:
        return self._fills, str(self.inner.make_key(key, version=version))

    def _unclaimed(self, key: Any, version: int | None) -> Place | None:
        """A second miss keeps the first one's claim, since the load may have come between them."""
        if not self._listed.match(str(key)):
            return None
        place = self._place(key, version)
        return None if current().join(place) else place

    def _put(self, put: Callable[..., Any], key: Any, timeout: Any, version: int | None) -> Any:
        """What `put` returns, or false if the value is not to be stored."""
        if (miss := current().take(self._place(key, version))) is None:
            return put(timeout=timeout)
        seconds = self.inner.default_timeout if timeout is DEFAULT_TIMEOUT else timeout
        ttl, result = None if seconds is None else math.ceil(seconds), False

        # The miss stays open through this, since a queryset is read only when it is pickled.
        def fill(allowed: int | None) -> None:
            nonlocal result
            result = put(timeout=timeout if allowed == ttl else allowed)

        short = self._fills.unclaimed_ttl(ttl)
        # A rollback leaves nothing in the binlog, so the whole TTL must wait for the commit.
        databases = in_transaction()
        delete = functools.partial(self.inner.delete, key, version=version)
        is_confirmed = run(self._fills.fill(miss, short if databases else ttl, fill, delete))
        if is_confirmed and result is not False and short != ttl:
            after_commit(databases, lambda: self.inner.touch(key, seconds, version=version))
        return result
