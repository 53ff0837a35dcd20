"""All that a stored estimator may consist of, beyond scikit-learn's public estimators and plain data.

skops has several ways to build a thing, and some of them call what the file names. So a name is trusted only
together with the way in which it is built.
"""


def _names(**modules: str) -> frozenset[str]:
    return frozenset(f"{module}.{name}" for module, names in modules.items() for name in names.split())


_LOSSES = (
    "AbsoluteError ExponentialLoss HalfBinomialLoss HalfGammaLoss HalfMultinomialLoss HalfPoissonLoss "
    "HalfSquaredError HalfTweedieLoss HalfTweedieLossIdentity HuberLoss PinballLoss"
)
_COMPILED_LOSSES = " ".join(f"Cy{name}" for name in _LOSSES.split())
_METRICS = (
    "BrayCurtis Canberra Chebyshev Euclidean Hamming Haversine Mahalanobis Manhattan Minkowski SEuclidean"
)
_OBJECTS = {  # made empty, and then given their fields
    "sklearn._loss.link": "HalfLogitLink IdentityLink Interval LogLink LogitLink MultinomialLogit",
    "sklearn._loss.loss": _LOSSES,
    "sklearn._loss._loss": _COMPILED_LOSSES,
    "sklearn.calibration": "_CalibratedClassifier _SigmoidCalibration _TemperatureScaling",
    "sklearn.compose._column_transformer": "_RemainderColsList make_column_selector",
    "sklearn.ensemble._hist_gradient_boosting.binning": "_BinMapper",
    "sklearn.ensemble._hist_gradient_boosting.predictor": "TreePredictor",
    "sklearn.gaussian_process._gpc": "_BinaryGaussianProcessClassifierLaplace",
    "sklearn.gaussian_process.kernels": "CompoundKernel ConstantKernel DotProduct ExpSineSquared "
    "Exponentiation Matern PairwiseKernel Product RBF RationalQuadratic Sum WhiteKernel",
    "sklearn.metrics._dist_metrics": " ".join(f"{m}Distance{n}" for m in _METRICS.split() for n in (32, 64)),
    "sklearn.metrics._scorer": "_PassthroughScorer _Scorer",
    "sklearn.model_selection._split": "KFold RepeatedKFold ShuffleSplit StratifiedKFold",
    "sklearn.neighbors._ball_tree": "BallTree",
    "sklearn.neighbors._kd_tree": "KDTree",
    "sklearn.neural_network._stochastic_optimizers": "AdamOptimizer SGDOptimizer",
    "scipy.interpolate._bsplines": "BSpline _BSpline",
    "lightgbm.basic": "Booster",
    "lightgbm.sklearn": "LGBMClassifier LGBMModel LGBMRegressor",
    "xgboost.core": "Booster",
    "xgboost.sklearn": "XGBClassifier XGBModel XGBRFClassifier XGBRFRegressor XGBRegressor",
}
_FUNCTIONS = {  # arithmetic on arrays, which searches and splines keep
    "sklearn.feature_selection._univariate_selection": "f_classif f_regression",
    "sklearn.metrics._classification": "accuracy_score log_loss",
    "sklearn.metrics._ranking": "roc_auc_score",
    "sklearn.metrics._regression": "mean_absolute_error mean_squared_error r2_score root_mean_squared_error",
    "scipy._lib.array_api_compat.numpy._aliases": "asarray",
}
_PLAIN = "BytearrayNode BytesNode CachedNode JsonNode ListNode MaskedArrayNode SetNode SliceNode TupleNode"

# By skops's loader. Those that are absent are refused, whatever they name.
TRUSTED: dict[str, frozenset[str]] = dict.fromkeys(_PLAIN.split(), frozenset()) | {
    "ObjectNode": _names(**_OBJECTS),
    "FunctionNode": _names(**_FUNCTIONS),
    "LossNode": _names(**dict.fromkeys(["_loss", "sklearn._loss._loss"], _COMPILED_LOSSES)),
    "TreeNode": frozenset({"sklearn.tree._tree.Tree"}),
    "DictNode": frozenset({"sklearn.utils._bunch.Bunch", "collections.OrderedDict"}),
    "DefaultDictNode": frozenset({"collections.defaultdict"}),
    "TypeNode": frozenset({"builtins.dict", "collections.OrderedDict"}),
    "DTypeNode": frozenset({"numpy.dtype"}),
    "NdArrayNode": frozenset(),
    "RandomStateNode": frozenset(),
}
ALLOCATING = frozenset({"numpy.bytes_", "numpy.void"})  # skops trusts these, but they take a size
