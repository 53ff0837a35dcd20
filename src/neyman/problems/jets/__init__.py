"""A jet's true pT, from its particles."""

from neyman.problems.jets.study import jet_study
