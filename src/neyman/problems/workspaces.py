"""HistFactory workspaces that use every modifier between them."""

from typing import Any

import numpy as np

from neyman.numerics import Array

# For each kind: the bins of each channel, the background's size, the systematics, and further modifiers.
WORKSPACES = {
    "shapes": ((20,), 100, 15, ()),
    "low counts": ((3,), 4, 1, ("shapesys",)),
    "control region": ((4, 4), 30, 2, ("shapefactor", "lumi")),
    "free background": ((5, 3), 20, 3, ("normfactor", "staterror")),
    "large": ((20, 20), 200, 100, ()),
}


def workspace(kind: str = "shapes", seed: int = 0) -> dict[str, Any]:
    """A search with one signal and one background, in pyhf's JSON format, with counts that hold no signal.

    Args:
        kind: one of `WORKSPACES`.
        seed: fixes the systematics and the counts.
    """
    (sizes, size, count, extras), rng = WORKSPACES[kind], np.random.default_rng(seed)
    channels, observations = [], []
    for c, bins in enumerate(sizes):
        place = np.linspace(-1, 1, bins)
        background, signal = (
            size * np.exp(-place),
            np.sqrt(size) * np.exp(-8 * (place - 0.5) ** 2) / (1 + 9 * c),
        )
        modifiers = [_systematic(k, background, place, rng) for k in range(count)]
        per_bin = {"shapesys": 0.2 * background, "staterror": 0.05 * background}
        for extra in extras:
            name, data = (f"{extra}{c}", per_bin[extra].tolist()) if extra in per_bin else (extra, None)
            modifiers.append({"name": name, "type": extra, "data": data})
        strength = [{"name": "mu", "type": "normfactor", "data": None}]
        samples = [
            {"name": "signal", "data": signal.tolist(), "modifiers": strength},
            {"name": "background", "data": background.tolist(), "modifiers": modifiers},
        ]
        channels.append({"name": f"channel{c}", "samples": samples})
        observations.append({"name": f"channel{c}", "data": rng.poisson(background).astype(float).tolist()})
    lumi = {"name": "lumi", "auxdata": [1.0], "sigmas": [0.02], "bounds": [[0.9, 1.1]], "inits": [1.0]}
    config = {"poi": "mu", "parameters": [lumi] * ("lumi" in extras)}
    return {
        "channels": channels,
        "observations": observations,
        "measurements": [{"name": "search", "config": config}],
        "version": "1.0.0",
    }


def _systematic(k: int, nominal: Array, place: Array, rng: np.random.Generator) -> dict[str, Any]:
    if k % 5 == 1:
        size = rng.uniform(0.01, 0.05)
        return {"name": f"rate{k}", "type": "normsys", "data": {"hi": 1 + size, "lo": 1 - 0.7 * size}}
    change = nominal * np.polynomial.legendre.legval(place, rng.normal(0, 0.015, 4))
    data = {"hi_data": (nominal + change).tolist(), "lo_data": (nominal - 0.8 * change).tolist()}
    return {"name": f"shape{k}", "type": "histosys", "data": data}
