"""The list of site models, and the choice between them."""

from typing import Any

from cellkin import _core
from cellkin._util.validation import validate_choice
from cellkin.errors import InputError
from cellkin.recording import Recording
from cellkin.site_models.characters import CharacterModelSpec
from cellkin.site_models.counts import CountModelSpec
from cellkin.site_models.deletions import DeletionModelSpec
from cellkin.site_models.spec import ReadoutKind, SiteModelSpec
from cellkin.site_models.tapes import TapeModelSpec

# In order of precedence: a specialized model goes before the general model of its readout.
SITE_MODELS: dict[str, SiteModelSpec[Any]] = {
    spec.name: spec for spec in (CountModelSpec(), TapeModelSpec(), DeletionModelSpec(), CharacterModelSpec())
}


def get_readout_kind(recording: Recording) -> ReadoutKind:
    return next(spec.readout for spec in SITE_MODELS.values() if spec.is_applicable(recording))


def select_site_model(sample: Recording, name: str | None, job: _core.Job) -> SiteModelSpec[Any]:
    """Return the site model called `name` or, if that is None, the first that is detected in `sample`."""
    specs = [spec for spec in SITE_MODELS.values() if spec.is_applicable(sample)]
    if name is None:
        return next(spec for spec in specs if spec.is_detected(sample, job))
    spec = SITE_MODELS[validate_choice("site_model", name, SITE_MODELS)]
    if spec not in specs:
        raise InputError(
            f"site_model {name!r} is for {spec.readout}, but the recording holds {get_readout_kind(sample)}; "
            f"use {' or '.join(spec.name for spec in specs)}, or omit site_model"
        )
    return spec
