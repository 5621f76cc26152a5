"""Exception and warning classes."""


class InputError(ValueError):
    """Input that cellkin cannot use.

    The message is one line that names the location, the cause and the corrective action.

    Examples
    --------
    >>> try:
    ...     ck.Tree.from_newick("(a,b);", unit="weeks")
    ... except ck.InputError as error:
    ...     print(error)
    unit must be one of generations, time, fraction, distance, unknown; got 'weeks'
    """


class MissingDependencyError(InputError):
    """The request needs an optional package that is not installed."""


class ResourceLimitError(InputError):
    """The input exceeds a stated size limit, or the memory that the process can allocate."""


class OutputDirectoryError(InputError):
    """The output directory is locked by another run, or holds files that would be replaced."""


class CellkinWarning(UserWarning):
    """Base class of the warnings that cellkin emits, for use in warning filters."""


class UncertainTreeWarning(CellkinWarning):
    """Trees with support values below 1 were analyzed as if they were true."""


class NoEstimateWarning(CellkinWarning):
    """The data do not determine the requested estimate."""
