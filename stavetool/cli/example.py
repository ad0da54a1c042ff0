"""`stave example`."""

import re
from pathlib import Path

import click

from stavetool.cli.output import emit
from stavetool.errors import InputError
from stavetool.table import suggestion

FIRST = "wmass"


def examples() -> dict[str, Path]:
    """A wheel carries `inputs` inside the package; a checkout has it alongside."""
    package = Path(__file__).parents[1]
    folder = package / "inputs" if (package / "inputs").is_dir() else package.parent / "inputs"
    return dict(sorted((path.stem, path) for path in folder.glob("*.yaml")))


def _title(path: Path) -> str:
    match = re.search(r"^title: (.*)", path.read_text("utf-8"), re.MULTILINE)
    return match[1].strip("\"'") if match else ""


@click.command("example")
@click.argument("name", required=False)
def command(name: str | None) -> None:
    """Print an example input. Without NAME, list them all above the first."""
    known = examples()
    chosen = (name or FIRST).lower().removesuffix(".yaml")
    if chosen not in known:
        mend = suggestion(chosen, known) or f"; use one of {', '.join(known)}"
        raise InputError(f"there is no example called {name!r}{mend}")
    if name is None:
        listing = "".join(f"#   {stem:20}{_title(path)}\n" for stem, path in known.items())
        emit(f"# `stave example NAME` prints any of these:\n{listing}# What follows is {FIRST}.\n\n")
    emit(known[chosen].read_text("utf-8"))
