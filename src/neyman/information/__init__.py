"""Mutual information between θ and x, measured on pairs that the critic has not seen."""

from neyman.information.measure import Measured, information_gain, mutual_information
