"""Reader of the samples, groups and populations of a FlowJo 10 workspace."""

from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import PureWindowsPath
from typing import Literal
from urllib.parse import unquote

from cellkin._util.formatting import format_argument, format_list
from cellkin.cytometry.gate_files.elements import Node
from cellkin.cytometry.gate_files.flowjo_axes import SampleAxes
from cellkin.cytometry.gates import BooleanGate, Gate, Operand, RegionGate
from cellkin.cytometry.strategy import ACQUISITION_KEYWORDS, GatingStrategy, WorkspaceSample
from cellkin.errors import InputError

type _PopulationPath = tuple[str, ...]

_BOOLEAN_OPERATORS: dict[str, Literal["and", "or", "not"]] = {
    "AndNode": "and",
    "OrNode": "or",
    "NotNode": "not",
}
# Elements of `Subpopulations` that define no population.
_ANNOTATION_TAGS = ("Statistic", "Graph")
_MAX_DEPTH = 100
_MAX_LISTED_NAMES = 20


def parse_workspace(root: Node, *, sample: str | None, group: str | None) -> GatingStrategy:
    """Return the gates of `sample`, those of `group`, or by default those of every sample."""
    file = root.location
    sample_nodes = root.find_all("SampleList/Sample")
    groups = {
        node.get_text("name"): node
        for node in root.find_all("Groups/GroupNode")
        if node.find_all("Subpopulations/*")
    }
    if group is not None:
        if group not in groups:
            raise _build_choice_error(file, "group", group, list(groups))
        return _parse_group(groups[group], sample_nodes)
    if sample is not None:
        names = [node.find_one("SampleNode").get_text("name") for node in sample_nodes]
        if names.count(sample) != 1:
            raise _build_choice_error(file, "sample", sample, names)
        return _parse_sample(sample_nodes[names.index(sample)]).strategy

    samples = tuple(item for item in map(_parse_sample, sample_nodes) if item.strategy.gates)
    # A tube that the workspace lacks gets the gates that all samples share, or those of the only group.
    candidates = [item.strategy for item in samples]
    if not candidates or any(candidate != candidates[0] for candidate in candidates):
        active_groups = [node for node in groups.values() if node.find_all("Group/SampleRefs/SampleRef")]
        candidates = [_parse_group(node, sample_nodes) for node in active_groups or groups.values()]
    if candidates and all(candidate == candidates[0] for candidate in candidates):
        return GatingStrategy(candidates[0].gates, candidates[0].spillover, samples, file)
    if candidates and not samples:
        raise _build_choice_error(file, "group", None, list(groups))
    return GatingStrategy((), None, samples, file)


def _build_choice_error(file: str, option: str, value: str | None, choices: list[str]) -> InputError:
    return InputError(
        f"{file}: {option}={format_argument(value)} does not identify one gated {option}; pass one of "
        f"{format_list(choices, _MAX_LISTED_NAMES) or 'none'} to read_gates"
    )


def _parse_sample(node: Node) -> WorkspaceSample:
    file = node.location
    name = node.find_one("SampleNode").get_text("name")
    node = node.locate(f"sample {name!r}")
    axes = SampleAxes(node, file)
    uri = next((data_set.get_text("uri", "") for data_set in node.find_all("DataSet")), "")
    return WorkspaceSample(
        name,
        PureWindowsPath(unquote(uri).removeprefix("file:")).parts,
        tuple(axes.keywords.get(keyword, "") for keyword in ACQUISITION_KEYWORDS),
        _parse_populations(node.find_one("SampleNode"), axes, file),
    )


def _parse_group(node: Node, sample_nodes: list[Node]) -> GatingStrategy:
    """Parse the gates of a group, which has no axes of its own, with those of its first sample."""
    member_ids = {member.get_text("sampleID") for member in node.find_all("Group/SampleRefs/SampleRef")}
    members = [
        sample
        for sample in sample_nodes
        if sample.find_one("SampleNode").get_text("sampleID", "") in member_ids
    ]
    axes = SampleAxes(next(iter(members or sample_nodes), None), node.location)
    return _parse_populations(node.locate(f"group {node.get_text('name')!r}"), axes, node.location)


def _parse_populations(owner: Node, axes: SampleAxes, file: str) -> GatingStrategy:
    populations = list(_iter_populations(owner))
    names = _assign_unique_names([path for path, _ in populations])
    names_by_path = {"/".join(path): name for path, name in names.items()}
    gates = [
        _parse_population(node.locate(f"gate {names[path]!r}"), path, names_by_path, axes)
        for path, node in populations
    ]
    return GatingStrategy(tuple(gates), axes.spillover, origin=file)


def _iter_populations(owner: Node) -> Iterator[tuple[_PopulationPath, Node]]:
    """Yield the populations below `owner` in preorder."""
    stack: list[tuple[_PopulationPath, Node]] = [((), owner)]
    while stack:
        path, node = stack.pop()
        if len(path) > _MAX_DEPTH:
            owner.raise_invalid(f"its gates are nested more than {_MAX_DEPTH} levels deep")
        if path:
            yield path, node
        children = [child for child in node.find_all("Subpopulations/*") if child.tag not in _ANNOTATION_TAGS]
        stack.extend(((*path, child.get_text("name", child.tag)), child) for child in reversed(children))


def _assign_unique_names(paths: list[_PopulationPath]) -> dict[_PopulationPath, str]:
    """Name each population by the shortest suffix of its path that no other path ends in."""
    suffix_counts = Counter(path[start:] for path in paths for start in range(len(path)))
    names = {}
    for path in paths:
        suffixes = (path[start:] for start in reversed(range(len(path))))
        names[path] = "/".join(next((suffix for suffix in suffixes if suffix_counts[suffix] == 1), path))
    return names


def _parse_population(
    node: Node, path: _PopulationPath, names_by_path: Mapping[str, str], axes: SampleAxes
) -> Gate:
    full_path = "/".join(path)
    name = names_by_path[full_path]
    parent_path = "/".join(path[:-1])
    parent = names_by_path[parent_path] if path[:-1] else None
    references = [item.get_text("name").removeprefix("/") for item in node.find_all("Dependents/Dependent")]
    if node.tag in _BOOLEAN_OPERATORS and references:
        operands = tuple(
            Operand(
                names_by_path.get(reference) or names_by_path.get(f"{parent_path}/{reference}", reference)
            )
            for reference in references
        )
        operator = _BOOLEAN_OPERATORS[node.tag]
        return BooleanGate(name=name, parent=parent, path=full_path, operator=operator, operands=operands)
    if node.tag != "Population":
        node.raise_unsupported(
            "population type", node.tag, "geometric gates, or Boolean gates that name them"
        )
    shape = node.find_one("Gate/*")
    dimensions, region = axes.parse_shape(shape)
    return RegionGate(
        name=name,
        parent=parent,
        path=full_path,
        dimensions=dimensions,
        region=region,
        is_complement=not shape.parse_flag("eventsInside", default=True),
    )
