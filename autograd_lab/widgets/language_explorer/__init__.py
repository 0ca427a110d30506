"""`al.LanguageExplorer`: type a prompt, and see how a GPT arrives at the next token."""

from __future__ import annotations

import math
from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np

from autograd_lab.core.arrays import Array
from autograd_lab.datasets.arguments import whole_number
from autograd_lab.display import markup
from autograd_lab.errors import GraphError
from autograd_lab.models import GPT
from autograd_lab.widgets.language_explorer import pictures
from autograd_lab.widgets.language_explorer.run import Heads, Run, Version, check_model
from autograd_lab.widgets.language_explorer.scene import Scene
from autograd_lab.widgets.language_explorer.view import View
from autograd_lab.widgets.language_explorer.vocabulary import Vocabulary
from autograd_lab.widgets.notices import notice
from autograd_lab.widgets.stepper import Stepper
from autograd_lab.widgets.still import Still

__all__ = ["LanguageExplorer"]

MOST_TOKENS = 64  # a pass keeps all that it computes: about 2 MB a token in DistilGPT-2


class LanguageExplorer:
    """A GPT's next token, with its attention, its gradients and what each layer would predict.

    `tokenizer` has `encode` and `decode`; a pretrained GPT brings its own. The keywords are the
    first values of the attributes of the same names. The model is never changed.

    >>> model = al.models.GPT(vocabulary=27, context=8, width=16, layers=2, heads=4)
    >>> explorer = al.LanguageExplorer(model, al.datasets.names(), prompt=".emm", target="a")
    >>> explorer.switched_off = [(0, 3)]
    >>> explorer.attention.shape, explorer.head_gradients.shape
    ((2, 4, 4, 4), (2, 4))
    """

    def __init__(
        self,
        model: GPT,
        tokenizer: Any = None,
        *,
        prompt: str | None = None,
        target: str | int | None = None,
        layer: int = 0,
        head: int = 0,
        temperature: float = 1.0,
        switched_off: Iterable[tuple[int, int]] = (),
    ) -> None:
        check_model(model)
        self._model, self._shape = model, (len(model.blocks), model.heads)
        tokenizer = model.tokenizer if tokenizer is None else tokenizer
        self._vocabulary = Vocabulary(tokenizer, model.vocabulary)
        self._most = min(model.context, MOST_TOKENS)
        self._generator = np.random.default_rng(0)  # its own, so that al.seed's stream stays put
        self._version = Version(model)
        self._runs: tuple[Run, Run] | None = None  # the whole model's, and the latest
        self._view: View | None = None
        if prompt is None:
            self._set_tokens(self._vocabulary.opening(self._most))
        else:
            self.prompt = prompt
        self.target, self.layer, self.head = target, layer, head
        self.temperature, self.switched_off = temperature, switched_off

    @property
    def prompt(self) -> str:
        """The text that the model reads. Setting it also resets `target`."""
        return self._prompt

    @prompt.setter
    def prompt(self, text: str) -> None:
        self._set_tokens(self._vocabulary.encode(text), text)

    def _set_tokens(self, tokens: tuple[int, ...], text: str | None = None) -> None:
        self._prompt = self._vocabulary.decode(tokens) if text is None else text
        self._tokens = tokens
        self._target: int | None = None
        self.refresh()

    @property
    def tokens(self) -> Array:
        """The numbers of the tokens that the model reads: of a long prompt, the last ones."""
        return np.array(self._tokens[-self._most :], np.int64)

    @property
    def target(self) -> int:
        """The next token whose gradients show. Set it to a token's text or number, or to None.

        None stands for the token that the whole model finds likeliest.
        """
        return self._scene().target

    @target.setter
    def target(self, token: str | int | None) -> None:
        self._target = None if token is None else self._vocabulary.token(token)
        self.refresh()

    @property
    def layer(self) -> int:
        """The layer of the head whose attention shows, counted from 0."""
        return self._layer

    @layer.setter
    def layer(self, layer: int) -> None:
        self._layer = whole_number("layer", layer, 0, self._shape[0] - 1)
        self.refresh()

    @property
    def head(self) -> int:
        """Which head of that layer shows, counted from 0."""
        return self._head

    @head.setter
    def head(self, head: int) -> None:
        self._head = whole_number("head", head, 0, self._shape[1] - 1)
        self.refresh()

    def select(self, layer: int, head: int) -> None:
        """Set `layer` and `head` at once."""
        self._layer, self._head = self._checked_head((layer, head))
        self.refresh()

    @property
    def temperature(self) -> float:
        """Divides the logits for `probabilities` and `sample`. 0 takes the likeliest token."""
        return self._temperature

    @temperature.setter
    def temperature(self, temperature: float) -> None:
        if not (isinstance(temperature, Real) and 0 <= temperature < math.inf):
            raise ValueError(f"temperature is a number from 0 up, not {temperature!r}.")
        self._temperature: float = float(temperature)
        self.refresh()

    @property
    def switched_off(self) -> Heads:
        """The (layer, head) pairs whose output is multiplied by 0. Assign a new list or set."""
        return self._off

    @switched_off.setter
    def switched_off(self, heads: Iterable[tuple[int, int]]) -> None:
        pairs = heads if isinstance(heads, Iterable) else [heads]
        self._off = frozenset(map(self._checked_head, pairs))
        self.refresh()

    def _checked_head(self, pair: Any) -> tuple[int, int]:
        if np.shape(pair) != (2,):
            raise TypeError(f"heads are (layer, head) pairs, as in [(0, 1)], and not {pair!r:.60}.")
        layers, heads = self._shape
        layer, head = pair
        return whole_number("layer", layer, 0, layers - 1), whole_number("head", head, 0, heads - 1)

    @property
    def probabilities(self) -> Array:
        """For each token of the vocabulary, the probability that it comes next."""
        return self._scene().run.probabilities(self.temperature)

    @property
    def whole_probabilities(self) -> Array:
        """The same with no head switched off."""
        return self._scene().whole.probabilities(self.temperature)

    @property
    def attention(self) -> Array:
        """The attention weights, of shape (layers, heads, token that looks, token looked at)."""
        return self._scene().run.attention

    @property
    def lens(self) -> Array:
        """Row n holds the next token's probabilities after n layers, at temperature 1."""
        return self._scene().run.lens

    @property
    def token_gradients(self) -> Array:
        """For each token, the norm of the gradient of log p(target) where it enters block 0."""
        return self._scene().gradients.tokens

    @property
    def head_gradients(self) -> Array:
        """The gradient of log p(target) for a gate on each head, of shape (layers, heads)."""
        return self._scene().gradients.heads

    def append(self, token: str | int | None = None) -> None:
        """Add one token to the prompt, by its text or number. The default is `target`."""
        # As a number, since its text might join the token before it, or be half a character.
        number = self.target if token is None else self._vocabulary.token(token)
        self._set_tokens((*self._tokens, number))

    def sample(self) -> None:
        """Draw a token from `probabilities`, and add it to the prompt."""
        self.append(int(self._generator.choice(self._vocabulary.size, p=self.probabilities)))

    def open_block(self, layer: int | None = None) -> Stepper:
        """A Stepper over one block, with this prompt's values and the gradient of log p(target)."""
        layer = self.layer if layer is None else layer
        layer, scene = whole_number("layer", layer, 0, self._shape[0] - 1), self._scene()
        return Stepper(scene.run.block_trace(layer, scene.target))

    def refresh(self) -> None:
        """Draw the widget again, as after more training. The attributes are always up to date."""
        if self._view is not None:
            self._view.draw()

    def _scene(self) -> Scene:
        whole, run = self._current_runs()
        target = int(whole.log_probabilities.argmax()) if self._target is None else self._target
        unread = len(self._tokens) - len(run.tokens)
        choices = target, self.temperature, self.layer, self.head
        return Scene(self._vocabulary, self._version, run, whole, unread, *choices)

    def _current_runs(self) -> tuple[Run, Run]:
        """Computes only what the last change has made out of date."""
        model, tokens, off = self._model, self._tokens[-self._most :], self._off
        if not tokens:
            raise ValueError("the prompt is empty, and a GPT needs a token to start from.")
        if (len(model.blocks), model.heads) != self._shape:
            raise GraphError("the model has gained or lost layers or heads. Make a new explorer.")
        if not self._version.is_same(version := Version(model)):
            self._runs, self._version = None, version
        if self._runs is None or self._runs[0].tokens != tokens:
            self._runs = (whole := Run(model, tokens, frozenset()), whole)
        whole, latest = self._runs
        if latest.off != off:
            nearest = max(self._runs, key=lambda run: run.blocks_shared(off))
            self._runs = whole, Run(model, tokens, off, nearest) if off else whole
        return self._runs

    @property
    def widget(self) -> View:
        """The live view, to put inside a layout of your own."""
        if self._view is None:
            self._view = View(self, self._scene, *self._shape, self._vocabulary.size)
        self.refresh()
        return self._view

    def _ipython_display_(self) -> None:
        Still(self.widget, self._repr_mimebundle_())

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        try:
            still = pictures.still(self._scene())
        except Exception as error:  # such as NaN weights, which the live widget reports too
            still = notice(f"{type(error).__name__}: {error}")
        hint = markup.note("Run this cell for the live controls.")
        return markup.mime(repr(self), markup.stack(still, hint))

    def __repr__(self) -> str:
        off = f", {markup.count(len(self._off), 'head')} off" if self._off else ""
        text = self.prompt if len(self.prompt) <= 60 else f"…{self.prompt[-59:]}"
        return f"LanguageExplorer({text!r}, layer {self.layer}, head {self.head}{off})"
