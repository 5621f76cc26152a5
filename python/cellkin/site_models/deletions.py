"""The site model of deletions that span neighboring sites."""

from math import sqrt
from typing import override

from cellkin import _core
from cellkin.recording import Characters, to_core_batch
from cellkin.site_models.characters import CharacterModelSpec

# Co-occurring edits at neighboring sites must exceed those at distant sites by this z-score and ratio.
_MIN_Z_SCORE = 3.0
_MIN_PAIR_RATIO = 1.5


class DeletionModelSpec(CharacterModelSpec):
    """The character model, in which one deletion can cover several sites and overwrite their edits."""

    name = "deletions"
    description = "sites that are edited once, and deletions that span neighboring sites"
    parameter_scopes = ("characters", "deletions")

    @override
    def is_detected(self, sample: Characters, job: _core.Job) -> bool:
        if sample.scores is not None:
            return False
        evidence = to_core_batch(sample).count_deletion_evidence(job)
        if evidence["named_pair_count"]:
            return True
        neighboring_count = evidence["neighboring_pair_count"]
        distant_count = evidence["distant_pair_count"]
        # A sign test: without deletions, a pair is equally likely to be of either kind.
        standard_error = sqrt(neighboring_count + distant_count)
        return (
            neighboring_count - distant_count > _MIN_Z_SCORE * standard_error
            and neighboring_count >= _MIN_PAIR_RATIO * distant_count
        )
