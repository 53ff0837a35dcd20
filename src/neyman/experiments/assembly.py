"""A likelihood, put together one parameter and one modifier at a time."""

from dataclasses import dataclass, field

import numpy as np

from neyman.experiments.curves import Curve
from neyman.experiments.likelihood import Likelihood
from neyman.numerics import Array

REACH = 5.0  # σ, within which a systematic's nuisance is fitted


@dataclass
class Assembly:
    """`samples` and the channels in `bins` are fixed first. Each sample belongs to one channel."""

    samples: list[str]
    bins: dict[str, int]
    parameters: dict[str, tuple[float, float, float]] = field(default_factory=dict)  # lower, upper, start
    constraints: dict[str, tuple[float, float, float]] = field(default_factory=dict)  # value, σ, τ
    curves: list[tuple[int, Curve]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.nominal = np.zeros((len(self.samples), sum(self.bins.values())))
        self.variance = np.zeros(self.nominal.shape[1])
        self._changes: dict[str, Array] = {}
        self._rates: dict[tuple[int, str], tuple[float, float]] = {}
        self._factors: list[list[list[str | None]]] = [[] for _ in self.samples]

    def span(self, channel: str) -> slice:
        start = sum(list(self.bins.values())[: list(self.bins).index(channel)])
        return slice(start, start + self.bins[channel])

    def add_systematic(self, name: str) -> None:
        self.parameters.setdefault(name, (-REACH, REACH, 0.0))
        self.constraints.setdefault(name, (0.0, 1.0, np.nan))

    def add_rate(self, sample: int, name: str, up: float, down: float) -> None:
        self.add_systematic(name)
        self._rates[sample, name] = up, down

    def add_shape(self, sample: int, channel: str, name: str, up: Array, down: Array) -> None:
        """`up` and `down` are changes from the nominal."""
        self.add_systematic(name)
        self._changes.setdefault(name, np.zeros((2, *self.nominal.shape)))[:, sample, self.span(channel)] = (
            up,
            down,
        )

    def add_factor(self, sample: int, channel: str, names: list[str]) -> None:
        """One parameter for all the bins, or one for each."""
        row: list[str | None] = [names[0] if len(names) == 1 else None] * self.nominal.shape[1]
        row[self.span(channel)] = names * (self.bins[channel] // len(names))
        self._factors[sample].append(row)

    def likelihood(self, first: tuple[str, ...]) -> Likelihood:
        """With the parameters `first` ahead of the others."""
        names = tuple(dict.fromkeys([*first, *self._changes, *self.parameters]))
        place = {name: j for j, name in enumerate(names)} | {None: -1}
        factors = np.full((max(map(len, self._factors)), *self.nominal.shape), -1)
        for s, layers in enumerate(self._factors):
            for layer, row in enumerate(layers):
                factors[layer, s] = [place[name] for name in row]
        lower, upper, start = np.transpose([self.parameters[name] for name in names])
        live = [
            name for name in names if name in self.constraints and lower[place[name]] < upper[place[name]]
        ]
        measured, errors, exposures = np.reshape([self.constraints[name] for name in live], (-1, 3)).T
        return Likelihood(
            names=names, lower=lower, upper=upper, start=start,
            constrained=np.array([place[name] for name in live], dtype=int),
            measured=measured, errors=errors, exposures=exposures,
            samples=tuple(self.samples), bins=tuple(self.bins.items()), nominal=self.nominal,
            shapes=np.array([place[name] for name in self._changes], dtype=int),
            changes=np.reshape(list(self._changes.values()), (-1, 2, *self.nominal.shape)).swapaxes(0, 1),
            rates=np.array([(s, place[name]) for s, name in self._rates], dtype=int).reshape(-1, 2),
            ends=np.reshape(list(self._rates.values()), (-1, 2)),
            factors=factors, curves=tuple(self.curves), variance=self.variance,
        )  # fmt: skip
