"""The stored form of a model: its kind, its settings, what it was trained on, and its named weights."""

from typing import Any

from neyman.data.measurements import Columns
from neyman.experiments.binning import Binning
from neyman.experiments.curves import Curve
from neyman.experiments.densities import Densities
from neyman.experiments.likelihood import Likelihood
from neyman.experiments.model import BinnedModel
from neyman.experiments.observed import Counter
from neyman.experiments.workspaces import Workspace
from neyman.files.saved.data_records import DROPPED, FEATURES, SCALE, SCHEMA, SPACE, SUPPORT
from neyman.files.saved.estimators import require_storable
from neyman.files.saved.layouts import PLAIN, Layout, by_name, later, one_of, optional, record, several
from neyman.models.ansatz import GaussianAnsatz
from neyman.models.atlas import Atlas
from neyman.models.classifier import RatioClassifier
from neyman.models.density import Density
from neyman.models.ensemble import SeedEnsemble
from neyman.models.events import IndependentEvents
from neyman.models.likelihood import NeuralLikelihood
from neyman.models.mixture import MixturePosterior
from neyman.models.model import Model, TrainingSet
from neyman.models.neural import Network
from neyman.models.prior import Prior
from neyman.models.regression import Estimators, Regression
from neyman.models.sampled import SampledPosterior
from neyman.nets.cells import AlongLayers, CellNetwork, CellReader, Spectrum
from neyman.nets.critic import Critic
from neyman.nets.encoders import Trunk
from neyman.nets.forward import Forward
from neyman.nets.heads import GaussianHead, JointHead, TalkHead
from neyman.nets.layers import MLP, Dense
from neyman.nets.own import Adapter, OwnReader
from neyman.nets.pixel_reader import PixelReader
from neyman.nets.pixels import ImageNetwork, SeriesNetwork
from neyman.nets.pyramid import Pyramid
from neyman.nets.sets import Elements, EnergyFlow, Flow, ParticleFlow, SetReader
from neyman.nets.table_reader import TableReader
from neyman.nets.training import History

_DENSE = record(Dense, "weight bias")
_MLP = record(MLP, "relu", layers=several(_DENSE))
_TABLE_READER = record(TableReader, "mean whiten", features=FEATURES)
_ELEMENTS = record(Elements, "columns codes amount unit counted", features=FEATURES)
_SPECTRUM = record(Spectrum, "unit knots")
_READER = one_of(
    table=_TABLE_READER,
    sets=record(SetReader, "usual_size", elements=_ELEMENTS, totals=_TABLE_READER),
    cells=record(CellReader, values=_SPECTRUM, sums=_SPECTRUM, events=_TABLE_READER, layers=SCALE),
    pixels=record(
        PixelReader, "shape channels_first typical unit marks_gaps components", measured=_TABLE_READER
    ),
    own=record(OwnReader, "layout usual_size largest_size", scale=SCALE),
)
_MODULE = one_of(
    sets=record(Flow, "weightings width", phi=_MLP),
    cells=record(AlongLayers, "depth known width", phi=_MLP),
    pixels=record(Pyramid, "layout strides known width", filters=several(_DENSE), reports=several(_DENSE)),
    own=record(Adapter, "module layout width"),
)
_HEAD = one_of(
    gaussian=record(
        GaussianHead,
        "regression residual inverse_residual inverse_reach components shaped",
        network=_MLP,
        shortcut=_DENSE,
    ),
    talk=record(TalkHead, a=_MLP, b=_MLP, c=_MLP),
    joint=record(JointHead, from_x=_MLP, from_theta=_DENSE, joint=_MLP),
)
_TRUNK = record(Trunk, modules=by_name(_MODULE)).at("trunk")
_HISTORY = record(History, "step training held_out kept_step")
_DENSITY = record(
    Density,
    "periods conditions known misfit",
    network=record(
        Forward,
        "regression spread frequencies coupling components direct turns states numeric coarse",
        network=_MLP,
    ),
    theta_scale=SCALE.at("scale"),
    known_features=FEATURES,
    columns=record(Columns, "counted floor ceiling period start states numeric", scale=SCALE),
    features=FEATURES,
    atlas=record(Atlas, "projection quadratic linear boxes"),
    history=_HISTORY,
)
_NETWORK = record(
    Network,
    inputs=by_name(_READER).at("readers"),
    encoders=_TRUNK,
    head=_HEAD,
    fellows=several(record(Critic, encoders=_TRUNK, head=_HEAD)),
    theta_scale=SCALE.at("scale"),
    summary_width=PLAIN.at("width"),
    history=_HISTORY,
)

