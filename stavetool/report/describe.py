"""What goes into a report, and in which order."""

from collections.abc import Iterable, Sequence
from dataclasses import fields

from stavetool import notation
from stavetool.options import Options
from stavetool.plot.lineup import Lineup, line_up, parameter_names
from stavetool.report.correlations import correlation_blocks
from stavetool.report.document import (
    Block,
    Chart,
    Figure,
    Grid,
    Heading,
    Sentences,
    View,
    file_of,
)
from stavetool.report.estimates import component_grid, result_grids
from stavetool.report.inputs import inputs_grid
from stavetool.report.listings import listing_grid
from stavetool.results import Analysis, Listing
from stavetool.study import Study
from stavetool.table import AVERAGE
from stavetool.version import __version__

MOST_CHARTS = 4


def _heading(analysis: Analysis) -> Heading:
    table = analysis.table
    excluded = int(table.excluded.sum())
    subtitle = notation.counted(len(table) - excluded, "measurement")
    if table.model:
        subtitle = f"Fit of {table.model} to {subtitle}"
    elif len(table.parameters) > 1:
        subtitle += f" of {len(table.parameters)} quantities"
    if excluded:
        subtitle += f", and {excluded:,} excluded"
    fixed = [f"{p.name} = {notation.exact_text(p.fixed)}" for p in table.parameters if p.fixed is not None]
    if fixed:
        subtitle += f", with {', '.join(fixed)} fixed"
    return Heading(table.title or file_of(table) or "Combination", subtitle)


def _charts(analysis: Analysis, lineups: list[Lineup]) -> list[Chart]:
    table = analysis.table
    worth_drawing = [lineup for lineup in lineups if len(lineup.rows) or len(lineup.results) > 1]
    return [
        Chart(
            "" if lineup.parameter == AVERAGE and len(lineups) == 1 else lineup.parameter,
            lineup,
            [table.labels[row] for row in lineup.rows.tolist()],
            table.excluded[lineup.rows].tolist(),
        )
        for lineup in (worth_drawing if len(worth_drawing) <= MOST_CHARTS else [])
    ]


def _remarks(analysis: Analysis) -> list[str]:
    """Failures, findings, and then each note once, after the methods that made it."""
    authors: dict[str, list[str]] = {}
    for name, result in analysis.results.items():
        for note in result.notes:
            authors.setdefault(note, []).append(name)
    return [
        *(f"{name} gave no result: {why}" for name, why in analysis.failures.items()),
        *analysis.findings,
        *(
            note if note.startswith(names[0]) else f"{', '.join(names)}: {note}"
            for note, names in authors.items()
        ),
    ]


def _grids(listings: Iterable[tuple[str, Listing]], view: View, *, detail: bool) -> list[Grid]:
    chosen = ((owner, listing) for owner, listing in listings if listing.detail == detail and listing.rows)
    return [listing_grid(listing, view, owner) for owner, listing in chosen]


def _changed_options(options: Options) -> dict[str, object]:
    """The options that differ from their defaults."""
    names = (option.name for option in fields(options) if option.compare)
    return {
        name: getattr(options, name) for name in names if getattr(options, name) != getattr(Options, name)
    }


def _provenance(file: str, digest: str, options: Options) -> Sentences:
    changed = [
        f"--{name} {item}"
        for name, given in _changed_options(options).items()
        for item in (given if isinstance(given, tuple) else [given])
    ]
    lines = [
        f"Made by stave {__version__} with seed {options.seed}.",
        f"Options: {' '.join(changed) or 'the defaults'}",
        file and f"Input: {file}",
        digest and f"SHA-256 of the input: {digest}",
    ]
    return Sentences([line for line in lines if line], "Provenance")


def describe(analysis: Analysis, view: View, figures: Sequence[str] = ()) -> list[Block]:
    """The full report on one combination."""
    table, results = analysis.table, analysis.results
    lineups = [line_up(analysis, name) for name in parameter_names(analysis)]
    powers = {lineup.parameter: lineup.power() for lineup in lineups}
    mixtures = {
        name: component_grid(analysis, name, powers, view) for name in results if results[name].components
    }
    listings = [("", listing) for listing in analysis.listings]
    listings += [(name, listing) for name, result in results.items() for listing in result.listings]
    blocks: list[Block] = [
        _heading(analysis),
        inputs_grid(analysis, powers, view),
        *(grid for name, grid in mixtures.items() if results[name].components_first),
        *result_grids(analysis, powers, view),
        *correlation_blocks(analysis, view),
        *_charts(analysis, lineups),
        *(grid for name, grid in mixtures.items() if not results[name].components_first),
        *_grids(listings, view, detail=False),
    ]
    if view.provenance:
        blocks += [Sentences(_remarks(analysis), "Findings"), Sentences(analysis.assumptions, "Assumptions")]
    else:
        blocks.append(Sentences([*_remarks(analysis), *analysis.assumptions]))
    blocks += map(Figure, figures)
    if view.details:
        blocks += _grids(listings, view, detail=True)
    if view.provenance or view.details:
        blocks.append(Sentences(analysis.citations, "Papers to cite"))
        blocks.append(_provenance(file_of(table), table.digest, analysis.options))
    return blocks


def describe_study(study: Study, view: View, figures: Sequence[str] = ()) -> list[Block]:
    listings = [("", listing) for listing in study.printed or study.listings]
    return [
        Heading(study.title or study.file, study.subject),
        *_grids(listings, view, detail=False),
        Sentences(study.notes),
        *map(Figure, figures),
        *([_provenance(study.file, study.digest, study.options)] if view.provenance else []),
    ]
