"""Reader of ISAC's Gating-ML 2.0 (Spidlen et al. 2015)."""

import math
from bisect import bisect_right
from dataclasses import replace

import numpy as np

from cellkin.cytometry.gate_files.elements import Node, parse_interval, parse_polygon_vertices
from cellkin.cytometry.gates import BooleanGate, Dimension, Gate, Operand, Ratio, RegionGate
from cellkin.cytometry.regions import Ellipsoid, Polygon, Rectangle, Region
from cellkin.cytometry.spillover import Spillover
from cellkin.cytometry.strategy import GatingStrategy
from cellkin.cytometry.transforms import (
    ArcsinhTransform,
    BoundedTransform,
    LinearTransform,
    LogLinearTransform,
    LogTransform,
    Transform,
    TransformParameterError,
)

_NON_GATE_TAGS = ("custom_info", "transformation", "spectrumMatrix")
_UNBOUNDED = (-math.inf, math.inf)


def parse_gating_ml(root: Node) -> GatingStrategy:
    parser = _GateParser(root)
    gates = [
        gate
        for node in root.find_all()
        if node.tag not in _NON_GATE_TAGS
        for gate in parser.parse_gates(node)
    ]
    # If the gates use one conventional matrix, it also compensates the label.
    matrices = list(parser.matrices.values())
    is_shared = len(matrices) == 1 and len(matrices[0].fluorochromes) == len(matrices[0].detectors)
    return GatingStrategy(tuple(gates), matrices[0] if is_shared else None, origin=root.location)


def parse_standard_transform(node: Node) -> Transform | None:
    """Parse a transform of Gating-ML that FlowJo also uses. Return None for any other element."""
    match node.tag:
        case "fasinh":
            return ArcsinhTransform(*map(node.parse_float, "TMA"))
        case "logicle":
            return LogLinearTransform("logicle", *map(node.parse_float, "TWMA"))
        case "hyperlog":
            return LogLinearTransform("hyperlog", *map(node.parse_float, "TWMA"))
        case "flog":
            return LogTransform(node.parse_float("T"), node.parse_float("M"))
        case "flin":
            return LinearTransform(-node.parse_float("A"), node.parse_float("T"))
    return None


def parse_ellipsoid(node: Node, dimension_count: int) -> Ellipsoid:
    rows = node.find_one("covarianceMatrix").find_all("row")
    covariance = tuple(row.parse_values("entry", dimension_count) for row in rows)
    squared_distance = node.find_one("distanceSquare").parse_float("value")
    if not 2 <= dimension_count == len(rows) == np.linalg.matrix_rank(covariance) or squared_distance < 0:
        node.raise_invalid(
            "an ellipsoid needs 2 or more dimensions, an invertible covariance and distanceSquare >= 0"
        )
    mean = node.find_one("mean").parse_values("coordinate", dimension_count)
    return Ellipsoid(mean, covariance, squared_distance)


