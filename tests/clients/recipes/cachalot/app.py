"""The shop with django-cachalot, which caches every query."""

import shop
from django.db import connection, models

shop.start("cachalot")

from shop.models import Category, Coupon, Product  # noqa: E402


class Review(models.Model):
    """Its table is made by an edit, as if by a later migration."""

    stars = models.IntegerField()

    class Meta:
        app_label = "shop"


def view():
    products = Product.objects.order_by("pk")
    has_reviews = "shop_review" in connection.introspection.table_names()
    return {
        "product 1": products.get(pk=1).name,
        "on sale": products.filter(on_sale=True).count(),
        "categories": [
            str(it.category and it.category.name) for it in products.select_related("category")
        ],
        "labels": [
            sorted(label.name for label in it.labels.all())
            for it in products.prefetch_related("labels")
        ],
        "in use": Category.objects.filter(pk__in=products.values("category")).count(),
        "coupons": list(Coupon.objects.values()),
        "reviews": list(Review.objects.values()) if has_reviews else [],
    }


shop.serve(view)
