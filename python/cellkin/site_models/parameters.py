"""The parameter registry, as Rust declares it, and the validation of parameter values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from cellkin import _core
from cellkin._util.validation import validate_choice, validate_float, validate_integer
from cellkin.errors import InputError

_INTEGER_PARAMETERS = frozenset({"integrations", "tape_length"})


@dataclass(frozen=True)
class ParameterSpec:
    """The declaration of one model parameter.

    Attributes
    ----------
    name
        The name in ``model.json`` and in `fixed`.
    scope
        The models that have the parameter: ``"all"``, ``"timed"``, ``"synchronous"``, or one of a site
        model's `parameter_scopes`.
    default
        The center of the prior, unless the data give a better initial value.
    lower_bound, upper_bound
        The valid range, inclusive.
    neutral
        The value that turns the effect off, if there is one.
    prior, prior_scale
        The family of the prior, and its standard deviation, shape or pseudocount.
    description
        One line for users.
    """

    name: str
    scope: str
    default: float
    lower_bound: float
    upper_bound: float
    neutral: float | None
    prior: str
    prior_scale: float
    description: str

    def clip(self, value: float) -> float:
        """Return the valid value that is nearest to `value`."""
        return min(max(value, self.lower_bound), self.upper_bound)

    def validate(self, value: object) -> float:
        """Return `value` as a number, or raise `InputError` if it is not valid for this parameter."""
        if self.name not in _INTEGER_PARAMETERS:
            return validate_float(self.name, value, self.lower_bound, self.upper_bound)
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        return validate_integer(self.name, value, int(self.lower_bound), int(self.upper_bound))


PARAMETERS = {fields["name"]: ParameterSpec(**fields) for fields in _core.posterior.get_parameter_specs()}


def validate_fixed_parameters(fixed: Mapping[str, float] | None, names: Sequence[str]) -> dict[str, float]:
    """Check that `fixed` maps parameters among `names` to valid values."""
    if fixed is None:
        return {}
    if not isinstance(fixed, Mapping):
        raise InputError(f"fixed must map parameter names to values, such as {{'rate': 0.1}}; got {fixed!r}")
    return {
        name: PARAMETERS[validate_choice("a parameter in fixed", name, names)].validate(value)
        for name, value in fixed.items()
    }
