import copy
import gc
import html
import re
import weakref

import ipywidgets as widgets
import numpy as np
import pytest

import autograd_lab as al
from autograd_lab import nn, optim
from autograd_lab.core.randomness import generator
from autograd_lab.datasets.tokens import CharacterTokenizer
from autograd_lab.models.gpt import Block

LETTERS = CharacterTokenizer("The cat sat on the mat. dog<script>/$&\n\t")
PROMPT = "the cat sat"


def gpt(vocabulary=None, context=16, layers=3, heads=2, kind=al.models.GPT, **settings):
    """With large weights, so that every head matters, and in float64 for finite differences."""
    al.seed(0)
    model = kind(vocabulary or len(LETTERS), context, 8, layers, heads, **settings)
    random = np.random.default_rng(0)
    for parameter in model.astype(np.float64).parameters():
        parameter.value = parameter.value + 0.4 * random.standard_normal(parameter.shape)
    return model


def explore(model=None, **settings):
    return al.LanguageExplorer(model or gpt(), LETTERS, **{"prompt": PROMPT} | settings)


def softmax(logits):
    powers = np.exp(logits - logits.max())
    return powers / powers.sum()


def predicted(model, prompt=PROMPT, **keywords):
    return softmax(model(LETTERS.encode(prompt), **keywords).value[-1])


