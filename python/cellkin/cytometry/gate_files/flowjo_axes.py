"""The transforms and the compensation of a sample in a FlowJo 10 workspace, and the shapes drawn on them."""

import math
from dataclasses import dataclass, replace

import numpy as np

from cellkin.cytometry.channels import ChannelName
from cellkin.cytometry.fcs.keywords import parse_number
from cellkin.cytometry.gate_files.elements import Node, parse_interval, parse_polygon_vertices
from cellkin.cytometry.gate_files.gating_ml import parse_standard_transform
from cellkin.cytometry.gates import Dimension
from cellkin.cytometry.regions import Ellipsoid, Polygon, Rectangle, Region
from cellkin.cytometry.spillover import Spillover
from cellkin.cytometry.transforms import (
    BiexponentialTransform,
    LinearTransform,
    LogTransform,
    Transform,
    TransformParameterError,
)

# FlowJo stores an ellipse in display coordinates from 0 to this value.
_DISPLAY_RESOLUTION = 256
_MAX_LOG_DECADES = 50


@dataclass(frozen=True)
class _Axis:
    """A dimension, and the number of FlowJo's units in one unit of the events."""

    dimension: Dimension
    scale: float = 1.0

    def convert_interval(self, minimum: float, maximum: float) -> tuple[float, float]:
        """Convert to linear values. Off-scale events lie on the edge of an axis that clips them."""
        match self.dimension.transform:
            case BiexponentialTransform(channel_values=values):
                lowest, highest = values[0], values[-1]
            case LogTransform(floor=float(floor)):
                lowest, highest = floor, math.inf
            case _:
                lowest, highest = -math.inf, math.inf
        minimum, maximum = minimum / self.scale, maximum / self.scale
        return -math.inf if minimum <= lowest else minimum, math.inf if maximum >= highest else maximum


class SampleAxes:
    """Interprets gate coordinates with the axes of one `Sample` element, or with linear axes for None."""

    def __init__(self, sample: Node | None, file: str) -> None:
        def find_all(path: str) -> list[Node]:
            return sample.find_all(path) if sample else []

        self.keywords = {
            keyword.get_text("name", "").upper(): keyword.get_text("value", "").strip()
            for keyword in find_all("Keywords/Keyword")
        }
        self._transforms = {
            parameter.get_text("name"): node
            for node in find_all("Transformations/*")
            for parameter in node.find_all("parameter")
        }
        self._derived_names = {node.get_text("name", "") for node in find_all(".//DerivedParameter")}
        self.spillover = None
        self._compensated_names: dict[str, str] = {}
        if sample and sample.find_all("spilloverMatrix"):
            matrix = sample.find_one("spilloverMatrix")
            self.spillover = _parse_spillover(matrix, file)
            prefix, suffix = matrix.get_text("prefix", "Comp-"), matrix.get_text("suffix", "")
            self._compensated_names = {
                f"{prefix}{name}{suffix}": name for name in self.spillover.fluorochromes
            }

    def parse_shape(self, shape: Node) -> tuple[tuple[Dimension, ...], Region]:
        if shape.tag not in ("RectangleGate", "PolygonGate", "EllipsoidGate"):
            shape.raise_unsupported("gate type", shape.tag, "rectangle, polygon, ellipse or quadrant gates")
        nodes = shape.find_all("dimension")
        if not nodes:
            shape.raise_invalid("it has no dimension")
        axes = [self._parse_axis(node) for node in nodes]
        dimensions = tuple(axis.dimension for axis in axes)
        if shape.tag == "RectangleGate":
            # A monotone transform does not change a rectangle, so the events need not be transformed.
            bounds = tuple(
                axis.convert_interval(*parse_interval(node)) for axis, node in zip(axes, nodes, strict=True)
            )
            return tuple(replace(dimension, transform=None) for dimension in dimensions), Rectangle(bounds)
        if shape.tag == "EllipsoidGate":
            if len(dimensions) != 2 or any(dimension.transform is None for dimension in dimensions):
                shape.raise_invalid("an ellipse needs 2 dimensions that have a transform")
            return dimensions, _parse_ellipse(shape)
        # The vertices are linear values, but the edges are straight on the transformed axes.
        columns = [
            axis.dimension.apply_transform(values / axis.scale).tolist()
            for axis, values in zip(axes, np.array(parse_polygon_vertices(shape)).T, strict=True)
        ]
        return dimensions, Polygon(tuple(zip(*columns, strict=True)))

    def _parse_axis(self, dimension: Node) -> _Axis:
        name = dimension.find_one("fcs-dimension").get_text("name")
        if name in self._derived_names:
            dimension.raise_unsupported("derived parameter", name, "a measured channel")
        channel = self._compensated_names.get(name, name)
        compensation: Spillover | bool = ChannelName(name, "").is_compensated
        if self.spillover and name in self._compensated_names:
            compensation = self.spillover
        if (node := self._transforms.get(name) or self._transforms.get(channel)) is None:
            return _Axis(Dimension(channel, None, compensation))
        node = Node(node.element, f"{dimension.location}: channel {name!r}")
        scale = 1.0
        # FlowJo multiplies clock ticks by the gain of the axis, whereas the events are in seconds.
        if ChannelName(name, "").is_time and (gain := node.parse_float("gain", 1)) > 0 and gain != 1:
            scale = gain / abs(parse_number(self.keywords.get("$TIMESTEP", "")) or 1)
        try:
            return _Axis(Dimension(channel, _parse_transform(node, scale), compensation), scale)
        except TransformParameterError as error:
            node.raise_invalid(f"{node.tag} requires {error}")


