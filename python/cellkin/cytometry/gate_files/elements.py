"""XML parsing without document type declarations, and the elements that both gate formats share."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn
from xml.etree import ElementTree

from cellkin._util.formatting import format_argument
from cellkin.cytometry.fcs.keywords import parse_number
from cellkin.cytometry.regions import Point
from cellkin.errors import InputError
from cellkin.tables.files import translate_read_errors

_MIN_POLYGON_VERTICES = 3


@dataclass(frozen=True)
class Node:
    """An element whose names have no namespace. Errors start with `location`."""

    element: ElementTree.Element
    location: str

    @property
    def tag(self) -> str:
        return self.element.tag

    def locate(self, description: str) -> Node:
        """Return the same element with `description` added to its location."""
        return Node(self.element, f"{self.location}: {description}")

    def find_all(self, path: str = "*") -> list[Node]:
        return [Node(child, self.location) for child in self.element.iterfind(path)]

    def find_one(self, path: str) -> Node:
        if len(children := self.find_all(path)) != 1:
            self.raise_invalid(f"<{self.tag}> has {len(children)} <{path}> elements, but needs 1")
        return children[0]

    def get_text(self, attribute: str, default: str | None = None) -> str:
        if (text := self.element.get(attribute, default)) is None:
            self.raise_invalid(f"<{self.tag}> lacks the attribute {attribute!r}")
        return text

    def parse_float(self, attribute: str | None, default: float | None = None) -> float:
        """Parse a finite number from `attribute`, or from the element's content if `attribute` is None."""
        if default is not None and attribute not in self.element.attrib:
            return default
        text = self.get_text(attribute) if attribute else self.element.text or ""
        if (number := parse_number(text)) is None:
            # An infinite bound is the same as an absent one.
            if default is not None and text.strip().lower() in (str(default), f"{default}inity"):
                return default
            self.raise_invalid(f"{attribute or self.tag} is {format_argument(text)}, but must be a number")
        return number

    def parse_flag(self, attribute: str, *, default: bool = False) -> bool:
        text = self.get_text(attribute, str(default)).strip().lower()
        if text not in ("true", "1", "false", "0"):
            self.raise_invalid(f"{attribute} is {format_argument(text)}, but must be true or false")
        return text in ("true", "1")

    def parse_values(self, tag: str, count: int) -> Point:
        """Parse the `value` of each of exactly `count` children named `tag`."""
        if len(children := self.find_all(tag)) != count:
            self.raise_invalid(f"<{self.tag}> has {len(children)} <{tag}> elements, but needs {count}")
        return tuple(child.parse_float("value") for child in children)

    def raise_invalid(self, problem: str) -> NoReturn:
        raise InputError(f"{self.location}: {problem}; export the gates again")

    def raise_unsupported(self, kind: str, name: str, alternatives: str) -> NoReturn:
        raise InputError(
            f"{self.location}: the {kind} {format_argument(name)} is not supported; use {alternatives}"
        )


class _TreeBuilder(ElementTree.TreeBuilder):
    """Removes namespaces, and rejects a document type declaration, which could define entities."""

    def __init__(self, file: Path) -> None:
        super().__init__()
        self._file = file

    def doctype(self, *_: str | None) -> NoReturn:
        raise InputError(f"{self._file} has a DOCTYPE declaration, which gate files do not use; remove it")

    def start(self, tag: str, attributes: dict[str, str], /) -> ElementTree.Element:
        local_attributes = {name.rpartition("}")[2]: value for name, value in attributes.items()}
        return super().start(tag.rpartition("}")[2], local_attributes)


def read_xml(file: Path) -> Node:
    with translate_read_errors(file), file.open("rb") as stream:
        try:
            root = ElementTree.parse(stream, ElementTree.XMLParser(target=_TreeBuilder(file))).getroot()
        except InputError:
            raise
        except (ElementTree.ParseError, LookupError, ValueError) as error:
            raise InputError(
                f"{file} is not valid XML ({error}); pass Gating-ML 2.0 or a FlowJo 10 workspace (.wsp)"
            ) from None
    return Node(root, str(file))


def parse_interval(dimension: Node) -> tuple[float, float]:
    if not {"min", "max"} & dimension.element.attrib.keys():
        dimension.raise_invalid("a dimension of a rectangle has neither min nor max")
    return dimension.parse_float("min", -math.inf), dimension.parse_float("max", math.inf)


def parse_polygon_vertices(gate: Node) -> tuple[Point, ...]:
    vertices = tuple(vertex.parse_values("coordinate", 2) for vertex in gate.find_all("vertex"))
    if len(vertices) < _MIN_POLYGON_VERTICES or len(gate.find_all("dimension")) != 2:
        gate.raise_invalid(f"a polygon needs 2 dimensions and at least {_MIN_POLYGON_VERTICES} vertices")
    return vertices
