"""SDSS galaxy redshifts through the command line: fit on 7,000, infer the other 3,000, over five splits.

python benchmarks/sdss.py FOLDER     # the folder that holds SDSS_MGS.train and SDSS_MGS.test
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import neyman as ny


def main(folder, seeds=range(10, 15)):
    second = ny.read_table(Path(folder, "SDSS_MGS.test"))
    galaxies = pd.concat([ny.read_table(Path(folder, "SDSS_MGS.train"), names=list(second)), second])
    deciles, lengths = [], []
    for seed in seeds:
        shuffled = galaxies.sample(frac=1, random_state=seed)
        sims, observed = shuffled[:7_000], shuffled[7_000:]
        with tempfile.TemporaryDirectory() as work:
            sims.to_csv(f"{work}/sims.csv", index=False)
            observed.drop(columns="zs").to_csv(f"{work}/observed.csv", index=False)
            for command in (
                f"fit sims.csv --parameters zs --seed {seed} -o m",
                "infer m observed.csv -o out.csv",
            ):
                subprocess.run([sys.executable, "-m", "neyman", *command.split()], cwd=work, check=True)
            found, truth = pd.read_csv(f"{work}/out.csv"), observed.zs.to_numpy()
        covered = (found.zs_lower <= truth) & (truth <= found.zs_upper)
        deciles.append(covered.groupby(pd.qcut(truth, 10, labels=False)).mean())
        lengths.append((found.zs_upper - found.zs_lower).mean())
    print("coverage by decile:", np.mean(deciles, axis=0).round(3))
    print(f"mean length: {np.mean(lengths):.4f}, by split {np.round(lengths, 4)}")


if __name__ == "__main__":
    main(sys.argv[1])
