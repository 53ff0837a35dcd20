"""A jet-level calibration as correctionlib JSON (schema version 2), the form that CMS analyses apply."""

import gzip
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from neyman.data import Table, find_columns
from neyman.data.atomic import atomic
from neyman.numerics import Array

_PT_BINS = 200
_OTHER_BINS = 1_000  # over all other columns together
_MOST_COLUMNS = 4


def write_correctionlib(
    analysis: Any,
    path: str | Path,
    *,
    pt: str = "jet_pt",
    edges: Mapping[str, Sequence[float]] | None = None,
    name: str = "jec",
    clamp: bool = False,
) -> None:
    """Write a calibration as a table of bins that correctionlib reads. Nothing is returned.

    The file has two corrections, which take the columns of x in order, and are evaluated at bin centres:
    `name` is estimate / pT, the factor that multiplies pT, and ``name + "_resolution"`` is the model's
    resolution / estimate.

    Args:
        analysis: an `Analysis` or a fitted model, of one parameter, whose x is at most four named columns.
        path: the JSON file to write. It is compressed if its name ends in .gz.
        pt: the column of x that holds the measured pT.
        edges: rising bin edges by column, in its units. By default they span the values that the model does
            not flag as unusual.
        name: the name of the correction in the file.
        clamp: give a jet outside the bins the nearest one's value. By default correctionlib raises an error.
    """
    model = getattr(analysis, "model", analysis)
    key, columns = _sole_table(model)
    (momentum,) = find_columns(pt, columns, "the features (choose the measured pT with pt=)")
    axes = _default_edges(model.training.support, momentum)
    for column, given in (edges or {}).items():
        axes[find_columns(column, columns, "the features")[0]] = np.asarray(given, dtype=float)
    for column, axis in zip(columns, axes, strict=True):
        if axis.ndim != 1 or len(axis) < 2 or not np.isfinite(axis).all() or not (np.diff(axis) > 0).all():
            raise ValueError(f"The edges of {column!r} must be two or more finite values that rise.")
    if axes[momentum][0] < 0:
        raise ValueError(
            f"The edges of {pt!r} are negative, where a factor means nothing. Start them above 0."
        )

    centres = np.stack(np.meshgrid(*[(a[:-1] + a[1:]) / 2 for a in axes], indexing="ij"), axis=-1)
    centres = centres.reshape(-1, len(columns))
    estimate = model.estimate({key: Table(centres, columns)})
    value, error = estimate.value[:, 0], estimate.error[:, 0]
    if not (np.isfinite([value, error]).all() and (value > 0).all()):
        raise ValueError("The estimate is not positive in every bin. Keep edges= within the simulated jets.")

    def correction(title: str, meaning: str, content: Array) -> dict[str, Any]:
        return {
            "name": title,
            "description": meaning,
            "version": 1,
            "inputs": [{"name": column, "type": "real"} for column in columns],
            "output": {"name": title, "type": "real"},
            "data": {
                "nodetype": "multibinning",
                "inputs": columns,
                "edges": [axis.tolist() for axis in axes],
                "content": [float(f"{number:.5g}") for number in content],
                "flow": "clamp" if clamp else "error",
            },
        }

    truth = estimate.names[0]
    corrections = [
        correction(name, f"Multiply {pt} by this to estimate {truth}.", value / centres[:, momentum]),
        correction(f"{name}_resolution", f"The relative error of the estimate of {truth}.", error / value),
    ]
    text = json.dumps({"schema_version": 2, "corrections": corrections}).encode()
    with atomic(path) as draft:
        draft.write_bytes(gzip.compress(text, mtime=0) if draft.suffix == ".gz" else text)


def _sole_table(model: Any) -> tuple[str, tuple[str, ...]]:
    if getattr(model, "training", None) is None:
        raise ValueError(
            "correctionlib needs an estimate. Give an analysis that has a model, or a fitted model."
        )
    (key, part), *others = model.training.schema.parts.items()
    if others or part.form != "Table" or not part.names or part.labels or len(part.names) > _MOST_COLUMNS:
        raise ValueError(
            f"correctionlib holds a table against at most {_MOST_COLUMNS} named numbers, and no particles. "
            "Fit on a data frame of jet-level columns, such as read_mod(files, particles=False) gives."
        )
    if len(model.training.space) != 1:
        raise ValueError(
            f"A correction is for one parameter, and the model has {model.training.space}. Fit pT alone."
        )
    return key, part.names


def _default_edges(support: Any, momentum: int) -> list[Array]:
    lower, upper = support.scale.invert(support.lower), support.scale.invert(support.upper)
    if upper[momentum] <= 0:
        raise ValueError("The column chosen as pT is never positive. Name the measured pT with pt=.")
    bins = min(round(_OTHER_BINS ** (1 / max(len(lower) - 1, 1))), _PT_BINS)
    # A constant column gets one bin around its value.
    axes = [
        np.linspace(a, b, bins + 1) if b > a else a + np.array([-0.5, 0.5])
        for a, b in zip(lower, upper, strict=True)
    ]
    axes[momentum] = np.geomspace(max(lower[momentum], upper[momentum] / 100), upper[momentum], _PT_BINS + 1)
    return axes