def scaled(model, factors):
    """A copy in which the weights that read each (layer, head) are multiplied by its factor."""
    twin, size = copy.deepcopy(model), model.width // model.heads
    for (layer, head), factor in factors.items():
        weight = twin.blocks[layer].attention.out.weight
        weight.value = weight.value * np.where(np.arange(model.width) // size == head, factor, 1)
    return twin


def words(picture):
    return html.unescape(re.sub("<[^>]*>", "", picture.value))


def pictures_of(view):
    parts = view.tokens, view.candidates, view.heads, view.forecast, view.lens, view.attention
    return [part.value for part in parts]


def is_greyed(view):
    return "al-failed" in view.results._dom_classes


@pytest.mark.parametrize("temperature", [1, 0.3, 5])
def test_the_probabilities_are_the_models(temperature):
    model = gpt()
    expected = softmax(model(LETTERS.encode(PROMPT)).value[-1] / temperature)
    np.testing.assert_allclose(explore(model, temperature=temperature).probabilities, expected)


def test_temperature_zero_takes_the_likeliest_token():
    explorer = explore(temperature=0)
    best = predicted(gpt()).argmax()
    assert explorer.target == best and explorer.probabilities[best] == 1
    explorer.sample()
    assert explorer.tokens[-1] == best


def test_attention_is_that_of_the_queries_and_keys():
    model, tokens = gpt(), LETTERS.encode(PROMPT)
    x = model.blocks[0](model.tokens(tokens) + model.positions(np.arange(len(tokens))))
    qkv = model.blocks[1].attention.qkv(model.blocks[1].norm1(x)).value
    scores = qkv[:, 4:8] @ qkv[:, 12:16].T / 2  # head 1
    expected = [softmax(row) for row in np.where(np.tri(len(tokens)), scores, -np.inf)]
    np.testing.assert_allclose(explore(model).attention[1, 1], expected)


def test_the_lens_is_the_prediction_of_a_model_cut_short():
    lens = explore().lens
    assert len(lens) == 4
    for depth, row in enumerate(lens):
        short = gpt()
        short.blocks = short.blocks[:depth]
        np.testing.assert_allclose(row, predicted(short))


def test_any_series_of_switches_gives_the_model_without_those_heads():
    model = gpt()
    explorer, whole = explore(model), predicted(model)
    for off in [(2, 1)], [(2, 1), (0, 0)], [(0, 0), (1, 1)], [(1, 1)], [], [(1, 0), (1, 1)]:
        explorer.switched_off = off
        ablated = explore(scaled(model, dict.fromkeys(off, 0)), target=explorer.target)
        for name in "probabilities", "attention", "lens", "token_gradients":
            np.testing.assert_allclose(getattr(explorer, name), getattr(ablated, name))
        np.testing.assert_allclose(explorer.whole_probabilities, whole)
        assert np.allclose(explorer.probabilities, whole) == (not off)
        assert explorer.target == whole.argmax()


@pytest.mark.parametrize("off", [[], [(1, 0)]])
def test_the_head_gradients_agree_with_finite_differences(off):
    model, step = gpt(), 1e-6
    explorer = explore(model, target="m", switched_off=off)
    gates = dict.fromkeys(np.ndindex(3, 2), 1) | dict.fromkeys(off, 0)
    for head, gate in gates.items():
        nudged = (scaled(model, gates | {head: gate + by}) for by in (step, -step))
        up, down = (np.log(predicted(twin)[explorer.target]) for twin in nudged)
        assert explorer.head_gradients[head] == pytest.approx((up - down) / (2 * step), abs=1e-7)


def stream_slopes(model, prompt, target, at_layer, step=1e-6):
    """The gradient of log p(target) for the stream that enters a block, by finite differences."""

    def score(nudge):
        def hook(name, x, layer):
            return x + nudge if (name, layer) == ("stream", at_layer) else x

        return np.log(predicted(model, prompt, hook=hook)[target])

    nudges = step * np.eye(len(prompt) * 8).reshape(-1, len(prompt), 8)
    return np.reshape([(score(nudge) - score(-nudge)) / (2 * step) for nudge in nudges], (-1, 8))


def test_the_token_gradients_agree_with_finite_differences():
    model = gpt()
    explorer = explore(model, prompt="cat", target="s", temperature=0.5)
    expected = np.linalg.norm(stream_slopes(model, "cat", explorer.target, 0), axis=1)
    np.testing.assert_allclose(explorer.token_gradients, expected, rtol=1e-6)


@pytest.mark.parametrize("off", [[], [(1, 0)]])
def test_an_open_block_has_the_real_values_and_the_real_gradient(off):
    explorer, streams = explore(prompt="cat", switched_off=off), []
    model = scaled(gpt(), dict.fromkeys(off, 0))

    def keep(name, x, layer):
        streams.extend([x.value] * (name == "stream"))
        return x

    predicted(model, "cat", hook=keep)
    trace = explorer.open_block(1).walk.trace
    np.testing.assert_allclose(trace.values["stream"], streams[1])
    np.testing.assert_allclose(trace.values["output"], streams[2])
    expected = stream_slopes(model, "cat", explorer.target, 1)
    np.testing.assert_allclose(trace.gradients["stream"], expected, atol=1e-7)


def test_a_change_runs_only_the_blocks_that_it_affects():
    calls = []

    class Counted(Block):
        def forward(self, *arguments):
            calls.append(model.blocks.index(self))
            return super().forward(*arguments)

    model = gpt()
    model.blocks = [Counted(8, 2, 0.0).astype(np.float64) for _ in range(3)]
    explorer = explore(model)
    view = explorer.widget
    explorer.select(2, 1)
    explorer.temperature, explorer.target = 0.5, "c"
    assert calls == [0, 1, 2]
    for off, expected in ([(1, 0)], [1, 2]), ([(1, 0), (2, 0)], [2]), ([(2, 0)], [2]), ([], []):
        calls.clear()
        explorer.switched_off = off
        assert calls == expected and not view.message.value


def test_it_leaves_the_model_and_the_random_stream_alone():
    model = gpt(dropout=0.5)
    model.blocks[1].eval()
    modes = [module.training for _, module in model.named_modules()]
    state = copy.deepcopy(generator.bit_generator.state)
    explorer = explore(model, switched_off=[(1, 1)])
    explorer.widget.open_button.click()
    explorer.sample()
    explorer.prompt = PROMPT
    found = explorer.probabilities, explorer.head_gradients
    assert [module.training for _, module in model.named_modules()] == modes
    assert generator.bit_generator.state == state
    assert all(parameter.grad is None for parameter in model.parameters())
    plain = explore(model.eval(), switched_off=[(1, 1)])
    np.testing.assert_equal(found, (plain.probabilities, plain.head_gradients))


def test_gradients_come_from_a_frozen_model_and_inside_no_grad():
    expected = explore()
    with al.no_grad():
        frozen = explore(gpt().requires_grad_(False))
        found = frozen.token_gradients, frozen.head_gradients
        assert frozen.open_block().walk.trace.gradients["stream"].any()
    np.testing.assert_equal(found, (expected.token_gradients, expected.head_gradients))


class LowRank(nn.Module):
    def __init__(self, layer):
        self.layer, self.scale = layer.requires_grad_(False), 1.0
        self.down, self.up = nn.Linear(layer.in_features, 2), nn.Linear(2, layer.out_features)

    def forward(self, x):
        return self.layer(x) + self.scale * self.up(self.down(x))


def test_after_any_change_to_the_model_every_view_is_new():
    model, window = gpt(), LETTERS.encode(PROMPT)[None]
    program = al.compile(model, al.softmax_cross_entropy, optim.SGD(model.parameters(), lr=0.1))
    explorer, attention = explore(model, switched_off=[(2, 0)]), model.blocks[0].attention
    view = explorer.widget
    for change in [
        lambda: program.step(window[:, :-1], window[:, 1:]),
        lambda: program.step(window[:, :-1], window[:, 1:]),
        lambda: setattr(model.norm.weight, "value", 2 * model.norm.weight.value),
        lambda: setattr(attention, "qkv", LowRank(attention.qkv).astype(np.float64)),
        lambda: setattr(attention.qkv, "scale", 3.0),
    ]:
        view.open_button.click()
        before = pictures_of(view)
        change()
        np.testing.assert_allclose(explorer.whole_probabilities, predicted(model))
        explorer.head = 1 - explorer.head
        fresh = explore(model, switched_off=[(2, 0)], head=explorer.head)
        assert pictures_of(view) == pictures_of(fresh.widget) != before
        assert "The model has changed" in words(view.message) and not view.block.children
    model.blocks = model.blocks[:2]
    view.refresh_button.click()
    assert "Make a new explorer" in words(view.message)


def test_the_controls_and_the_attributes_follow_each_other():
    explorer = explore()
    view = explorer.widget
    view.head_buttons.index, view.temperature.value = 5, 0.5
    view.head_switch.click()
    assert (explorer.layer, explorer.head, explorer.temperature) == (2, 1, 0.5)
    assert explorer.switched_off == {(2, 1)} and view.head_switch.description == "Head on"
    for chances in explorer.probabilities, explorer.whole_probabilities:
        assert f"{chances[explorer.target]:.1%}" in words(view.candidates)
    view.layer_switch.click()
    assert explorer.switched_off == {(2, 0), (2, 1)}
    view.all_on_button.click()
    view.candidate_buttons[2].click()
    assert explorer.target == np.argsort(-explorer.probabilities)[2] and not explorer.switched_off
    rarest = LETTERS.decode(explorer.probabilities.argmin())
    view.other.value = rarest
    assert view.shown.candidates[-1] == explorer.target
    view.append_button.click()
    assert explorer.prompt == view.prompt.value == PROMPT + rarest
    assert explorer.target == explorer.probabilities.argmax()
    explorer.layer, explorer.temperature = 0, 7
    assert (view.head_buttons.index, view.temperature.value) == (1, 7)


def test_the_gradients_estimate_stands_beside_the_real_change():
    explorer = explore()
    estimate = -explorer.head_gradients[2].sum()
    explorer.switched_off = [(2, 0), (2, 1)]
    change = np.log(explorer.probabilities / explorer.whole_probabilities)[explorer.target]
    shown = re.findall(r"by ([+-][\d.]*\d)", words(explorer.widget.forecast).replace("−", "-"))
    np.testing.assert_allclose([*map(float, shown)], [estimate, change], rtol=0.05)


def test_samples_follow_the_probabilities():
    explorer, drawn = explore(gpt(layers=1), prompt="a", temperature=0.5), []
    expected = explorer.probabilities
    for _ in range(400):
        explorer.prompt = "a"
        explorer.sample()
        drawn.append(explorer.tokens[-1])
    shares = np.bincount(drawn, minlength=len(expected)) / len(drawn)
    np.testing.assert_allclose(shares, expected, atol=0.08)


def test_another_head_takes_few_messages_and_probabilities_come_first(monkeypatch):
    explorer, sent = explore(), []
    view = explorer.widget
    notify = widgets.Widget.notify_change

    def record(widget, change):  # with a kernel, a change to one of its keys is one message
        sent.extend([widget] * (change["name"] in widget.keys))
        notify(widget, change)

    monkeypatch.setattr(widgets.Widget, "notify_change", record)
    explorer.head = 1
    assert sent == [view.attention, view.head_buttons, view.forecast]
    sent.clear()
    view.head_switch.click()
    assert sent[0] is view.candidates and len(sent) <= 10


def test_a_closed_block_frees_its_arrays():
    view = explore().widget
    view.open_button.click()
    trace = weakref.ref(view.block.children[-1].walk.trace)
    view.close_button.click()
    gc.collect()
    assert trace() is None


@pytest.mark.parametrize(("context", "read"), [(16, 16), (40, 40), (200, 64)])
def test_of_a_long_prompt_the_last_tokens_are_read(context, read):
    model, prompt = gpt(context=context, layers=1), PROMPT * 14
    explorer = explore(model, prompt=prompt)
    np.testing.assert_allclose(explorer.probabilities, predicted(model, prompt[-read:]))
    assert f"154 tokens, and only the last {read} are read" in words(explorer.widget.tokens)
    assert ("The last 24 tokens are drawn" in words(explorer.widget.attention)) == (read > 24)


@pytest.mark.parametrize(("text", "message"), [("", "Type a prompt"), ("caZ", "'Z' has no token")])
def test_a_prompt_that_cannot_be_read_greys_the_views_until_it_is_mended(text, message):
    view = explore().widget
    before = pictures_of(view)
    view.prompt.value = text
    view.refresh_button.click()
    assert message in words(view.message) and is_greyed(view) and view.prompt.value == text
    view.prompt.value = PROMPT
    assert not view.message.value and not is_greyed(view) and pictures_of(view) == before


def test_an_empty_prompt_has_no_probabilities():
    with pytest.raises(ValueError, match="prompt is empty"):
        _ = explore(prompt="").probabilities


def test_nan_weights_are_named():
    model = gpt()
    explorer, bias = explore(model), model.blocks[1].norm2.bias
    view, healthy = explorer.widget, bias.value
    bias.value = healthy * np.nan
    view.sample_button.click()
    assert "blocks.1.norm2.bias holds NaN" in words(view.message) and is_greyed(view)
    assert "holds NaN" in explore(model)._repr_mimebundle_()["text/html"]
    with pytest.raises(al.NumericalError):
        _ = explorer.head_gradients
    bias.value = healthy
    view.refresh_button.click()
    assert not is_greyed(view)


class Pieces:
    """A tokenizer of bytes, with no length, whose last token is a piece of markup."""

    def encode(self, text):
        return [256 if byte == 0 else byte for byte in text.replace("<script>", "\0").encode()]

    def decode(self, tokens):
        pieces = (b"<script>" if token == 256 else bytes([token]) for token in tokens)
        return b"".join(pieces).decode(errors="replace")


def test_every_token_is_visible_and_stays_text():
    explorer = al.LanguageExplorer(gpt(257), Pieces(), prompt="<script> \n\té\a", target=256)
    shown = words(explorer.widget.tokens)
    assert all(sign in shown for sign in ["<script>", *"␣↵⇥", "⟨195⟩", r"\x07", "part of a"])
    for picture in [*pictures_of(explorer.widget), explorer._repr_mimebundle_()["text/html"]]:
        assert "<script" not in picture


def test_a_character_can_be_appended_a_byte_at_a_time():
    explorer = al.LanguageExplorer(gpt(257), Pieces(), prompt="caf")
    view = explorer.widget
    for byte in "é".encode():
        explorer.append(byte)
    assert view.prompt.value == "café" and len(explorer.tokens) == 5


@pytest.mark.parametrize(
    ("tokenizer", "size", "prompt"),
    [
        (LETTERS, len(LETTERS), "e dog sat on the"),
        (al.datasets.names(), 27, ".mar"),
        (CharacterTokenizer("01"), 2, "01"),
        (CharacterTokenizer("0"), 1, "0"),
    ],
)
def test_the_smallest_model_opens_with_a_prompt_that_it_can_read(tokenizer, size, prompt):
    explorer = al.LanguageExplorer(gpt(size, layers=1, heads=1), tokenizer)
    view = explorer.widget
    assert explorer.prompt == prompt
    for button in view.head_switch, view.candidate_buttons[-1], view.sample_button:
        button.click()
        assert not view.message.value
    assert explorer.head_gradients.shape == (1, 1)


class OwnForward(al.models.GPT):
    def forward(self, tokens):
        return 2 * super().forward(tokens)


class OwnStream(al.models.GPT):
    def stream(self, *arguments, **keywords):
        return 2 * super().stream(*arguments, **keywords)


def test_a_subclass_with_the_usual_forward_is_welcome():
    model = gpt(kind=type("Mine", (al.models.GPT,), {}))
    np.testing.assert_allclose(explore(model).probabilities, predicted(model))


def test_a_block_that_ignores_the_hook_is_refused():
    class Deaf(Block):
        def forward(self, x, cache, hook):
            return super().forward(x)

    model = gpt()
    model.blocks[1] = Deaf(8, 2, 0.0)
    assert "block 1 does not pass" in words(explore(model).widget.message)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: explore(nn.Linear(2, 2)), "takes an al.models.GPT, not a Linear"),
        (lambda: explore(gpt(kind=OwnForward)), "a forward of its own"),
        (lambda: explore(gpt(kind=OwnStream)), "a stream of its own"),
        (lambda: al.LanguageExplorer(gpt()), "has no tokenizer"),
        (lambda: al.LanguageExplorer(gpt(), "the cat"), "has encode and decode"),
        (lambda: explore(gpt(50)), f"has {len(LETTERS)} tokens, but the GPT has 50"),
        (lambda: al.LanguageExplorer(gpt(20), al.datasets.names()), "has 27 tokens"),
        (lambda: al.LanguageExplorer(gpt(300), Pieces()), "has fewer tokens"),
        (lambda: al.LanguageExplorer(gpt(9), Pieces(), prompt="a"), "gave token 97"),
        (lambda: explore(prompt=[1, 2]), "a prompt is a string"),
        (lambda: explore(target="a t"), "not one token but 3: a ␣ t"),
        (lambda: explore(target=-1), "a token must be a whole number"),
        (lambda: explore(layer=3), "from 0 to 2"),
        (lambda: explore(temperature=np.nan), "from 0 up"),
        (lambda: explore(switched_off=(1, 0)), r"\(layer, head\) pairs"),
        (lambda: explore(switched_off=[(0, 2)]), "head must be"),
        (lambda: explore().open_block(3), "from 0 to 2"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mistake()
