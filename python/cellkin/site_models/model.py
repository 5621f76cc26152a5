"""The model of a batch of colonies, and its file ``model.json``."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import pandas as pd

from cellkin import _core
from cellkin._util.paths import PathLike, as_path
from cellkin._util.validation import validate_choice, validate_float, validate_integer
from cellkin.errors import InputError
from cellkin.io.protection import add_checksum, register_inputs, save_json_file
from cellkin.io.storage import Record
from cellkin.recording import GenerationCounts, Recording
from cellkin.site_models.parameters import PARAMETERS
from cellkin.site_models.registry import SITE_MODELS, get_readout_kind
from cellkin.site_models.site import Site, StateFrequencies, renumber_states
from cellkin.site_models.spec import ReadoutKind, SiteModelSpec, TimeUnit
from cellkin.tables.files import read_text

# The version of model.json, which each new parameter increases. A file without the key has version 1.
FORMAT_VERSION = 2
# The sum of a site's frequencies may exceed 1 by rounding, up to this value.
_MAX_FREQUENCY_SUM = 1.001


@dataclass(frozen=True, repr=False)
class Model(Record, kind="reconstruction.model"):
    """The model of division, editing and readout that the posterior uses for a batch of colonies.

    Attributes
    ----------
    readout
        ``"counts"`` or ``"characters"``.
    unit
        ``"generations"`` if rates are per generation, or ``"fraction"`` if they are per experiment.
    parameters
        The value of each batch-level parameter.
    sites
        The parameters of each site, by name. Any other site takes its values from `parameters`.
    fixed
        The names of the parameters that were given and not estimated.
    site_model
        ``"counts"``, ``"characters"``, ``"deletions"`` or ``"tapes"``. The default is the name of `readout`.

    Examples
    --------
    >>> recording = ck.Characters([[1, 0], [1, 2], [0, 3]])
    >>> model = ck.reconstruct(recording, generations=2, fixed={"rate": 0.2}).model
    >>> model
    <Model of characters: 2 sites, rate 0.2 per generation>
    >>> model.site_model
    'characters'
    """

    readout: ReadoutKind
    unit: TimeUnit
    parameters: Mapping[str, float]
    sites: Mapping[str, Site]
    fixed: tuple[str, ...] = ()
    site_model: str = ""

    def __post_init__(self) -> None:
        name = validate_choice("site_model", self.site_model or self.readout, SITE_MODELS)
        object.__setattr__(self, "site_model", name)

    def table(self) -> pd.DataFrame:
        """List the parameter values with their descriptions.

        Returns
        -------
        pandas.DataFrame
            One row per value: ``parameter, site, value, fixed, meaning``. ``site`` is empty for a
            batch-level parameter.

        Examples
        --------
        >>> model = ck.reconstruct(ck.Characters([[1], [0]]), generations=1, fixed={"fade": 0.5}).model
        >>> model.table().query("parameter == 'fade'")[["value", "fixed"]]
           value  fixed
        1    0.5   True
        """
        rows = [(name, "", value) for name, value in self.parameters.items()]
        for attribute in get_site_model_spec(self).site_attributes:
            rows += [(attribute, name, getattr(site, attribute)) for name, site in self.sites.items()]
        table = pd.DataFrame(rows, columns=["parameter", "site", "value"])
        descriptions = [PARAMETERS[name].description for name in table["parameter"]]
        return table.assign(fixed=table["parameter"].isin(self.fixed), meaning=descriptions)

    def to_json(self) -> str:
        """Encode the model as JSON.

        Returns
        -------
        str
            The content of ``model.json``.

        Examples
        --------
        >>> model = ck.reconstruct(ck.Characters([[1], [0]]), generations=1).model
        >>> print(model.to_json())
        {
         "format_version": 2,
         "site_model": "characters",
        ...
        """
        document = {
            "format_version": FORMAT_VERSION,
            "site_model": self.site_model,
            "readout": self.readout,
            "unit": self.unit,
            "parameters": dict(self.parameters),
            "sites": {name: _encode_site(site) for name, site in self.sites.items()},
            "fixed": self.fixed,
        }
        return json.dumps(add_checksum(document), indent=1) + "\n"

    def save(self, file: PathLike) -> None:
        """Write the model as JSON, which `Model.load` and ``--model`` read.

        Parameters
        ----------
        file
            The path to write. An existing file is replaced only if it is an unmodified model outside a
            run directory.

        Raises
        ------
        InputError
            If the file cannot be written, or must not be replaced.

        Examples
        --------
        >>> ck.reconstruct(ck.Characters([[1], [0]]), generations=1).model.save("model.json")
        """
        save_json_file(file, self.to_json())

    @classmethod
    def load(cls, file: PathLike) -> Self:
        """Read a model that `Model.save` or a run wrote.

        A parameter that a file of an older format lacks takes the value that turns its effect off.

        Parameters
        ----------
        file
            The path of a ``model.json``.

        Returns
        -------
        Model
            The stored model.

        Raises
        ------
        InputError
            If the file cannot be read, is not a model, has an invalid value, or has a newer format.

        Examples
        --------
        >>> model = ck.reconstruct(ck.Characters([[1], [0]]), generations=1).model
        >>> model.save("model.json")
        >>> ck.Model.load("model.json") == model
        True
        """
        text = read_text(file)
        register_inputs([as_path(file)])
        try:
            return cls(**_decode_model_fields(json.loads(text)))
        except InputError as error:
            raise InputError(f"{file}: {error}") from None
        except ValueError, KeyError, TypeError, AttributeError, RecursionError:
            raise InputError(f"{file} is not a model; pass the model.json of an earlier run") from None

    def __repr__(self) -> str:
        period = "generation" if self.unit == "generations" else "experiment"
        rate = self.parameters["rate"]
        return f"<Model of {self.site_model}: {len(self.sites):,} sites, rate {rate:.3g} per {period}>"


def get_site_model_spec(model: Model) -> SiteModelSpec[Any]:
    """Return the specification of the site model of `model`."""
    return SITE_MODELS[model.site_model]


def describe_site_model(model: Model) -> str:
    """Name the site model of `model`, for the output of a run."""
    return f"Site model: {model.site_model} ({get_site_model_spec(model).description})."


def get_time_unit(generations: GenerationCounts) -> TimeUnit:
    """Return the unit of rates and branch lengths for colonies with these generation counts."""
    return "fraction" if generations is None else "generations"


def to_core_model(
    model: Model, recording: Recording, generations: GenerationCounts
) -> _core.posterior._Model:
    """Convert `model` to the form that Rust takes, for the sites of `recording`."""
    spec = get_site_model_spec(model)
    if not spec.is_applicable(recording):
        raise InputError(
            f"model is for {spec.readout}, but the recording holds {get_readout_kind(recording)}; "
            "omit model to estimate one from this recording"
        )
    if model.unit != get_time_unit(generations):
        if generations is None:
            raise InputError("model was estimated with generations; pass generations, or omit model")
        raise InputError("model was estimated without generations; omit generations, or omit model")
    names = spec.list_parameter_names(model.unit)
    unused_parameters = {
        name: parameter.default for name, parameter in PARAMETERS.items() if name not in names
    }
    # The model of a stored run may predate a parameter.
    parameters = unused_parameters | _get_neutral_values(names) | dict(model.parameters)

    default_site = Site(parameters["rate"], int(parameters["integrations"]))
    alleles = recording.layout.alleles or {}
    sites = [
        renumber_states(model.sites.get(name, default_site), alleles.get(name, ()))
        for name in recording.sites
    ]
    if not spec.has_shared_alphabet(recording):
        # Estimated frequencies refer to the states of other colonies, so only the user's priors apply.
        has_priors = "outcomes" in model.fixed
        sites = [
            replace(site, outcomes=site.outcomes if has_priors else (), misread_calls=()) for site in sites
        ]
    emissions = spec.build_emission_table(parameters, sites)
    return {"site_model": spec.name, "parameters": parameters, "sites": sites, "emissions": emissions}


def _get_neutral_values(names: list[str]) -> dict[str, float]:
    return {name: neutral for name in names if (neutral := PARAMETERS[name].neutral) is not None}


def _encode_site(site: Site) -> dict[str, Any]:
    return {
        "rate": site.rate,
        "integrations": site.integrations,
        "outcomes": site.outcomes,
        "misread_calls": site.misread_calls,
        "alleles": site.alleles,
    }


def _decode_model_fields(document: Any) -> dict[str, Any]:
    version = validate_integer("format_version", document.get("format_version", 1), 1)
    if version > FORMAT_VERSION:
        raise InputError(
            f"format_version is {version}, but this cellkin reads up to {FORMAT_VERSION}; upgrade cellkin"
        )
    spec = SITE_MODELS[
        validate_choice("site_model", document["readout" if version == 1 else "site_model"], SITE_MODELS)
    ]
    unit: TimeUnit = validate_choice("unit", document["unit"], ("generations", "fraction"))
    names = spec.list_parameter_names(unit)
    values = (_get_neutral_values(names) if version < FORMAT_VERSION else {}) | document["parameters"]
    if absent_names := [name for name in names if name not in values]:
        raise InputError(f"parameters has no value for {', '.join(absent_names)}; add one")
    return {
        "readout": validate_choice("readout", document["readout"], (spec.readout,)),
        "unit": unit,
        "parameters": {name: PARAMETERS[name].validate(values[name]) for name in names},
        "sites": {name: _decode_site(fields) for name, fields in document["sites"].items()},
        "fixed": tuple(map(str, document["fixed"])),
        "site_model": spec.name,
    }


def _decode_site(fields: Any) -> Site:
    return Site(
        rate=PARAMETERS["rate"].validate(fields["rate"]),
        integrations=int(PARAMETERS["integrations"].validate(fields["integrations"])),
        outcomes=_decode_frequencies("outcomes", fields["outcomes"]),
        misread_calls=_decode_frequencies("misread_calls", fields["misread_calls"]),
        alleles=tuple(
            (validate_integer("a state in alleles", state, 1), str(name))
            for state, name in fields.get("alleles", ())
        ),
    )


def _decode_frequencies(key: str, pairs: Any) -> StateFrequencies:
    frequencies = {
        validate_integer(f"a state in {key}", state): validate_float(f"a frequency in {key}", frequency, 0, 1)
        for state, frequency in pairs
    }
    if (total := sum(frequencies.values())) > _MAX_FREQUENCY_SUM:
        raise InputError(f"the frequencies in a site's {key} sum to {total:g}; scale them to at most 1")
    return tuple(sorted(frequencies.items()))
