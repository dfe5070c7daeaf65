"""From a model's prices to a call's worst case, and from a reply's usage to its cost."""

from dataclasses import dataclass, replace

from proxy.core.request import RequestInfo
from proxy.core.response import ResponseInfo, Usage
from proxy.metering.catalog import Model
from proxy.metering.entries import undated
from proxy.metering.tariff import Tariff, to_nanos
from proxy.protocols.dialects import Dialect

ASSUMED_WINDOW_TOKENS = 1_000_000
DRAWN_PICTURE_TOKENS = 7000  # of one picture in high quality


@dataclass(slots=True)
class WorstCase:
    """A call's greatest cost, as it grows with the output limit."""

    input_tokens: int
    fixed_femtos: int
    femtos_per_token: int  # of the limit
    tokens_per_token: int
    input_rate: int  # of the first model
    output_rate: int = 0

    def nanos(self, output_limit: int) -> int:
        return to_nanos(self.fixed_femtos + self.femtos_per_token * output_limit)

    def tokens(self, output_limit: int) -> int:
        return self.input_tokens + self.tokens_per_token * output_limit


@dataclass(slots=True)
class Charge:
    usage: Usage  # all models together
    nanos: int
    estimated: bool
    is_impossible: bool = False  # the reply's usage can't be true, so this is the hold
    is_worst_case: bool = False  # of an unbounded call whose usage was lost


def worst_case(tariffs: list[Tariff], info: RequestInfo, input_tokens: int) -> WorstCase:
    """`tariffs` are those of the call's model and of its `other_models`, each of which may run as well."""
    first = tariffs[0]
    first_input_rate, first_output_rate = first.highest_rates(input_tokens, info.cache_write, info.audio)
    fixed = first_input_rate * input_tokens + first_output_rate * info.predicted_tokens + first.request_femtos
    fixed += info.searches * first.web_search_femtos + info.container_gigabytes * first.gigabyte_femtos
    fixed += first_output_rate * info.fixed_output_tokens + first.unit_femtos(info.units)
    per_token, writers = first_output_rate * info.choices, 1
    for name, tariff in zip(info.other_models, tariffs[1:], strict=False):
        input_rate, output_rate = tariff.highest_rates(input_tokens, info.cache_write, info.audio)
        if name == info.image_model:
            fixed += (input_rate + output_rate) * DRAWN_PICTURE_TOKENS + tariff.unit_femtos({"images": 1})
            continue
        fixed += input_rate * input_tokens + tariff.request_femtos
        fixed += output_rate * (info.predicted_tokens + info.fallback_output_limit + info.fixed_output_tokens)
        per_token += (output_rate + input_rate * writers) * info.choices  # it reads what the earlier models wrote
        writers += 1
    tokens = (input_tokens + info.fixed_output_tokens) * writers
    return WorstCase(tokens, fixed, per_token, info.choices * writers, first_input_rate, first_output_rate)


def unbounded_worst_case(
    models: list[Model], tariffs: list[Tariff], info: RequestInfo, dialect: Dialect, usual: WorstCase
) -> WorstCase:
    """Return the worst case of a call that nothing bounds: its model's whole window, and never less than `usual`."""
    window = models[0].context_tokens or ASSUMED_WINDOW_TOKENS
    if info.unproven_units:
        info = replace(info, units=info.unproven_units)
    if not dialect.reasons_past_limit(models[0].name):
        return worst_case(tariffs, info, max(window, usual.input_tokens // len(tariffs)))
    rate = max(tariffs[0].highest_rates(window, info.cache_write, info.audio))
    return replace(usual, input_tokens=usual.input_tokens + window, fixed_femtos=usual.fixed_femtos + window * rate)


def reported(reply: ResponseInfo, models: list[Model], info: RequestInfo) -> Charge:
    """Price each model's work at the tier that the reply names, and add the fees of hosted tools."""
    usages, own = reply.usages, _tariff(models[0], reply)
    femtos = own.request_femtos + reply.web_searches * own.web_search_femtos
    femtos += reply.file_searches * own.file_search_femtos
    # No reply says whether its container was new, or how many tokens a picture without usage took.
    guessed = info.container_gigabytes * own.gigabyte_femtos if reply.used_container else 0
    estimated = guessed > 0
    if reply.image_tool_usage or reply.drawn_pictures:
        tokens = reply.drawn_pictures * DRAWN_PICTURE_TOKENS
        drawing = reply.image_tool_usage or Usage(0, tokens, image_output_tokens=tokens)
        drawing = replace(drawing, model=info.image_model, quantities={"images": reply.drawn_pictures})
        usages, estimated = [*usages, drawing], estimated or not reply.image_tool_usage
    for usage in usages:
        if usage.is_billed:
            tariff = _tariff_of(usage, models, reply) or replace(own, estimated=True)
            femtos += tariff.rates(usage.input_tokens).femtos(usage) + tariff.unit_femtos(usage.quantities)
            estimated |= tariff.estimated
    return Charge(_total(usages), to_nanos(femtos + guessed), estimated)


def with_assumed(reply: ResponseInfo, models: list[Model], info: RequestInfo, assumed: Usage) -> Charge:
    """For pictures, audio and relayed paths. What the reply does not report is taken from the request."""
    own, *others = reply.usages or [Usage()]
    quantities = {**(assumed.quantities or {}), **(own.quantities or {})}
    lacks_tokens = _tariff(models[0], reply).prices_input and not reply.usage_is_final
    lacks_size = bool(info.hidden) and not (reply.usage_is_final or own.quantities)
    usages = (
        [replace(assumed, quantities=quantities)] if lacks_tokens else [replace(own, quantities=quantities), *others]
    )
    charge = reported(replace(reply, usages=usages), models, info)
    return replace(charge, estimated=charge.estimated or lacks_tokens or lacks_size)


def providers_figure(reply: ResponseInfo, model: Model, dialect: Dialect) -> int | None:
    """Return the cost that the provider reported, unless the quota file has its own price for the model."""
    is_given = reply.cost_nanos or dialect.always_reports_cost  # others write 0 where they don't know the cost
    return reply.cost_nanos if is_given and not model.entry.price else None


def _tariff(model: Model, reply: ResponseInfo) -> Tariff:
    tariff = model.tariff(reply.tier, reply.us_only)
    assert tariff, "an unpriced model is never admitted"
    return tariff


def _tariff_of(usage: Usage, models: list[Model], reply: ResponseInfo) -> Tariff | None:
    """A reply often names its model differently from the request, so an unknown name is the call's own model."""
    for model in models:
        if usage.model and model.name in (usage.model, undated(usage.model)):
            return _tariff(model, reply)
    if usage.model and usage.is_other_model:
        return models[0].sibling(usage.model).tariff(reply.tier, reply.us_only)
    return _tariff(models[0], reply)


def _total(usages: list[Usage]) -> Usage:
    if len(usages) == 1:
        return usages[0]
    return Usage(
        sum(usage.input_tokens for usage in usages),
        sum(usage.output_tokens for usage in usages),
        sum(usage.cache_read_tokens for usage in usages),
        sum(usage.cache_write_tokens for usage in usages),
    )
