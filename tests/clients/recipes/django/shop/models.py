from datetime import UTC, datetime
from decimal import Decimal
from uuid import UUID

from django.db import models

COUPON = UUID("0a1b2c3d-0000-4000-8000-00000000abcd")
MIDNIGHT = datetime(2026, 3, 1, tzinfo=UTC)
MOMENT = datetime(2026, 3, 1, 9, 30, 0, 250000, tzinfo=UTC)


class Category(models.Model):
    name = models.CharField(max_length=40)


class Label(models.Model):
    name = models.CharField(max_length=40)


class Product(models.Model):
    slug = models.SlugField(unique=True)
    name = models.CharField(max_length=80)
    price = models.DecimalField(max_digits=8, decimal_places=2)
    on_sale = models.BooleanField(default=False)
    launched = models.DateTimeField(null=True)
    category = models.ForeignKey(Category, null=True, on_delete=models.SET_NULL)
    labels = models.ManyToManyField(Label)

    class Meta:
        indexes = (models.Index(fields=["category", "on_sale"]),)


class Coupon(models.Model):
    id = models.UUIDField(primary_key=True)
    percent = models.IntegerField()
    expires = models.DateField()


def stock_up():
    tools, toys = (Category.objects.create(name=name) for name in ["Tools", "Toys"])
    new, _ = (Label.objects.create(name=name) for name in ["new", "rare"])
    for name, price, on_sale, launched, category in [
        ("Saw", "9.50", True, MIDNIGHT, tools),
        ("Axe", "20.00", False, MOMENT, tools),
        ("Kite", "4.25", False, None, toys),
        ("Rope", "3.00", True, None, None),
    ]:
        product = Product.objects.create(
            slug=name.lower(),
            name=name,
            price=Decimal(price),
            on_sale=on_sale,
            launched=launched,
            category=category,
        )
        product.labels.add(new)
    Coupon.objects.create(id=COUPON, percent=10, expires=MIDNIGHT.date())
