"""A voltmeter with a noise of 1 V: the learned T(x, θ), its maximum and its Gaussian error."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import neyman as ny


def main(scale: float = 1.0, folder: str | Path = ".") -> dict:
    problem, n = ny.problems.voltmeter(), int(100_000 * scale)
    model = ny.GaussianAnsatz().fit(*problem.sample(n))
    line = np.linspace(-5, 5, 101)
    estimate, (x, theta) = model.estimate(line), np.meshgrid(line, line)
    value, error = estimate.value[:, 0], estimate.error[:, 0]
    information, rms = model.information(*problem.sample(n, seed=1)), np.sqrt(np.mean((value - line) ** 2))
    print(information, "(exact: 1.064)")
    print(f"Estimate - x: rms {rms:.3f} V")
    print(f"Error: {error.min():.3f} to {error.max():.3f} V (exact: 1)")

    figure = Figure((9, 3.6), layout="constrained")
    left, right = figure.subplots(1, 2)
    ratio = model.log_ratio(theta.ravel(), x.ravel()).reshape(x.shape)
    figure.colorbar(left.contourf(x, theta, ratio, np.arange(-10, 3), extend="min"), label="T(x, θ)")
    left.plot(line, value, "k", line, value - error, "k--", line, value + error, "k--")
    left.set(xlabel="Reading x [V]", ylabel="Voltage θ [V]", ylim=(-5, 5))
    ny.likelihood_scan(model, [1.0]).plot(right).set_title("Scan of x = 1 V")
    figure.savefig(Path(folder, "ansatz_voltmeter.png"), dpi=80)
    return {"information": information, "rms": rms, "error": error}


if __name__ == "__main__":
    main()
