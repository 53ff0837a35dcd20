"""All that an experiment says of one observation, as sentences and as figures."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from neyman.analysis import Analysis
from neyman.checks.error_bars import ONE_SIGMA
from neyman.checks.scans import likelihood_scan, surroundings
from neyman.data.axes import Periodic
from neyman.data.results import flag_text
from neyman.report.exhibits import Exhibit


@dataclass(frozen=True, eq=False)
class Measurement:
    analysis: Analysis
    observed: Any

    @cached_property
    def _x(self) -> Any:
        """Counted once."""
        return self.analysis.belt.read(self.observed)

    @cached_property
    def _limit(self) -> Any:
        """A limit means something only for the strength of a signal."""
        space = self.analysis.belt.space
        strength = len(space) == 1 and space.lower[0] <= 0 < space.upper[0] and not space.are(Periodic).any()
        return self.analysis.upper_limit(self._x) if strength else None

    @cached_property
    def _impacts(self) -> Any:
        return self.analysis.impacts(self._x)

    @cached_property
    def sentences(self) -> list[str]:
        analysis, x = self.analysis, self._x
        lines, value = [analysis.prediction(x).heading() + "."], analysis.estimate(x).value[0]
        for level in ONE_SIGMA, 0.95:
            region = analysis.region(x, level)
            ends = zip(region.space.names, value, region.lower[0], region.upper[0], strict=True)
            text = "; ".join(
                f"{name} = {best:.5g} in [{lower:.5g}, {upper:.5g}]" for name, best, lower, upper in ends
            )
            flags = flag_text(**region.flags)[0]
            lines.append(f"At {100 * level:.4g}%: {text}" + f" ({flags})" * bool(flags) + ".")
        if limit := self._limit:
            band, z = ", ".join(f"{each:.3g}" for each in limit.expected), analysis.significance(x)
            lines.append(
                f"95% CLs upper limit: {limit.value[0]:.3g}. Expected with no signal, from -2σ to +2σ: "
                f"{band}."
            )
            lines.append(f"Significance: {'at least ' * bool(z.is_bound[0])}{max(z.value[0], 0):.2f}σ.")
        return [
            *lines,
            f"Goodness of fit: p = {analysis.goodness_of_fit(x).pvalue[0]:.2g}.",
            self._impacts.heading() + ".",
        ]

    def exhibits(self) -> Iterator[Exhibit]:
        analysis, x = self.analysis, self._x
        counts = analysis.prediction(x)
        yield Exhibit(
            "prediction",
            "The data against the best fit, in the analysis's bins.",
            counts.plot,
            counts.to_frame(),
        )
        if len(analysis.belt.space) <= 2:
            around = surroundings(analysis.region(x, 0.95))
            scan, theta = likelihood_scan(analysis, x), around.grid(101)
            numbers = pd.DataFrame(theta, columns=around.names).assign(
                statistic=analysis.belt.statistic(theta, x)
            )
            yield Exhibit(
                "scan",
                "The profile likelihood ratio. The intervals do not assume that it is χ².",
                scan.plot,
                numbers,
            )
        if limit := self._limit:
            numbers = pd.DataFrame(
                {"sigma": [np.nan, *range(-2, 3)], "limit": [*limit.value, *limit.expected]}
            )
            yield Exhibit(
                "limit", "The observed limit, on those expected with no signal.", limit.plot, numbers
            )
        if self._impacts.names:
            yield Exhibit(
                "impacts",
                "The nuisances' pulls and impacts, from the greatest.",
                self._impacts.plot,
                self._impacts.to_frame(),
            )
