"""Geometries to relax with ASE's EMT potential, and a calculator that counts its force calls."""

import numpy as np
from ase.build import add_adsorbate, bulk, fcc100, fcc111, molecule
from ase.calculators.emt import EMT
from ase.cluster import Icosahedron, Octahedron
from ase.constraints import FixAtoms


class CountingEMT(EMT):
    """It adds Gaussian `noise` to the energy, in eV, and to the forces, in eV/Å."""

    def __init__(self, noise=0, seed=0):
        super().__init__()
        self.calls, self.noise, self.random = 0, noise, np.random.default_rng(seed)

    def calculate(self, *arguments, **keywords):
        super().calculate(*arguments, **keywords)
        self.calls += 1
        results = self.results
        energy = results["energy"] + self.noise * self.random.normal()
        forces = results["forces"] + self.noise * self.random.normal(size=results["forces"].shape)
        results.update(energy=energy, free_energy=energy, forces=forces)


def _slab(make, element, adsorbate, site):
    atoms = make(element, (3, 3, 4), vacuum=8)
    add_adsorbate(atoms, adsorbate, 1.8, site)
    atoms.set_constraint(FixAtoms(mask=atoms.get_tags() > 2))
    return atoms


def _vacancy():
    atoms = bulk("Cu", cubic=True) * 3
    del atoms[0]
    return atoms


def _interstitial():
    atoms = bulk("Al", cubic=True) * 2
    atoms.append("Al")
    atoms.positions[-1] = [2.025, 0, 0]
    return atoms


def _alloy():
    atoms = bulk("Ag", a=3.9, cubic=True) * 2
    atoms.symbols[np.random.default_rng(0).permutation(32)[:16]] = "Cu"
    return atoms


_MAKERS = {
    "ethanol": lambda: molecule("CH3CH2OH"),
    "benzene": lambda: molecule("C6H6"),
    "O on Pt(111)": lambda: _slab(fcc111, "Pt", "O", "fcc"),
    "Au on Al(100)": lambda: _slab(fcc100, "Al", "Au", "hollow"),
    "CO on Cu(111)": lambda: _slab(fcc111, "Cu", molecule("CO"), "ontop"),
    "Cu55": lambda: Icosahedron("Cu", 3),
    "Au38": lambda: Octahedron("Au", 4, cutoff=1),
    "vacancy in Cu": _vacancy,
    "interstitial in Al": _interstitial,
    "AgCu alloy": _alloy,
}
NAMES = list(_MAKERS)


def geometry(name, noise=0, seed=1):
    """It is shaken by 0.05 Å, so that no symmetry helps."""
    atoms = _MAKERS[name]()
    atoms.rattle(0.05, seed=seed)
    atoms.calc = CountingEMT(noise, seed)
    return atoms
