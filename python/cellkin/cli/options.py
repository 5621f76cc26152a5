"""Options and option parsers that several commands share."""

from decimal import Decimal, DecimalException
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import cellkin as ck
from cellkin.errors import InputError

if TYPE_CHECKING:
    from cellkin.simulate import NoiseLevels

_MAX_RANGE_LENGTH = 10_000


def make_option(metavar: str, help_text: str) -> Any:
    return typer.Option(metavar=metavar, help=help_text)


def make_flag(name: str, help_text: str) -> Any:
    return typer.Option(name, help=help_text)


OutputOption = Annotated[Path, make_option("DIR", "Output directory.")]
OverwriteOption = Annotated[
    bool, make_flag("--overwrite", "Replace the results of another run in the output directory.")
]
SeedOption = Annotated[int, make_option("N", "Random seed. The same seed gives the same result.")]
ThreadsOption = Annotated[
    int | None, make_option("N", "Number of threads. Default: the cores allocated to this process.")
]
SchedulerOption = Annotated[str | None, make_option("ADDRESS", "Run on the workers of this Dask scheduler.")]
NoiseLevelsOption = Annotated[
    Path | None, make_option("DIR", "Noise levels: an output directory of cellkin simulate noise.")
]


def load_noise_levels(directory: Path | None) -> NoiseLevels | None:
    levels = None if directory is None else ck.load(directory)
    if not isinstance(levels, ck.simulate.NoiseLevels | None):
        raise InputError(f"{directory} holds no noise levels; estimate them with cellkin simulate noise")
    return levels


def parse_assignment(option_name: str, text: str) -> tuple[str, float]:
    """Parse NAME=VALUE. An integral value is returned as an int."""
    name, _, value = text.partition("=")
    try:
        number = float(value)
    except ValueError:
        raise InputError(f"{option_name} takes NAME=VALUE with a numeric value; got {text!r}") from None
    return name.strip(), int(number) if number.is_integer() else number


def parse_number_list(option_name: str, text: str | None) -> list[float] | None:
    """Parse a list such as 5,10,20 or a range such as 5:50:5. Integral values are returned as ints."""
    if text is None:
        return None
    try:
        values = [
            value for item in text.split(",") for value in _expand_range(*map(Decimal, item.split(":")))
        ]
        return [int(value) if value % 1 == 0 else float(value) for value in values]
    except DecimalException, TypeError, ValueError:
        raise InputError(
            f"{option_name} takes numbers such as 5,10,20 or an increasing range such as 5:50:5, "
            f"of up to {_MAX_RANGE_LENGTH:,} values; got {text!r}"
        ) from None


def _expand_range(start: Decimal, stop: Decimal | None = None, step: Decimal = Decimal(1)) -> list[Decimal]:
    """Expand an inclusive range in decimal arithmetic, so that 0.1:0.3:0.1 ends exactly on 0.3."""
    if stop is None:
        return [start]
    if step <= 0 or not 0 <= (stop - start) / step < _MAX_RANGE_LENGTH:
        raise ValueError
    return [start + index * step for index in range(int((stop - start) / step) + 1)]
