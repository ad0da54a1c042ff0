"""The goodness-of-fit p-value by plain counting, as a check that needs no weights and no extrapolation."""

import math
from dataclasses import dataclass, replace

from stavetool.calibration.postfit_goodness import given_postfits
from stavetool.calibration.thresholds import goodness_toys
from stavetool.calibration.toys import Toys, chunk_generator
from stavetool.combiners import Workspace
from stavetool.combiners.gvm import fit_errors_on_errors
from stavetool.likelihood.distributions import significance
from stavetool.options import Options
from stavetool.results import Column, Listing
from stavetool.studies.executor import ordered_map
from stavetool.study import Study
from stavetool.table import Table

TOYS = 1_000_000
CHUNK_WORK = 3e6  # in the units of `Toys.cost`
NONE_SEEN = -math.log(0.05)  # the mean count that gives none in 5% of runs

COLUMNS = (
    Column("statistic", "statistic", "number"),
    Column("dof", "dof", "count"),
    Column("toys", "toys", "count"),
    Column("worse", "worse", "count"),
    Column("p_value", "p", "probability"),
    Column("significance", "sigma", "number"),
    Column("significance_error", "±", "number"),
)


@dataclass(frozen=True)
class _Counter:
    toys: Toys
    observed: float
    seed: int
    count: int
    size: int

    def __call__(self, chunk: int) -> int:
        count = min(self.size, self.count - chunk * self.size)
        draws = self.toys.draw(chunk_generator(self.seed, chunk), count, enough=self.observed)
        return int((draws.statistic > self.observed).sum())


def count_p_value(
    table: Table, options: Options, *, jobs: int | None = 1, scheduler: str | None = None
) -> Study:
    """Count how many of `options.toys` toys, drawn at the best gvm fit, fit worse than the data."""
    fit = fit_errors_on_errors(Workspace(options.apply(table).included, options))
    toys, observed = (
        given_postfits(fit) if fit.model.auxiliary else (goodness_toys(fit.likelihood, fit.best), fit.q)
    )
    count = options.toys or TOYS
    if not toys.dof:
        raise table.refusal("there are no degrees of freedom, so there is no p-value; add measurements")
    counter = _Counter(toys, observed, options.seed, count, math.ceil(CHUNK_WORK / toys.cost))
    worse, chunks = 0, range(math.ceil(count / counter.size))
    for done, found in enumerate(ordered_map(counter, chunks, jobs=jobs, scheduler=scheduler), 1):
        worse += found
        options.progress("toys", done / len(chunks))
    p = (worse or NONE_SEEN) / count
    sigmas = significance(math.log(p))
    error = math.sqrt(p * (1 - p) / count) * math.exp(sigmas**2 / 2) * math.sqrt(math.pi / 2)
    row = (observed, toys.dof, count, worse, *((p, sigmas, error) if worse else (None, None, None)))
    limit = f"No toy fits worse: p < {p:.2g} (over {sigmas:.1f} sigma) at 95% confidence. Raise --toys."
    return Study(
        table.title,
        table.place.path if table.place else "",
        replace(options, progress=Options().progress),
        (Listing("p_value", "Goodness of fit, counted", COLUMNS, (row,)),),
        () if worse else (limit,),
        subject=f"{count:,} toys at the best {'gvm' if fit.likelihood.parts else 'chi2'} fit",
        digest=table.digest,
        settings={} if worse else {"p_value_below": p},
    )
