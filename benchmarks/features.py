"""The time of every other feature, through Python and through the command line.

python benchmarks/features.py [python] [scaling] [formats] [commands]
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import neyman as ny
from neyman import problems

PROBLEM = problems.heavy_tailed()


def timed(label, work):
    start = time.perf_counter()
    result = work()
    print(f"{label:52}{time.perf_counter() - start:9.3f} s", flush=True)
    return result


def fitted(problem, n, label):
    settings = {"space": problem.space, "interest": problem.interest}
    return timed(f"fit, {label}, {n:,} pairs", lambda: ny.fit(*problem.sample(n, 1), **settings))


def python():
    analysis, x = fitted(PROBLEM, 60_000, "1-D"), PROBLEM.sample(1_000_000, 2)[1]
    timed("first region", lambda: analysis.region([0.1]))
    timed("one region", lambda: analysis.region([0.2]))
    timed("one p-value", lambda: analysis.pvalue(0.0, [0.2]))
    timed("1,000,000 estimates", lambda: analysis.estimate(x))
    timed("1,000,000 p-values", lambda: analysis.pvalue(0.0, x))
    timed("1,000,000 regions", lambda: analysis.region(x))
    print(f"peak memory so far {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10:.0f} MiB")
    timed("first upper limit", lambda: analysis.upper_limit([0.2]))
    timed("10,000 upper limits", lambda: analysis.upper_limit(x[:10_000]))
    timed("one region by 10,000 toys", lambda: analysis.toys(PROBLEM).region([0.2]))
    timed("save", lambda: analysis.save("model"))
    timed("load", lambda: ny.load("model"))
    timed("report", lambda: analysis.report("report.html"))
    for problem, label, n in (
        (problems.counting(), "counts", 100_000),
        (problems.polar(), "2-D", 100),
        (problems.five_nuisances(), "five nuisances", 1_000),
        (problems.gaussian(-5, 5, 5), "5-D", 100),
    ):
        analysis, x = fitted(problem, 60_000, label), problem.sample(n, 2)[1]
        timed(f"{n:,} regions, {label}", lambda a=analysis, x=x: a.region(x))


def scaling():
    ny.fit(*PROBLEM.sample(2_000))  # compiles
    for n in (100_000, 1_000_000):
        theta, x = PROBLEM.sample(n, 3)
        model = timed(f"train on {n:,}", lambda t=theta, x=x: ny.GaussianAnsatz().fit(t, x))
        statistic, pairs = ny.likelihood_ratio(model), PROBLEM.sample(n, 4)
        belt = timed(f"calibrate on {n:,}", lambda s=statistic, p=pairs: ny.calibrate(s, *p))
        timed(f"{n:,} regions", lambda b=belt, x=x: b.region(x))


def formats():
    import h5py
    import uproot
    from astropy.table import Table

    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(1_000_000, 5)), columns=list("abcde"))
    frame.to_csv("t.csv", index=False)
    frame.to_csv("t.txt", index=False, sep=" ")
    frame.to_parquet("t.parquet")
    np.savez("t.npz", **frame)
    Table.from_pandas(frame).write("t.fits")
    with h5py.File("t.h5", "w") as hdf, uproot.recreate("t.root") as root:
        hdf.update({name: column.to_numpy() for name, column in frame.items()})
        root["tree"] = frame
    frame[:20_000].to_excel("t.xlsx", index=False)
    for path in sorted(Path().glob("t.*")):
        timed(
            f"read {'20,000' if path.suffix == '.xlsx' else '1,000,000'} × 5 from {path.suffix}",
            lambda p=path: ny.read_table(p),
        )


def commands():
    def command(text):
        # The shell keeps this process's memory out of the child's count.
        line = f"{sys.executable} -m neyman {text} > /dev/null; true"
        usage = timed(f"neyman {text}", lambda: os.wait4(subprocess.Popen(line, shell=True).pid, 0)[2])
        print(f"{'':52}{usage.ru_maxrss / 2**10:9.0f} MiB")

    for n, name in ((60_000, "sims"), (1, "one"), (1_000_000, "1M"), (10_000_000, "10M")):
        code = f"t, x = p.heavy_tailed().sample({n}); "
        code += f"pd.DataFrame({{'z': t[:, 0], 'x': x[:, 0]}}).to_parquet('{name}.parquet')"
        subprocess.run(
            [sys.executable, "-c", f"import pandas as pd, neyman.problems as p; {code}"], check=True
        )
    command("--help")
    command("demo")
    command("fit sims.parquet --parameters z -o m")
    command("check m sims.parquet")
    command("information sims.parquet --parameters z")
    for name in ("one", "1M", "10M"):
        command(f"infer m {name}.parquet -o out.csv")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for part in sys.argv[1:] or ["commands", "python", "scaling", "formats"]:
            globals()[part]()
