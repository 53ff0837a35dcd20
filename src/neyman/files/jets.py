"""What the jet formats share: the cuts, the columns' roles, and the preparation of particles."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from neyman.data import Sets, offsets_of
from neyman.files.rows import Rows
from neyman.files.sources import Paths, distinct, expand, listed, reading
from neyman.numerics import Array

PARTICLE_COLUMNS = ("pt", "y", "phi", "pid")
# These tell apart the events of one file. Each simulated sample starts them again, so the file counts too.
EVENT = ("run", "luminosityBlock", "event")
_TRUTH = r"(?i)^(gen|hard_|lhe|pileup_|weight$)|flavour|genjet|n[bc]hadrons"

# (file, columns, whether particles are wanted) -> chunks of (jets, their particles in detector coordinates)
Read = Callable[[Path, list[str], bool], Iterator[tuple[pd.DataFrame, Sets | None]]]


@dataclass(frozen=True)
class JetFormat:
    """A reader, and what holds for its files unless the user says otherwise."""

    read: Read
    ids: tuple[str, ...]
    particles: bool = False
    gen_pt: tuple[float, float] = (0, np.inf)
    eta: float = np.inf
    quality: int = 0

    def chunks(
        self,
        paths: Paths,
        *,
        truth: bool = True,
        particles: bool | None = None,
        gen_pt: tuple[float, float] | None = None,
        eta: float | None = None,
        quality: int | None = None,
        max_particles: int = 150,
        parameters: Sequence[str] = ("gen_jet_pt",),
        features: Sequence[str] | None = None,
        ids: Sequence[str] = (),
        extra: Sequence[str] = (),
        groups: Sequence[str] = (),
    ) -> Iterator[Rows]:
        """The jets that pass the cuts, a chunk at a time. An option left at None is the format's own.

        Args:
            paths: a file, a glob pattern such as "SIM*.h5", or a list of either.
            truth: keep only jets matched to a generator jet, and read `parameters`. False for collisions.
            particles: read each jet's candidates as (pt, y, phi, pid), with y and φ measured from its axis.
            gen_pt: the lowest and highest generator pT of a jet, in GeV, ends included.
            eta: keep jets with a smaller absolute pseudorapidity.
            quality: keep jets of at least this `quality` in MOD files, or `Jet_jetId` in NanoAOD.
            max_particles: the most candidates that a jet keeps, the hardest first.
            parameters: the columns of θ, such as gen_jet_pt (GeV), gen_jet_m (GeV) and gen_jet_eta.
            features: the measured columns; by default the uncorrected jet_pt (GeV), jet_eta and jet_phi.
            ids: columns that identify a jet, beside the file, the event and its index.
            extra: other columns for the table, beside corrected_pt, the file's own calibration.
            groups: columns on which related jets agree; by default the file, run, luminosityBlock and event.
        """
        if gen_pt is not None and not truth:
            raise ValueError(
                "The cut gen_pt= (--gen-pt) needs the truth, which is not being read. Leave it out."
            )
        if max_particles < 1:
            raise ValueError(f"max_particles must be at least 1; got {max_particles}.")
        particles = self.particles if particles is None else particles
        low, high = gen_pt or self.gen_pt
        eta, quality = self.eta if eta is None else eta, self.quality if quality is None else quality
        features = ["jet_pt", "jet_eta", "jet_phi"] if features is None else listed(features)
        if known := [name for name in features if re.search(_TRUTH, name)]:
            raise ValueError(
                f"{known[0]!r} is generator truth, which collisions lack. It cannot be a feature."
            )
        parameters, ids = listed(parameters) if truth else [], distinct("file", self.ids, ids)
        for role, names in {"parameter": parameters, "group": listed(groups)}.items():
            if both := {name.casefold() for name in names} & {name.casefold() for name in features}:
                raise ValueError(f"{min(both)!r} is both a {role} and a feature. Give each column one role.")
        groups = listed(groups) or ["file", *EVENT]
        columns = distinct(ids, parameters, features, "corrected_pt", extra, groups)
        columns = [name for name in columns if name != "file"]  # which is added below
        needed = distinct(columns, "jet_eta", "jet_phi", ["gen_jet_pt"] * truth, ["quality"] * (quality > 0))
        seen = kept = 0
        for path in expand(paths):
            with reading(path):
                for jets, candidates in self.read(path, needed, particles):
                    passed = jets["jet_eta"].abs() < eta
                    if quality > 0:
                        passed &= jets["quality"] >= quality
                    if truth:  # an unmatched jet has -1
                        passed &= (jets["gen_jet_pt"] > 0) & jets["gen_jet_pt"].between(low, high)
                    rows = np.flatnonzero(passed)
                    seen, kept, jets = seen + len(jets), kept + len(rows), jets.iloc[rows]
                    if not len(rows):
                        continue
                    if candidates is not None:
                        candidates = _centred(candidates[rows], jets["jet_phi"].to_numpy(), max_particles)
                    table = jets[columns].reset_index(drop=True)
                    table.insert(0, "file", str(path))
                    yield Rows(table, parameters, features, ids, candidates, are_jets=True, grouped_by=groups)
        if not kept:
            matched = f", matched with gen_pt in {low:g}-{high:g} GeV" if truth else ""
            cuts = f"|eta| < {eta:g}, quality ≥ {quality}{matched}"
            raise ValueError(f"None of the {seen:,} jets has {cuts}. Loosen the cuts.")


def no_truth(path: Path, name: str) -> ValueError:
    return ValueError(
        f"{path} has no generator truth ({name}). Fit on simulation, or read it with truth=False."
    )


def no_particles(path: Path, name: str) -> ValueError:
    return ValueError(f"{path} has no particles ({name}). Read its jets alone, with particles=False.")


def _centred(candidates: Sets, jet_phi: Array, most: int) -> Sets:
    """Each jet's hardest candidates, by falling pT, about the pT-weighted mean (y, φ) of them all."""
    owners, (pt, y, phi, pid) = candidates.owners, candidates.values.T
    phi = (phi - jet_phi[owners] + np.pi) % (2 * np.pi) - np.pi
    share = pt / np.maximum(np.bincount(owners, pt), np.finfo(float).tiny)[owners]
    y, phi = (angle - np.bincount(owners, share * angle)[owners] for angle in (y, phi))
    order = np.argsort(owners - share / 2, kind="stable")  # by jet, then by pT, in one sort
    order = order[np.arange(len(order)) - candidates.offsets[owners] < most]
    values = np.stack([pt, y, phi, pid], axis=1, dtype=np.float32).take(order, axis=0)
    return Sets(values, offsets_of(np.minimum(candidates.sizes, most)), PARTICLE_COLUMNS)
