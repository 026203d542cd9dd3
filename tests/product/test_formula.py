"""One parser reads every entry of ``terms``, and spelling does not decide what is the same."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from studies import messages

import remscale
from remscale.data_specs.errors import InputError
from remscale.data_specs.formula import parse_call, parse_formula

PLAIN, SPACED = "log1p(inertia(window=30, weighted=false))", "log1p( inertia (weighted = FALSE,window=30.0) )"


@settings(derandomize=True, max_examples=100)
@given(
    options=st.permutations(
        [("window", ["30", "30.0", "3e1"]), ("weighted", ["true", "TRUE"]), ("at", ["'a:b'", '"a:b"'])]
    ),
    wrappers=st.lists(st.sampled_from(["log1p", "any"]), max_size=2),
    random=st.randoms(),
)
def test_every_spelling_has_one_canonical_form(options, wrappers, random):
    def spaced(*pieces):
        return "".join(piece + " " * random.randrange(2) for piece in pieces)

    text = spaced("mine", "(", ",".join(spaced(key, "=", random.choice(values)) for key, values in options), ")")
    expected = 'mine(at="a:b", weighted=true, window=30)'
    for wrapper in wrappers:
        text, expected = spaced(wrapper, "(", text, ")"), f"{wrapper}({expected})"
    (statistic,) = parse_formula(text).inputs
    assert parse_call(statistic).canonical == parse_call(expected).canonical == expected


def test_a_colon_or_a_comma_inside_an_option_splits_nothing():
    formula = parse_formula("mine(at='09:30', sep=','):time")
    assert formula.inputs == ("mine(at='09:30', sep=',')", "time")
    assert parse_call(formula.inputs[0]).options == (("at", "09:30"), ("sep", ","))


@pytest.mark.parametrize("kind", ["linear", "cox"])
def test_two_spellings_are_one_term(kind):
    with pytest.raises(InputError, match="listed twice"):
        remscale.fit(messages(), [PLAIN, SPACED], kind=kind, network="repeated")
    result = remscale.fit(messages(), [SPACED, f"{PLAIN}:time"], kind=kind, network="repeated")
    assert result.coefficients().term.tolist() == [SPACED, f"{SPACED}:time"]
    assert result.score({PLAIN: [1], "time": 5}) == result.score({SPACED: [1], "time": 5})


def test_shards_are_fitted_by_any_spelling():
    study = remscale.Study.from_tables(messages(), terms=[PLAIN], kind="linear", network="repeated")
    expected = study.summary()["coefficients"]
    assert (
        remscale.fit_shards(study.out / "shards", kind="linear", terms=(SPACED,)).summary()["coefficients"] == expected
    )
