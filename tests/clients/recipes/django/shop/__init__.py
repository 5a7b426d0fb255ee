"""A small shop, which the recipes for Django, django-cachalot and django-cacheops share."""

import json
import os
import sys

import django
import pymysql
from django.conf import settings
from django.core.management import call_command

REDIS_URL = f"redis://127.0.0.1:{os.environ['REDIS_PORT']}"


def start(*apps, **more_settings):
    """Sets Django up, and makes the tables and their rows."""
    pymysql.install_as_MySQLdb()
    database = {
        "NAME": "app",
        "USER": "root",
        "HOST": "127.0.0.1",
        "PORT": os.environ["MYSQL_PORT"],
    }
    settings.configure(
        INSTALLED_APPS=["shop", *apps],
        DATABASES={"default": {"ENGINE": "django.db.backends.mysql", **database}},
        DEFAULT_AUTO_FIELD="django.db.models.BigAutoField",
        CACHES={
            "default": {
                "BACKEND": "django.core.cache.backends.redis.RedisCache",
                "LOCATION": REDIS_URL,
            }
        },
        TEMPLATES=[{"BACKEND": "django.template.backends.django.DjangoTemplates"}],
        **more_settings,
    )
    django.setup()
    call_command("migrate", run_syncdb=True, verbosity=0)

    from shop.models import stock_up

    stock_up()


def serve(view):
    """Answers each line of input with what `view` returns."""
    print("ready", flush=True)
    for _ in sys.stdin:
        print(json.dumps(view(), default=str), flush=True)
