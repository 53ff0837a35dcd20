"""Jets in CMS's NanoAOD, with their candidates where the file is PFNano."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from neyman.data import Sets, find_columns, offsets_of
from neyman.files.arguments import same_arguments_as
from neyman.files.arrays import slices
from neyman.files.binary import branch, flat_branches, open_root, trees
from neyman.files.jets import EVENT, JetFormat, no_particles, no_truth
from neyman.files.rows import Rows, gather
from neyman.files.sources import distinct
from neyman.numerics import Array

EVENTS = 1 << 12  # read at a time
_RENAMED = {"jet_eta": "Jet_eta", "jet_phi": "Jet_phi", "corrected_pt": "Jet_pt", "quality": "Jet_jetId"}
_UNCORRECTED = {"jet_pt": "Jet_pt", "jet_m": "Jet_mass"}
_MATCHED = {"gen_jet_pt": "GenJet_pt", "gen_jet_m": "GenJet_mass", "gen_jet_eta": "GenJet_eta"}

Get = Callable[[str], Any]  # a branch's name -> its Awkward array for the events in hand


def is_nanoaod(path: Path) -> bool:
    with open_root(path) as file:
        return "Events" in trees(file) and "Jet_pt" in file["Events"].keys()  # noqa: SIM118


def _read(path: Path, columns: list[str], particles: bool) -> Iterator[tuple[pd.DataFrame, Sets | None]]:
    with open_root(path) as file:
        if "Events" not in trees(file):
            raise ValueError(f"{path} has no tree Events, so it is not NanoAOD. Read it as a table.")
        tree = file["Events"]
        stored = tree.keys()
        if "gen_jet_pt" in columns and "GenJet_pt" not in stored:
            raise no_truth(path, "GenJet_pt")
        if particles and "JetPFCands_jetIdx" not in stored:
            raise no_particles(path, "JetPFCands_jetIdx, which PFNano adds")
        per_jet = [name for name in stored if name.startswith("Jet_")]
        known = distinct("jet", _UNCORRECTED, _MATCHED, _RENAMED, EVENT, per_jet, flat_branches(tree))
        found = [known[position] for position in find_columns(columns, known, str(path))]

        def read(rows: slice, name: str) -> Any:
            if name not in stored:
                raise ValueError(f"{path} has no branch {name}. Use a file that was written with it.")
            return branch(tree, name, rows)

        for rows in slices(tree.num_entries, EVENTS):
            get = cache(partial(read, rows))
            jets = pd.DataFrame({name: _column(get, own) for name, own in zip(columns, found, strict=True)})
            yield jets, _candidates(get) if particles else None


def _column(get: Get, name: str) -> Array:
    """One value for each jet."""
    import awkward as ak

    if name == "jet":
        return _flat(ak.local_index(get("Jet_pt")))
    if name in _UNCORRECTED:
        return _flat(get(_UNCORRECTED[name]) * (1 - get("Jet_rawFactor")))
    if name in _MATCHED:
        index, values = get("Jet_genJetIdx"), get(_MATCHED[name])
        # Soft generator jets are dropped after the matching, so an index can point past the end.
        matched = ak.mask(index, (index >= 0) & (index < ak.num(values)))
        return _flat(ak.fill_none(values[matched], np.float32(-1)))
    return _flat(ak.broadcast_arrays(get(_RENAMED.get(name, name)), get("Jet_pt"))[0])


def _candidates(get: Get) -> Sets:
    import awkward as ak

    jet, index = get("JetPFCands_jetIdx"), get("JetPFCands_pFCandsIdx")
    jets = ak.to_numpy(ak.num(get("Jet_pt")))
    linked = (jet >= 0) & (jet < jets) & (index >= 0)
    owners = _flat(jet[linked] + offsets_of(jets)[:-1])
    pt, eta, phi, mass, pid = (
        _flat(get(f"PFCands_{name}")[index[linked]]).astype(float)
        for name in ("pt", "eta", "phi", "mass", "pdgId")
    )
    y = np.arcsinh(np.sinh(eta) * pt / np.maximum(np.hypot(pt, mass), np.finfo(float).tiny))
    values = np.column_stack([pt, y, phi, pid])[np.argsort(owners, kind="stable")]
    return Sets(values, offsets_of(np.bincount(owners, minlength=jets.sum())))


def _flat(lists: Any) -> Array:
    import awkward as ak

    return ak.to_numpy(ak.flatten(lists))


NANOAOD = JetFormat(_read, ids=(*EVENT, "jet"))


@same_arguments_as(NANOAOD.chunks)
def read_nanoaod(*args: Any, **options: Any) -> Rows:
    """The jets of NanoAOD files, as `Rows`: ``theta, x = read_nanoaod("*.root")``.

    By default there are no cuts, and no particles, which only PFNano files have.
    """
    return gather(NANOAOD.chunks(*args, **options))


@same_arguments_as(NANOAOD.chunks)
def nanoaod_chunks(*args: Any, **options: Any) -> Iterator[Rows]:
    """The jets that `read_nanoaod` gives, with its defaults, as one chunk of `Rows` after another."""
    return NANOAOD.chunks(*args, **options)
