"""The Django adapter, on a real primary and a replica that differs from it."""

import asyncio
import os
import unittest
import uuid
from unittest import mock

import django
import pymysql
import redis
from binsweep.django import Cache, scope
from binsweep.django.misses import current
from django.apps import AppConfig
from django.conf import settings
from django.core.cache import cache, close_caches
from django.core.cache.utils import make_template_fragment_key
from django.core.exceptions import ImproperlyConfigured
from django.db import models, router, transaction
from django.http import HttpResponse
from django.template import Context, Template
from django.test import AsyncClient, Client, override_settings
from django.urls import path

OWN = {"STORE": os.environ["STORE"], "USERNAME": "app", "PASSWORD": "pw", "TIMEOUT": 10}
OWN |= {"UNCLAIMED_TTL": 100}
OWN |= {"BACKEND": "django.core.cache.backends.redis.RedisCache"}
OWN |= {"KEYS": ["user:*", "template.cache.*"]}


class Shop(AppConfig):
    name, label = __name__, "shop"


class ReplicaRouter:
    def db_for_read(self, model, **hints):
        return self.db_for_write(model) or "replica"

    def db_for_write(self, model, **hints):
        return "analytics" if model is Shop else None


def database(port):
    where = {"HOST": "127.0.0.1", "PORT": os.environ[port], "USER": "root", "NAME": "shop"}
    return {"ENGINE": "django.db.backends.mysql", **where}


pymysql.install_as_MySQLdb()
BACKEND = {"BACKEND": "binsweep.django.Cache", "LOCATION": os.environ["CACHE"]}
settings.configure(
    CACHES={"default": {**BACKEND, "KEY_PREFIX": "shop", "BINSWEEP": OWN}},
    DATABASES={"default": database("PRIMARY"), "replica": database("REPLICA")},
    ALLOWED_HOSTS=["testserver"],
    ROOT_URLCONF=__name__,
    MIDDLEWARE=["binsweep.django.middleware"],
    DATABASE_ROUTERS=["binsweep.django.Router", ReplicaRouter()],
    INSTALLED_APPS=[f"{__name__}.Shop"],
    TEMPLATES=[{"BACKEND": "django.template.backends.django.DjangoTemplates"}],
)
django.setup()


class User(models.Model):
    name = models.CharField(max_length=80)

    class Meta:
        app_label, db_table = "shop", "users"


def name():
    """It is "new" on the primary, and "Ada" on the replica."""
    return User.objects.get(pk=1).name


def probe(request, key):
    return HttpResponse(f"{cache.get(key)} {cache.get(key)} {name()}")


async def fill_after_a_child_tasks_miss(request, key):
    await asyncio.gather(cache.aget(key))
    value = (await User.objects.aget(pk=1)).name
    await cache.aset(key, value)
    return HttpResponse(f"{await cache.aget(key)} {(await User.objects.aget(pk=1)).name}")


urlpatterns = [path("probe/<key>", probe), path("fill/<key>", fill_after_a_child_tasks_miss)]


def write_elsewhere(key):
    with scope():
        cache.written(key)


