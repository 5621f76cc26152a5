"""An import-linter contract for `make lint`."""

from graphlib import CycleError, TopologicalSorter

from grimp import ImportGraph
from importlinter import Contract, ContractCheck, output


class AcyclicModules(Contract):
    """Forbid every import cycle.

    The built-in `acyclic_siblings` contract misses a cycle through a package's own `__init__.py`.
    """

    def check(self, graph: ImportGraph, verbose: bool) -> ContractCheck:
        importers = {module: graph.find_modules_that_directly_import(module) for module in graph.modules}
        try:
            TopologicalSorter(importers).prepare()
        except CycleError as error:
            return ContractCheck(kept=False, metadata={"cycle": error.args[1]})
        return ContractCheck(kept=True)

    def render_broken_contract(self, check: ContractCheck) -> None:
        output.print_error(" -> ".join(check.metadata["cycle"]))
