"""The update rules. Each is a pure function from a weight, its gradient and its state."""

from __future__ import annotations

import math

from autograd_lab import ops
from autograd_lab.core.tensor import Tensor
from autograd_lab.optim.optimizer import LearningRate, Optimizer, Parameters, State


class SGD(Optimizer):
    """Gradient descent: w ← w - lr·g. With momentum, g gives way to v ← momentum·v + g.

    >>> w = al.parameter(3.0)
    >>> (w * w).backward()
    >>> optim.SGD([w], lr=0.25).step()
    >>> float(w)
    1.5
    """

    elementwise = passes_on_nan = True

    def __init__(
        self,
        parameters: Parameters,
        lr: LearningRate = 1e-3,
        momentum: float = 0,
        *,
        weight_decay: float = 0,
        nesterov: bool = False,
        max_grad_norm: float | None = None,
    ) -> None:
        super().__init__(parameters, lr, max_grad_norm)
        if nesterov and not momentum:
            raise ValueError("nesterov=True needs a momentum above 0")
        self.momentum, self.weight_decay, self.nesterov = momentum, weight_decay, nesterov

    @property
    def slots(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("velocity",) if self.momentum else ()

    def update(
        self, weight: Tensor, grad: Tensor, state: State, lr: Tensor
    ) -> tuple[Tensor, State]:
        if self.weight_decay:
            grad = grad + self.weight_decay * weight
        if self.momentum:
            state = {"velocity": self.momentum * state["velocity"] + grad}
            grad = grad + self.momentum * state["velocity"] if self.nesterov else state["velocity"]
        return weight - lr * grad, state


class RMSprop(Optimizer):
    """Divides each step by the gradient's recent size: s ← αs + (1 - α)g², w ← w - lr·g/(√s + ε).

    >>> optim.RMSprop([al.parameter(1.0)])
    RMSprop(lr=0.01, alpha=0.99, eps=1e-08)
    """

    elementwise = passes_on_nan = True

    def __init__(
        self,
        parameters: Parameters,
        lr: LearningRate = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        *,
        max_grad_norm: float | None = None,
    ) -> None:
        super().__init__(parameters, lr, max_grad_norm)
        if alpha > 1:
            raise ValueError(f"alpha lies between 0 and 1, but is {alpha}")
        self.alpha, self.eps, self.weight_decay = alpha, eps, weight_decay
        self.momentum, self.centered = momentum, centered

    @property
    def slots(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("mean_square",) + ("velocity",) * bool(self.momentum) + ("mean",) * self.centered

    def update(
        self, weight: Tensor, grad: Tensor, state: State, lr: Tensor
    ) -> tuple[Tensor, State]:
        if self.weight_decay:
            grad = grad + self.weight_decay * weight
        spread = self.alpha * state["mean_square"] + (1 - self.alpha) * ops.square(grad)
        new = {"mean_square": spread}
        if self.centered:
            new["mean"] = self.alpha * state["mean"] + (1 - self.alpha) * grad
            spread = ops.relu(spread - ops.square(new["mean"]))  # rounding can make it negative
        direction = grad / (ops.sqrt(spread) + self.eps)
        if self.momentum:
            new["velocity"] = direction = self.momentum * state["velocity"] + direction
        return weight - lr * direction, new


class Adam(Optimizer):
    """w ← w - lr·m̂/(√v̂ + ε), where m̂ and v̂ are weighted averages of past g and g².

    The state holds the weighted sums, m ← β₁m + g and v ← β₂v + g². Dividing a sum by its total
    weight, (1 - βᵗ)/(1 - β), gives the average, and that is all there is to bias correction.

    >>> optim.Adam([al.parameter(1.0)], lr=0.01)
    Adam(lr=0.01, betas=(0.9, 0.999), eps=1e-08)
    """

    slots = ("gradient_sum", "square_sum")
    elementwise = passes_on_nan = True

    def __init__(
        self,
        parameters: Parameters,
        lr: LearningRate = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        *,
        max_grad_norm: float | None = None,
    ) -> None:
        super().__init__(parameters, lr, max_grad_norm)
        self.betas, self.eps, self.weight_decay = betas, eps, weight_decay

    def coefficients(self, lr: float, step: int) -> dict[str, float]:
        # Both total weights fold into two scalars, which spares passes over every weight.
        first, second = self.betas
        root = math.sqrt((1 - second**step) / (1 - second))
        return {"step_size": lr * root * (1 - first) / (1 - first**step), "eps": self.eps * root}

    def update(
        self, weight: Tensor, grad: Tensor, state: State, step_size: Tensor, eps: Tensor
    ) -> tuple[Tensor, State]:
        if self.weight_decay:
            grad = grad + self.weight_decay * weight
        return self.descend(weight, grad, state, step_size, eps)

    def descend(
        self, weight: Tensor, grad: Tensor, state: State, step_size: Tensor, eps: Tensor
    ) -> tuple[Tensor, State]:
        m = self.betas[0] * state["gradient_sum"] + grad
        v = self.betas[1] * state["square_sum"] + ops.square(grad)
        return weight - step_size * (m / (ops.sqrt(v) + eps)), {"gradient_sum": m, "square_sum": v}


class AdamW(Adam):
    """Adam whose weight decay shrinks the weight directly, and stays out of the averages.

    >>> optim.AdamW([al.parameter(1.0)]).weight_decay
    0.01
    """

    elementwise = passes_on_nan = True

    def __init__(
        self,
        parameters: Parameters,
        lr: LearningRate = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        *,
        max_grad_norm: float | None = None,
    ) -> None:
        super().__init__(parameters, lr, betas, eps, weight_decay, max_grad_norm=max_grad_norm)

    def coefficients(self, lr: float, step: int) -> dict[str, float]:
        return super().coefficients(lr, step) | {"shrink": 1 - lr * self.weight_decay}

    def update(  # type: ignore[override]
        self, weight: Tensor, grad: Tensor, state: State, shrink: Tensor, **others: Tensor
    ) -> tuple[Tensor, State]:
        return self.descend(shrink * weight, grad, state, **others)
