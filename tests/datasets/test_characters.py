import numpy as np
import pytest

from autograd_lab import datasets
from autograd_lab.datasets import Names


@pytest.fixture(scope="module")
def data():
    return datasets.names()


def test_no_name_is_on_both_sides(data):
    assert (len(data.train_names), len(data.test_names)) == (5460, 1364)
    assert len({*data.train_names, *data.test_names}) == 6824


def test_the_targets_spell_the_names_of_their_side(data):
    assert data.decode(data.train[1]) == ".".join(data.train_names) + "."
    assert data.decode(data.test[1]) == ".".join(data.test_names) + "."


@pytest.mark.parametrize("context", [1, 16])
def test_a_context_holds_the_preceding_characters_of_its_own_name(context):
    data = datasets.names(context=context)
    expected = [
        ("." * context + name[:length])[-context:]
        for name in data.test_names
        for length in range(len(name) + 1)
    ]
    assert data.decode(data.test[0]) == expected


def test_tokens_are_indices_into_the_classes(data):
    assert data.encode("".join(data.classes)).tolist() == list(range(27))


def test_decoding_undoes_encoding():
    assert Names.decode(Names.encode("Zoe.")) == "zoe."
    assert Names.decode(Names.encode("")) == Names.decode([]) == ""
    assert Names.decode(np.int64(2)) == Names.decode([2.0]) == "b"


def test_the_text_shows_examples_as_characters(data):
    name = data.train_names[0]
    assert f"... -> {name[0]}\n..{name[0]} -> {name[1]}\n" in repr(data)


@pytest.mark.parametrize("tokens", [-1, [1, 27], [0.2, 0.8], [np.nan], "ada", None])
def test_decoding_refuses_what_is_no_token(tokens):
    with pytest.raises(ValueError, match="is not a token"):
        Names.decode(tokens)


def test_decoding_refuses_more_than_a_matrix():
    with pytest.raises(ValueError, match=r"not shape \(1, 1, 1\)"):
        Names.decode([[[1]]])


def test_encoding_names_what_it_cannot_take():
    with pytest.raises(ValueError, match="'ë' has no token"):
        Names.encode("Zoë")
    with pytest.raises(TypeError, match="one string, not list"):
        Names.encode(["ada"])


@pytest.mark.parametrize("context", [0, 129, 2.5, "3"])
def test_a_bad_context_is_refused(context):
    with pytest.raises((TypeError, ValueError), match="context must be a whole number from 1"):
        datasets.names(context=context)
