"""The inputs that many recipes share."""

from torch import Tensor

from bench.wide.variant import Variant


def matrix(v: Variant) -> list[Tensor]:
    return [v.normal(*v.matrix())]


def two_matrices(v: Variant) -> list[Tensor]:
    return [v.normal(*v.matrix()), v.normal(*v.matrix())]


def vector(v: Variant) -> list[Tensor]:
    return [v.normal(v.count())]


def images(v: Variant) -> list[Tensor]:
    return [v.normal(*v.images())]


def few_images(v: Variant) -> list[Tensor]:
    """For an op whose result is several times as large as its input."""
    return [v.normal(*v.images(cost=4))]


def photos(v: Variant) -> list[Tensor]:
    return [v.normal(*v.photos())]


def volumes(v: Variant) -> list[Tensor]:
    return [v.normal(*v.volumes())]


def signals(v: Variant) -> list[Tensor]:
    return [v.normal(*v.signals())]
