"""The shapes of gates, in the transformed coordinates of their dimensions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np
from numpy.typing import NDArray

from cellkin._util.arrays import FloatArray

type Mask = NDArray[np.bool_]
type Point = tuple[float, ...]

_OUTLINE_POINT_COUNT = 64


class Region(Protocol):
    """A set of points. `kind` names the shape in reports."""

    kind: ClassVar[str]

    def contains(self, coordinates: Sequence[FloatArray]) -> Mask:
        """Return whether each point is inside. `coordinates` has one array per dimension."""
        ...

    def compute_outline(self) -> FloatArray:
        """Return the boundary as a polyline in the first two dimensions, with one row per point."""
        ...


@dataclass(frozen=True)
class Rectangle:
    """One ``(minimum, maximum)`` interval per dimension. By default, the maximum is exclusive."""

    bounds: tuple[tuple[float, float], ...]
    includes_maximum: bool = False
    kind: ClassVar[str] = "rectangle"

    def contains(self, coordinates: Sequence[FloatArray]) -> Mask:
        mask = np.ones(len(coordinates[0]), bool)
        for values, (minimum, maximum) in zip(coordinates, self.bounds, strict=True):
            mask &= values >= minimum
            if maximum < math.inf:
                mask &= values <= maximum if self.includes_maximum else values < maximum
        return mask

    def compute_outline(self) -> FloatArray:
        (left, right), (bottom, top) = (*self.bounds, (-math.inf, math.inf))[:2]
        return np.array([(left, bottom), (right, bottom), (right, top), (left, top), (left, bottom)])


@dataclass(frozen=True)
class Polygon:
    """A polygon, which may intersect itself: the even-odd rule decides what is inside."""

    vertices: tuple[Point, ...]
    kind: ClassVar[str] = "polygon"

    def contains(self, coordinates: Sequence[FloatArray]) -> Mask:
        from flowutils import gating

        vertices = np.array(self.vertices)
        bounds = tuple(zip(vertices.min(axis=0), vertices.max(axis=0), strict=True))
        mask = Rectangle(bounds, includes_maximum=True).contains(coordinates)
        if len(candidates := np.flatnonzero(mask)):
            points = np.column_stack([values[candidates] for values in coordinates])
            mask[candidates] = gating.points_in_polygon(vertices, points)
        return mask

    def compute_outline(self) -> FloatArray:
        return _subdivide(np.array([*self.vertices, self.vertices[0]]))


@dataclass(frozen=True)
class Ellipsoid:
    """The points whose squared Mahalanobis distance from `mean` is at most `squared_distance`."""

    mean: Point
    covariance: tuple[Point, ...]
    squared_distance: float = 1.0
    kind: ClassVar[str] = "ellipsoid"

    def contains(self, coordinates: Sequence[FloatArray]) -> Mask:
        from flowutils import gating

        points = np.column_stack(coordinates)
        with np.errstate(invalid="ignore", over="ignore"):
            return np.asarray(
                gating.points_in_ellipsoid(
                    np.array(self.covariance), np.array(self.mean), self.squared_distance, points
                )
            )

    def compute_outline(self) -> FloatArray:
        variances, axes = np.linalg.eigh(np.array(self.covariance)[:2, :2])
        angles = np.linspace(0, 2 * np.pi, _OUTLINE_POINT_COUNT)
        circle = np.column_stack([np.cos(angles), np.sin(angles)])
        return np.asarray(
            circle * np.sqrt(np.abs(variances) * self.squared_distance) @ axes.T + self.mean[:2]
        )


@dataclass(frozen=True)
class Boundary:
    """The points below (if `is_upper`) or above a piecewise linear curve, which is constant past its ends."""

    vertices: tuple[Point, ...]
    is_upper: bool
    kind: ClassVar[str] = "boundary"

    def contains(self, coordinates: Sequence[FloatArray]) -> Mask:
        x, y = coordinates
        limit = np.interp(x, *np.array(self.vertices).T)
        return np.asarray(y <= limit if self.is_upper else y >= limit)

    def compute_outline(self) -> FloatArray:
        return _subdivide(np.array(self.vertices))


def _subdivide(points: FloatArray) -> FloatArray:
    """Add points along each edge, which is curved on axes with another transform."""
    edge_count = len(points) - 1
    positions = np.linspace(0, edge_count, edge_count * max(_OUTLINE_POINT_COUNT // edge_count, 1) + 1)
    return np.column_stack([np.interp(positions, np.arange(len(points)), values) for values in points.T])
