"""What training measured, one value per epoch."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure


class History(dict[str, list[float]]):
    """A dict from names such as "train_loss" and "test_accuracy" to lists. A notebook draws it.

    >>> History(train_loss=[0.9, 0.4], test_loss=[0.7, 0.5], test_accuracy=[0.75, 0.875])
    History of 2 epochs: train loss 0.4, test loss 0.5, test accuracy 87.5%
    """

    @property
    def epochs(self) -> int:
        return len(next(iter(self.values()), ()))

    def copy(self) -> History:
        return History({name: list(values) for name, values in self.items()})

    def latest(self) -> dict[str, str]:
        """The last epoch's measures in words and short numbers."""
        return {
            name.replace("_", " "): format(
                values[-1], ".1%" if is_share(name, values[-1]) else ".3g"
            )
            for name, values in self.items()
            if values
        }

    def to_dataframe(self) -> pandas.DataFrame:
        """A column for each measure and a row for each epoch, counted from 1. It needs pandas."""
        import pandas

        return pandas.DataFrame(self, index=pandas.RangeIndex(1, self.epochs + 1, name="epoch"))

    def plot(self) -> Figure:
        """The curves as a pyplot figure, to adjust or to save."""
        from matplotlib import pyplot

        measures = list(dict.fromkeys(name.partition("_")[2] for name in self))
        figure = pyplot.figure(figsize=(4.5 * len(measures), 3), layout="constrained")
        for position, measure in enumerate(measures, start=1):
            axes = figure.add_subplot(1, len(measures), position, xlabel="epoch", ylabel=measure)
            axes.locator_params("x", integer=True)
            for part, colour in (("train", "C0"), ("test", "C1")):
                if values := self.get(f"{part}_{measure}"):
                    marker = "." if len(values) < 50 else ""
                    epochs = range(1, len(values) + 1)
                    axes.plot(epochs, values, color=colour, marker=marker, label=part)
                    axes.legend()
        return figure

    def _repr_mimebundle_(self, **_: object) -> dict[str, Any]:
        from autograd_lab.training.chart import history_bundle  # scripts never pay for drawing

        return history_bundle(self, repr(self))

    def __repr__(self) -> str:
        latest = ", ".join(f"{name} {value}" for name, value in self.latest().items())
        return f"History of {self.epochs:,} epoch{'s' * (self.epochs != 1)}: {latest}".rstrip(": ")


def is_share(measure: str, value: float) -> bool:
    """Whether to show it in per cent. A metric of the user's may be in per cent already."""
    return measure.endswith("accuracy") and not value > 1
