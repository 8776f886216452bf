"""Chooses the rows: the whole product of recipes and variants, or a sample that covers both."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from random import Random
from typing import Any

from bench.wide.recipe import Gradient, Recipe, Row
from bench.wide.variant import Variant

Families = Mapping[str, Sequence[Recipe]]


def every_row(families: Families) -> list[Row]:
    return [
        Row(family, recipe, variant)
        for family, recipes in families.items()
        for recipe in recipes
        for values in itertools.product(*_choices(recipe).values())
        if _is_valid(variant := Variant(*values))
    ]


def sampled_rows(families: Families, seed: int) -> list[Row]:
    """Every recipe has a row, and every family has each value of each of a variant's fields."""
    return [row for family in families.items() for row in _family_rows(*family, seed)]


def _choices(recipe: Recipe) -> dict[str, Sequence[Any]]:
    """For each field of a variant, in order."""
    return {
        "size": recipe.sizes,
        "odd": (False, True) if len(recipe.sizes) > 1 else (False,),
        "dtype": recipe.dtypes,
        "channels_last": (False, True) if recipe.channels_last else (False,),
        "dynamic": (False, True),
        "backward": (False,) if recipe.gradient is Gradient.NONE else (False, True),
    }


def _is_valid(variant: Variant) -> bool:
    return variant.dtype.is_floating_point or not variant.backward


def _usual_variants(recipe: Recipe, seed: int) -> Iterator[Variant]:
    """In the usual dtype, and large enough to time the kernel and not only the call.

    They depend on no other recipe, so that adding one renames no row.
    """
    random = Random(f"{seed} {recipe.name}")
    for backward in (False, True) if recipe.gradient is Gradient.ALWAYS else (False,):
        has_sizes = len(recipe.sizes) > 1
        yield Variant(
            size=random.choice(["cache", "cache", "memory"]) if has_sizes else recipe.sizes[0],
            odd=has_sizes and random.random() < 0.35,
            dtype=recipe.dtypes[0],
            channels_last=recipe.channels_last and random.random() < 0.4,
            dynamic=random.random() < 0.15,
            backward=backward,
        )


def _family_rows(family: str, recipes: Sequence[Recipe], seed: int) -> list[Row]:
    rows = [Row(family, r, variant) for r in recipes for variant in _usual_variants(r, seed)]
    wanted = dict.fromkeys(
        (field, value) for r in recipes for field, values in _choices(r).items() for value in values
    )
    for field, value in wanted:
        if any(getattr(row.variant, field) == value for row in rows):
            continue
        candidates = [
            Row(family, recipe, replace(next(_usual_variants(recipe, seed)), **{field: value}))
            for recipe in recipes
            if value in _choices(recipe)[field]
        ]
        valid = (row for row in candidates if _is_valid(row.variant))
        rows.append(min(valid, key=lambda row: Random(f"{seed} {row.name}").random()))
    return rows
