"""The life of a miss: claim and ask, load, fill, and confirm. `docs/claims.md` has the reasons."""

import enum
import re
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from binsweep.settings import Settings
from binsweep.steps import Steps
from binsweep.store import Store, as_bytes, log, spell

Key = str | bytes

FIRST_PAUSE, LONGEST_PAUSE = 0.002, 0.05
# The rest of a claim's time is left for the fill to land.
SHARE_FOR_LOAD = 0.9
# A key that this many holders have left empty may have no row, and its readers must not queue up.
MAX_RIVALS = 2


class Source(enum.StrEnum):
    PRIMARY = "primary"
    REPLICA = "replica"


@dataclass(eq=False)
class Miss:
    """One reader's load of one key."""

    claim: bytes
    load_ends: float
    source: Source = Source.PRIMARY
    token: bytes | None = None
    may_fill: bool = True
    # The token of another reader's claim, if that is young enough to wait for.
    rival: bytes | None = None
    # A Bloom filter says that there is no such row.
    is_absent: bool = False
    is_over: bool = False

    def has_expired(self) -> bool:
        return time.monotonic() >= self.load_ends


class Fills:
    def __init__(self, settings: Settings, store: Store, sleep: Callable[[float], object]) -> None:
        self.settings = settings
        self.store = store
        self._sleep = sleep
        self._lock = threading.Lock()
        self._on_primary: set[Miss] = set()

    def claim(
        self, key: Key, depends_on: Sequence[Key] = (), bloom: tuple[str, Key] | None = None
    ) -> Steps[Miss]:
        ttl, name = self.settings.claim_ttl, spell(key)
        miss = Miss(b"binsweep:claim:" + name, time.monotonic() + SHARE_FOR_LOAD * ttl)
        value = b"1" if name == as_bytes(key) else as_bytes(key)
        requests = [
            b"ms %s %d ME T%d c\r\n%s" % (miss.claim, len(value), ttl, value),
            b"mg %s t c" % miss.claim,
            b"mg absent:%s:%s" % (spell(bloom[0]), spell(bloom[1])) if bloom else b"mn",
            *(b"mg mark:" + spell(each) for each in [key, *depends_on]),
        ]
        try:
            replies = yield from self.store.ask(requests)
        except BaseException:
            # A cancelled task has lost its token, and its claim would bar every other fill.
            yield from self.store.ask([b"md " + miss.claim])
            raise
        if replies is None:
            return miss
        claimed, held, absent, *marks = replies
        if all(mark == b"EN" for mark in marks):
            miss.source, miss.is_absent = Source.REPLICA, absent == b"HD"
        if claimed.startswith(b"HD c"):
            miss.token = claimed.removeprefix(b"HD c")
        elif claimed.startswith(b"NS"):
            miss.may_fill = False
            if not (holder := re.fullmatch(rb"HD t(\d+) c(\d+)", held)):
                # The holder has finished between the two requests.
                miss.rival = b""
            elif ttl - int(holder[1]) < self.settings.max_wait:
                # A holder that has died must not make every reader wait until its claim ends.
                miss.rival = holder[2]
        return miss

    def begin(
        self,
        key: Key,
        look: Callable[[], Steps[bool]],
        depends_on: Sequence[Key] = (),
        bloom: tuple[str, Key] | None = None,
    ) -> Steps[Miss | None]:
        """Follows a miss. It is `None` if `look` finds that another reader has filled the key."""
        gives_up, pause = time.monotonic() + self.settings.max_wait, FIRST_PAUSE
        rivals: set[bytes] = set()
        while True:
            miss = yield from self.claim(key, depends_on, bloom)
            waits = False
            if miss.rival is not None and not miss.is_absent:
                rivals.add(miss.rival)
                waits = len(rivals) <= MAX_RIVALS and time.monotonic() < gives_up
            if waits:
                yield self._sleep(pause)
                pause = min(2 * pause, LONGEST_PAUSE)
            try:
                # The last holder may have filled it just before this claim.
                is_filled = (waits or miss.token is not None) and (yield from look())
            except BaseException:
                yield from self.give_back(miss)
                raise
            if is_filled:
                yield from self.give_back(miss)
                return None
            if not waits:
                self.admit(miss)
                return miss

    def admit(self, miss: Miss) -> None:
        """Past the cap on the primary, a load reads a replica, and what it finds is not cached."""
        if miss.source is Source.REPLICA:
            return
        with self._lock:
            self._on_primary = {other for other in self._on_primary if not other.has_expired()}
            if len(self._on_primary) < self.settings.max_primary_reads:
                self._on_primary.add(miss)
            else:
                miss.source, miss.may_fill = Source.REPLICA, False

    def fill(
        self,
        miss: Miss,
        ttl: int | None,
        put: Callable[[int | None], object],
        delete: Callable[[], object],
    ) -> Steps[bool]:
        """Ends the miss, and calls `put` with a TTL if the loaded value may be cached.

        It returns whether that fill had a claim, which was then confirmed.
        """
        if miss.is_over or not miss.may_fill or miss.has_expired():
            yield from self.give_back(miss)
            return False
        try:
            yield put(self.unclaimed_ttl(ttl) if miss.token is None else ttl)
        except BaseException:
            # The value may yet land. With no token, the store remembers the claim as a void one.
            if self._end(miss) and miss.token is not None:
                yield from self.store.ask([b"md " + miss.claim])
            raise
        if (yield from self.give_back(miss)):
            return miss.token is not None
        try:
            yield delete()
        except Exception as error:
            log.warning("a value that may be old is left to binsweep's last delete: %r", error)
        return False

    def unclaimed_ttl(self, ttl: int | None) -> int:
        """Shortens the TTL of a value that no claim protects."""
        short = self.settings.unclaimed_ttl
        return short if ttl is None else min(ttl, short)

    def give_back(self, miss: Miss) -> Steps[bool]:
        """Ends the miss. It returns false if there was a claim, and that may be void."""
        was_open = self._end(miss)
        if miss.token is None:
            return True
        if not was_open:
            return False
        return (yield from self.store.ask([b"md %s C%s" % (miss.claim, miss.token)])) == [b"HD"]

    def _end(self, miss: Miss) -> bool:
        with self._lock:
            self._on_primary.discard(miss)
            was_over, miss.is_over = miss.is_over, True
        return not was_over

    def mark(self, key: Key) -> Steps[bool]:
        """Sends the next loads to the primary, and voids the claim of one that is under way."""
        name = spell(key)
        mark = b"ms mark:%s 1 T%d\r\n1" % (name, self.settings.mark_ttl)
        replies = yield from self.store.ask([mark, b"md binsweep:claim:" + name])
        return replies is not None and replies[0] == b"HD"
