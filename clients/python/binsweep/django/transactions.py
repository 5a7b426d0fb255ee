"""The thread's open transactions, whose own writes may be in a value that it has loaded."""

# Django has no type information.
# mypy: disable-error-code="import-untyped"

from collections.abc import Callable
from typing import Any

from django.db import connections


def in_transaction() -> list[Any]:
    return [each for each in connections.all(initialized_only=True) if each.in_atomic_block]


def after_commit(databases: list[Any], action: Callable[[], object]) -> None:
    """Runs the action once all have committed, and never if one rolls back."""
    left = len(databases)

    def count() -> None:
        nonlocal left
        left -= 1
        if left == 0:
            action()

    for database in databases:
        database.on_commit(count, robust=True)
