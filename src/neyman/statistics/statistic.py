"""A statistic works in two steps: it summarises each x once, and then evaluates any θ against that."""

from typing import Any

import numpy as np

from neyman.data import SOLE, Blocks
from neyman.data.glossary import explained
from neyman.data.input_check import read_x, row_by_row, schema_of
from neyman.data.inputs import as_array, as_theta
from neyman.data.schema import Schema
from neyman.data.space import Space
from neyman.models.model import TrainingSet
from neyman.numerics import Array
from neyman.numerics.optimise import Batched, search
from neyman.numerics.threads import over_rows


@explained
class Statistic:
    """``statistic(theta, x)`` gives (n,) values, row by row or over leading axes. Large values reject."""

    name = "statistic"
    costly = False  # whether each value takes a search
    piles_up: bool | None = False  # whether it is zero at the best θ inside the space; None if unknown

    @property
    def training(self) -> TrainingSet | None:
        """What its model was trained on, if it has one."""
        return getattr(getattr(self, "model", None), "training", None)

    @property
    def parameters(self) -> tuple[str, ...] | None:
        """The parameters that it takes, if it knows them."""
        return self.training.space.names if self.training else None

    @property
    def schema(self) -> Schema | None:
        """The columns of x that its model was trained on, if it has one."""
        return self.training.schema if self.training else None

    def within(self, space: Space, sample: Blocks) -> Statistic:
        """The statistic to use on `space`.

        Args:
            sample: a few observations, which show the form of x.
        """
        return self

    def prepared(self, x: Any, auxiliary: Any) -> tuple[Any, Any]:
        """x and `auxiliary` as its calibration pairs had them. An experiment counts its events here."""
        return x, auxiliary

    def rare(self, null: float, summary: Array) -> Array | None:
        """(n,) p-values of no signal, for excesses that are too rare for the calibration, if it can give
        them.

        Args:
            null: the value of θ that stands for no signal.
        """
        return None

    def summarise(self, blocks: Blocks) -> Array:
        """(n, k) numbers that hold all that it needs to know of each x."""
        raise NotImplementedError

    def evaluate(self, theta: Array, summary: Array) -> Array:
        """Its values for arrays of θ (..., d) and summaries (..., k) with equally many leading axes."""
        raise NotImplementedError

    def against(self, summary: Array) -> Batched:
        """A function from (n,) rows of `summary` and (n, m, d) values of θ to (n, m) values."""
        return lambda rows, points: self.evaluate(points, summary[rows, None])

    def minimum(self, summary: Array, space: Space) -> tuple[Array, Array]:
        """The (n, d) θ in `space` at which it is least for each row, and the (n,) values there."""
        return search(self.against(summary), len(summary), space.lower, space.upper)

    def centre(self, summary: Array) -> Array | None:
        """Its model's (n, d) estimates, if it has any that no bound holds back."""
        return None

    def paired(self, theta: Array, summary: Array) -> Array:
        """(n,) values, row by row, for an (n, d) array of θ."""
        return over_rows(lambda rows: self.evaluate(theta[rows], summary[rows]), len(theta), 2)

    def __call__(self, theta: Any, x: Any, *, given: Any = None) -> Array:
        x = self.prepared(x, None)[0]
        rank = max(getattr(theta, "ndim", 0), x.ndim if isinstance(x, np.ndarray) else 0)
        part = self.schema.parts.get(SOLE) if self.schema else None
        on_grid = isinstance(x, np.ndarray) and (
            not part or (part.form, x.shape[-1:]) == ("Table", part.may_miss.shape)
        )
        if rank > 2 and (on_grid or np.ndim(theta) > 2):
            lead = x.shape[:-1] if on_grid else (len(x),)
            x = x.reshape(-1, x.shape[-1]) if on_grid else x
            schema = self.schema or schema_of(x, given)
            summary = self.summarise(read_x(x, given, schema).load()).reshape(*lead, -1)
            parts = as_array(theta, "theta").astype(float), summary
            depth = max(array.ndim for array in parts)
            return self.evaluate(*(array[(None,) * (depth - array.ndim)] for array in parts))
        schema, values = self.schema or schema_of(x, given), as_theta(theta, self.parameters)[0]
        return row_by_row(
            lambda at, blocks: self.paired(at, self.summarise(blocks)), schema, values, x, given
        )

    def __repr__(self) -> str:
        return f"{self.name}({type(getattr(self, 'model', self)).__name__})"
