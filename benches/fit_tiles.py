"""Fits the tile model's constants, or scores the model on shapes left out of its fit. Needs scipy.

python benches/fit_tiles.py inductor_mm.csv > constants.toml  # As isa_specs/tile_constants.toml.
python benches/fit_tiles.py inductor_mm.csv --validate [--gpu a100]
"""

import argparse
import zlib

import numba
import numpy as np
import tile_sweeps
from scipy.optimize import minimize
from scipy.special import softmax

import emu.tiles.native  # noqa: F401  It lets numba compile the model.
from emu.cli.output import print_table
from emu.tiles import model, oxicuda, resources
from emu.tiles.records import Constants, Tiling, Workload
from emu.tiles.scorer import Scorer

FOLDS = 5
# Where every fit starts, and is weakly drawn back to. No fitted value, so that nothing leaks.
GUESS = Constants(
    launch=6000,
    wave_start=1000,
    matrix_loss=0.1,
    mma_sync_loss=0.6,
    shared_cost=0.7,
    unused_in_shared=0.1,
    l2_rate=40,
    l2_row_cost=20,
    narrow_load_cost=2,
    spill_cost=1,
    crowding_cost=5,
    latency=600,
    serial_matrix=0.5,
    serial_shared=0.5,
    store_rate=30,
    dram_loss=0.1,
    dram_row_cost=20,
    drift_span=50,
    drift_loss=0.3,
    unused_in_l2=2,
)
PULL = 2e-5
# How soft the choice is, and the weight of errors in time: first find the times, then the choices.
PHASES = ((0.1, 0.3), (0.02, 0.02), (0.007, 0.004))


@numba.njit(error_model="numpy")
def all_cycles(machine, limits, fit, problems, tiles):
    cycles = np.empty((len(problems), len(tiles)))
    for i, p in enumerate(problems):
        problem = Workload(p[0], p[1], p[2], p[3], p[4], p[5], p[6])
        for j, t in enumerate(tiles):
            tile = Tiling(t[0], t[1], t[2], t[3], t[4], t[5], t[6])
            use = resources.estimate(machine, limits, problem, tile)
            cycles[i, j] = model.predict(machine, fit, problem, tile, use, tile.split_k).total
    return cycles


def scorer_for(problem, constants):
    setting = (problem[key] for key in ("gpu", "dtype", "a_layout", "b_layout"))
    return Scorer(*setting, constants=constants)


def predictor(sweeps):
    """A function from constants to the logarithm of every predicted time. f16 and bf16 are alike."""
    scorers = [scorer_for(problem, GUESS) for problem in sweeps.problems]
    machine, gpu = scorers[0].machine, scorers[0].gpu
    problems = [
        scorer.problem(p["m"], p["n"], p["k"])
        for p, scorer in zip(sweeps.problems, scorers, strict=True)
    ]
    tables = np.array(problems), np.array([tile._record for tile in sweeps.tiles], float)

    def log_us(constants):
        records = (type(x)(*map(float, x)) for x in (machine, gpu.limits, constants))
        return np.log(all_cycles(*records, *tables) / (1e3 * gpu.ghz))

    return log_us


def fit(sweeps):
    """Minimises the regret of a soft choice of tile, plus a little of the error in time."""
    log_us, measured = predictor(sweeps), np.log(sweeps.times)
    regret = measured - measured.min(axis=1, keepdims=True)
    weights = softmax(-2 * regret, axis=1)  # The times of good tiles matter most.

    def constants(x):
        return Constants(*np.multiply(GUESS, np.exp(x)))

    def loss(x, softness, time_weight):
        predicted = log_us(constants(x))
        chance = softmax(-predicted / softness, axis=1)
        expected = (chance * regret).sum(axis=1, keepdims=True)
        bias = (weights * (predicted - measured)).sum(axis=1, keepdims=True)
        spread = predicted - measured - bias
        errors = (weights * (5 * spread**2 + bias**2)).sum(axis=1)
        value = expected.mean() + time_weight * errors.mean() + PULL * x @ x
        slopes = chance * (expected - regret) / softness
        slopes += time_weight * weights * (10 * spread + 2 * bias)
        moved = (log_us(constants(x + step)) - predicted for step in 1e-5 * np.eye(len(x)))
        gradient = np.array([(slopes * change).sum() for change in moved]) / 1e-5 / len(measured)
        return value, gradient + 2 * PULL * x

    x = np.zeros(len(GUESS))
    for phase in PHASES:
        x = minimize(loss, x, phase, "L-BFGS-B", jac=True, options={"maxfun": 40}).x
    return Constants(*(float(f"{value:.4g}") for value in constants(x)))


def validate(sweeps):
    """Rows of a table. Each shape, in all of its layouts and types, is left out of one fit."""
    folds = np.array(
        [zlib.crc32("{m} {n} {k}".format(**p).encode()) % FOLDS for p in sweeps.problems]
    )
    listed, own, errors = np.zeros_like(folds), np.zeros_like(folds), np.zeros(len(folds))
    for fold in range(FOLDS):
        constants = fit(sweeps.where(folds != fold))
        for row in np.flatnonzero(folds == fold):
            problem = sweeps.problems[row]
            scorer, sizes = scorer_for(problem, constants), [problem[key] for key in "mnk"]
            listed[row], cycles = scorer.score(*sizes, scorer.shortlist(sweeps.tiles), False)
            own[row] = sweeps.nearest(
                scorer.proposals.tiles[scorer.score(*sizes, scorer.proposals, False)[0]]
            )
            microseconds = cycles[listed[row]] / (1e3 * scorer.gpu.ghz)
            errors[row] = abs(microseconds / sweeps.times[row, listed[row]] - 1)
    rules = [oxicuda.select(p["m"], p["n"], p["k"], p["gpu"]) for p in sweeps.problems]
    selectors = {
        "emu, among the measured tiles": listed,
        "emu, its own tile moved to the nearest": own,
        "one fixed tile": np.log(sweeps.times).sum(axis=0).argmin(),
        "oxicuda, moved to the nearest": [sweeps.nearest(tile) for tile in rules],
    }
    rows = []
    for name, choices in selectors.items():
        scores = sweeps.efficiency(choices)
        parts = [scores, *(scores[sweeps.suites == suite] for suite in np.unique(sweeps.suites))]
        figures = [*map(tile_sweeps.geometric_mean, parts), np.quantile(scores, 0.05)]
        rows.append([name, *(f"{figure:.3f}" for figure in figures)])
    return rows, errors


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("sweeps", help="the CSV of measured times")
    parser.add_argument("--gpu", nargs="+", default=["a100", "h100"])
    parser.add_argument("--validate", action="store_true")
    arguments = parser.parse_args()
    if not arguments.validate:
        print("# Written by benches/fit_tiles.py. emu/tiles/records.py says what each one is.")
    for gpu in arguments.gpu:
        sweeps = tile_sweeps.read(arguments.sweeps, gpu)
        if arguments.validate:
            rows, errors = validate(sweeps)
            print_table([gpu, "all", *np.unique(sweeps.suites), "5th percentile"], rows)
            median, high = np.quantile(errors, [0.5, 0.9])
            print(
                f"Error of the chosen tile's time: median {median:.0%}, 90th percentile {high:.0%}.\n"
            )
        else:
            print(f"\n[{gpu}]")
            print("\n".join(f"{name} = {value}" for name, value in fit(sweeps)._asdict().items()))


if __name__ == "__main__":
    main()
