"""Test statistics. Large always rejects."""

from neyman.statistics.builtin import bayes_factor, likelihood_ratio, posterior_density, waldo
from neyman.statistics.function import as_statistic
from neyman.statistics.profiling import profiled
from neyman.statistics.statistic import Statistic
