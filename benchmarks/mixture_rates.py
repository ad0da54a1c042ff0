"""How often gmm finds an injected discrepant set, and how often it splits consistent data.

    python benchmarks/mixture_rates.py [--experiments N] [--shifts 0,6,10] [--scale S]

The pseudo-data have HERA's shape: seven sets of 1,145 points, 169 shared sources, and a theory that is linear
in 99 constrained parameters, of which the data determine about 25. A discrepant set is drawn at other
parameters, so far off that, without noise, its disagreement with the rest has a χ² of `shift` squared.
"""

import argparse
import math
import time
from dataclasses import replace

import numpy as np

from stavetool import Table, combine
from stavetool.table import Constraint, Floats

SIZES = (377, 254, 204, 159, 70, 42, 39)
SOURCES, PARAMETERS = 169, 99
ALARM = 0.05


class Design:
    def __init__(self, scale: float = 1.0, sources: int = SOURCES, parameters: int = PARAMETERS) -> None:
        rng = np.random.default_rng(1)
        self.labels = np.repeat(np.arange(len(SIZES)), [round(scale * size) for size in SIZES])
        rows = len(self.labels)
        # Each set covers its own range of x, so none determines all that the others do.
        x = rng.uniform(0, 0.4, len(SIZES))[self.labels] + rng.uniform(0, 0.6, rows)
        self.stat = np.exp(rng.normal(0, 0.5, rows)) * math.sqrt(scale)
        orders = np.arange(parameters)[:, None]
        self.slopes = 2 * np.exp(-orders / 9) * np.cos(np.pi * orders * x + rng.uniform(0, 6, orders.shape))
        waves = np.cos(rng.uniform(0, 12, (sources, 1)) * x + rng.uniform(0, 6, (sources, 1)))
        touched = rng.random((sources, len(SIZES))) < 0.6
        touched[:, 0] |= ~touched.any(1)
        self.shifts = 0.06 * (waves + rng.normal(0, 0.5, waves.shape)) * touched[:, self.labels]
        table = Table.from_arrays(
            np.zeros(rows),
            stat=self.stat,
            sys={f"s{index}": shifts for index, shifts in enumerate(self.shifts)},
            correlation={f"s{index}": 1 for index in range(sources)},
            theory=0.0,
            slopes={f"p{index}": slopes for index, slopes in enumerate(self.slopes)},
            groups=[f"set-{label + 1}" for label in self.labels],
        )
        constrained = tuple(replace(each, constraint=Constraint(0, 1)) for each in table.parameters)
        self.table = replace(table, parameters=constrained)

    def draw(self, rng: np.random.Generator, discrepant: int = 0, shift: float = 0.0) -> Table:
        effects = np.vstack([self.slopes, self.shifts])
        values = rng.standard_normal(len(effects)) @ effects + self.stat * rng.standard_normal(len(self.stat))
        if shift:
            offset = rng.standard_normal(len(self.slopes)) @ self.slopes * (self.labels == discrepant)
            values += offset * shift / math.sqrt(self._chi2(offset, effects))
        return replace(self.table, values=values)

    def _chi2(self, offset: Floats, effects: Floats) -> float:
        offset, effects = offset / self.stat, effects / self.stat
        taken = effects @ offset
        return float(
            offset @ offset - taken @ np.linalg.solve(np.eye(len(taken)) + effects @ effects.T, taken)
        )


def main() -> None:
    parser = argparse.ArgumentParser(description="The rates at which gmm splits HERA-shaped pseudo-data.")
    parser.add_argument("--experiments", type=int, default=200)
    parser.add_argument("--shifts", default="0,6,10,15")
    parser.add_argument("--scale", type=float, default=1.0, help="of the number of rows")
    parser.add_argument("--membership", default="auto")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    design, count = Design(arguments.scale), arguments.experiments
    print(f"shift  split  p < {ALARM}  set alone in a component  seconds each")
    for shift in map(float, arguments.shifts.split(",")):
        rng, tally, start = (
            np.random.default_rng([arguments.seed, round(shift)]),
            np.zeros(3),
            time.process_time(),
        )
        for experiment in range(count):
            discrepant = experiment % len(SIZES)
            table = design.draw(rng, discrepant, shift)
            details = combine(table, "gmm", membership=arguments.membership, seed=experiment).details
            alone = any(each["groups"] == [f"set-{discrepant + 1}"] for each in details["components"])
            tally += [details["k"] > 1, details["split_p_value"] < ALARM, alone]
        split, alarms, named = (f"{hits:.0f}/{count}" for hits in tally)
        print(f"{shift:5g} {split:>6} {alarms:>9} {named:>25} {(time.process_time() - start) / count:13.2f}")


if __name__ == "__main__":
    main()
