"""Refuse each key that would do nothing for the study's format or kind of model.

A key at its default value asks for nothing, and is always allowed. Keys that spell a table are checked once the
tables have been read, in ``ingest/unused_spelling.py``.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from remscale.data_specs.errors import InputError
from remscale.data_specs.formula import split_node_terms
from remscale.data_specs.model import EXACT_KINDS, NETWORK_KEYS, Model
from remscale.data_specs.settings.data import Data
from remscale.data_specs.settings.sample import Evaluate, Sample
from remscale.data_specs.settings.study import Embedding, Settings

Idle = Iterator[tuple[str, str]]  # keys that would do nothing, separated by spaces, and the reason


def check_applicable(settings: Settings) -> None:
    data, model = settings.data, settings.model
    _refuse("data", data, Data(source=None), _idle_data(data))
    _refuse("sample", settings.sample, Sample(), _idle_sample(data, settings.sample, model))
    # From Python, one `seed` sets both tables'.
    if model.kind in EXACT_KINDS and model.seed != settings.sample.seed:
        _refuse("model", model, Model(), [("seed", f'kind = "{model.kind}" draws nothing')])
    check_model(model)
    if not model.terms:
        _refuse("model", model, Model(), [("variances", "no term is a random effect")])
    _check_risk_set(data, settings.sample, model)
    if model.likelihood == "timing" and data.ordered:
        raise InputError(
            '[model] likelihood = "timing" needs times, which ordered = true says there are not. Remove one.'
        )
    if model.by and (model.kind in EXACT_KINDS or data.format == "case-control"):
        raise InputError('[model] by needs events, and kind = "linear", "spline" or "dream".')
    if data.format == "case-control":
        if model.kind in EXACT_KINDS:
            raise InputError(f'kind = "{model.kind}" needs whole risk sets. For case-control rows, use "linear".')
        _refuse("evaluate", settings.evaluate, Evaluate(), [("split events", "case-control rows cannot be ranked")])
        refuse_embedding(settings.embedding, "case-control rows have no texts")
    if data.vectors is not None:
        refuse_embedding(settings.embedding, "the study has its own vectors")


def _check_risk_set(data: Data, sample: Sample, model: Model) -> None:
    """Refuse keys of ``[sample]`` that have no meaning for this kind of member."""
    of_one_end = "receiver_choice receiver_share counter_match"
    is_timed = model.likelihood == "timing"
    clashes = {
        "directed = false": (not data.directed, f"{of_one_end} sender_rate sender_classes sender_share match"),
        "sender_rate": (sample.sender_rate, f"{of_one_end} exclude"),
        'network = "hyper"': (
            data.is_hyper,
            "receiver_share sender_share sender_classes counter_match sender_rate exclude match",
        ),
        "typed": (data.typed, "counter_match"),
        "sequence": (data.sequence is not None, "counter_match"),
        'likelihood = "timing"': (is_timed, "receiver_choice match counter_match"),
    }
    for name, (applies, keys) in clashes.items():
        for key in keys.split() if applies else ():
            if getattr(sample, key) != getattr(Sample, key):
                raise InputError(f"[sample] {key} does not go with {name}. Remove one.")
    if data.kind == "citation" and (is_timed or sample.sender_rate):
        key = '[model] likelihood = "timing"' if is_timed else "[sample] sender_rate"
        raise InputError(f'{key} needs events with network = "repeated" or "first-contact".')
    if data.is_hyper and (is_timed or model.kind == "aalen"):
        key = 'likelihood = "timing"' if is_timed else 'kind = "aalen"'
        raise InputError(f"[model] {key} is for events between two nodes, and not for hyperevents. Remove it.")
    if data.is_hyper and data.is_bulk and (sample.classes or sample.categories or model.by == "category"):
        raise InputError("Teams have no classes, and their lists of references no category. Remove the key that asks.")
    if is_timed and model.kind != "cox" and data.sequence is not None:
        raise InputError('For several sequences, likelihood = "timing" needs kind = "cox".')
    if model.by == "category" and data.typed:
        raise InputError('[model] by = "category" would split the risk sets of typed events. Use terms such as x:type.')


def check_model(model: Model) -> None:
    if model.likelihood == "timing" and (model.kind == "aalen" or model.by):
        raise InputError('[model] likelihood = "timing" does not go with kind = "aalen" or with `by`. Remove one.')
    _refuse("model", model, Model(), _idle_model(model))
    if split_node_terms(model.terms)[1]:
        check_with_node_effects(model)


def check_with_node_effects(model: Model) -> None:
    clashes = {
        "kind": ["aalen"],
        "likelihood": ["timing"],
        "solver": ["adam"],
        "bands": ["bootstrap", "gp"],
        "device": ["cuda"],
    }
    for key, values in clashes.items():
        if getattr(model, key) in values:
            raise InputError(f'[model] {key} = "{getattr(model, key)}" does not go with node effects. Remove one.')


def refuse_embedding(embedding: Embedding, reason: str) -> None:
    """Refuse a choice of language model in a study that embeds nothing."""
    _refuse("embedding", embedding, Embedding(), [("model revision prompt", reason)])


def _refuse(table: str, values: Any, usual: Any, idle: Iterable[tuple[str, str]]) -> None:
    for keys, reason in idle:
        for key in keys.split():
            value, default = getattr(values, key), getattr(usual, key)
            # A data frame has no truth value.
            if value is not None if default is None else value != default:
                raise InputError(f"[{table}] {key} would do nothing, since {reason}. Remove it.")


def _idle_data(data: Data) -> Idle:
    this_format = f'format = "{data.format}"'
    if data.format != "case-control":
        yield "control_suffix", f"{this_format} has no prepared controls"
    if not data.is_patents:
        yield "types class_scheme class_level publications clock", f"{this_format} does not hold patents"
    if not data.is_bulk:
        yield "withdrawn", f"{this_format} does not hold patents"
    if data.format != "openalex":
        yield "years cite_same_year", f"{this_format} is not OpenAlex"
    if data.kind != "citation":
        yield "cite_same_time", f'network = "{data.kind}" has no citations'
    if data.is_bulk:
        yield "infer_entry recipient_separator ignore_case", f"{this_format} has ids and dates of its own"
        yield "time_zone time_unit time_origin", "its dates are whole days"
    if data.citing:
        yield "infer_entry", "authors and documents always enter with their first event"
    if data.nodes is None:
        yield "combine", "the study has no table of nodes"
    if data.format in ("fastpat", "nber"):
        yield "publications", f"{this_format} has no pre-grant publications"
    if data.format in ("fastpat", "nber", "uspto-xml"):
        yield "withdrawn", f"{this_format} does not say which patents are withdrawn"
    if data.format == "fastpat":
        yield "class_scheme", f"{this_format} has no CPC"
    if data.format == "nber":
        yield "class_scheme class_level", f"{this_format} has US classes only"
        yield "clock", f"{this_format} has no filing dates"
    if data.format == "case-control":
        keys = "network nodes vectors pairs changes globals two_mode infer_entry cite_same_time recipient_separator"
        yield (
            f"{keys} ordered directed typed sequence everyone",
            "case-control rows hold their own controls and statistics",
        )


def _idle_sample(data: Data, sample: Sample, model: Model) -> Idle:
    if data.format == "case-control":
        keys = "classes sender_classes categories sender_share receiver_choice controls counter_match plugins"
        yield (
            f"{keys} proposal candidates receiver_share exclude match sender_rate",
            "case-control rows are sampled already",
        )
    if not data.is_hyper:
        yield "max_size", 'network is not "hyper"'
    if data.format in ("fastpat", "nber", "openalex"):
        yield "categories", f'format = "{data.format}" has no categories'
    if model.kind in EXACT_KINDS:
        yield "counter_match", f'kind = "{model.kind}" uses the whole risk set'
        if sample.proposal == "model":
            yield "proposal", f'kind = "{model.kind}" uses the whole risk set'
    if model.kind == "aalen":
        yield "match", "Aalen's model has one baseline for all pairs"
    if not sample.draws_from_model(model.kind):
        yield "candidates", "controls are not drawn from the model"


def _idle_model(model: Model) -> Idle:
    this_kind = f'kind = "{model.kind}"'
    if model.terms and all(term.is_fixed for term in split_node_terms(model.terms)[1]):
        yield "variances", "no term is a random effect"
    if model.kind != "dream":
        yield " ".join(NETWORK_KEYS), f"{this_kind} has no neural network"
    if model.solver != "adam":
        yield "epochs", 'solver is not "adam"'
    if model.kind in EXACT_KINDS:
        yield "bands replicates", f"{this_kind} has intervals of its own"
    if model.bands != "bootstrap":
        yield "replicates", 'bands is not "bootstrap"'
    if model.kind not in ("dream", "spline") and model.device == "cuda":
        yield "device", f"{this_kind} is fitted on the CPU"
    if model.kind == "aalen" and model.groupings != ("none",):
        yield "cluster", f"{this_kind} takes events as independent"
    if model.kind != "cox":
        yield "ties", f"{this_kind} has no rule for ties"
    if model.likelihood == "timing":
        yield "ties", "the timing likelihood needs no rule for ties"
    if (model.likelihood, model.kind) != ("timing", "cox"):
        yield "drift", 'it is for likelihood = "timing" with kind = "cox"'
    if model.by != "period":
        yield "breaks", 'by is not "period"'
    if model.kind != "aalen":
        yield "bandwidth", f"{this_kind} has no coefficients to smooth over time"
