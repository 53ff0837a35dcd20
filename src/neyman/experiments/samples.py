"""What a user says of each process: its simulated events, how they scale, and how they may be wrong."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from neyman.data.glossary import explained


@explained
@dataclass(frozen=True, eq=False, repr=False)
class Sample:
    """The simulated events of one process.

    Args:
        x: (n,) or (n, k) features of the events, as an array or a data frame.
        weights: (n,) weights that add up to the expected yield, of which some may be negative; or one for
            every event. Or a function from a dict of parameter values to those.
        scale: what multiplies all the weights: a parameter's name, or a function of that dict.
        systematics: by name, a relative size such as 0.02; or (up, down) as factors, as arrays or functions
            of weights, or as `Sample`s. Each name is a nuisance with a unit normal constraint, which is
            shared wherever it appears.
    """

    x: Any
    weights: Any = 1.0
    scale: Any = None
    systematics: Mapping[str, Any] | None = None

    def __repr__(self) -> str:
        return f"Sample(scale={self.scale!r}, systematics={list(self.systematics or ())})"


@explained
@dataclass(frozen=True, eq=False)
class Templates:
    """Samples of one process at several values of a parameter. They stand wherever a `Sample` does.

    Args:
        parameter: the name of the parameter that they are interpolated along.
        samples: a `Sample` for each of two or more values, which must span the parameter's range. The
            systematics of the middle one hold for all.
    """

    parameter: str
    samples: Mapping[float, Sample]
