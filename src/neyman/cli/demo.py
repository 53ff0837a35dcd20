"""Jet pT, from a table of simulated jets to checked intervals."""

from importlib.resources import as_file, files
from pathlib import Path

from matplotlib.figure import Figure

import neyman as ny
from neyman.data.atomic import atomic

_SHOWN = 30


def run_demo(output: Path, seed: int) -> None:
    with as_file(files("neyman.cli") / "demo_jets.parquet") as path:
        jets = ny.read_table(path)
    truth, measured = jets[["gen_jet_pt"]], jets.drop(columns="gen_jet_pt")
    print(f"Calibrating pT (GeV) on {len(jets) - _SHOWN:,} Delphes jets, from {', '.join(measured)}.\n")
    analysis = ny.fit(truth[_SHOWN:], measured[_SHOWN:], space=ny.Space(gen_jet_pt=(500, 1000)), seed=seed)

    new = jets[:_SHOWN].sort_values("gen_jet_pt", ignore_index=True)
    estimate, regions = analysis.estimate(new), analysis.region(new, level=0.9)
    table = new[["jet_pt", "gen_jet_pt"]].set_axis(["measured", "true"], axis=1)
    table = table.assign(
        estimate=estimate.value, error=estimate.error, lower=regions.lower, upper=regions.upper
    )
    print(
        "90% intervals for jets that the fit has not seen:",
        table[::3].round(1).to_string(index=False),
        "",
        analysis,
        sep="\n",
    )

    figure = Figure(figsize=(10, 3.6), layout="constrained")
    left, right = figure.subplots(1, 2)
    regions.plot(ax=left, truth=new[["gen_jet_pt"]])
    analysis.coverage(0.9).plot(ax=right)
    with atomic(output) as draft:
        figure.savefig(draft, dpi=100)
    print(f"\nWrote {output}")
