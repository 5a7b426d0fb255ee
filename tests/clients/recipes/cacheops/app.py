"""The shop with django-cacheops. Each query filters in a way that names its set differently."""

from decimal import Decimal

import shop

shop.start(
    "cacheops",
    CACHEOPS_REDIS=shop.REDIS_URL,
    CACHEOPS={"shop.*": {"ops": "all", "timeout": 3600}},
)

from cacheops import cached_as  # noqa: E402
from shop.models import COUPON, MIDNIGHT, MOMENT, Coupon, Label, Product  # noqa: E402


def names(**by):
    return [product.name for product in Product.objects.filter(**by).order_by("pk")]


@cached_as(Product.objects.filter(category=2))
def cost_of_toys():
    return sum(product.price for product in Product.objects.nocache().filter(category=2))


def view():
    return {
        "all": names(),
        "by id": names(pk=1),
        "by ids": names(pk__in=[2, 5]),
        "by text": names(slug="saw"),
        "by decimal": names(price=Decimal("9.50")),
        "by true": names(on_sale=True),
        "by false": names(on_sale=False),
        "by null": names(category=None),
        "by whole second": names(launched=MIDNIGHT),
        "by fraction": names(launched=MOMENT),
        "by an index": names(category=1, on_sale=True),
        "by two columns": names(on_sale=False, price=Decimal("4.25")),
        "by a join": names(category__name="Toys"),
        "by uuid": [coupon.percent for coupon in Coupon.objects.filter(pk=COUPON)],
        "by date": Coupon.objects.filter(expires=MIDNIGHT.date()).count(),
        "labels": [label.name for label in Label.objects.filter(product=2).order_by("pk")],
        "related": Product.objects.select_related("category").get(pk=1).category.name,
        "function": cost_of_toys(),
    }


shop.serve(view)
