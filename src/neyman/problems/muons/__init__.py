"""A muon's energy, from what it leaves in a calorimeter of 51,200 cells."""

from neyman.files.muons import GRID, Muons, read_muons
from neyman.problems.muons.calorimeter import SPACE
from neyman.problems.muons.stand_in import stand_in
from neyman.problems.muons.summaries import FEATURES, GROUPS, energy_sum, features