def _parse_transform(node: Node, scale: float) -> Transform:
    match node.tag:
        case "linear":
            return LinearTransform(node.parse_float("minRange") / scale, node.parse_float("maxRange") / scale)
        case "log":
            offset, decades = node.parse_float("offset"), node.parse_float("decades")
            return LogTransform(offset * 10 ** min(decades, _MAX_LOG_DECADES), decades, floor=offset)
        case "biex":
            return BiexponentialTransform(*map(node.parse_float, ("maxRange", "width", "pos", "neg")))
    if (transform := parse_standard_transform(node)) is None:
        node.raise_unsupported("transform", node.tag, "linear, log, biex, logicle, hyperlog or arcsinh axes")
    return transform


def _parse_ellipse(shape: Node) -> Ellipsoid:
    foci, edge_points = (
        np.array([vertex.parse_values("coordinate", 2) for vertex in shape.find_all(f"{tag}/vertex")])
        / _DISPLAY_RESOLUTION
        for tag in ("foci", "edge")
    )
    if len(foci) != 2 or len(edge_points) != 4:
        shape.raise_invalid("an ellipse needs 2 foci and 4 edge points")
    center = foci.mean(axis=0)
    focal_offset = foci[1] - center
    # The edge points of the minor axis are rounded coarsely, so the foci and the major axis define the shape.
    with np.errstate(over="ignore", invalid="ignore"):
        squared_major = ((edge_points - center) ** 2).sum(axis=1).max()
        squared_minor = squared_major - focal_offset @ focal_offset
    if not 1e-12 * squared_major < squared_minor < math.inf:
        shape.raise_invalid("the foci of the ellipse are not inside its edge points")
    covariance = squared_minor * np.eye(2) + np.outer(focal_offset, focal_offset)
    return Ellipsoid(tuple(center.tolist()), tuple(map(tuple, covariance.tolist())))


def _parse_spillover(node: Node, file: str) -> Spillover:
    origin = f"the matrix {node.get_text('name', '')!r} in {file}"
    algorithm = node.get_text("weightOptAlgorithmType", "OLS")
    if node.parse_flag("spectral") and algorithm != "OLS":
        node.raise_unsupported("spectral unmixing method", algorithm, "ordinary least squares (OLS)")
    rows = {
        row.get_text("parameter"): {
            coefficient.get_text("parameter"): coefficient.parse_float("value")
            for coefficient in row.find_all("coefficient")
        }
        for row in node.find_all("spillover")
    }
    detectors = list(dict.fromkeys(name for row in rows.values() for name in row))
    matrix = [[row.get(name, 0.0) for name in detectors] for row in rows.values()]
    return Spillover.from_matrix(matrix, detectors, fluorochromes=list(rows), origin=origin)
