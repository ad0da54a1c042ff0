"""What a combiner is."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from stavetool.combiners.workspace import Workspace
from stavetool.options import Options
from stavetool.results import Result
from stavetool.table import Table


@dataclass(frozen=True)
class Sharing:
    """A built-in method's `combine`, which can also use what other methods have already worked out."""

    run: Callable[[Workspace], Result]

    def __call__(self, table: Table, options: Options) -> Result:
        return self.run(Workspace(table, options))


@dataclass(frozen=True)
class Combiner:
    """A method, as a package offers it in the entry-point group `stavetool.combiners`.

    Args:
        name, summary: What `-m` calls it, and its line in `stave methods`.
        combine: From a table, without its excluded rows and with the options applied, to a `Result`.
        citations: What a report that uses it should cite.
        quick: Whether it is fast enough to rerun without each measurement.
        understands: Which of `Table.features` it honours. A table with any other is refused for it.

    Example:
        >>> median = lambda table, options: Result({"mu": Estimate(float(np.median(table.values)), 1, 1)})
        >>> Combiner("median", "The median, with a made-up error", median).quick
        True
    """

    name: str
    summary: str
    combine: Callable[[Table, Options], Result]
    citations: tuple[str, ...] = ()
    quick: bool = True
    understands: tuple[str, ...] = ()

    def run(self, work: Workspace) -> Result:
        if isinstance(self.combine, Sharing):
            return self.combine.run(work)
        if unknown := [key for key in work.table.features if key not in self.understands]:
            raise work.table.refusal(f"{self.name} does not understand `{unknown[0]}`; use a built-in method")
        return self.combine(work.table, work.options)


def by_name(names: Sequence[str], figures: Sequence[Any]) -> Any:
    """For `details`: the one quantity's figure, or the figures of several by name."""
    return figures[0] if len(figures) == 1 else dict(zip(names, figures, strict=True))
