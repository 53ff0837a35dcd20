"""Jets in the HDF5 layout of MIT Open Data (MOD), in which the CMS 2011 jets are published."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from neyman.data import Sets, find_columns
from neyman.files.arguments import same_arguments_as
from neyman.files.arrays import slices
from neyman.files.jets import PARTICLE_COLUMNS, JetFormat, no_particles, no_truth
from neyman.files.rows import Rows, gather

JETS = 1 << 14  # read at a time


def is_mod(path: Path) -> bool:
    import h5py

    with h5py.File(path, "r") as file:
        return "jets_f" in file


def _read(path: Path, columns: list[str], particles: bool) -> Iterator[tuple[pd.DataFrame, Sets | None]]:
    import h5py

    with h5py.File(path, "r") as file:
        for name in ("jets_i", "jets_f"):
            if name not in file:
                raise ValueError(
                    f"{path} has no dataset {name}, so it is not a MOD file. Read it as a table."
                )
        tables = [file["jets_i"], file["jets_f"]]
        stored = [name for table in tables for name in _names(table)]
        if "gen_jet_pt" in columns and "gen_jet_pt" not in stored:
            raise no_truth(path, "gen_jet_pt")
        if particles and not ("pfcs" in file and "pfcs_index" in file):
            raise no_particles(path, "pfcs, pfcs_index")
        find_columns(["evn", "jet_pt", "jec"], stored, str(path))
        for rows in slices(len(tables[1]), JETS):
            jets = pd.concat([pd.DataFrame(table[rows], columns=_names(table)) for table in tables], axis=1)
            jets = jets.assign(
                run=jets.get("rn", 1),  # files from fast simulation number only their events
                luminosityBlock=jets.get("lbn", 1),
                event=jets["evn"],
                jet=np.arange(rows.start, rows.stop),
                corrected_pt=jets["jet_pt"] * jets["jec"],
            )
            jets = jets.iloc[:, find_columns(columns, list(jets.columns), str(path))]
            yield jets.set_axis(columns, axis=1), _candidates(file, rows, path) if particles else None


def _candidates(file: Any, rows: slice, path: Path) -> Sets:
    offsets = file["pfcs_index"][rows.start : rows.stop + 1].astype(np.int64)
    sizes = np.diff(offsets, append=len(file["pfcs"]))  # the last is what later jets have left
    if len(offsets) <= rows.stop - rows.start or (sizes < 0).any():
        raise ValueError(f"pfcs_index in {path} does not match its jets and particles. Get a whole copy.")
    columns = find_columns(PARTICLE_COLUMNS, _names(file["pfcs"]), f"pfcs in {path}")
    return Sets(file["pfcs"][offsets[0] : offsets[-1]].take(columns, axis=1), offsets - offsets[0])


def _names(table: Any) -> list[str]:
    return table.attrs["cols"].astype(str).tolist()


MOD = JetFormat(_read, ids=("event", "jet"), particles=True, gen_pt=(500, 1000), eta=2.4, quality=2)


@same_arguments_as(MOD.chunks)
def read_mod(*args: Any, **options: Any) -> Rows:
    """The jets of MOD files, as `Rows`: ``theta, x = read_mod("SIM*.h5")``.

    By default particles are read, and the cuts are those of the Gaussian Ansatz study: generator pT in
    500-1000 GeV, |η| < 2.4, and quality ≥ 2 (medium).
    """
    return gather(MOD.chunks(*args, **options))


@same_arguments_as(MOD.chunks)
def mod_chunks(*args: Any, **options: Any) -> Iterator[Rows]:
    """The jets that `read_mod` gives, with its defaults, as one chunk of `Rows` after another."""
    return MOD.chunks(*args, **options)
