"""The encoders for pixels in a row or in a plane: spectra, time series and images.

Each has two halves. `PixelReader` measures what needs no training, so that even a few thousand pairs get far.
`Pyramid` learns the rest.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from neyman.data.blocks import shape_of
from neyman.data.glossary import explained
from neyman.data.schema import Part
from neyman.nets.pixel_reader import PixelReader
from neyman.nets.pyramid import Pyramid
from neyman.nets.sets import check_sizes
from neyman.numerics.samples import at_most

LEAST_SIDE = 8  # pixels; a shorter axis holds channels


@explained
@dataclass(frozen=True)
class SeriesNetwork:
    """An encoder for spectra and time series: (n, length), or with channels before or after the length.

    Args:
        sizes: the number of filters on the finest grid, and on each coarser one.
        channels: "first" or "last". By default the shorter axis holds them.
    """

    sizes: tuple[int, int] = (16, 16)
    channels: str | None = None
    forms: ClassVar[tuple[str, ...]] = ("Table",)

    def build(self, sample: Any, part: Part, rng: np.random.Generator) -> tuple[PixelReader, Pyramid]:
        """The half that scales and packs a batch, and the untrained network. A model calls this."""
        return _build(self, 1, sample, part, rng)


@explained
@dataclass(frozen=True)
class ImageNetwork:
    """An encoder for images: (n, height, width), or with channels before or after those.

    Args:
        sizes: the number of filters on the finest grid, and on each coarser one.
        channels: "first" or "last". By default the shorter of those axes holds them.
    """

    sizes: tuple[int, int] = (16, 16)
    channels: str | None = None
    forms: ClassVar[tuple[str, ...]] = ("Table", "Cells")

    def build(self, sample: Any, part: Part, rng: np.random.Generator) -> tuple[PixelReader, Pyramid]:
        """The half that scales and packs a batch, and the untrained network. A model calls this."""
        return _build(self, 2, sample, part, rng)


def _build(settings: Any, axes: int, sample: Any, part: Part, rng: np.random.Generator) -> tuple[Any, Any]:
    shape, name = shape_of(sample), type(settings).__name__
    if len(shape) not in (axes, axes + 1) or part.labels:
        needed = "(n, length)" if axes == 1 else "(n, height, width)"
        raise ValueError(
            f"{name} takes numbers of shape {needed}, or with an axis of channels; a row of x is {shape}."
        )
    if settings.channels not in (None, "first", "last") or len(check_sizes(settings.sizes)) != 2:
        raise ValueError(f'{name} takes two sizes, and channels "first" or "last"; got {settings}.')
    shape = shape if len(shape) > axes else (*shape, 1)
    first = shape[-1] > 1 and (
        settings.channels == "first" or (not settings.channels and shape[0] < shape[-1])
    )
    reader = PixelReader.of(
        sample[at_most(max(8_000_000 // int(np.prod(shape)), 500), len(sample))], shape, first, part, rng
    )
    return reader, Pyramid(reader.layout, len(reader.measured.mean), settings.sizes, rng)