class _GateParser:
    """Parses gates, and the transformations and matrices that they refer to."""

    def __init__(self, root: Node) -> None:
        self._file = root.location
        self._definitions = {
            (node.tag, node.get_text("id")): node
            for tag in ("transformation", "spectrumMatrix")
            for node in root.find_all(tag)
        }
        self.matrices: dict[str, Spillover] = {}

    def parse_gates(self, node: Node) -> list[Gate]:
        """Parse one gate element, which defines several gates if it is a `QuadrantGate`."""
        name = node.get_text("id", "")
        node = node.locate(f"gate {name!r}")
        parent = node.element.get("parent_id")
        region: Region
        dimension_nodes = node.find_all("dimension")
        match node.tag:
            case "QuadrantGate":
                return self._parse_quadrants(node, parent)
            case "BooleanGate":
                return [_parse_boolean_gate(node, parent)]
            case "RectangleGate":
                region = Rectangle(tuple(map(parse_interval, dimension_nodes)))
            case "PolygonGate":
                region = Polygon(parse_polygon_vertices(node))
            case "EllipsoidGate":
                region = parse_ellipsoid(node, len(dimension_nodes))
            case _:
                node.raise_unsupported(
                    "gate type", node.tag, "rectangle, polygon, ellipsoid, quadrant or Boolean gates"
                )
        if not dimension_nodes:
            node.raise_invalid("it has no dimension")
        dimensions = tuple(map(self._parse_dimension, dimension_nodes))
        return [_create_gate(node.get_text("id"), parent, dimensions, region)]

    def _parse_quadrants(self, node: Node, parent: str | None) -> list[Gate]:
        dividers = {divider.get_text("id"): divider for divider in node.find_all("divider")}
        gates: list[Gate] = []
        for quadrant in node.find_all("Quadrant"):
            dimensions = []
            bounds = []
            for position in quadrant.find_all("position"):
                if (divider := dividers.get(reference := position.get_text("divider_ref"))) is None:
                    node.raise_invalid(f"the divider {reference!r} is undefined")
                values = sorted(value.parse_float(None) for value in divider.find_all("value"))
                edges = [-math.inf, *values, math.inf]
                index = bisect_right(edges, position.parse_float("location"))
                dimensions.append(self._parse_dimension(divider))
                bounds.append((edges[index - 1], edges[index]))
            name = quadrant.get_text("id")
            if not bounds:
                node.raise_invalid(f"the quadrant {name!r} has no position")
            gates.append(_create_gate(name, parent, tuple(dimensions), Rectangle(tuple(bounds))))
        if not gates:
            node.raise_invalid("it has no quadrant")
        return gates

    def _parse_dimension(self, node: Node) -> Dimension:
        compensation = self._parse_compensation(node)
        transform = None
        if reference := node.element.get("transformation-ref"):
            transform = _parse_transform(self._find_definition(node, "transformation", reference))
        if not node.find_all("new-dimension"):
            return Dimension(node.find_one("fcs-dimension").get_text("name"), transform, compensation)
        reference = node.find_one("new-dimension").get_text("transformation-ref")
        definition = self._find_definition(node, "transformation", reference)
        function = _find_function(definition)
        if function.tag != "fratio":
            function.raise_unsupported("derived dimension", function.tag, "fratio")
        channels = [channel.get_text("name") for channel in function.find_all("fcs-dimension")]
        if len(channels) != 2:
            function.raise_invalid("fratio needs 2 dimensions")
        factor, numerator_offset, denominator_offset = map(function.parse_float, "ABC")
        ratio = Ratio(channels[1], factor, numerator_offset, denominator_offset, _parse_bounds(definition))
        return Dimension(channels[0], transform, compensation, ratio)

    def _parse_compensation(self, dimension: Node) -> Spillover | bool:
        reference = dimension.get_text("compensation-ref", "uncompensated")
        if reference in ("FCS", "uncompensated"):
            return reference == "FCS"
        if reference not in self.matrices:
            node = self._find_definition(dimension, "spectrumMatrix", reference)
            fluorochromes, detectors = (
                [channel.get_text("name") for channel in node.find_one(tag).find_all("fcs-dimension")]
                for tag in ("fluorochromes", "detectors")
            )
            is_inverted = node.parse_flag("matrix-inverted-already")
            column_count = len(fluorochromes if is_inverted else detectors)
            matrix = np.array(
                [row.parse_values("coefficient", column_count) for row in node.find_all("spectrum")]
            )
            self.matrices[reference] = Spillover.from_matrix(
                np.linalg.pinv(matrix) if is_inverted and matrix.size else matrix,
                detectors,
                fluorochromes=fluorochromes,
                origin=f"the matrix {reference!r} in {self._file}",
            )
        return self.matrices[reference]

    def _find_definition(self, referrer: Node, tag: str, identifier: str) -> Node:
        if (node := self._definitions.get((tag, identifier))) is None:
            referrer.raise_invalid(f"the {tag} {identifier!r} is undefined")
        return Node(node.element, f"{referrer.location}: {tag} {identifier!r}")


def _create_gate(name: str, parent: str | None, dimensions: tuple[Dimension, ...], region: Region) -> Gate:
    """Create a gate. Logicle and hyperlog are slow, so the bounds of a rectangle are made linear instead."""
    if isinstance(region, Rectangle):
        linear_dimensions = list(dimensions)
        bounds = list(region.bounds)
        for index, dimension in enumerate(dimensions):
            if isinstance(transform := dimension.transform, LogLinearTransform):
                linear_dimensions[index] = replace(dimension, transform=None)
                bounds[index] = (
                    transform.invert_bound(bounds[index][0]),
                    transform.invert_bound(bounds[index][1]),
                )
        dimensions, region = tuple(linear_dimensions), Rectangle(tuple(bounds))
    return RegionGate(name=name, parent=parent, dimensions=dimensions, region=region)


def _parse_boolean_gate(node: Node, parent: str | None) -> BooleanGate:
    operation = _find_function(node)
    operands = tuple(
        Operand(reference.get_text("ref"), reference.parse_flag("use-as-complement"))
        for reference in operation.find_all("gateReference")
    )
    match operation.tag:
        case "and" | "or" | "not" as operator:
            if not operands or (operator == "not" and len(operands) > 1):
                node.raise_invalid(f"<{operator}> has {len(operands)} gate references")
            return BooleanGate(name=node.get_text("id"), parent=parent, operator=operator, operands=operands)
    node.raise_unsupported("Boolean operator", operation.tag, "and, or, or not")


def _parse_transform(definition: Node) -> Transform:
    function = _find_function(definition)
    try:
        transform = parse_standard_transform(function)
    except TransformParameterError as error:
        function.raise_invalid(f"{function.tag} requires {error}")
    if transform is None:
        function.raise_unsupported("transform", function.tag, "flin, flog, fasinh, logicle or hyperlog")
    bounds = _parse_bounds(definition)
    return transform if bounds == _UNBOUNDED else BoundedTransform(transform, *bounds)


def _parse_bounds(definition: Node) -> tuple[float, float]:
    return definition.parse_float("boundMin", -math.inf), definition.parse_float("boundMax", math.inf)


def _find_function(node: Node) -> Node:
    """Return the only child of `node` that is not an annotation."""
    children = [child for child in node.find_all() if child.tag != "custom_info"]
    if len(children) != 1:
        node.raise_invalid(f"<{node.tag}> has {len(children)} elements, but needs 1")
    return children[0]
