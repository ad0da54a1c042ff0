"""What goes into a report, and in which order."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from stavetool import notation
from stavetool.plot.labels import is_crowded, leading, method_name, parameter_names, row_labels
from stavetool.plot.lineup import Lineup, line_ups
from stavetool.report.budget import Budget, headline, headline_grid
from stavetool.report.correlations import correlation_blocks
from stavetool.report.document import Block, Chart, Figure, Grid, Heading, Sentences, View, file_of
from stavetool.report.estimates import component_grid, result_grids
from stavetool.report.inputs import inputs_grid
from stavetool.report.listings import listing_grid
from stavetool.report.provenance import arguments_of, provenance
from stavetool.report.rankings import largest_pulls, nuisance_grids, parameter_grid
from stavetool.results import Analysis, Listing
from stavetool.study import Study
from stavetool.table import AVERAGE, Table

MOST_CHARTS = 4
SMALL_AVERAGE, POINTS_IN_A_SET = 40, 3  # with fewer rows, in all or to a group, their pulls say it all
MOST_ASSUMPTIONS = 6  # on the screen; exports and --details have them all
# A list of seven or more: its first three, those in the middle, and "and" before the last.
_ITEM = r", (?:(?!\. | and )[^,;])+"
_LONG_LIST = re.compile(rf"((?:{_ITEM}){{2}})((?:{_ITEM}){{3,}})(?= and )")


def heading(table: Table) -> Heading:
    excluded = int(table.excluded.sum())
    subtitle = notation.counted(len(table) - excluded, "measurement")
    if table.model:
        subtitle = f"Fit of {table.model} to {subtitle}"
    elif not table.is_average:
        subtitle = f"Fit of {notation.counted(len(table.free_parameters), 'parameter')} to {subtitle}"
    elif len(table.parameters) > 1:
        subtitle += f" of {len(table.parameters)} quantities"
    if excluded:
        subtitle += f", and {excluded:,} excluded"
    fixed = [f"{p.name} = {notation.exact_text(p.fixed)}" for p in table.parameters if p.fixed is not None]
    if fixed:
        subtitle += f", with {', '.join(fixed)} fixed"
    if table.relations:
        subtitle += f", where {' and '.join(map(str, table.relations))}"
    return Heading(table.title or file_of(table) or "Combination", subtitle)


def _charts(analysis: Analysis, lineups: list[Lineup]) -> list[Chart]:
    table, options = analysis.table, analysis.options
    worth_drawing = [lineup for lineup in lineups if len(lineup.rows) or len(lineup.results) > 1]
    level = f"All bars at {notation.level_text(options.cl)} confidence" * (options.sigmas != 1)
    alone = [lineup.parameter for lineup in lineups] == [AVERAGE]
    return [
        Chart(
            ": ".join(filter(None, ["" if alone else lineup.parameter, level])),
            lineup,
            row_labels(table, lineup.rows.tolist()),
            table.excluded[lineup.rows].tolist(),
            table.display.methods,
        )
        for lineup in (worth_drawing if len(worth_drawing) <= MOST_CHARTS else [])
    ]


def _remarks(analysis: Analysis) -> list[str]:
    """Failures, findings, and then each note once, after the methods that made it."""
    table = analysis.table
    authors: dict[str, list[str]] = {}
    for name, result in analysis.results.items():
        for note in result.notes:
            authors.setdefault(note, []).append(method_name(table, name))
    return [
        *(f"{method_name(table, name)} gave no result: {why}" for name, why in analysis.failures.items()),
        *analysis.findings,
        *(
            note if note.startswith(names[0]) else f"{', '.join(names)}: {note}"
            for note, names in authors.items()
        ),
    ]


def _sentences(analysis: Analysis, view: View) -> list[Sentences]:
    remarks, assumptions = _remarks(analysis), list(analysis.assumptions)
    if view.provenance:
        return [Sentences(remarks, "Findings"), Sentences(assumptions, "Assumptions")]
    if view.brief:
        assumptions = [
            _LONG_LIST.sub(lambda match: f"{match[1]}, {match[2].count(','):,} others", sentence)
            for sentence in assumptions
        ]
        if (hidden := len(assumptions) - MOST_ASSUMPTIONS + 1) > 1:
            assumptions[-hidden:] = [f"--details lists {hidden:,} more assumptions."]
    return [Sentences([*remarks, *assumptions])]


def _for(view: View, name: str) -> View:
    """While one table is wanted, spend no time on the rows of the others."""
    return view if view.alone in ("", name) else replace(view, most_rows=1)


def _grids(listings: Iterable[tuple[str, Listing]], view: View, methods: Mapping[str, str]) -> list[Grid]:
    return [listing_grid(each, _for(view, each.key), owner, methods) for owner, each in listings if each.rows]


def _listings(analysis: Analysis, view: View) -> list[tuple[str, Listing]]:
    """With their owners. Without details there is one table of data sets, and none for a few inputs."""
    listings = [("", listing) for listing in analysis.listings]
    listings += [(name, listing) for name, result in analysis.results.items() for listing in result.listings]
    # The titles of these name their method.
    listings = [("" if each.key.startswith("data_set") else owner, each) for owner, each in listings]
    sets, table = [each for _, each in listings if each.key == "data_sets"], analysis.table
    if view.details or not sets:
        return listings
    shown = sets[0 if analysis.explained in analysis.results else -1]
    telling = "" in table.subjects or len(table) > max(SMALL_AVERAGE, POINTS_IN_A_SET * len(shown.rows))
    return [item for item in listings if item[1].key != "data_sets" or (telling and item[1] is shown)]


def _estimates(analysis: Analysis, powers: dict[str, int], view: View) -> list[Block]:
    """The results. Of very many parameters, those that stand out."""
    table, crowded = analysis.table, is_crowded(analysis.table) and bool(analysis.results)
    ranked = {p.name for p in table.parameters if p.constraint} if crowded and view.brief else set()
    names = [name for name in leading(analysis, view.most_rows) if name not in ranked]
    cut = len(names) < len(powers) - len(ranked & powers.keys())
    note = f"{len(names)} of {len(powers):,}; --table results and JSON have them all." * cut
    blocks: list[Block] = [*result_grids(analysis, {name: powers[name] for name in names}, view, note)]
    if crowded:
        blocks += [parameter_grid(analysis, powers, view), *largest_pulls(analysis)]
    if listing := headline(analysis):
        split = {"stat", "sys"} <= {column.key for column in listing.columns}
        if view.details or (split and not (view.brief and len(powers) > MOST_CHARTS)):
            blocks.append(headline_grid(analysis, listing, powers, view))
    return (
        blocks if ranked else [*blocks, *correlation_blocks(analysis, _for(view, "parameter_correlations"))]
    )


def describe(analysis: Analysis, view: View, figures: Sequence[str] = ()) -> list[Block]:
    """The full report on one combination."""
    table, results, methods = analysis.table, analysis.results, analysis.table.display.methods
    lineups = line_ups(analysis, parameter_names(analysis))
    powers = {lineup.parameter: lineup.power() for lineup in lineups}
    mixtures = {
        name: component_grid(analysis, name, powers, view) for name in results if results[name].components
    }
    listings = _listings(analysis, view)
    blocks: list[Block] = [
        heading(table),
        inputs_grid(table, analysis.pulls, powers, _for(view, "measurements"), analysis.options.sigmas),
        *(grid for name, grid in mixtures.items() if results[name].components_first),
        *_estimates(analysis, powers, view),
        *_charts(analysis, lineups),
        *(grid for name, grid in mixtures.items() if not results[name].components_first),
        *_grids((each for each in listings if not each[1].detail), view, methods),
        *_sentences(analysis, view),
        *map(Figure, figures),
    ]
    if view.details:
        budget = Budget(analysis)
        blocks += [budget.grid(powers, view)] if budget.rows or budget.combined else []
        blocks += nuisance_grids(analysis, view)
        blocks += _grids((each for each in listings if each[1].detail), view, methods)
    if not view.brief:
        blocks.append(Sentences(analysis.citations, "Papers to cite"))
        seed, arguments = analysis.options.seed, arguments_of(analysis)
        blocks.append(provenance(file_of(table), table.digest, seed, arguments, view.rounding))
    return blocks


def describe_study(study: Study, view: View, figures: Sequence[str] = ()) -> list[Block]:
    listings = [("", listing) for listing in study.printed or study.listings]
    origin = provenance(study.file, study.digest, study.options.seed, arguments_of(study), view.rounding)
    return [
        Heading(study.title or study.file, study.subject),
        *_grids((each for each in listings if not each[1].detail), view, {}),
        Sentences(study.notes),
        *map(Figure, figures),
        *([origin] if view.provenance else []),
    ]