_ENCODER: Layout = one_of(
    particle_flow=record(ParticleFlow, "sizes pid columns"),
    energy_flow=record(EnergyFlow, "sizes energy angles"),
    cell_network=record(CellNetwork, "sizes"),
    series_network=record(SeriesNetwork, "sizes channels"),
    image_network=record(ImageNetwork, "sizes channels"),
    by_part=Layout(
        lambda parts: {"parts": by_name(_ENCODER).write(parts)},
        lambda node: by_name(_ENCODER).read(node["parts"]),
        makes=dict,
    ),
)
_INNER = later(lambda: MODEL)
_SETTINGS = {"encoder": _ENCODER, "model": _INNER}  # the others are plain
_TRAINING = record(
    TrainingSet, space=SPACE, schema=SCHEMA, support=SUPPORT, prior=record(Prior, "draws"), dropped=DROPPED
)
FITTED_COPY = optional(require_storable, lambda estimator: estimator)
_ESTIMATORS = record(Estimators, "origin unit", estimators=several(FITTED_COPY), features=by_name(FEATURES))


def _model(makes: Any, **weights: Layout) -> Layout:
    fitted = record(makes, **weights)  # a weight that this model does not use is null

    def write(model: Model) -> dict[str, Any]:
        settings = {name: _SETTINGS.get(name, PLAIN).write(value) for name, value in model.settings().items()}
        training = _TRAINING.write(model.training)
        return {"settings": settings, "training": training, "weights": training and fitted.write(model)}

    def read(node: dict[str, Any]) -> Model:
        model = makes(
            **{name: _SETTINGS.get(name, PLAIN).read(value) for name, value in node["settings"].items()}
        )
        if node["training"]:
            vars(model).update(vars(fitted.read(node["weights"])), training=_TRAINING.read(node["training"]))
        return model

    return Layout(write, read, makes=makes)


_MIXTURE = _model(MixturePosterior, network=_NETWORK)
_FOLD = one_of(mixture_posterior=_MIXTURE, estimators=_ESTIMATORS)
_CURVE = record(Curve, "axes orders coefficients", space=SPACE)
_LIKELIHOOD = record(
    Likelihood,
    "names lower upper start constrained measured errors exposures samples bins nominal shapes changes rates "
    "ends factors variance",
    curves=several(
        Layout(lambda each: (each[0], _CURVE.write(each[1])), lambda n: (n[0], _CURVE.read(n[1])))
    ),
)
_BINNING = record(
    Binning, "totals slopes centres", densities=record(Densities, "owners", features=FEATURES, network=_MLP)
)
_COUNTER = record(Counter, "names ends may_miss heaviest", binning=_BINNING, scale=SCALE)
MODEL: Layout = one_of(
    binned_model=record(
        BinnedModel,
        "variances trained",
        space=SPACE,
        likelihood=_LIKELIHOOD,
        counters=by_name(_COUNTER),
        workspace=record(Workspace, "text measurement"),
    ),
    gaussian_ansatz=_model(GaussianAnsatz, network=_NETWORK),
    mixture_posterior=_MIXTURE,
    neural_likelihood=_model(NeuralLikelihood, density=_DENSITY),
    ratio_classifier=_model(
        RatioClassifier, network=_NETWORK, features=by_name(FEATURES), scale=SCALE, odds=FITTED_COPY
    ),
    regression=_model(Regression, folds=several(_FOLD, list), residuals=_INNER.at("spread")),
    sampled_posterior=_model(SampledPosterior),
    seed_ensemble=_model(SeedEnsemble, members=several(_INNER, list)),
    independent_events=_model(IndependentEvents, trained=_INNER, bias=PLAIN, gain=PLAIN),
)
