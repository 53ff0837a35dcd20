"""The best that one could assemble: current sbi with batched sampling, and CatBoost."""

import numpy as np
from catboost import CatBoostRegressor
from contest import serve, timed

QUANTILE = {"loss_function": "Quantile:alpha=0.9", "verbose": 0, "allow_writing_files": False}


def waldo_2d(data):
    import torch
    from sbi.inference import NPE
    from sbi.utils import BoxUniform

    def statistic(theta, x):
        parts = [posterior.sample_batched((500,), x=part, show_progress_bars=False) for part in x.split(200)]
        draws = torch.cat(parts, dim=1).numpy().swapaxes(0, 1)
        centred, offset = draws - draws.mean(axis=1, keepdims=True), draws.mean(axis=1) - theta
        covariance = centred.swapaxes(1, 2) @ centred / 499
        return (offset * np.linalg.solve(covariance, offset[..., None])[..., 0]).sum(axis=1)

    tensors = {key: torch.tensor(value, dtype=torch.float32) for key, value in data.items()}
    with timed():
        trainer = NPE(BoxUniform(torch.full((2,), -10.0), torch.full((2,), 10.0)), density_estimator="mdn")
        posterior = trainer.build_posterior(
            trainer.append_simulations(tensors["theta"], tensors["x"]).train()
        )
        regressor = CatBoostRegressor(**QUANTILE).fit(
            data["theta2"], statistic(data["theta2"], tensors["x2"])
        )
    return {"covered": statistic(data["theta3"], tensors["x3"]) <= regressor.predict(data["theta3"])}


def critical(data):
    """Depth and number of trees are tuned on a fifth of the pairs, and the best is refitted on all."""
    theta, t, cut = data["theta"], data["t"], len(data["t"]) // 5
    with timed():
        settings = {"learning_rate": 0.1, **QUANTILE}
        trials = [
            CatBoostRegressor(400, depth=depth, **settings).fit(
                theta[cut:], t[cut:], eval_set=(theta[:cut], t[:cut]), early_stopping_rounds=30
            )
            for depth in (2, 4, 6)
        ]
        best = min(trials, key=lambda trial: min(trial.best_score_["validation"].values()))
        regressor = CatBoostRegressor(best.tree_count_, depth=best.get_param("depth"), **settings).fit(
            theta, t
        )
    return {"critical": regressor.predict(data["grid"])}


serve(globals())
