"""The slow twin: a fit in which every nuisance parameter is explicit. It shares no code with stavetool.

It takes a document, which is an input file as plain dicts and lists.
"""

import itertools
import math
from dataclasses import dataclass

import numpy as np
from scipy import optimize

FUNCTIONS = {"exp": np.exp, "sin": np.sin, "cos": np.cos, "sqrt": np.sqrt, "pi": np.pi}
NODES, NODE_WEIGHTS = np.polynomial.legendre.leggauss(12)  # for the mean over a bin
STEP = 1e-6  # of central differences, in variables whose errors are about 1
REACH = 12  # a profile is right up to this rise: signs that cost more at their best are not tried


class Unsettled(Exception):
    """The percentages have no fixed point, as when each of two solutions favours the other."""


def errors_of(row):
    """A row's uncertainties as typed, by source."""
    named = row.get("sys", {})
    plain = {key: row[key] for key in ("stat", "error") if key in row}
    return plain | (named if isinstance(named, dict) else {"sys": named})


def shifts_of(size, base=None):
    """The signed shifts as a source goes up and down. Percentages are of `base`."""

    def number(typed):
        return float(typed[:-1]) / 100 * base if isinstance(typed, str) else typed

    if not isinstance(size, dict):
        return number(size), -number(size)
    if "up" in size:
        return number(size["up"]), number(size["down"])
    plus, minus = number(size["plus"]), number(size["minus"])
    return plus, -math.copysign(minus, plus)


def declared(document, source):
    entry = document.get("sources", {}).get(source, {})
    return {"correlation": "none"} | (entry if isinstance(entry, dict) else {"correlation": entry})


def loadings(source, correlation, groups):
    """Each shared effect's share of the source on each row. What they leave is uncorrelated."""
    members = {f"{source}:{g}": np.array([g == other for other in groups], float) for g in groups if g}
    everyone = np.ones(len(groups))
    if isinstance(correlation, str):
        return {"none": {}, "full": {source: everyone}, "group": members}[correlation]
    if isinstance(correlation, list):  # a lower triangle
        matrix = np.array([line + [0] * (len(groups) - len(line)) for line in correlation])
        values, vectors = np.linalg.eigh(matrix, UPLO="L")
        return {f"{source}~{k}": u for k, u in enumerate((vectors * np.sqrt(values - values[0])).T)}
    if isinstance(correlation, dict):
        inner = math.sqrt(correlation["within"] - correlation["between"])
        shared = {f"{name}~": inner * rows for name, rows in members.items()}
        return shared | {f"{source}~": math.sqrt(correlation["between"]) * everyone}
    return {f"{source}~": math.sqrt(correlation) * everyone}


def working_residual(distance, plus, minus):
    """The PDG's rule: the error moves from `minus` to `plus` as the fit crosses the error bar."""
    return distance * (plus + minus) / (2 * plus * minus + np.clip(distance, -minus, plus) * (plus - minus))


@dataclass
class Minimum:
    q: float
    point: np.ndarray
    signs: tuple


