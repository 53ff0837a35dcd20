"""Running simulators, here or on a cluster, and storing what they return."""

from neyman.simulation.chunks import Simulator
from neyman.simulation.executors import Workers, map_ordered, open_executor
from neyman.simulation.run import Draws, simulate, simulate_at
from neyman.simulation.store import Stored, open_store
