"""Muons through the lead tungstate calorimeter, with Geant4, on a Dask cluster.

    python examples/geant4_muons.py STORE -n 40 [--scheduler ADDRESS]

docs/muons.md says how to install Geant4 and its data. Run it again with a larger -n to extend the store.
"""

import argparse
import os
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from distributed import Client

from neyman.data import Cells, offsets_of
from neyman.problems.muons import GRID, SPACE, energy_sum
from neyman.problems.muons.calorimeter import BEAM, LAYERS, PITCH, SIDE, THICKNESS
from neyman.simulation import simulate

THRESHOLD = 0.005  # GeV: fainter cells are not kept
DATA = {
    "G4LEDATA": "EMLOW8.8",
    "G4ENSDFSTATEDATA": "ENSDFSTATE3.0",
    "G4PARTICLEXSDATA": "PARTICLEXS4.2",
    "G4LEVELGAMMADATA": "PhotonEvaporation6.1.2",
    "G4SAIDXSDATA": "SAIDDATA2.0",
}


class Geant4Muons:
    """``sim(theta, rng) -> Cells``. Geant4 starts at the first call, once in each process."""

    identity = "Geant4 11.4.1, FTFP_BERT, PbWO4 50x32x32, 2 T, cells above 5 MeV"
    shoot = None

    def __call__(self, theta, rng):
        self.shoot = self.shoot or start_geant4()
        events = [self.shoot(energy, rng) for energy in theta[:, 0]]
        cell, value = np.concatenate(events).T
        return Cells.from_hits(cell.astype(int), value, offsets_of([len(event) for event in events]), GRID)


def start_geant4():
    """Build the detector, and return a function from an energy to rows of (cell, GeV)."""
    for variable, folder in DATA.items():
        os.environ.setdefault(variable, str(Path(os.environ["GEANT4_DATA_DIR"], folder)))
    import geant4_pybind as g4

    half_side, half_depth = SIDE * PITCH / 2 * g4.mm, LAYERS * THICKNESS / 2 * g4.mm
    hits = []

    def box(name, material, *half_sizes):
        material = g4.G4NistManager.Instance().FindOrBuildMaterial(material)
        return g4.G4LogicalVolume(g4.G4Box(name, *half_sizes), material, name)

    class Calorimeter(g4.G4VUserDetectorConstruction):
        def Construct(self):
            world = box("world", "G4_Galactic", 2 * half_side, 2 * half_side, half_depth + 100 * g4.mm)
            sizes = [half_side, half_side, half_depth]
            mother = box("block", "G4_PbWO4", *sizes)
            g4.G4PVPlacement(None, g4.G4ThreeVector(), mother, "block", world, False, 0)
            # Layers, then rows, then cells: the scorer's index is then (z, y, x), flattened.
            for name, i, axis in (("layer", 2, g4.kZAxis), ("row", 1, g4.kYAxis), ("cell", 0, g4.kXAxis)):
                sizes[i] /= GRID[2 - i]
                part = box(name, "G4_PbWO4", *sizes)
                g4.G4PVReplica(name, part, mother, axis, GRID[2 - i], 2 * sizes[i])
                mother = part
            return g4.G4PVPlacement(None, g4.G4ThreeVector(), world, "world", None, False, 0)

        def ConstructSDandField(self):
            scorer = g4.G4MultiFunctionalDetector("cells")
            g4.G4SDManager.GetSDMpointer().AddNewDetector(scorer)
            scorer.RegisterPrimitive(g4.G4PSEnergyDeposit3D("energy", *GRID))
            self.SetSensitiveDetector("cell", scorer)
            self.field = g4.G4GlobalMagFieldMessenger(g4.G4ThreeVector(0, 2 * g4.tesla, 0))

    class Gun(g4.G4VUserPrimaryGeneratorAction):
        def GeneratePrimaries(self, event):
            gun.GeneratePrimaryVertex(event)

    class Readout(g4.G4UserEventAction):
        def EndOfEventAction(self, event):
            hits[:] = [(cell, energy / g4.GeV) for cell, energy in event.GetHCofThisEvent().GetHC(0)]

    manager = g4.G4RunManagerFactory.CreateRunManager(g4.G4RunManagerType.Serial)
    manager.SetUserInitialization(Calorimeter())
    manager.SetUserInitialization(g4.FTFP_BERT())
    gun = g4.G4ParticleGun(1)  # only once there is a physics list
    manager.SetUserAction(Gun())
    manager.SetUserAction(Readout())
    manager.Initialize()

    def shoot(energy, rng):
        # Every muon seeds Geant4 afresh, so that it does not matter which worker ran what before.
        g4.G4Random.setTheSeed(int(rng.integers(1, 2**62)))
        x, y = rng.uniform(-BEAM, BEAM, 2) * g4.mm
        name = str(rng.choice(["mu-", "mu+"]))
        gun.SetParticleDefinition(g4.G4ParticleTable.GetParticleTable().FindParticle(name))
        gun.SetParticlePosition(g4.G4ThreeVector(x, y, -half_depth - 50 * g4.mm))
        gun.SetParticleMomentumDirection(g4.G4ThreeVector(0, 0, 1))
        gun.SetParticleEnergy(energy * g4.GeV)
        manager.BeamOn(1)
        return np.reshape([hit for hit in hits if hit[1] > THRESHOLD], (-1, 2))

    return shoot


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("store")
    parser.add_argument("-n", type=int, default=40)
    parser.add_argument("--scheduler", help="a Dask scheduler's address (default: start local workers)")
    parser.add_argument("--workers", type=int, default=2, help="how many local workers")
    options = parser.parse_args()
    if "GEANT4_DATA_DIR" not in os.environ:
        parser.error("Set GEANT4_DATA_DIR to the folder that holds Geant4's data, here and on the workers.")

    with ExitStack() as stack:
        executor = options.scheduler or stack.enter_context(
            Client(n_workers=options.workers, threads_per_worker=1)
        )
        # With a timeout Geant4 has a process of its own, so a fatal exception in it costs one muon.
        theta, cells = simulate(
            Geant4Muons(), SPACE, options.n, executor=executor, store=options.store, timeout=600
        )
    share = np.nanmedian(energy_sum(cells) / theta[:, 0])
    print(f"{len(theta)} muons are in {options.store}. Median share of energy in hot cells: {share:.2%}.")


if __name__ == "__main__":
    main()
