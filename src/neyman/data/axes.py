"""The kinds of parameter that are more than a pair of bounds."""

from dataclasses import dataclass

REACH = 4.0  # errors either side of its value, over which a constrained parameter is simulated


@dataclass(frozen=True)
class Bounds:
    lower: float
    upper: float

    def __repr__(self) -> str:
        return f"{type(self).__name__.removeprefix('Bounds')}({self.lower:.8g}, {self.upper:.8g})"


class Log(Bounds):
    """A positive parameter that is drawn, scanned and plotted on a logarithmic scale.

    Args:
        lower: its least value, above 0, in your own units.
        upper: its greatest.
    """


class Periodic(Bounds):
    """An angle. Its ends meet, so they are no bounds, and a region across them is one piece.

    Such a piece starts inside the range, and its upper end lies past `upper`.

    Args:
        lower: where a turn starts, such as -π.
        upper: where it ends, such as π.
    """


class Integer(Bounds):
    """A parameter of which only whole values are drawn, tested and reported.

    Args:
        lower: its least value.
        upper: its greatest, which is included.
    """


@dataclass(frozen=True, repr=False)
class Constrained:
    """A nuisance that was measured elsewhere, as value ± error. Its true value lies within 4 errors.

    The simulator returns only x, and the package draws that measurement beside it.

    Args:
        value: the measurement, which `auxiliary=` replaces in a pseudo-experiment.
        error: its standard deviation.
    """

    value: float
    error: float

    @property
    def lower(self) -> float:
        """The least value that is simulated."""
        return self.value - REACH * self.error

    @property
    def upper(self) -> float:
        """The greatest value that is simulated."""
        return self.value + REACH * self.error

    def __repr__(self) -> str:
        return f"Constrained({self.value:.8g}, {self.error:.8g})"


KINDS = {"log": Log, "periodic": Periodic, "integer": Integer, "constrained": Constrained}
