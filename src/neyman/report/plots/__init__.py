"""A figure for every result, which each module registers with `draw`. Matplotlib's settings never change."""

from neyman.report.plots import belts, coverage, experiments, limits, observed, performance, regions
from neyman.report.plots.canvas import draw
