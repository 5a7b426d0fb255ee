"""What the conformance suite leaves out. `tests/clients` runs this beside a real daemon."""

import asyncio
import os
import time
import unittest
import uuid
from dataclasses import replace

import redis
import redis.asyncio
from binsweep import AsyncClient, Client, Settings, Source
from binsweep.connection import Connection
from binsweep.steps import run
from binsweep.store import Store

SETTINGS = Settings(store=os.environ["STORE"], username="app", password="pw", timeout=10)


class Bed(unittest.TestCase):
    def setUp(self):
        self.cache, self.key = redis.Redis.from_url(os.environ["CACHE"]), f"k:{uuid.uuid4()}"
        self.addCleanup(self.cache.close)
        self.client, self.sources = self.connect(), []

    def connect(self, **changes):
        client = Client(replace(SETTINGS, **changes))
        self.addCleanup(client.close)
        return client

    def read(self, value=b"v", client=None, key=None, **options):
        def load(source):
            self.sources.append(source)
            return value() if callable(value) else value

        return (client or self.client).get_or_load(
            self.cache, key or self.key, load, 1000, **options
        )


class Options(Bed):
    def test_not_found_is_cached_only_on_request(self):
        self.assertEqual([self.read(None), self.cache.get(self.key)], [None, None])
        self.assertEqual([self.read(None, not_found=(b"-", 60)) for _ in "12"], [None, None])
        self.assertEqual(len(self.sources), 2)
        self.assertIn(self.cache.ttl(self.key), range(6, 61))

    def test_jitter_only_shortens_a_ttl(self):
        keys = [f"{self.key}:{number}" for number in range(40)]
        ttls = [self.read(key=key, jitter=0.5) and self.cache.ttl(key) for key in keys]
        self.assertTrue(450 < min(ttls) < 850 < max(ttls) + 100 <= 1100, ttls)

    def test_a_writer_reads_the_primary_and_so_does_a_key_that_depends_on_its_key(self):
        self.read()
        self.assertTrue(self.client.written(self.cache, self.key))
        self.read()
        self.read(key=self.key + ":list", depends_on=["other", self.key])
        self.read(key=self.key + ":other", depends_on=["other"])
        self.assertEqual(self.sources, ["replica", "primary", "primary", "replica"])

    def test_a_write_voids_the_load_that_it_overtakes(self):
        self.read(lambda: self.client.written(self.cache, self.key) and b"old")
        self.assertIsNone(self.cache.get(self.key))

    def test_a_filter_spares_the_database_unless_the_key_is_marked(self):
        self.assertIsNone(self.read(bloom=("users", "99"), not_found=(b"-", 60)))
        self.assertEqual([self.sources, self.cache.get(self.key)], [[], None])
        self.assertEqual(self.read(key=self.key + ":1", bloom=("users", "1")), b"v")
        self.client.written(self.cache, self.key)
        self.assertEqual(self.read(bloom=("users", "99")), b"v")


class Trouble(Bed):
    def test_a_wrong_login_or_another_server_is_named_and_not_trusted(self):
        nameless = {"username": None, "password": None}
        for phrase, changes in [
            ("refuses the login", {"password": "wrong"}),
            ("wants a login", nameless),
            ("has no claims", {"store": os.environ["MEMCACHED"], **nameless}),
        ]:
            with self.assertLogs("binsweep") as logs:
                self.read(client=self.connect(**changes), key=self.key + phrase)
            self.assertIn(phrase, logs.output[0])
            self.assertLessEqual(self.cache.ttl(self.key + phrase), 5)
        self.assertEqual(self.sources, [Source.PRIMARY] * 3)

    def test_past_the_cap_a_replica_is_read_and_nothing_is_cached(self):
        client, other = self.connect(max_primary_reads=1), self.key + ":other"
        for key in [self.key, other]:
            client.written(self.cache, key)
        self.read(lambda: self.read(client=client, key=other), client)
        self.assertEqual([self.cache.get(self.key), self.cache.get(other)], [b"v", None])
        self.read(client=client, key=other)
        self.assertEqual(self.sources, ["primary", "replica", "primary"])

    def test_a_load_that_outlasts_its_claim_is_not_cached(self):
        fills = []
        self.cache.set = lambda *args: fills.append(args)
        self.assertEqual(self.read(lambda: time.sleep(1) or b"v", self.connect(claim_ttl=1)), b"v")
        self.assertEqual(fills, [])

    def test_a_fill_that_fails_leaves_the_key_to_the_next_reader(self):
        self.assertRaises(redis.DataError, self.read, object())
        self.read()
        self.assertEqual(self.cache.get(self.key), b"v")

    def test_a_reader_that_gives_up_waiting_loads_and_does_not_fill(self):
        hasty = self.connect(max_wait=0.01)
        self.assertEqual(self.read(lambda: self.read(b"hasty", hasty) and None), None)
        self.assertEqual([len(self.sources), self.cache.get(self.key)], [2, None])

    def test_readers_do_not_queue_for_a_key_that_no_holder_fills(self):
        store, claim, holders = Store(SETTINGS, Connection), f"binsweep:claim:{self.key}", []
        self.addCleanup(store.close)

        def pass_the_claim_on(key):
            requests = [f"md {claim}".encode(), f"ms {claim} 1 ME T30\r\n1".encode()]
            holders.append(run(store.ask(requests))[1])

        self.cache.get = pass_the_claim_on
        self.assertEqual(self.read(client=self.connect(max_wait=20)), b"v")
        self.assertEqual([holders, self.cache.exists(self.key)], [[b"HD"] * 3, 0])

    def test_a_task_that_is_cancelled_as_it_claims_gives_its_claim_back(self):
        async def cancel():
            client = AsyncClient(SETTINGS)
            await client.written(self.cache, self.key)
            task = asyncio.create_task(client.get_or_load(self.cache, self.key, self.fail, None))
            # The client is connected and this cache blocks, so the task first waits for its claim.
            await asyncio.sleep(0)
            task.cancel()
            await asyncio.wait([task])
            client.close()
            return task.cancelled()

        self.assertTrue(asyncio.run(cancel()))
        self.read()
        self.assertEqual(self.cache.get(self.key), b"v")

    def test_a_ttl_that_could_mean_no_expiry_is_refused(self):
        self.assertRaisesRegex(ValueError, "ttl", self.client.get_or_load, self.cache, "k", str, 0)
        self.assertRaisesRegex(ValueError, "ttl", self.read, not_found=(b"-", 0))
        self.assertRaisesRegex(ValueError, "jitter", self.read, jitter=2)

    def test_a_cancelled_load_gives_its_claim_back(self):
        async def cancel():
            client, is_loading = AsyncClient(SETTINGS), asyncio.Event()

            async def load(source):
                is_loading.set()
                await asyncio.Future()

            async with redis.asyncio.Redis.from_url(os.environ["CACHE"]) as cache:
                task = asyncio.create_task(client.get_or_load(cache, self.key, load, None))
                await is_loading.wait()
                task.cancel()
                await asyncio.wait([task])
            client.close()
            return task.cancelled()

        self.assertTrue(asyncio.run(cancel()))
        self.read()
        self.assertEqual(self.cache.get(self.key), b"v")

    def test_a_bad_setting_is_named(self):
        for name, value in [("store", "redis://a:1"), ("claim_ttl", 601), ("username", "a")]:
            self.assertRaisesRegex(ValueError, name, Settings, **{name: value})
