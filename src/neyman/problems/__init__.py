"""Test problems: each is a simulator on a space, with its exact likelihood where one exists."""

from neyman.problems.catalogue import (
    binomial,
    counting,
    five_nuisances,
    gaussian,
    gaussian_mixture,
    heavy_tailed,
    on_off,
    pareto,
    polar,
    skewed,
    two_branches,
    two_moons,
    varying_resolution,
    voltmeter,
)
from neyman.problems.events import search
from neyman.problems.hard import galaxy, oscillation, sir, slcp, spectrum
from neyman.problems.problem import Problem, brute_force
from neyman.problems.workspaces import WORKSPACES, workspace
