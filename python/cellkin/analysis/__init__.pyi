from .ancestral_values import AncestralValues as AncestralValues
from .ancestral_values import estimate_ancestral_values as estimate_ancestral_values
from .result import AnalysisResult as AnalysisResult
from .transitions import Transitions as Transitions
from .transitions import count_transitions as count_transitions
