"""The same problems, put to gvm-combinations, iminuit and emcee as their own manuals would."""

import numpy as np
import yaml

GVM_COMBINATIONS_RUN = """
import sys, warnings
warnings.simplefilter("ignore")
from gvm_combinations import GVMCombination, build_input_data
combination = GVMCombination(build_input_data(sys.argv[1]))
print(combination.fit().mu, combination.confidence_interval()[2], combination.goodness_of_fit())
"""


def gvm_combinations_file(table, folder):
    """Write a stave table as a gvm-combinations input, and return its path."""
    folder.mkdir()
    systematics = []
    for source in table.sources:
        if source.name == "stat":
            continue
        sizes, matrix = np.zeros(len(table)), np.eye(len(table))
        sizes[source.rows] = source.up
        for block in source.blocks:
            matrix[np.ix_(block.rows, block.rows)] = block.matrix()
        np.savetxt(folder / source.name, matrix)
        kind = "dependent" if source.blocks or source.common_scale else "independent"
        systematics.append(
            {
                "name": source.name,
                "shift": {"value": sizes.tolist(), "correlation": source.name},
                "error-on-error": {"value": float(source.r[0]), "type": kind},
            }
        )
    rows = zip(table.labels, table.values.tolist(), table.errors("stat")[0].tolist(), strict=True)
    document = {
        "global": {"name": "benchmark", "n_meas": len(table), "n_syst": len(systematics)},
        "data": {"measurements": [{"label": n, "central": v, "stat_error": s} for n, v, s in rows]},
        "syst": systematics,
    }
    path = folder / "input.yaml"
    path.write_text(yaml.safe_dump(document))
    return path


def gvm_combinations_fit(path):
    """A function that fits and returns the estimate and its Bartlett half-width."""
    from gvm_combinations import GVMCombination, build_input_data

    data = build_input_data(str(path))

    def run():
        combination = GVMCombination(data)
        value, half_width = combination.fit().mu, combination.confidence_interval()[2]
        combination.goodness_of_fit()
        return value, half_width

    return run


def minuit_toy_fit(values, variances, nu):
    """The global minimum of Student's t likelihood: MIGRAD from each measurement."""
    from iminuit import Minuit

    def q(mu):
        return (1 + nu) * np.log1p((values - mu) ** 2 / (nu * variances)).sum()

    fits = []
    for start, variance in zip(values, variances, strict=True):
        minuit = Minuit(q, mu=start)
        minuit.errors, minuit.strategy = [variance**0.5], 0
        fits.append(minuit.migrad().fval)
    return min(fits)


def line(x, a, b):
    return a + b * x


def toy_pdf(x, a4, a5):
    return 30 * x**0.5 * (1 - x) ** 2.4 * np.exp(4.3 * x) * (1 + x * np.exp(a4)) ** a5


def emcee_chains(table, model, start, steps=4000, burn=300):
    """Draws (walker, step, parameter), with a vectorised posterior and the walkers started at the fit."""
    import emcee

    errors = table.errors()[0]

    def log_posterior(points):
        return -0.5 * (((model(table.x, *points.T[:, :, None]) - table.values) / errors) ** 2).sum(1)

    sampler = emcee.EnsembleSampler(32, len(start), log_posterior, vectorize=True)
    sampler.run_mcmc(start + 1e-3 * np.random.default_rng(0).normal(size=(32, len(start))), steps)
    return sampler.get_chain(discard=burn).swapaxes(0, 1)


def effective_samples(chains):
    """One yardstick for both samplers: emcee's autocorrelation time, for the worst parameter."""
    from emcee.autocorr import integrated_time

    return chains[..., 0].size / max(integrated_time(chains.swapaxes(0, 1), tol=0).max(), 1)
