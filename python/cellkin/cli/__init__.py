"""The `cellkin` command."""

import sys
from typing import Annotated, NoReturn

import typer

import cellkin as ck
from cellkin._util.cluster import ClusterError
from cellkin.cli.commands import (
    analyze,
    clones,
    compare,
    demo,
    design,
    distances,
    divisions,
    reconstruct,
    simulate,
    switching,
    transitions,
    view,
)
from cellkin.errors import InputError

app = typer.Typer(
    add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)
app.command("demo")(demo.run_demo)
app.command("reconstruct")(reconstruct.reconstruct_trees)
app.command("view")(view.write_explorer)
app.command("clones")(clones.assign_clones)
app.command("compare")(compare.compare_trees)
app.command("design")(design.evaluate_designs)
app.command("divisions")(divisions.count_divisions)
app.command("distances")(distances.write_distances)
app.command("switching")(switching.infer_switching_rates)

_simulate_app = typer.Typer(no_args_is_help=True, help="Simulate experiments with known true trees.")
_simulate_app.command("colonies")(simulate.simulate_colonies)
_simulate_app.command("sparse")(simulate.simulate_sparse_trees)
_simulate_app.command("compose")(simulate.simulate_composed_experiment)
_simulate_app.command("noise")(simulate.estimate_noise_levels)
_simulate_app.command("expression")(switching.simulate_expression)
app.add_typer(_simulate_app, name="simulate")
analyze.app.command("transitions")(transitions.count_transitions)
analyze.app.command("ancestors")(transitions.estimate_ancestral_values)
app.add_typer(analyze.app, name="analyze")


def _show_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"cellkin {ck.__version__}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Read the history of dividing cells from one measurement taken at the end."""


def main() -> None:
    try:
        app(prog_name="cellkin")
    except InputError as error:
        _exit_with_error(str(error), 2)
    except ClusterError as error:
        _exit_with_error(str(error), 1)
    except MemoryError:
        _exit_with_error("out of memory; raise the memory limit, or lower --threads", 1)
    except OSError as error:
        _exit_with_error(f"{error.filename or 'writing the results'}: {error.strerror or error}", 1)


def _exit_with_error(message: str, status: int) -> NoReturn:
    typer.echo(f"cellkin: {message}", err=True)
    sys.exit(status)
