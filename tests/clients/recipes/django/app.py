"""The shop with Django's own cache: objects under keys of its choice, and a template fragment."""

import shop
from django.core.cache import cache
from django.template import Context, Template

shop.start()

from shop.models import COUPON, Coupon, Product  # noqa: E402

CARD = Template("{% load cache %}{% cache 3600 card product.id %}{{ product.name }}{% endcache %}")


def cached(key, model, **by):
    return cache.get_or_set(key, lambda: list(model.objects.filter(**by).values()), 3600)


def view():
    served = {"coupon": cached(f"shop_coupon:{COUPON}", Coupon, pk=COUPON)}
    for pk in range(1, 6):
        served[f"product {pk}"] = cached(f"shop_product:{pk}", Product, pk=pk)
    for slug in ["saw", "fretsaw"]:
        served[f"slug {slug}"] = cached(f"shop_product:slug:{slug}", Product, slug=slug)
    for product in Product.objects.all():
        served[f"card {product.pk}"] = CARD.render(Context({"product": product}))
    return served


shop.serve(view)
