"""The commands."""

import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option, Typer

import neyman as ny
from neyman.cli import options as o
from neyman.cli.options import split
from neyman.data.atomic import check_output

app = Typer(
    help="Estimates, and confidence sets that cover at every parameter value, from simulations.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(ny.__version__)
        raise Exit


@app.callback()
def common(
    quiet: Annotated[bool, Option("--quiet", "-q", help="Show no progress bars.")] = False,
    version: Annotated[bool, Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    if quiet:
        ny.show_progress(False)


@app.command()
def demo(output: o.Output = Path("neyman-demo.png"), seed: o.Seed = 0) -> None:
    """Calibrate jet pT on a table that comes with the package, and plot the result."""
    from neyman.cli.demo import run_demo

    run_demo(check_output(output), seed)


@app.command()
@o.reads_files
def fit(
    sims: o.Sims,
    output: o.Output,
    parameters: o.Parameters = None,
    features: o.Features = None,
    interest: Annotated[
        str | None, Option(help="The parameters that regions are for; the rest are nuisances.")
    ] = None,
    given: o.Given = None,
    weights: o.Weights = None,
    groups: o.Groups = None,
    ids: o.Ids = None,
    space: o.Spaces = None,
    periodic: Annotated[str | None, Option(help="Features that are angles in radians.")] = None,
    statistic: Annotated[
        str | None, Option(help="likelihood_ratio, waldo, bayes_factor or posterior_density.")
    ] = None,
    report: o.Report = None,
    seed: o.Seed = 0,
    *,
    reading: dict[str, Any],
) -> None:
    """Train, calibrate and check on simulated pairs, and save the result."""
    from neyman.cli.columns import read_simulations, space_of
    from neyman.cli.recall import remembered

    _check_outputs([output, report], sims)
    columns = list(dict.fromkeys(split(features) + split(given))) if features else None
    read = read_simulations(
        sims, split(parameters), columns, split(ids), weights, split(groups), reading, split(given)
    )
    analysis = ny.fit(
        read.theta,
        read.x,
        space=space_of(o.parse_space(space), read.theta) if space else read.space,
        interest=split(interest) or (split(parameters) if read.space else None) or None,
        given=split(given) or None,
        weights=read.weights,
        groups=read.groups,
        periodic=split(periodic) or None,
        statistic=statistic,
        seed=seed,
    )
    source = {
        "files": [Path(path).name for path in sims],
        "ids": list(read.ids),
        "weights": weights,
        "groups": split(groups),
        **remembered(sims, reading),
    }
    analysis = replace(analysis, source=source)
    analysis.save(output)
    print(f"{analysis}\n\nSaved {output}")
    if report:
        print(f"Wrote {analysis.report(report)}")


@app.command()
@o.reads_files
def infer(
    model: o.ModelFile,
    observed: Annotated[list[str], Argument(help="Files or patterns of observations, or a store.")],
    output: Annotated[
        Path | None, Option("--output", "-o", help="A .csv, .parquet or .json file. By default, the screen.")
    ] = None,
    level: o.Level = 0.9,
    ids: o.Ids = None,
    pieces: Annotated[bool, Option("--pieces", help="Add the ends of every piece, as lists.")] = False,
    upper_limit: Annotated[bool, Option("--upper-limit", help="Add the CLs upper limit at --level.")] = False,
    lower_limit: Annotated[bool, Option("--lower-limit", help="Add the lower limit at --level.")] = False,
    significance: Annotated[
        bool, Option("--significance", help="Add the significance of an excess.")
    ] = False,
    workers: o.Workers = None,
    scheduler: o.Scheduler = None,
    *,
    reading: dict[str, Any],
) -> None:
    """Write an estimate and a confidence interval for each observation, and test the batch for drift."""
    from neyman.cli.columns import DriftWatch, inferred, observations
    from neyman.files.output import write_table
    from neyman.numerics.progress import progress
    from neyman.simulation import map_ordered

    _check_outputs([output], [*observed, str(model)])
    analysis = _load_analysis(model)
    wanted = {"upper_limit": upper_limit, "lower_limit": lower_limit, "significance": significance}
    work = partial(inferred, analysis, level, pieces, [name for name, chosen in wanted.items() if chosen])
    watch = DriftWatch(analysis)
    frames = map_ordered(
        work, map(watch, observations(analysis, observed, split(ids), reading)), scheduler or workers
    )
    if output is None:
        for position, frame in enumerate(frames):
            print(frame.to_string(index=False, header=position == 0))
    else:
        with progress("Inferring") as advance:
            count = write_table((advance(len(frame)) or frame for frame in frames), output)
        print(f"Wrote {count:,} rows to {output}")
    if finding := watch.finding():
        print(finding, file=sys.stdout if output else sys.stderr)  # a table on the screen may be piped


@app.command()
@o.reads_files
def check(
    model: o.ModelFile,
    sims: Annotated[
        list[str] | None, Argument(help="Pairs that fit has not seen. By default, its own cross-check.")
    ] = None,
    level: o.Level = 0.9,
    along: Annotated[str | None, Option(help="A feature or a parameter to count along.")] = None,
    weights: o.Weights = None,
    groups: o.Groups = None,
    report: o.Report = None,
    *,
    reading: dict[str, Any],
) -> None:
    """Check the coverage on simulated pairs. Exits with 1 on under-coverage."""
    from neyman.cli.columns import is_store, read_simulations
    from neyman.cli.recall import features_of, present, read_as_fitted

    _check_outputs([report], [*(sims or ()), str(model)])
    analysis = _load_analysis(model)
    if sims:
        features, names, labels = None, list(analysis.space.names), split(groups)
        if not is_store(sims):
            features, weights = features_of(analysis), weights or analysis.source.get("weights")
            labels = labels or present(analysis, sims, "groups", reading)
        read = read_simulations(
            sims, names, features, [], weights, labels, reading, read=partial(read_as_fitted, analysis)
        )
        before = analysis.dropped.total
        analysis = analysis.checked_on(read.theta, read.x, weights=read.weights, groups=read.groups)
        if lost := analysis.dropped.total - before:
            print(f"Left out {lost:,} rows that are copies, unusable or outside {analysis.space}.")
    result = analysis.coverage(level, along=along)
    print(result)
    if report:
        print(f"Wrote {analysis.report(report)}")
    raise Exit(0 if result.ok else 1)


@app.command()
@o.reads_files
def information(
    sims: o.Sims,
    parameters: o.Parameters = None,
    features: o.Features = None,
    baseline: Annotated[
        str | None, Option(help="Other features: print how much more --features hold.")
    ] = None,
    given: o.Given = None,
    weights: o.Weights = None,
    groups: o.Groups = None,
    ids: o.Ids = None,
    bits: Annotated[bool, Option("--bits", help="In bits, not nats.")] = False,
    seed: o.Seed = 0,
    *,
    reading: dict[str, Any],
) -> None:
    """Print the mutual information between the parameters and the features."""
    from neyman.cli.columns import read_simulations
    from neyman.data.inputs import as_theta

    def read(columns: str | None, ignored: list[str]) -> Any:
        return read_simulations(
            sims, split(parameters), split(columns) or None, ignored, weights, split(groups), reading
        )

    pairs = read(features, split(ids) + split(given))
    theta = as_theta(pairs.theta, split(parameters))[0] if pairs.space and parameters else pairs.theta
    known = read(given, []).x if given else None
    settings = {
        "given": known,
        "weights": pairs.weights,
        "groups": pairs.groups,
        "unit": "bits" if bits else "nats",
        "seed": seed,
    }
    if baseline:
        print(ny.information_gain(theta, pairs.x, read(baseline, []).x, **settings))
    else:
        print(ny.mutual_information(theta, pairs.x, **settings))


@app.command()
def measure(
    file: Annotated[Path, Argument(help="A TOML file that names the samples, the systematics and the data.")],
    output: Annotated[Path | None, Option("--output", "-o", help="Also save the analysis here.")] = None,
    report: o.Report = None,
    workspace: Annotated[
        Path | None, Option(help="Also write a HistFactory workspace here, as JSON.")
    ] = None,
    seed: o.Seed = 0,
) -> None:
    """Measure or search, from weighted samples of events and their systematics."""
    import json

    from neyman.data.atomic import atomic
    from neyman.files.analysis_file import read_analysis
    from neyman.report.results import Measurement

    experiment, observed, interest, files, notes = read_analysis(file)
    _check_outputs([output, report, workspace], [str(file), *files])
    analysis = ny.fit(experiment, interest=interest, seed=seed)
    result = None if observed is None else Measurement(analysis, observed)
    print(*notes, *(result.sentences if result else ["No data were named."]), "", analysis, sep="\n")
    if output:
        analysis.save(output)
    if report:
        analysis.report(report, observed=result)
    if workspace:
        with atomic(workspace) as draft:
            draft.write_text(json.dumps(analysis.to_pyhf(observed), indent=1))
    for path in filter(None, [output, report, workspace]):
        print(f"Wrote {path}")


@app.command()
def simulate(
    simulator: Annotated[str, Argument(help="module:function, called as function(theta, rng).")],
    space: Annotated[list[str], Option(help=o.SPACE_HELP)],
    n: Annotated[int, Option("-n", min=1, help="The number of pairs.")],
    output: o.Output,
    seed: o.Seed = 0,
    timeout: Annotated[float | None, Option(help="Seconds after which one row counts as failed.")] = None,
    workers: o.Workers = None,
    scheduler: o.Scheduler = None,
) -> None:
    """Run a simulator into a store. Run it again to resume, or with a larger -n to extend."""
    box, executor = ny.Space(**o.parse_space(space)), scheduler or workers
    pairs = ny.simulate(
        o.find_simulator(simulator), box, n, seed=seed, executor=executor, store=output, timeout=timeout
    )
    print(f"{output} holds {n:,} pairs, of which {len(pairs.failures):,} failed.")


@app.command()
def jets(
    folder: Annotated[str, Argument(help="A folder of MOD files, or a pattern.")],
    output: o.Output = Path("jet-study"),
    max_jets: Annotated[int | None, Option(min=1, help="Use only this many jets.")] = None,
    max_steps: Annotated[int | None, Option(min=1, help="Stop each training after this many steps.")] = None,
    seed: o.Seed = 0,
) -> None:
    """Run the jet calibration study: four networks beside the standard corrections."""
    from neyman.problems.jets import jet_study

    jet_study(folder, output, max_jets=max_jets, max_steps=max_steps, seed=seed)


@app.command()
def muons(
    file: Annotated[Path | None, Argument(help="An HDF5 file of muons. By default, the stand-in.")] = None,
    output: o.Output = Path("muon-study"),
    n: Annotated[int | None, Option("-n", min=1, help="The number of muons.")] = None,
    seed: o.Seed = 0,
) -> None:
    """Run the muon energy study: Waldo and the Ansatz beside prediction sets."""
    from neyman.problems.muons.study import muon_study

    muon_study(file, output, n=n, seed=seed)


def _check_outputs(outputs: list[Path | None], inputs: list[str]) -> None:
    """Before long work, and never over an input."""
    from neyman.files.sources import expand

    files = [file for path in inputs if not Path(path).is_dir() for file in expand(path)]
    targets = [check_output(output, files) for output in outputs if output]
    if len(set(targets)) < len(targets):
        raise ValueError("Two of the outputs have the same name. Give each its own.")


def _load_analysis(path: Path) -> Any:
    if not isinstance(analysis := ny.load(path), ny.Analysis):
        raise ValueError(f"{path} holds a {type(analysis).__name__}. The command line takes what fit saves.")
    return analysis
