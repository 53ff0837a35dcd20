"""Users' scikit-learn, XGBoost and LightGBM estimators as bytes that run no code when read (skops)."""

import io
import re
import zipfile
from typing import Any

# Classes that skops does not know, and that hold only fitted numbers. No function is ever trusted.
_TRUSTED = re.compile(
    r"(sklearn\.(_loss|ensemble|tree|neighbors|metrics\._dist_metrics|gaussian_process|neural_network|compose"
    r"|calibration)|xgboost\.(core|sklearn)|lightgbm\.(basic|sklearn))(\.\w+)*\._?[A-Z]\w*"
    r"|numpy\.dtype|collections\.(OrderedDict|defaultdict)|builtins\.bytearray"
    r"|scipy\.interpolate\._bsplines\.BSpline"
)


def estimator_to_bytes(estimator: Any) -> bytes | None:
    """None if it is not such an estimator, or holds something that could not be read back safely."""
    if type(estimator).__module__.partition(".")[0] not in ("sklearn", "xgboost", "lightgbm"):
        return None
    import skops.io

    try:
        data = skops.io.dumps(estimator)
        estimator_from_bytes(data)
    except (ValueError, skops.io.exceptions.UnsupportedTypeException):
        return None
    return data


def estimator_from_bytes(data: bytes) -> Any:
    import skops.io

    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > len(data):
                raise ValueError("it is compressed")
        unknown = skops.io.get_untrusted_types(data=data)
        if refused := [name for name in unknown if not _TRUSTED.fullmatch(name)]:
            raise ValueError(f"it refers to {', '.join(refused[:5])}")
        return skops.io.loads(data, trusted=unknown)
    except Exception as error:  # each library has exceptions of its own for a damaged model
        raise ValueError(f"The estimator in this file cannot be loaded safely: {error}.") from error


def require_storable(estimator: Any) -> Any:
    """A copy that was fitted here must be stored, since the user has none to give back."""
    if estimator_to_bytes(estimator) is None:
        raise ValueError(
            f"The fitted copies of {type(estimator).__name__} cannot be stored safely. Fit it yourself and "
            "pass it in fitted, so that load can take it back; or use scikit-learn, XGBoost or LightGBM."
        )
    return estimator
