"""A point in the plane, measured as (r, φ): learned covariance ellipses against the exact curvature."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import neyman as ny


def main(scale: float = 1.0, folder: str | Path = ".") -> dict:
    model = ny.GaussianAnsatz(periodic=[1]).fit(*ny.problems.polar().sample(int(200_000 * scale)))
    r, phi = (a.ravel() for a in np.meshgrid(np.linspace(1, 3.5, 6), np.linspace(-np.pi, np.pi, 13)))
    estimate = model.estimate(np.column_stack([r, phi]))
    radial, across = np.array([[np.cos(phi), np.sin(phi)], [-np.sin(phi), np.cos(phi)]]).swapaxes(1, 2)
    # The rows of this matrix are the exact ellipse's axes, over their lengths.
    whiten = np.stack([radial / 0.25, across / (r[:, None] * np.pi / 12)], axis=1)
    misfit = np.abs(np.linalg.eigvalsh(whiten @ estimate.covariance @ whiten.swapaxes(1, 2)) - 1).max(axis=1)
    print(
        f"Largest error of the variance in any direction: {misfit.max():.1%}, median {np.median(misfit):.1%}"
    )
    print(f"At φ = ±π: {misfit[np.abs(phi) == np.pi].max():.1%}")
    print("By r:", ", ".join(f"{radius:g}: {misfit[r == radius].max():.1%}" for radius in np.unique(r)))

    figure = Figure((5.5, 5.5), layout="constrained")
    ax, shown = figure.subplots(), np.isin(r, (1, 2, 3.5))
    estimate.plot(ax, rows=shown, label="Learned")
    covariance = np.linalg.inv(whiten.swapaxes(1, 2) @ whiten)
    replace(estimate, value=r[:, None] * radial, covariance=covariance).plot(ax, rows=shown, label="Exact")
    ax.set(aspect="equal", xlabel="a", ylabel="b")
    figure.savefig(Path(folder, "ansatz_polar.png"), dpi=72)
    return {"r": r, "phi": phi, "estimate": estimate, "misfit": misfit}


if __name__ == "__main__":
    main()