class Twin:
    """`uncertain` gives gvm, and `tau`, one number or one for each row, gives random effects.

    A point holds the parameters, the shared effects u, each true x as a pull, and each uncertain
    uncorrelated error's ln λ above its least value. Functions of points take them as the rows of an array.
    """

    def __init__(self, document, uncertain=False, tau=0.0, effort=1):
        self.document, self.uncertain, self.effort = document, uncertain, effort
        self.rows = [row for row in document["measurements"] if not row.get("exclude")]
        self.derived, self.described = document.get("derived", {}), document.get("parameters", {})
        self.formulas = [self._formula(row) for row in self.rows]
        self.relations = ["{} - ({})".format(*text.split("=")) for text in document.get("relations", [])]
        texts = [*self.formulas, *self.relations, *self.derived.values()]
        self.code = {text: compile(text.strip(), "formula", "eval") for text in texts}
        used = {name for code in self.code.values() for name in code.co_names}
        self.names = sorted(used - {"x", *FUNCTIONS, *self.derived})
        self.inexact_x = [i for i, row in enumerate(self.rows) if row.get("x_error")]
        controls = {
            name: entry["constraint"] for name, entry in self.described.items() if "constraint" in entry
        }
        self.controls = list(controls.values())
        self.formulas += list(controls)
        self.code |= {name: compile(name, "formula", "eval") for name in controls}
        self.y = np.array([row["value"] for row in self.rows + self.controls], float)
        self.tau = np.append(np.broadcast_to(tau, len(self.rows)), np.zeros(len(controls)))
        self.dof = len(self.y) - len(self.names) + len(self.relations)
        self.rng = np.random.default_rng(0)
        self._resolve_errors(self.y)
        self._rough_fit()
        self._fit()

    def _formula(self, row):
        if "slopes" in row:
            return " + ".join([repr(row["theory"]), *(f"{k!r}*{name}" for name, k in row["slopes"].items())])
        return row.get("measures") or row.get("quantity") or self.document.get("model", "mu")

    def _resolve_errors(self, fitted):
        """Sort the errors into shared effects and uncorrelated parts, with percentages of `fitted`."""
        count, groups = len(self.y), [row.get("group") for row in self.rows]
        typed, effects, parts = [errors_of(row) for row in self.rows], {}, []
        for source in dict.fromkeys(name for errors in typed for name in errors):
            entry = declared(self.document, source)
            plain = source in ("stat", "error") and source not in self.document.get("sources", {})
            base = self.y if entry.get("of", "measured" if plain else "fitted") == "measured" else fitted
            shifts, r = np.zeros((2, count)), np.zeros(count)
            for i, (row, errors) in enumerate(zip(self.rows, typed, strict=True)):
                if source in errors:
                    shifts[:, i] = shifts_of(errors[source], base[i])
                    r[i] = entry.get("r", row.get("r", self.document.get("r", 0))) * (source != "stat")
            left = np.ones(count)
            for name, share in loadings(source, entry["correlation"], groups).items():
                share = np.append(share, np.zeros(len(self.controls)))
                left -= share**2
                if (shifts * share).any():
                    effects[name] = (*(shifts * share), r[share != 0].max())
            for i in np.flatnonzero(shifts.any(0) & (left > 1e-12)):
                sides = np.array([max(*shifts[:, i], 0), min(*shifts[:, i], 0)])
                parts.append((i, *(sides**2 * left[i]), r[i]))
        for i, control in enumerate(self.controls, len(self.rows)):
            parts.append((i, control["error"] ** 2, control["error"] ** 2, control.get("r", 0)))

        self.effects = list(effects)
        self.up, self.down = (np.reshape([e[side] for e in effects.values()], (-1, count)) for side in (0, 1))
        self.effect_r = np.array([e[2] * self.uncertain for e in effects.values()])
        self.prior = np.eye(len(effects))
        for first, second, rho in self.document.get("source_correlations", []):
            i, j = self.effects.index(first), self.effects.index(second)
            self.prior[i, j] = self.prior[j, i] = rho
        known = self.effect_r == 0
        self.prior_inverse = np.linalg.inv(self.prior) * np.outer(known, known)
        # Variances are (side, row). Those of the uncertain parts are (side, part, row).
        variances = np.array([np.outer(part[1:3], np.eye(count)[part[0]]) for part in parts]).swapaxes(0, 1)
        r = np.array([part[3] * self.uncertain for part in parts])
        self.known, self.stretchable = variances[:, r == 0].sum(1), variances[:, r > 0]
        self.nu = 1 / (2 * r[r > 0] ** 2)
        self.cuts = np.cumsum([len(self.names), len(effects), len(self.inexact_x)])

    def quantities(self, theta):
        """The parameters and the derived quantities by name."""
        known = dict(zip(self.names, theta.T, strict=True))
        for name, text in self.derived.items():
            known[name] = eval(self.code[text], dict(FUNCTIONS), known)
        return known

    def predict(self, theta, x_pulls=None):
        known, columns = FUNCTIONS | self.quantities(theta), []
        for i, (text, row) in enumerate(zip(self.formulas, self.rows + self.controls, strict=True)):
            known["x"] = row.get("x")
            if "bin" in row:
                known["x"] = np.mean(row["bin"]) + np.ptp(row["bin"]) / 2 * NODES[:, None]
            elif x_pulls is not None and i in self.inexact_x:
                known["x"] = row["x"] + row["x_error"] * x_pulls[:, self.inexact_x.index(i)]
            found = eval(self.code[text], known)
            columns.append(NODE_WEIGHTS @ found / 2 if "bin" in row else found)
        return np.array(columns).T

    def jacobian(self, theta):
        """(row, parameter)"""
        steps = np.diag(STEP * (np.abs(theta) + 1))
        return (self.predict(theta + steps) - self.predict(theta - steps)).T / (2 * steps.diagonal())

    def covariance(self, tau=0.0):
        """That of the rows and then the constraints, if all errors are symmetric and exactly known."""
        added = np.arange(len(self.y)) < len(self.rows)
        return np.diag(self.known[0] + tau**2 * added) + self.up.T @ self.prior @ self.up

    def _theta(self, points):
        return self.centre + self.unit * points[:, : len(self.names)]

    def q(self, points, signs):
        """−2 ln L where each asymmetric effect has the sign given."""
        (a, b, c), nu = self.cuts, self.nu
        u, x_pulls, logs = points[:, a:b], points[:, b:c], points[:, c:]
        slopes = np.where(np.array(signs)[:, None] < 0, -self.down, self.up)
        distances = self.predict(self._theta(points), x_pulls) - self.y - u @ slopes
        scales = nu / (1 + nu) * np.exp(logs)
        plus, minus = np.sqrt(self.known[:, None] + scales @ self.stretchable + self.tau**2)
        q = (working_residual(distances, plus, minus) ** 2).sum(1) + (x_pulls**2).sum(1)
        q += (logs + np.expm1(-logs)) @ (1 + nu)  # (1 + ν) ln λ + ν/λ, less its least value
        q += ((u @ self.prior_inverse) * u).sum(1)
        for k in np.flatnonzero(self.effect_r):
            nu = 1 / (2 * self.effect_r[k] ** 2)
            q += (1 + nu) * np.log1p(u[:, k] ** 2 / nu)
        return q

    def _rough_fit(self):
        """Plain least squares, only for the origin and the units of the search."""
        total = np.sqrt(self.known[0] + self.stretchable[0].sum(0) + (self.up**2).sum(0) + self.tau**2)
        start = [self.described.get(name, {}).get("start", 1.0) for name in self.names]
        self.centre = optimize.least_squares(lambda t: (self.predict(t[None])[0] - self.y) / total, start).x
        design = self.jacobian(self.centre) / total[:, None]
        self.unit = 1 / np.linalg.norm(design, axis=0)
        self.design, self.misfit = design * self.unit, (self.y - self.predict(self.centre[None])[0]) / total

    def _starts(self, count):
        """Fits that heed a few rows each, with the errors stretched and the effects thrown at random."""
        (a, b, c), parts = self.cuts, len(self.nu)
        yield np.zeros(c + parts)
        for _ in range(count):
            heed = np.exp(3 * self.rng.normal(size=len(self.y)))
            theta = np.linalg.lstsq(self.design * heed[:, None], self.misfit * heed)[0]
            u = 2 * self.rng.normal(size=b - a) * self.rng.integers(2, size=b - a)
            yield np.concatenate([theta, u, np.zeros(c - b), 3 * self.rng.integers(2, size=parts)])

    def _descend(self, start, signs, held=None):
        def with_gradient(function):
            def gradient(point):
                steps = STEP * np.eye(len(point))
                above, below = function(np.vstack([point + steps, point - steps])).reshape(2, -1)
                return (above - below) / (2 * STEP)

            return {"fun": lambda point: function(point[None])[0], "jac": gradient}

        def equation(code, target):
            return lambda points: eval(code, FUNCTIONS | self.quantities(self._theta(points))) - target

        equations = [equation(self.code[text], 0) for text in self.relations]
        equations += [equation(compile(held[0], "name", "eval"), held[1])] if held else []
        ranges = [self.described.get(name, {}) for name in self.names]
        limits = np.array([[entry.get("min", -np.inf), entry.get("max", np.inf)] for entry in ranges])
        bounds = [
            *((limits - self.centre[:, None]) / self.unit[:, None]),
            *((0 if sign > 0 else -np.inf, 0 if sign < 0 else np.inf) for sign in signs),
            *[(-np.inf, np.inf)] * len(self.inexact_x),
            *[(-1, 30)] * len(self.nu),
        ]
        with np.errstate(all="ignore"):
            found = optimize.minimize(
                x0=np.clip(start, *np.transpose(bounds)),
                **with_gradient(lambda points: self.q(points, signs)),
                method="SLSQP",
                bounds=bounds,
                constraints=[{"type": "eq", **with_gradient(each)} for each in equations],
                options={"ftol": 1e-11, "maxiter": 100},
            )
            met = np.isfinite(found.fun) and all(abs(each(found.x[None])[0]) < 1e-7 for each in equations)
        return Minimum(found.fun if met else np.inf, found.x, signs)

    def _polished(self, best, held=None):
        """Begin afresh until that gains nothing, since a descent can stall on a kink of the working error."""
        for _ in range(10 * self.effort):
            nudge = 1e-3 * self.rng.normal(size=len(best.point))
            again = self._descend(best.point + nudge, best.signs, held)
            if not again.q < best.q - 1e-9:
                break
            best = again
        return best

    def _tries(self):
        """Only errors on errors make minima far apart."""
        return (4 if len(self.nu) or self.effect_r.any() else 1) * self.effort

    def _fit(self):
        choices = [
            (1, -1) if (up != -down).any() else (0,) for up, down in zip(self.up, self.down, strict=True)
        ]
        for _ in range(30):
            self.minima = [
                min((self._descend(start, signs) for start in self._starts(self._tries())), key=lambda m: m.q)
                for signs in itertools.product(*choices)
            ]
            self.best = self._polished(min(self.minima, key=lambda m: m.q))
            self.theta = self._theta(self.best.point[None])[0]
            before = self.sizes()
            self._resolve_errors(self.predict(self.theta[None])[0])
            if np.allclose(self.sizes(), before, rtol=1e-6, atol=0):
                break
        else:
            raise Unsettled
        self.minimum = self.best.q
        self.values = {name: float(value[0]) for name, value in self.quantities(self.theta[None]).items()}
        pulls = zip(self.effects, self.best.point[self.cuts[0] :], strict=False)
        self.pulls = {name: float(u) for name, u in pulls if "~" not in name}

    def sizes(self):
        return np.concatenate([each.ravel() for each in (self.up, self.known, self.stretchable)])

    def profile(self, name, value):
        """The least q at which a parameter or derived quantity has this value."""
        found = [
            self._descend(start, minimum.signs, (name, value))
            for minimum in self.minima
            if minimum.q < self.minimum + REACH
            for start in (minimum.point, *list(self._starts(self._tries() - 1))[1:])
        ]
        return self._polished(min(found, key=lambda m: m.q), (name, value)).q

    def end(self, name, guess, rise=1.0):
        """The end of the interval that lies within a factor of two of `guess` from the best value."""
        best = self.values[name]
        return optimize.brentq(
            lambda d: self.profile(name, best + d) - self.minimum - rise, guess / 2, 2 * guess, rtol=1e-5
        )
