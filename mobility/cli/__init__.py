"""The commands: a thin layer over `mobility.open`."""

import gc
import re
import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from .. import open as open_project
from ..errors import MobilityError
from .outcome import carry_out, describe

# Tracebacks stay plain, since rich ones would print variables that hold people's traces.
_NOT_ON_SPARK_NODES = ("gensim", "geopandas", "infomap", "jinja2", "pyspark", "ray", "sklearn", "torch")

commands = typer.Typer(
    help="Models of where people go next, from GNSS fixes and taxi trips.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
_FILE = "A .csv, .parquet, .geojson or .gpkg file."
ConfigFile = Annotated[str, typer.Argument(metavar="CONFIG", help="A YAML file's path or URI.")]
Top = Annotated[int, typer.Option(min=1, help="Places per user or trip.")]
ModelUri = Annotated[str | None, typer.Option(help="An MLflow URI, or latest; else the champion.")]
AllowRemoval = Annotated[
    bool, typer.Option("--allow-removal", help="Drop the rows of files that have gone, however many.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object on stdout, and nothing else there.")]
Strict = Annotated[
    bool,
    typer.Option("--strict", help="Exit with 3 if the feed is suspect, or a version is held back or not comparable."),
]
KeptName = Annotated[
    str, typer.Argument(metavar="MODEL", help="A model, a version such as v3, a study's variant or an evaluated file.")
]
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
def init(
    data: Annotated[list[str], typer.Argument(help="Files or folders of traces, trips, counts, roads, POIs or zones.")],
    out: Annotated[Path | None, typer.Option(help="The config to write.")] = None,
    timezone: Annotated[str | None, typer.Option(help="The study area's; else found from coordinates.")] = None,
    task: Annotated[str | None, typer.Option(help="next-location, destination or demand; else by the files.")] = None,
) -> None:
    """Look at data files, and write a config for them."""
    from .init import write_config

    write_config(data, out, timezone, task)


@commands.command()
def run(
    config: ConfigFile,
    overrides: Overrides = None,
    allow_removal: AllowRemoval = False,
    as_json: AsJson = False,
    strict: Strict = False,
) -> None:
    """Prepare, train, register and report, skipping what is up to date."""
    with carry_out(config, overrides, as_json, strict) as call:
        call.project.run(allow_removal)


@commands.command()
def prepare(
    config: ConfigFile,
    overrides: Overrides = None,
    allow_removal: AllowRemoval = False,
    as_json: AsJson = False,
    strict: Strict = False,
) -> None:
    """Turn the input files into Delta tables."""
    with carry_out(config, overrides, as_json, strict) as call:
        call.project.prepare(allow_removal)


@commands.command()
def train(config: ConfigFile, overrides: Overrides = None, as_json: AsJson = False, strict: Strict = False) -> None:
    """Train on the prepared tables and register the model."""
    with carry_out(config, overrides, as_json, strict) as call:
        call.project.train()


@commands.command()
def status(config: ConfigFile, overrides: Overrides = None, as_json: AsJson = False, strict: Strict = False) -> None:
    """Show what is stale, the feed's health, and the champion's age and score on later data."""
    with carry_out(config, overrides, as_json, strict) as call:
        call.status = call.project.status()
        if not as_json:
            print(*describe(call.status), sep="\n")


@commands.command()
def study(config: ConfigFile, overrides: Overrides = None) -> None:
    """Prepare, then train and compare the variants of the config's study."""
    open_project(config, *overrides or []).study(prepare=True)


@commands.command(hidden=True)
def trials(config: ConfigFile, overrides: Overrides = None) -> None:
    """The study alone, for a Ray cluster that has no Spark."""
    open_project(config, *overrides or []).study()


@commands.command()
def evaluate(
    config: ConfigFile,
    files: Annotated[
        list[str],
        typer.Argument(metavar="FILE... [KEY=VALUE]...", help="Rows of user_id, position, rank and place_id."),
    ],
    as_json: AsJson = False,
) -> None:
    """Score predictions that were made elsewhere, as our own are."""
    from ..study.outside import show_evaluation

    overrides = [given for given in files if re.match(r"[\w.]+=", given) and not Path(given).exists()]
    with carry_out(config, overrides, as_json, strict=False) as call:
        call.status = call.project.evaluate(*(given for given in files if given not in overrides))
        show_evaluation(call.project.task, call.status)


@commands.command()
def compare(
    config: ConfigFile,
    first: KeptName,
    second: KeptName,
    overrides: Overrides = None,
    by: Annotated[str | None, typer.Option(metavar="COLUMN", help="Also for each value of this column.")] = None,
    as_json: AsJson = False,
) -> None:
    """Set two models side by side on the test targets, with a paired interval."""
    from ..study.comparison import as_records, show_comparison

    with carry_out(config, overrides, as_json, strict=False) as call:
        table, synthetic = call.project.compare(first, second, by), call.project.config.input.synthetic
        show_comparison(call.project.task, table, synthetic)
        call.status = {**table.attrs, "synthetic": synthetic, "rows": as_records(table)}


@commands.command()
def report(config: ConfigFile, overrides: Overrides = None) -> None:
    """Write one self-contained HTML page about the data, the model and the studies."""
    open_project(config, *overrides or []).report()


@commands.command()
def export(
    config: ConfigFile,
    table: Annotated[
        str, typer.Argument(help="A table's name; samples; od for trips between zones; or presence for head counts.")
    ],
    out: Annotated[Path, typer.Option(help=_FILE)],
    overrides: Overrides = None,
    first: Annotated[str | None, typer.Option("--from", help="The first local date, as 2024-01-31.")] = None,
    last: Annotated[str | None, typer.Option("--to", help="The last local date.")] = None,
    days: Annotated[str | None, typer.Option(help="Such as mon-fri or sat,sun.")] = None,
    hours: Annotated[str | None, typer.Option(help="Such as 7-9, which is 07:00 to 09:59.")] = None,
    by: Annotated[list[str] | None, typer.Option(help="purpose, mode or an extra column; may be repeated.")] = None,
    zones: Annotated[str | None, typer.Option(help="A file of polygons to count by; else input.zones.")] = None,
) -> None:
    """Write a table for other tools. The dates, days, hours, --by and --zones are for od and presence."""
    project = open_project(config, *overrides or [])
    project.export(table, out, first=first, last=last, days=days, hours=hours, by=by, zones=zones)


@commands.command()
def predict(
    config: ConfigFile,
    source: Annotated[str, typer.Argument(metavar="INPUT", help="Visits, raw fixes, trips or counts.")],
    overrides: Overrides = None,
    top: Top = 5,
    out: Annotated[Path | None, typer.Option(help=f"{_FILE} Else CSV is printed.")] = None,
    model: ModelUri = None,
    as_of: Annotated[str | None, typer.Option(help="Ask at this local time, and read nothing later.")] = None,
) -> None:
    """Rank next places or destinations, or forecast demand, with a registered model."""
    import pyarrow as pa

    from ..export.files import check_format, is_map, to_csv, write_rows
    from ..export.layers import Geometries

    if out:
        check_format(out)
        if out.resolve() == Path(source).resolve():
            raise MobilityError(f"{out} is the input. Choose another --out.")
    project = open_project(config, *overrides or [])
    predictions = project.predict(source, top, model, as_of)
    if out:
        rows = pa.Table.from_pandas(predictions, preserve_index=False).replace_schema_metadata()
        write_rows([Geometries(project.tables).add(rows) if is_map(out) else rows], out, project.config.timezone)
    else:
        times = predictions.select_dtypes("datetimetz")
        local = {name: times[name].dt.tz_convert(project.config.timezone) for name in times}
        sys.stdout.buffer.write(to_csv(predictions.assign(**local)).encode())


@commands.command()
def score(
    config: ConfigFile,
    overrides: Overrides = None,
    model: ModelUri = None,
    top: Top = 5,
    hour: Annotated[list[str] | None, typer.Option(help="For trips: a local time; may be repeated.")] = None,
    as_of: Annotated[str | None, typer.Option(help="For demand: forecast from this local time.")] = None,
    as_json: AsJson = False,
    strict: Strict = False,
) -> None:
    """Write everyone's next places, the trips expected in given hours, or demand's forecasts, to Delta."""
    with carry_out(config, overrides, as_json, strict) as call:
        table, tables = call.project.score(model, top, hour or [], as_of), call.project.tables
        call.extras = {"scored": {"table": table, "rows": tables.count(table), **tables.facts(table)}}


@commands.command()
def promote(
    config: ConfigFile,
    version: int,
    overrides: Overrides = None,
    pin: Annotated[bool, typer.Option("--pin", help="Keep it against later runs.")] = False,
) -> None:
    """Make a registered version the champion, newer or older."""
    open_project(config, *overrides or []).promote(version, pin)


@commands.command()
def forget(
    config: ConfigFile,
    overrides: Overrides = None,
    user: Annotated[str | None, typer.Option(help="Their id. Without one, it finishes an earlier erasure.")] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Replace and remove the models that counted them.")] = False,
) -> None:
    """Erase a person from the tables, models and reports, and keep them out of later runs."""
    ask = sys.stdin is not None and sys.stdin.isatty() and partial(typer.confirm, err=True)
    open_project(config, *overrides or []).forget(user, yes or ask)


@commands.command()
def jars(
    s3: Annotated[bool, typer.Option("--s3", help="Add Hadoop's S3 connector.")] = False,
    spark: Annotated[str | None, typer.Option(help="For this Spark, such as 3.5, and not the installed one.")] = None,
) -> None:
    """Fetch the Sedona and Delta jars, and print their paths for --jars."""
    from ..engines.spark.jars import DELTA, S3A, SEDONA, apache_build, jars

    print(",".join(map(str, jars(apache_build(spark), [SEDONA, DELTA, *[S3A] * s3]))))


def app(*command: str) -> None:
    """The entry point. The scripts in jobs/ and ray_train/ name their command."""
    # Importing torch and MLflow makes millions of lasting objects, and looking them over takes seconds.
    gc.set_threshold(200_000, 50, 100)
    try:
        commands([*command, *sys.argv[1:]], prog_name="mobility")
    except MobilityError as error:
        sys.exit(f"Error: {error}")
    except ModuleNotFoundError as error:
        if error.name not in _NOT_ON_SPARK_NODES:
            raise
        sys.exit(
            f"Error: This needs {error.name}, which is not installed. The light install only prepares and scores, "
            "under spark-submit or in a Spark session. For the rest, install the package without --no-deps."
        )
    finally:
        gc.freeze()
