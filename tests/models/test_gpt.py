import numpy as np
import pytest

import autograd_lab as al
from autograd_lab import nn, optim
from autograd_lab.models import GPT, KeyValueCache, sampling
from tests.support import close

TOKENS = np.random.default_rng(0).integers(11, size=(3, 12))


def lively(kind=GPT, context=12, **options):
    """With weights large enough that every token and every place matters."""
    model = kind(11, context, 16, 2, 4, **options)
    for parameter in model.parameters():
        parameter.value = parameter.value + al.random.normal(0, 0.5, parameter.shape).value
    return model


def greedy(model, tokens, count):
    tokens = list(tokens)
    for _ in range(count):
        tokens.append(int(model([tokens[-model.context :]]).value[0, -1].argmax()))
    return tokens


def test_a_place_sees_only_the_tokens_up_to_itself():
    model, changed = lively(), TOKENS.copy()
    changed[:, 7] = (changed[:, 7] + 1) % 11
    moved = np.abs(model(TOKENS).value - model(changed).value).max((0, 2))
    assert (moved[:7] == 0).all() and (moved[7:] > 1e-4).all()


def test_it_starts_at_the_loss_of_a_guess_and_learns_with_its_tied_weights():
    model = GPT(11, 12, 16, 2, 4)
    assert sum(p.size for p in model.parameters()) == (11 + 12 + 2) * 16 + 2 * (12 * 16 + 13) * 16
    program = al.compile(model, al.softmax_cross_entropy, optim.AdamW(model.parameters(), 0.02))
    losses = [program.step(TOKENS[:, :-1], TOKENS[:, 1:]) for _ in range(80)]
    assert losses[0] == pytest.approx(np.log(11), abs=0.05) and losses[-1] < 0.3
    for length in 1, 2, 5:
        close(program.predict(TOKENS[:, :length]), model(TOKENS[:, :length]).value, 1e-4)


def test_a_cache_gives_the_whole_pass_in_pieces_of_any_length():
    model, cache = lively(), KeyValueCache()
    pieces = [model(piece, cache) for piece in np.split(TOKENS, [3, 4, 9], axis=1)]
    close(al.concatenate(pieces, 1).value, model(TOKENS).value, 1e-4)
    with pytest.raises(al.ShapeError, match="13 tokens are more than this GPT's context of 12"):
        model(TOKENS[:, :1], cache)


def test_a_cache_survives_a_call_that_fails_halfway_and_refuses_another_model():
    def fail(name, x, layer):
        return x if layer == 0 else 1 / 0

    model, cache = lively(), KeyValueCache()
    model(TOKENS[:, :4], cache)
    with pytest.raises(ZeroDivisionError):
        model(TOKENS[:, 8:], cache, fail)
    close(model(TOKENS[:, 4:], cache).value, model(TOKENS).value[:, 4:], 1e-4)
    lively()(TOKENS[:, :4], cache := KeyValueCache())
    with pytest.raises(ValueError, match="another model"):
        model(TOKENS[:, :1], cache)


@pytest.mark.parametrize(("given", "count"), [(1, 20), (3, 0), (3, 1), (5, 4), (12, 3), (20, 2)])
def test_generating_equals_a_whole_pass_for_each_token(given, count, monkeypatch):
    monkeypatch.setattr(sampling, "LEAST_ROOM", 2)
    seen, draw = [], sampling.next_token
    monkeypatch.setattr(sampling, "next_token", lambda x, *rest: seen.append(x) or draw(x, *rest))
    model, prompt = lively(), TOKENS.ravel()[:given]
    tokens = model.generate(prompt, count, temperature=2)
    assert tokens[:given].tolist() == prompt.tolist() and len(tokens) == given + count
    assert len(seen) == count
    for end, logits in enumerate(seen, given):
        close(logits, model(tokens[:end][-12:]).value[-1], 1e-4)


def test_generating_evaluates_follows_the_seed_and_leaves_the_modes_alone():
    model = lively(dropout=0.5)
    model.blocks[0].eval()
    tokens = model.generate([1, 2], 6, temperature=0)
    assert model.training and model.blocks[1].training and not model.blocks[0].training
    assert tokens.tolist() == greedy(model.eval(), [1, 2], 6) == [*model.generate([1, 2], 6, 9, 1)]
    runs = [(al.seed(seed), model.generate([1], 8, 5).tolist())[1] for seed in (1, 1, 2)]
    assert runs[0] == runs[1] != runs[2]


def test_a_subclass_generates_from_its_own_forward():
    class Stubborn(GPT):
        def forward(self, tokens):
            return super().forward(tokens) + 100 * np.eye(11, dtype=np.float32)[7]

    assert lively(Stubborn).generate([1], 3, 0).tolist() == [1, 7, 7, 7]


def test_draws_follow_the_temperature_within_the_top_k():
    logits = np.log(np.float32([0.1, 0.4, 0.2, 0.3]))
    draws = [sampling.next_token(logits, 0.5, 3) for _ in range(3000)]
    np.testing.assert_allclose(np.bincount(draws) / 3000, [0, 16 / 29, 4 / 29, 9 / 29], atol=0.03)
    assert sampling.next_token(logits, 1e-320, 4) == 1


def test_a_hook_sees_and_replaces_inner_values():
    model, shapes = lively(), {}

    def without_a_head(name, x, depth):  # the parameters may have any names
        shapes[name, depth] = x.shape
        return x * [[[1]], [[0]], [[1]], [[1]]] if (name, depth) == ("heads", 1) else x

    logits = model(TOKENS, hook=without_a_head)
    assert len(shapes) == 7 and shapes["attention", 0] == (3, 4, 12, 12) and ("stream", 2) in shapes
    weight = model.blocks[1].attention.out.weight
    weight.value = weight.value * np.repeat([1, 0, 1, 1], 4)
    close(logits.value, model(TOKENS).value, 1e-4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("Alice", 3), "tokenizer.encode"),
        (([], 3), "at least one token"),
        (([[1, 2]], 3), "one row"),
        (([1.5], 3), "whole numbers"),
        (([11], 3), "token"),
        (([-1], 3), "token"),
        (([1], -1), "count must be"),
        (([1], 3, -1), "temperature"),
        (([1], 3, np.nan), "temperature"),
        (([1], 3, 1, 0), "top_k"),
    ],
)
def test_generate_names_a_bad_argument(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        GPT(11, 12, 4, 1, 1).generate(*arguments)


def test_nan_weights_and_odd_sizes_raise():
    model = lively()
    nn.init.constant(model.norm.bias, np.nan)
    with pytest.raises(al.NumericalError, match="not finite"):
        model.generate([1], 2)
    with pytest.raises(al.ShapeError, match="does not divide among 3 heads"):
        GPT(11, 12, 16, 2, 3)
