"""How often sound fits are trusted, and whether the jets' error bars hold the truth.

python benchmarks/verdicts.py sound FIRST LAST    # a fit on 8,000 pairs for each seed
python benchmarks/verdicts.py jets FILE...        # MOD files
"""

import sys
from collections import Counter

import numpy as np
import pandas as pd

import neyman as ny
from neyman import problems


def sound(first, last):
    names, found = ["voltmeter", "skewed", "heavy_tailed", "varying_resolution"], Counter()
    for seed in range(int(first), int(last) + 1):
        problem = getattr(problems, names[seed % len(names)])()
        pairs = problem.sample(8_000, seed)
        analysis = ny.fit(*pairs, space=problem.space, model=ny.GaussianAnsatz(seed=seed), seed=seed)
        found[analysis.judgement.status] += 1
        if not analysis.trusted:
            print(seed, analysis.judgement.text)
    print(dict(found))


def jets(*files):
    jets = ny.read_mod(files, particles=False)
    truth, x = jets.table["gen_jet_pt"].to_numpy(), jets.x["jet"]
    new = np.random.default_rng(0).random(len(truth)) < 0.3
    analysis = ny.fit(truth[~new], x[~new], space=ny.Space(pt=(500, 1000)))
    estimate = analysis.estimate(x[new])
    miss = np.abs(estimate.value[:, 0] - truth[new])
    held = pd.DataFrame(
        {"error": miss < estimate.error[:, 0], "resolution": miss < estimate.resolution[:, 0]}
    )
    print(analysis.verdict(), held.groupby(pd.qcut(truth[new], 5), observed=True).mean(), sep="\n")


if __name__ == "__main__":
    ny.show_progress(False)
    {"sound": sound, "jets": jets}[sys.argv[1]](*sys.argv[2:])
