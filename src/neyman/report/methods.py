"""A paragraph for a paper that says what this analysis did, with its references."""

from typing import TYPE_CHECKING, Any

import numpy as np

from neyman import __version__
from neyman.checks.coverage import Coverage
from neyman.checks.verdict import listed
from neyman.data.auxiliary import constraints
from neyman.experiments.model import BinnedModel

if TYPE_CHECKING:
    from neyman.analysis import Analysis

_PAPERS = {
    "neyman": "J. Neyman, Outline of a theory of statistical estimation based on the classical theory of "
    "probability, Phil. Trans. R. Soc. Lond. A 236 (1937) 333, doi:10.1098/rsta.1937.0005.",
    "lf2i": "N. Dalmasso, L. Masserano, D. Zhao, R. Izbicki and A. B. Lee, Likelihood-free frequentist "
    "inference: bridging classical statistics and machine learning for reliable simulator-based inference, "
    "Electron. J. Statist. 18 (2024) 5045, arXiv:2107.03920.",
    "ansatz": "R. Gambhir, B. Nachman and J. Thaler, Learning uncertainties the frequentist way: calibration "
    "and correlation in high energy physics, arXiv:2205.03413.",
    "waldo": "L. Masserano, T. Dorigo, R. Izbicki, M. Kuusela and A. B. Lee, Simulator-based inference with "
    "WALDO: confidence regions by leveraging prediction algorithms and posterior estimators for inverse "
    "problems, AISTATS 2023, PMLR 206, 2960, arXiv:2205.15680.",
    "ordering": "G. J. Feldman and R. D. Cousins, Unified approach to the classical statistical analysis of "
    "small signals, Phys. Rev. D 57 (1998) 3873, arXiv:physics/9711021.",
}
_MODELS = {
    "BinnedModel": "a Poisson likelihood in bins, with the systematics and the samples' statistical "
    "errors as constrained nuisances",
    "GaussianAnsatz": "a Gaussian Ansatz network for the likelihood {ansatz}",
    "NeuralLikelihood": "a neural network for the distribution of the observation given the parameters",
    "MixturePosterior": "a Gaussian mixture network for the posterior",
    "RatioClassifier": "a classifier for the likelihood ratio",
    "Regression": "a regression of the parameters on the observation",
    "SampledPosterior": "a sampler of the posterior",
}
_STATISTICS = {
    "profile_likelihood_ratio": "the profile likelihood ratio to the best fit within these bounds {ordering}",
    "likelihood_ratio": "the model's likelihood ratio to the best fit within these bounds {ordering}",
    "waldo": "the squared distance from the model's estimate, in units of its covariance {waldo}",
    "bayes_factor": "the model's likelihood over its mean for the training parameters {lf2i}",
    "posterior_density": "the model's posterior density",
}


class _Citations(dict[str, str]):
    """Numbers papers in the order of their first mention."""

    def __missing__(self, key: str) -> str:
        return self.setdefault(key, f"[{len(self) + 1}]")


def methods(analysis: Analysis, checks: list[Coverage]) -> tuple[str, list[str]]:
    """The paragraph, and the numbered references that it cites."""
    cite, belt, sizes = _Citations(), analysis.belt, analysis.sizes
    ranges = {name: f"{name} in [{a:.6g}, {b:.6g}]" for name, (a, b) in analysis.space.bounds.items()}
    ranges |= {
        n: f"{n} measured as {a.value:.6g} ± {a.error:.6g}" for n, a in constraints(analysis.space).items()
    }
    interest = listed([ranges.pop(name) for name in belt.space.names])
    sentences = [
        f"Confidence regions for {interest} were obtained by Neyman's construction {cite['neyman']}, with "
        f"critical values learned from examples {cite['lf2i']}, using neyman {__version__}."
    ]
    if analysis.model is not None:
        trained = f"fitted to {sizes['train']:,} pairs" if sizes.get("train") else "prepared beforehand"
        if isinstance(analysis.model, BinnedModel):
            trained = (
                f"whose bins were learned from {sizes['train']:,} separate simulated events"
                if sizes["train"]
                else "from a workspace"
            )
        sentences.append(f"The model was {_model(analysis.model, cite)}, {trained}.")
    sentences.append(f"The test statistic was {_statistic(belt.statistic, cite)}.")
    sentences.append(belt.null.method())
    if ranges:
        sentences.append(
            "Each p-value is the largest over the values of the nuisances that the observation allows, for "
            f"{listed(list(ranges.values()))}."
        )
    if conditions := list(checks[0].names[len(analysis.space) :]):
        sentences.append(f"The calibration is conditional on the known {listed(conditions)}.")
    if belt.gaps:
        sentences.append(f"The regions leave out the values that no pair had: {belt.gaps}.")
    if belt.pairs is not None and np.ptp(belt.pairs.weights) > 0:
        sentences.append("The pairs were weighted.")
    if analysis.notes.grouped:
        sentences.append(f"Related rows were counted by their effective number: {analysis.notes.grouped}.")
    if analysis.dropped.total:
        sentences.append(str(analysis.dropped))
    sentences.append(_check(checks, sizes["check"], analysis.check.order is not None))
    return " ".join(sentences), [f"{number} {_PAPERS[key]}" for key, number in cite.items()]


def _model(model: Any, cite: _Citations) -> str:
    kind = type(model).__name__
    if kind == "SeedEnsemble":
        return f"the mean of {model.size} trainings of {_model(model.model, cite)}"
    if kind == "IndependentEvents":
        return f"a sum over independent events of the log-likelihood from {_model(model.model, cite)}"
    text = _MODELS[kind].format_map(cite) if kind in _MODELS else f"an instance of {kind}"
    return text + (
        f" with {model.components} components" if (getattr(model, "components", 1) or 1) > 1 else ""
    )


def _statistic(statistic: Any, cite: _Citations) -> str:
    if hasattr(statistic, "full"):
        ignores = getattr(statistic, "flat", False)
        return _statistic(statistic.full, cite) + ("" if ignores else ", profiled over the nuisances")
    if not getattr(statistic, "variance", True):
        return f"the squared distance from the model's estimate {cite['waldo']}"
    if statistic.name in _STATISTICS:
        return _STATISTICS[statistic.name].format_map(cite)
    return f"a function supplied by the authors ({statistic!r})"


def _check(checks: list[Coverage], count: int, crossed: bool) -> str:
    found = listed([f"{100 * check.mean:.1f}%" for check in checks])
    nominal = listed([f"{100 * check.level:.4g}%" for check in checks])
    pairs = (
        f"In a cross-validation of the {count:,} calibration pairs"
        if crossed
        else f"On {count:,} separate pairs"
    )
    text = f"{pairs}, the coverage was {found} at a nominal {nominal}. A binned test "
    if failed := [check for check in checks if not check.ok]:
        return text + f"found under-coverage: at {100 * failed[0].level:.4g}%, {failed[0].worst}."
    text += "across the parameter space found no significant under-coverage"
    if unsure := [f"{100 * check.level:.4g}%" for check in checks if check.verdict != "pass"]:
        text += f", but could not rule it out at {listed(unsure)}"
    return text + "."
