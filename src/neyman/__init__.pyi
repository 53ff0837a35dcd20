from . import problems as problems
from .analysis import Analysis as Analysis, load as load, save as save
from .belt.belt import Belt as Belt
from .belt.calibrate import calibrate as calibrate, toys as toys
from .belt.regions import Regions as Regions
from .belt.rivals import credible_regions as credible_regions, prediction_sets as prediction_sets
from .checks.closure import pulls as pulls, resolution as resolution, response as response
from .checks.coverage import coverage as coverage
from .checks.gaussian_core import gaussian_fit as gaussian_fit
from .checks.power import expected_size as expected_size, power as power
from .checks.scans import likelihood_scan as likelihood_scan, pvalue_curve as pvalue_curve
from .data import Cells as Cells, Sets as Sets
from .data.axes import Constrained as Constrained, Integer as Integer, Log as Log, Periodic as Periodic
from .data.space import Space as Space
from .experiments.experiment import Experiment as Experiment
from .experiments.samples import Sample as Sample, Templates as Templates
from .files.correctionlib import write_correctionlib as write_correctionlib
from .files.mod import read_mod as read_mod
from .files.nanoaod import read_nanoaod as read_nanoaod
from .files.tables import read_table as read_table
from .fitting import fit as fit
from .information import information_gain as information_gain, mutual_information as mutual_information
from .models.ansatz import GaussianAnsatz as GaussianAnsatz
from .models.classifier import RatioClassifier as RatioClassifier
from .models.ensemble import SeedEnsemble as SeedEnsemble
from .models.events import IndependentEvents as IndependentEvents
from .models.likelihood import NeuralLikelihood as NeuralLikelihood
from .models.mixture import MixturePosterior as MixturePosterior
from .models.regression import Regression as Regression
from .models.sampled import SampledPosterior as SampledPosterior
from .nets.cells import CellNetwork as CellNetwork
from .nets.pixels import ImageNetwork as ImageNetwork, SeriesNetwork as SeriesNetwork
from .nets.sets import EnergyFlow as EnergyFlow, ParticleFlow as ParticleFlow
from .numerics.progress import show_progress as show_progress
from .simulation import open_store as open_store, simulate as simulate
from .statistics import (
    bayes_factor as bayes_factor,
    likelihood_ratio as likelihood_ratio,
    posterior_density as posterior_density,
    waldo as waldo,
)

__version__: str
