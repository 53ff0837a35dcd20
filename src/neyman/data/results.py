"""What every result shares, and the two simplest results."""

from __future__ import annotations  # so that inspect.signature works without importing pandas

import html
from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np

from neyman.data.glossary import explained
from neyman.numerics import Array

if TYPE_CHECKING:
    import pandas as pd


@explained
class Result:
    """A heading and a table, as text, in a notebook, as a data frame or as a figure."""

    def heading(self) -> str:
        """What the result is, in words."""
        raise NotImplementedError

    def columns(self) -> dict[str, Any]:
        """Its table, as (n,) arrays by name."""
        raise NotImplementedError

    def to_frame(self) -> pd.DataFrame:
        """Its table, as a pandas data frame."""
        import pandas as pd

        return pd.DataFrame(self.columns())

    def plot(self, ax: Any = None, **options: Any) -> Any:
        """Draw the result, and return the axes.

        Args:
            options: `label` and `color`, to overlay results. For a result with a row for each observation,
                `rows` chooses them and `truth` gives their (n, d) true θ. docs/plots.md has the rest.
        """
        return draw(self, ax, **options)

    def __repr__(self) -> str:
        frame = self.to_frame()
        table = frame.to_string(max_rows=20, float_format="{:.6g}".format) if len(frame) else ""
        return f"{self.heading()}\n{table}".rstrip()

    def _repr_html_(self) -> str:
        table = self.to_frame().to_html(max_rows=20, float_format="{:.6g}".format)
        return f'<p style="white-space:pre-wrap">{html.escape(self.heading())}</p>{table}'


def draw(result: Any, ax: Any, **options: Any) -> Any:
    # Figures sit above results in the import order, so they are found when one is asked for.
    return import_module("neyman.report.plots").canvas.on_its_scales(result, ax, **options)


def flag_text(**flags: Array) -> Array:
    """For each row, the names of the flags that are set, joined by spaces."""
    codes = sum(flag.astype(int) << i for i, flag in enumerate(flags.values()))
    texts = [" ".join(n for i, n in enumerate(flags) if code >> i & 1) for code in range(1 << len(flags))]
    return np.array(texts, dtype=object)[codes]


@dataclass(frozen=True, eq=False, repr=False)
class Estimate(Result):
    """Best values (n, d) with their covariance (n, d, d).

    An analysis calibrates them, so that value ± `error` holds the truth 68% of the time, and keeps the
    model's own in `resolution`. It marks a value that lies `outside` its space.
    `ambiguous` marks a second, separate value that fits about as well, `unusual` an x unlike anything
    simulated, and `unusable` a row with NaN.
    """

    names: tuple[str, ...]
    value: Array
    covariance: Array
    ambiguous: Array
    unusual: Array
    unusable: Array
    outside: Any = field(default=False, kw_only=True)
    stretch: Any = field(default=1.0, kw_only=True)  # (n, d) error / resolution

    @property
    def resolution(self) -> Array:
        """(n, d) the model's own errors, such as the curvature of its likelihood gives."""
        return self.error / self.stretch

    @property
    def error(self) -> Array:
        """(n, d) standard errors in the units of θ: the roots of the diagonal of `covariance`."""
        return np.sqrt(np.diagonal(self.covariance, axis1=1, axis2=2))

    def __len__(self) -> int:
        return len(self.value)

    def of(self, names: tuple[str, ...]) -> Estimate:
        """The estimate of some parameters alone. A model that was given no names takes them in order.

        Args:
            names: the parameters to keep.
        """
        if not set(names) <= set(self.names):
            return replace(self, names=names) if len(names) == len(self.names) else self
        kept = [self.names.index(name) for name in names]
        covariance, stretch = (
            self.covariance[:, kept][:, :, kept],
            np.broadcast_to(self.stretch, self.value.shape)[:, kept],
        )
        return replace(self, names=names, value=self.value[:, kept], covariance=covariance, stretch=stretch)

    def heading(self) -> str:
        return f"Estimates of {', '.join(self.names)} for {len(self):,} observations"

    def columns(self) -> dict[str, Any]:
        columns: dict[str, Any] = {}
        for name, value, error in zip(self.names, self.value.T, self.error.T, strict=True):
            columns |= {name: value, f"{name}_error": error}
        flags = flag_text(
            ambiguous=self.ambiguous,
            outside=np.broadcast_to(self.outside, len(self)),
            unusual=self.unusual,
            unusable=self.unusable,
        )
        return columns | {"flags": flags}


@dataclass(frozen=True, repr=False)
class Information(Result):
    """Mutual information with its standard error. `lower_bound` says that the truth may be far higher."""

    value: float
    error: float
    lower_bound: bool = False
    unit: str = "nats"

    def __float__(self) -> float:
        return self.value

    def heading(self) -> str:
        bound = "at least " if self.lower_bound else ""
        note = " (a lower bound: these pairs cannot resolve more)" if self.lower_bound else ""
        return f"Mutual information: {bound}{self.value:.3f} ± {self.error:.3f} {self.unit}{note}"

    def columns(self) -> dict[str, Any]:
        return {name: [getattr(self, name)] for name in ("value", "error", "unit", "lower_bound")}

    def __repr__(self) -> str:
        return self.heading()
