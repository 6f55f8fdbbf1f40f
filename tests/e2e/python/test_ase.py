import gc
import io

import ase.io
import ase.optimize
import numpy as np
import pytest
from ase.build import add_adsorbate, bulk, fcc100
from ase.constraints import FixAtoms, FixBondLength
from ase.filters import FrechetCellFilter
from ase.mep import NEB
from geometries import CountingEMT, geometry

import gradus
import gradus.ase


@pytest.fixture
def relax(client):
    return lambda atoms, **more: gradus.ase.Optimizer(
        atoms, **{"logfile": None, "client": client} | more
    )


def largest_force(atoms):
    return np.linalg.norm(atoms.get_forces(), axis=1).max()


@pytest.mark.parametrize("noise", [0, 1e-3])
def test_slab_relaxes_to_where_ases_optimiser_ends_and_its_fixed_atoms_stay(relax, noise):
    ours, theirs = geometry("Au on Al(100)", noise), geometry("Au on Al(100)")
    fixed = ours.constraints[0].index
    assert relax(ours).run(fmax=0.01)
    ase.optimize.BFGS(theirs, logfile=None).run(fmax=0.01)
    assert ours.positions == pytest.approx(theirs.positions, abs=0.03)
    assert (ours.positions[fixed] == theirs.positions[fixed]).all()
    assert ours.calc.calls < theirs.calc.calls


def test_log_trajectory_and_observers_see_every_step_and_no_step_is_long(relax, tmp_path):
    atoms, log, seen = geometry("ethanol"), io.StringIO(), []
    optimizer = relax(atoms, logfile=log, trajectory=tmp_path / "run.traj")
    optimizer.attach(lambda: seen.append(optimizer.nsteps), interval=2)
    assert list(optimizer.irun(fmax=0.05, steps=6)) == [False] * 7
    frames = ase.io.read(tmp_path / "run.traj", ":")
    assert (len(frames), len(log.getvalue().splitlines()), seen) == (7, 8, [0, 2, 4, 6])
    assert atoms.calc.calls == 7
    moves = np.diff([frame.positions for frame in frames], axis=0)
    assert np.linalg.norm(moves, axis=2).max() <= 0.2
    assert frames[1].get_potential_energy() < frames[0].get_potential_energy()
    assert optimizer.run(fmax=0.05)


def test_fixed_bond_keeps_its_length(relax):
    atoms = geometry("Cu55")
    atoms.set_distance(0, 1, 2.2)
    atoms.set_constraint(FixBondLength(0, 1))
    assert relax(atoms).run(fmax=0.01, steps=100)
    assert atoms.get_distance(0, 1) == pytest.approx(2.2)


def test_cell_filter_finds_the_lattice_constant(relax):
    atoms = bulk("Cu", a=3.8, cubic=True)
    atoms.calc = CountingEMT()
    assert relax(FrechetCellFilter(atoms)).run(fmax=1e-4, steps=50)
    assert atoms.cell.lengths() == pytest.approx([3.5898] * 3, abs=1e-3)


@pytest.mark.parametrize("climb", [False, True])
def test_nudged_elastic_band_finds_the_barrier(relax, climb):
    def band():
        first = fcc100("Al", (2, 2, 3), vacuum=4)
        add_adsorbate(first, "Au", 1.7, "hollow")
        first.set_constraint(FixAtoms(mask=first.get_tags() > 1))
        images = [first.copy() for _ in range(5)]
        images[-1].positions[-1, 0] += first.cell[0, 0] / 2
        for image in images:
            image.calc = CountingEMT()
        for end in (images[0], images[-1]):
            ase.optimize.BFGS(end, logfile=None).run(fmax=0.01)
        neb = NEB(images, climb=climb, method="improvedtangent")
        neb.interpolate()
        return neb

    ours, theirs = band(), band()
    assert relax(ours).run(fmax=0.01, steps=60)
    ase.optimize.FIRE(theirs, logfile=None).run(fmax=0.01)
    assert ours.get_potential_energy() == pytest.approx(theirs.get_potential_energy(), abs=1e-3)


class Killed(Exception):
    pass


@pytest.mark.parametrize("from_trajectory", [False, True])
def test_killed_relaxation_carries_on_and_repeats_one_force_call(
    relax, name, tmp_path, from_trajectory
):
    steady, killed, path = geometry("Au38"), geometry("Au38"), tmp_path / "run.traj"
    relax(steady).run(fmax=0.01)

    def kill():
        if killed.calc.calls == 5:
            raise Killed

    optimizer = relax(killed, session_id=name, trajectory=path)
    optimizer.attach(kill)
    with pytest.raises(Killed):
        optimizer.run(fmax=0.01)

    resumed = ase.io.read(path) if from_trajectory else geometry("Au38")
    resumed.calc = CountingEMT()
    assert relax(resumed, session_id=name, trajectory=path).run(fmax=0.01)
    assert resumed.positions == pytest.approx(steady.positions, abs=1e-9)
    assert killed.calc.calls + resumed.calc.calls == steady.calc.calls + 1
    assert len(ase.io.read(path, ":")) == steady.calc.calls + 1
    with pytest.raises(gradus.AlreadyExists):
        relax(geometry("Au38", seed=2), session_id=name).run()


def test_atoms_that_the_script_moves_are_relaxed_from_there_and_no_session_is_left(relax, client):
    before, atoms = client.list(), geometry("Au38")
    optimizer = relax(atoms)
    optimizer.run(fmax=0.01)
    atoms.translate([5, 0, 0])
    atoms.rattle(0.05)
    centre = atoms.get_center_of_mass()
    assert optimizer.run(fmax=0.01)
    assert largest_force(atoms) < 0.01
    assert atoms.get_center_of_mass() == pytest.approx(centre, abs=0.05)
    del optimizer
    gc.collect()
    assert client.list() == before


def test_forces_that_noise_keeps_above_fmax_use_up_the_steps(relax):
    atoms = geometry("AgCu alloy", noise=0.01)
    assert not relax(atoms).run(fmax=0.001, steps=150)
    atoms.calc = CountingEMT()
    assert largest_force(atoms) < 0.1


def test_script_that_moves_the_atoms_between_runs_can_be_run_again(relax, name):
    def script():
        atoms = geometry("Au38")
        optimizer = relax(atoms, session_id=name)
        optimizer.run(fmax=0.01)
        atoms.rattle(0.05)
        assert optimizer.run(fmax=0.01)
        return atoms

    first, again = script(), script()
    assert (again.positions == first.positions).all()
    assert again.calc.calls == 2
