"""The commands: a thin layer over `mobility.open`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from . import open as open_project
from .errors import MobilityError

# Tracebacks stay plain, since rich ones would print variables that hold people's traces.
commands = typer.Typer(
    help="Models of where people go next, from GNSS fixes and taxi trips.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
ConfigFile = Annotated[Path, typer.Argument(metavar="CONFIG", help="A YAML file.")]
Overrides = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY=VALUE]...", help="Settings to change, such as model.epochs=5."),
]


@commands.command()
def demo(
    overrides: Overrides = None,
    out: Annotated[Path, typer.Option(help="Where to put it.")] = Path("mobility-demo"),
) -> None:
    """Run on a built-in synthetic city."""
    from .demo import run_demo

    run_demo(out, overrides or [])


@commands.command()
def run(config: ConfigFile, overrides: Overrides = None) -> None:
    """Prepare, train and register, skipping what is up to date."""
    open_project(config, *overrides or []).run()


@commands.command()
def prepare(config: ConfigFile, overrides: Overrides = None) -> None:
    """Turn the input files into Delta tables."""
    open_project(config, *overrides or []).prepare()


@commands.command()
def train(config: ConfigFile, overrides: Overrides = None) -> None:
    """Train on the prepared tables and register the model."""
    open_project(config, *overrides or []).train()


@commands.command()
def predict(
    config: ConfigFile,
    source: Annotated[str, typer.Argument(metavar="INPUT", help="Visits, raw fixes or trips.")],
    overrides: Overrides = None,
    top: Annotated[int, typer.Option(min=1, help="Places per user or trip.")] = 5,
    out: Annotated[Path | None, typer.Option(help="A .csv or .parquet file; else CSV is printed.")] = None,
    model: Annotated[str | None, typer.Option(help="An MLflow URI; else the champion.")] = None,
) -> None:
    """Rank next places or destinations with a registered model."""
    from .export import check_format, to_csv, write_rows

    if out:
        check_format(out)
        if out.resolve() == Path(source).resolve():
            raise MobilityError(f"{out} is the input. Choose another --out.")
    predictions = open_project(config, *overrides or []).predict(source, top, model)
    if out:
        write_rows(predictions, out)
    else:
        sys.stdout.write(to_csv(predictions))


@commands.command()
def promote(config: ConfigFile, version: int, overrides: Overrides = None) -> None:
    """Make a registered version the champion."""
    open_project(config, *overrides or []).promote(version)


@commands.command()
def jars() -> None:
    """Fetch the Sedona and Delta jars, and print their paths for --jars."""
    from .spark.java import jars

    print(",".join(map(str, jars())))


def app(*command: str) -> None:
    """The entry point. The scripts in jobs/ and ray_train/ name their command."""
    try:
        commands([*command, *sys.argv[1:]], prog_name="mobility")
    except MobilityError as error:
        sys.exit(f"Error: {error}")
