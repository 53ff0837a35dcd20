"""The arguments that mean the same everywhere, explained once and added to each function's `help()`."""

import inspect
import re
import textwrap
from annotationlib import Format
from collections.abc import Mapping
from typing import Any

GLOSSARY = {
    "theta": "the parameters, in your own units: an (n,) or (n, d) array, or a data frame that names them.",
    "x": "n observations, in any units: an (n,) or (n, k) array, a data frame, ragged sets (a list of "
    "(mᵢ, k) arrays), (n, z, y, x) cells, or a dict of these. Named columns are matched by name.",
    "weights": "(n,) event weights; by default all rows count equally. In fit, calibrate and coverage, some "
    "may be negative.",
    "given": "known conditions, such as a noise level: names of columns of x, or (n, g) values of their own. "
    "Values must then come with every later x, and one row of them serves all observations.",
    "groups": "(n,) labels that related rows share, such as an object's ID, or several columns of them. A "
    "group is never split between stages, and counts by its effective size. By default rows are related if "
    "they are copies, or share a continuous θ. False declares them all independent.",
    "auxiliary": "the measurements of `Constrained` parameters for a pseudo-experiment, by name: one value, "
    "or (n,). By default they are those in the space.",
    "level": "the confidence level, between 0 and 1: 0.6827 for ±1σ, or 0.9 for 90%.",
    "space": "a `Space`: the names and bounds of the parameters.",
    "interest": "the names of the parameters that regions are for; by default all. The rest are nuisances, "
    "and the regions cover at every value of them.",
    "simulator": "``sim(theta, rng)``, which takes an (n, d) array and a NumPy `Generator`, and returns n "
    "observations.",
    "proposal": "what θ is drawn from: a SciPy or torch distribution, or a list with one for each parameter. "
    "It is cut to the space. By default θ is uniform.",
    "executor": "where the work runs: None for this process, a number of local processes, a "
    "`concurrent.futures.Executor`, or a Dask client or its scheduler's address.",
    "store": "a folder that keeps finished simulations, so that a run can be resumed or extended.",
    "timeout": "the seconds that one row may take before it counts as failed. The simulator then runs in a "
    "child process, one row a call. By default there is no limit.",
    "seed": "a whole number, not negative, that fixes every random choice.",
    "encoder": "what reads sets or cells: `ParticleFlow`, `EnergyFlow`, `CellNetwork` or an Equinox module, "
    "or a dict of these by part of x. By default it follows from the form of x.",
    "periodic": "the columns of x that are angles in radians, or a dict from a column to its period.",
    "hidden": "the widths of the network's hidden layers, such as (64, 64). By default they follow from x.",
    "max_steps": "the most training steps, of 256 pairs each. Training ends sooner once it stops gaining.",
    "path": "the name of the file.",
    "rng": "a NumPy `Generator`.",
    "sample": "some observations, from which the scales of their columns are learned.",
    "part": "the form and the columns of that part of x.",
    "belt": "a `Belt` or an `Analysis`.",
    "estimate": "an `Estimate`, or (n,) or (n, d) estimated values, in the units of theta.",
    "parameter": "the name of the parameter to look at, if there are several.",
    "along": "what to bin in: a parameter's name, or any (n,) values. By default it is the true value.",
    "bins": "a number of equally filled bins, or their rising edges.",
    "unit": '"nats" or "bits".',
    "cells": "n muons' deposits in GeV: `Cells`, an (n, 50, 32, 32) array, or the x of a store.",
    "ax": "the Matplotlib axes to draw on; by default those of a new figure.",
    "pairs": "`Pairs`: theta, x and weights that have been through the input check.",
    "blocks": "observations as the package holds them: a dict of `Table`, `Sets` or `Cells`, by part of x.",
    "conditions": "(n, g) values of the known conditions, where g may be 0.",
    "summary": "(n, k) numbers from `summarise`, a row for each observation.",
}


def explained[T](thing: T) -> T:
    """Complete the "Args:" that end a docstring: of a function, or of a class and its public methods."""
    members = vars(thing).items() if isinstance(thing, type) else ()
    for one in [thing, *(m for name, m in members if inspect.isfunction(m) and not name.startswith("_"))]:
        if one.__doc__:
            one.__doc__ = _completed(one)
    return thing


def _completed(function: Any) -> str:
    text, _, listed = inspect.cleandoc(function.__doc__).partition("\n\nArgs:\n")
    meanings = GLOSSARY | dict(re.findall(r"^ {4}(\w+): (.*(?:\n {8}.*)*)", listed, re.M))
    entries = [
        textwrap.fill(f"    {name}: {' '.join(meanings[name].split())}", 100, subsequent_indent=" " * 8)
        for name in parameters_of(function)
        if name in meanings
    ]
    return "\n".join([text, "\nArgs:", *entries]) if entries else text


def parameters_of(function: Any) -> Mapping[str, inspect.Parameter]:
    """Its annotations stay text, since they may name what is not defined yet, or only for a type checker."""
    return inspect.signature(function, annotation_format=Format.STRING).parameters
