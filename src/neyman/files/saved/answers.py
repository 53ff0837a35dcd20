"""What a file's model and statistic give on a few stored rows, by which `load` recognises foreign parts."""

from pathlib import Path
from typing import Any

import numpy as np

from neyman.models.foreign import predict
from neyman.numerics.optimise import spread


def answers(model: Any, belt: Any, regressors: Any, theta: Any = None) -> dict[str, Any]:
    found = {}
    if model and model.training:
        found["model"] = model.summarise(model.training.support.examples)
    if belt and belt.support:
        space = belt.space
        found["theta"] = space.lower + space.width * spread(5, len(space)) if theta is None else theta
        found["summary"] = belt.statistic.summarise(belt.support.examples)
        found["statistic"] = belt.statistic.evaluate(found["theta"][None], found["summary"][:, None])
    if regressors:
        points = 2 * spread(5, len(regressors.scale.origin)) - 1
        found["quantiles"] = np.hstack([predict(estimator, points) for estimator in regressors.estimators])
    return found


def check_answers(
    path: str | Path, recorded: dict[str, Any], objects: Any, model: Any, belt: Any, regressors: Any
) -> None:
    differs = (
        f"What was passed to load is not what {path} was saved with: {', '.join(objects) or 'its estimator'}."
    )
    try:
        found = answers(model, belt, regressors, recorded.get("theta"))
    except Exception as error:  # the user's object can raise anything
        raise ValueError(f"{differs} It raised {error!r}.") from error
    for name in found.keys() & recorded.keys():
        values, expected = found[name], recorded[name]
        tolerance = 1e-4 * np.abs(np.nan_to_num(expected, posinf=0, neginf=0)).mean(axis=0)
        same = values.shape == expected.shape and np.isclose(
            values, expected, 1e-4, tolerance, equal_nan=True
        )
        # A search over nuisances may end in another local minimum than that of another release.
        if np.mean(same) < (0.5 if name == "statistic" and belt.statistic.costly else 1):
            raise ValueError(f"{differs} It gives other answers.") from ValueError("it gives other answers")
