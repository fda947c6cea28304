"""The model sizes on offer for an amount of text."""

from dataclasses import dataclass

from barnraise.protocol.errors import RefusedError
from barnraise.protocol.plan import PRESETS, Plan, Preset, make_plan
from barnraise.protocol.recipe import DataSection, ModelSection, Recipe, Size
from barnraise_web.runs.services.lifecycle import check_fit


@dataclass(frozen=True)
class SizeOffer:
    name: Size
    preset: Preset
    plan: Plan
    fits: bool


def size_offers(data_bytes: int) -> list[SizeOffer]:
    plans = {size: _plan(size, data_bytes) for size in PRESETS}
    return [SizeOffer(size, PRESETS[size], plan, _fits(plan)) for size, plan in plans.items()]


def suggested_size(offers: list[SizeOffer], data_bytes: int) -> Size:
    """What a recipe with no size would get, or else the nearest below it that fits the site."""
    ceiling = _plan(None, data_bytes).architecture.parameters
    within = [o for o in offers if o.fits and o.plan.architecture.parameters <= ceiling]
    return (within[-1] if within else offers[0]).name


def _plan(size: Size | None, data_bytes: int) -> Plan:
    recipe = Recipe(model=ModelSection(size=size), data=DataSection(files=["any"]))
    return make_plan(recipe, data_bytes)


def _fits(plan: Plan) -> bool:
    try:
        check_fit(plan)
    except RefusedError:
        return False
    return True
