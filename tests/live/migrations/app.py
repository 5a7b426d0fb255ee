"""A Django shop that is migrated while it reads and writes. Usage: app.py MYSQL_PORT CACHE_URL

Each line of its input is a command, and gets one line in answer:

    migrate NAME        apply that migration
    cache KEY FIELD     from now on, cache the products that have each value of FIELD, under KEY
    forget KEY          stop using such keys
    work                wait for some more writes
    pause               stop writing until the next `work`
    compare             say how many keys are cached, and which of them are stale
"""

import contextlib
import json
import random
import sys
import threading

import django
import pymysql
from django.conf import settings
from django.core.cache import cache
from django.core.exceptions import FieldDoesNotExist, FieldError
from django.db import OperationalError, connection, migrations, models
from django.db.migrations.state import ProjectState

pymysql.install_as_MySQLdb()
mysql = {"ENGINE": "django.db.backends.mysql", "NAME": "shop", "USER": "root", "HOST": "127.0.0.1"}
settings.configure(
    DATABASES={"default": {**mysql, "PORT": sys.argv[1]}},
    CACHES={
        "default": {
            "BACKEND": "django.core.cache.backends.redis.RedisCache",
            "LOCATION": sys.argv[2],
        }
    },
)
django.setup()

PRODUCTS, VALUES = range(1, 13), range(1, 5)


def table(name, **fields):
    return migrations.CreateModel(
        name, [("id", models.AutoField(primary_key=True)), *fields.items()]
    )


def parent(name):
    return models.ForeignKey(f"store.{name}", models.CASCADE, null=True)


MIGRATIONS = {
    "initial": [
        table("Category"),
        table("Brand"),
        table(
            "Product",
            slug=models.CharField(max_length=20, default="1"),
            price=models.IntegerField(default=0),
            views=models.IntegerField(default=0),
            category=parent("Category"),
        ),
    ],
    "add-column": [
        migrations.AddField("Product", "sku", models.CharField(max_length=20, default="1"))
    ],
    "add-index": [migrations.AddIndex("Product", models.Index(fields=["slug"], name="by_slug"))],
    "rename-index": [migrations.RenameIndex("Product", new_name="slugs", old_name="by_slug")],
    "drop-index": [migrations.RemoveIndex("Product", "slugs")],
    "rename-column": [migrations.RenameField("Product", "slug", "handle")],
    "retype-columns": [
        migrations.AlterField("Product", "handle", models.CharField(max_length=80, default="1")),
        migrations.AlterField("Product", "price", models.BigIntegerField(default=0)),
    ],
    "add-foreign-key": [migrations.AddField("Product", "brand", parent("Brand"))],
    "rename-foreign-key": [migrations.RenameField("Product", "category", "section")],
    "retype-foreign-key": [
        migrations.AlterField("Category", "id", models.BigAutoField(primary_key=True))
    ],
    "drop-counter": [migrations.RemoveField("Product", "views")],
    "drop-column": [migrations.RemoveField("Product", "sku")],
    "drop-foreign-key": [migrations.RemoveField("Product", "brand")],
}


class Shop:
    """The running code. It goes on during a migration, as the old pods of a rollout do."""

    def __init__(self):
        self.state, self.fields, self.chance = ProjectState(), {}, random.Random(1)
        self.turn, self.writes_left, self.is_paused = threading.Condition(), 0, True
        self.migrate("initial")
        for name, ids in [("Category", VALUES), ("Brand", VALUES), ("Product", PRODUCTS)]:
            model = self.state.apps.get_model("store", name)
            model.objects.bulk_create(model(id=number) for number in ids)
        threading.Thread(target=self.serve, daemon=True).start()

    def migrate(self, name):
        migration = migrations.Migration(name, "store")
        migration.operations = MIGRATIONS[name]
        with connection.schema_editor() as editor:
            self.state = migration.apply(self.state.clone(), editor)
        self.products = self.state.apps.get_model("store", "Product").objects

    def load(self, field, value):
        found = self.products.filter(**{field: value}).order_by("id")
        return list(found.values_list("id", "price"))

    def keys(self):
        for key, field in self.fields.items():
            for value in PRODUCTS if field == "id" else VALUES:
                yield key.format(value), field, value

    def write_and_read(self):
        product = self.products.filter(id=self.chance.choice(PRODUCTS))
        product.update(price=models.F("price") + 1)
        if (field := self.chance.choice(list(self.fields.values()))) != "id":
            product.update(**{field: self.chance.choice(VALUES)})
        for key, field, value in self.chance.sample(list(self.keys()), 8):
            if not cache.has_key(key):
                cache.set(key, self.load(field, value), None)

    def serve(self):
        while True:
            with self.turn:
                self.turn.wait_for(lambda: not self.is_paused)
                # Until its rollout, the code may name a column that a migration has just taken.
                with contextlib.suppress(OperationalError, FieldError, FieldDoesNotExist):
                    self.write_and_read()
                    self.writes_left -= 1
                self.turn.notify_all()
                self.turn.wait(0.01)

    def obey(self, command, *words):
        if command == "migrate":
            return self.migrate(*words)
        with self.turn:
            if command == "cache":
                self.fields[words[0]] = words[1]
            elif command == "forget":
                del self.fields[words[0]]
            elif command == "work":
                self.writes_left, self.is_paused = 15, False
                self.turn.notify_all()
                assert self.turn.wait_for(lambda: self.writes_left <= 0, 60)
            elif command == "pause":
                self.is_paused = True
            else:
                return self.compare()
        return None

    def compare(self):
        """It leaves every key cached, so that the next missed change shows."""
        cached = cache.get_many([key for key, _, _ in self.keys()])
        fresh = {key: self.load(field, value) for key, field, value in self.keys()}
        cache.set_many(fresh, None)
        stale = [key for key in cached if cached[key] != fresh[key]]
        return {"cached": len(cached), "stale": stale}


shop = Shop()
print("null", flush=True)
for line in sys.stdin:
    print(json.dumps(shop.obey(*line.split())), flush=True)