class Adapter(unittest.TestCase):
    def setUp(self):
        self.key, self.redis = f"user:{uuid.uuid4()}", redis.Redis.from_url(os.environ["CACHE"])
        self.addCleanup(self.redis.close)
        self.addCleanup(close_caches)

    def test_only_a_marked_keys_load_reads_the_primary(self):
        self.assertEqual(cache.get_or_set(self.key, name), "Ada")
        self.assertTrue(cache.written(self.key))
        self.assertEqual([name(), cache.get_or_set(self.key, name), name()], ["Ada", "new", "Ada"])

    def test_a_fragment_and_a_lazy_queryset_are_read_under_their_claims(self):
        cache.written(make_template_fragment_key("card", [self.key]))
        page = Template(
            "{% load cache %}{% cache 60 card key %}{{ name }}{% endcache %} {{ name }}"
        )
        self.assertEqual(page.render(Context({"key": self.key, "name": name})), "new Ada")
        cache.written(self.key)
        cache.get_or_set(self.key, User.objects.filter(pk=1).values("name"))
        self.assertEqual(list(cache.get(self.key)), [{"name": "new"}])

    def test_values_and_ttls_are_those_of_the_wrapped_backend(self):
        for number, (timeout, ttls) in enumerate([((), range(200, 301)), ((None,), [-1])]):
            key = f"{self.key}:{number}"
            cache.get_or_set(key, lambda: {"a": None}, *timeout, version=2)
            self.assertEqual(cache.inner.get(key, version=2), {"a": None})
            self.assertIn(self.redis.ttl(f"shop:2:{key}"), ttls)

    def test_many_keys_are_claimed_and_filled_together(self):
        keys = [f"{self.key}:{number}" for number in range(3)]
        cache.written(keys[0])
        self.assertEqual(cache.get_many([*keys, "plain"]), {})
        self.assertEqual(name(), "new")
        write_elsewhere(keys[1])
        cache.set_many(dict.fromkeys([*keys, self.key], "v"))
        self.assertFalse(current().are_any_open())
        self.assertEqual(set(cache.inner.get_many([*keys, self.key])), {keys[0], keys[2], self.key})

    def test_a_key_that_is_not_listed_or_not_read_takes_no_claim(self):
        session = f"session:{self.key}"
        self.assertEqual([cache.get(session), self.key in cache], [None, False])
        self.assertRaises(ValueError, cache.incr, self.key)
        self.assertFalse(current().are_any_open())
        self.assertEqual(
            [cache.add(session, 1), cache.add(session, 2), cache.incr(session)], [1, 0, 2]
        )

    def test_a_miss_that_is_never_filled_ends_with_its_request(self):
        for get in [Client().get, lambda url: asyncio.run(AsyncClient().get(url))]:
            cache.written(self.key)
            self.assertEqual(get(f"/probe/{self.key}").content, b"None None new")
            self.assertEqual([name(), cache.get_or_set(self.key, "v")], ["Ada", "v"])
            self.assertEqual(cache.inner.get(self.key), "v")

    def test_an_async_view_shares_its_misses_with_its_tasks(self):
        cache.written(self.key)
        self.assertEqual(asyncio.run(AsyncClient().get(f"/fill/{self.key}")).content, b"new Ada")

    def test_neither_a_second_miss_nor_a_second_fill_gets_an_old_value_in(self):
        self.assertIsNone(cache.get(self.key))
        write_elsewhere(self.key)
        self.assertEqual(cache.get_or_set(self.key, "old"), "old")
        self.assertEqual(cache.set_many({self.key: "old"}), [self.key])
        self.assertIsNone(cache.inner.get(self.key))

    def test_a_slow_task_does_not_fill_under_the_claim_of_a_later_one(self):
        self.assertEqual([cache.get(self.key), cache.get(self.key)], [None, None])
        write_elsewhere(self.key)
        cache.set(self.key, "the first task's old value")
        self.assertIsNone(cache.get(self.key))
        cache.set(self.key, "the second task's old value")
        self.assertIsNone(cache.inner.get(self.key))
        cache.set(self.key, "the third task's value")
        cache.get_or_set(self.key, "new")
        self.assertEqual(cache.inner.get(self.key), "new")

    def test_a_set_that_follows_no_miss_keeps_its_ttl(self):
        keys = [f"{self.key}:{number}" for number in range(3)]
        cache.set(keys[0], "v")
        cache.add(keys[1], "v")
        cache.set_many({keys[2]: "v"})
        for key in keys:
            self.assertIn(self.redis.ttl(f"shop:1:{key}"), range(200, 301))
        cache.set(self.key, "v", None)
        self.assertEqual(self.redis.ttl(f"shop:1:{self.key}"), -1)

    def test_a_fill_that_outlasts_its_claim_does_not_pass_for_a_plain_set(self):
        self.assertEqual([cache.get(self.key), cache.get(self.key)], [None, None])
        cache.set(self.key, "the first task's value")
        with mock.patch("binsweep.fills.Miss.has_expired", return_value=True):
            cache.set(self.key, "the slow task's old value")
            self.assertIsNone(cache.inner.get(self.key))
            cache.set(self.key, "a plain write")
        self.assertEqual(cache.inner.get(self.key), "a plain write")

    def test_a_fill_in_a_transaction_gets_its_whole_ttl_only_at_the_commit(self):
        for rolls_back, ttls in [(True, range(1, 101)), (False, range(200, 301))]:
            key = f"{self.key}:{rolls_back}"
            with transaction.atomic():
                cache.get_or_set(key, name)
                self.assertIn(self.redis.ttl(f"shop:1:{key}"), range(1, 101))
                transaction.set_rollback(rolls_back)
            self.assertIn(self.redis.ttl(f"shop:1:{key}"), ttls)

    def test_a_write_after_a_fill_is_not_hidden_by_that_fill(self):
        cache.get_or_set(self.key, "first")
        cache.set(self.key, "second")
        self.assertEqual(cache.get_or_set(self.key, "second"), "second")

    def test_a_model_of_another_database_is_read_there(self):
        cache.written(self.key)
        cache.get(self.key)
        self.assertEqual([*map(router.db_for_read, [User, Shop])], ["default", "analytics"])

    def test_the_middleware_and_the_router_must_be_there(self):
        for setting in ["MIDDLEWARE", "DATABASE_ROUTERS"]:
            with override_settings(**{setting: [ReplicaRouter()]}):
                self.assertRaisesRegex(ImproperlyConfigured, setting, Cache, "", {"BINSWEEP": OWN})

    def test_a_mistake_in_the_settings_is_named(self):
        for phrase, change in [("KEYS", {"KEYS": "user:*"}), ("stoer", {"STOER": "a:1"})]:
            with self.assertRaisesRegex(ImproperlyConfigured, phrase):
                Cache("", {"BINSWEEP": OWN | change})
