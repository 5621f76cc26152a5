import re
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cellkin import InputError
from cellkin.cytometry import EventTable, read_fcs, read_gates, read_spillover
from cellkin.cytometry.transforms import BiexponentialTransform, LogLinearTransform
from tests.reference.fcs import write_fcs
from tests.reference.gate_files import (
    build_dimension,
    build_element,
    build_flowjo_matrix,
    build_population,
    build_range,
    build_sample,
    build_values,
    build_vertices,
    write_gating_ml,
    write_workspace,
)

LINEAR = ("linear", {"minRange": 0, "maxRange": 256})
LOG = ("log", {"offset": 1, "decades": 4})
BIEX = ("biex", {"maxRange": 262144, "width": -10, "pos": 4.42, "neg": 0})
XY = build_dimension("X") + build_dimension("Y")


def compute_members(file, **channels):
    masks = read_gates(file).compute_masks(EventTable.from_frame(pd.DataFrame(channels)))
    return {name: np.flatnonzero(mask).tolist() for name, mask in masks.items()}


def build_gml_range(name, channel="X", parent=None, **attributes):
    parent_attribute = {"parent__id": parent} if parent else {}
    return build_element(
        "g:RectangleGate", build_dimension(channel, **attributes), id=name, **parent_attribute
    )


def test_read_gates_compliance_gates_give_known_membership(public_data):
    strategy = read_gates(public_data / "gating/gml_all_gates.xml")
    masks = strategy.compute_masks(read_fcs(public_data / "fcs/data1.fcs"))
    expected = pd.read_csv(public_data / "gating/gml_membership.csv.gz").astype(bool)
    assert masks.shape[1] == 49
    pd.testing.assert_frame_equal(masks, expected[masks.columns])


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("simple_diamond_example_quad_gate", [49_671, 50_596, 50_330, 49_403]),
        ("test_data_diamond_biex_rect", [50_605]),
        ("test_data_diamond_asinh_rect", [50_559]),
    ],
)
def test_read_gates_workspaces_give_counts_of_flowjo(public_data, name, counts):
    events = read_fcs(public_data / "gating/test_data_diamond_01.fcs")
    assert read_gates(public_data / f"gating/{name}.wsp").compute_masks(events).sum().tolist() == counts


def test_read_gates_full_workspace_has_hierarchy_and_matrix(public_data):
    strategy = read_gates(public_data / "gating/8_color_ICS.wsp")
    assert (len(strategy.gate_names), len(strategy.samples)) == (14, 3)
    assert strategy.find_gate("CD3+/CD8+/IL2+").parent == "CD8+"
    matrix = read_spillover(public_data / "gating/den_comp.csv")
    pd.testing.assert_frame_equal(strategy.spillover.to_frame(), matrix.to_frame(), atol=1e-6)


def test_read_gates_gating_ml_combines_hierarchy_quadrants_and_boolean_gates(tmp_path):
    divider = build_element("g:divider", '<d:fcs-dimension d:name="X"/><g:value>2</g:value>', id="D")
    quadrants = [
        build_element("g:Quadrant", build_element("g:position", divider__ref="D", location=location), id=name)
        for name, location in (("low", 0), ("high", 2))
    ]
    references = '<g:gateReference g:ref="low"/><g:gateReference g:ref="P" g:use-as-complement="true"/>'
    file = write_gating_ml(
        tmp_path / "g.xml",
        build_element("g:BooleanGate", build_element("g:or", references), id="either"),
        build_element("g:QuadrantGate", divider, *quadrants, id="Q", parent__id="P"),
        build_gml_range("P", min=1, max=3),
    )
    assert compute_members(file, X=[0, 1, 2, 3]) == {
        "either": [0, 1, 3],
        "low": [1],
        "high": [2],
        "P": [1, 2],
    }


def test_read_gates_ellipsoid_has_three_dimensions(tmp_path):
    rows = [build_values("g:row", "g:entry", row) for row in np.diag([1, 4, 9])]
    content = [
        XY + build_dimension("Z"),
        build_values("g:mean", "g:coordinate", [1, 1, 1]),
        build_element("g:covarianceMatrix", *rows),
        '<g:distanceSquare d:value="4"/>',
    ]
    file = write_gating_ml(tmp_path / "g.xml", build_element("g:EllipsoidGate", *content, id="E"))
    assert compute_members(file, X=[3, 3.1, 1, 1], Y=[1, 1, 1, 1], Z=[1, 1, 6.9, 7.1]) == {"E": [0, 2]}


def test_read_gates_bounded_transform_clips_values(tmp_path):
    transform = build_element("t:transformation", '<t:flin t:T="10" t:A="0"/>', id="T", boundMin=0)
    file = write_gating_ml(
        tmp_path / "g.xml", transform, build_gml_range("G", min=0, max=0.5, transformation_ref="T")
    )
    assert compute_members(file, X=[-4, 4, 6]) == {"G": [0, 1]}


def test_read_gates_inverted_matrix_is_applied_as_given(tmp_path):
    names = '<d:fcs-dimension d:name="{}"/><d:fcs-dimension d:name="{}"/>'
    matrix = build_element(
        "t:spectrumMatrix",
        build_element("t:fluorochromes", names.format("GFP", "RFP")),
        build_element("t:detectors", names.format("X", "Y")),
        *(build_values("t:spectrum", "t:coefficient", row) for row in [[1, -0.5], [0, 1]]),
        id="M",
        matrix_inverted_already="true",
    )
    file = write_gating_ml(
        tmp_path / "g.xml", matrix, build_gml_range("G", "RFP", min=10, compensation_ref="M")
    )
    assert compute_members(file, X=[100, 100], Y=[55, 65]) == {"G": [1]}


@pytest.mark.parametrize("kind", ["logicle", "hyperlog"])
def test_invert_bound_classifies_values_on_the_bound_like_the_transform(kind):
    transform = LogLinearTransform(kind, 262_144, 0.5, 4.5, 0)
    values = np.array([-300, -20, 0, 3, 100, 1023, 50_000, 262_144.0])
    for value, bound in zip(values, transform.apply(values), strict=True):
        linear_bound = transform.invert_bound(bound)
        assert linear_bound == pytest.approx(value, abs=1e-9)
        assert value >= linear_bound


@pytest.mark.parametrize(
    ("elements", "message"),
    [
        ([build_element("g:SplineGate", id="S")], "gate 'S': the gate type 'SplineGate' is not supported"),
        (
            [
                build_element("t:transformation", "<t:fsqrt/>", id="T"),
                build_gml_range("G", min=0, transformation_ref="T"),
            ],
            "gate 'G'.*the transform 'fsqrt' is not supported",
        ),
        (
            [
                build_element("t:transformation", build_element("t:logicle", T=1, W=3, M=4, A=0), id="T"),
                build_gml_range("G", min=0, transformation_ref="T"),
            ],
            "logicle requires",
        ),
        ([build_gml_range("G", min=0, compensation_ref="M")], "spectrumMatrix 'M' is undefined"),
        ([build_gml_range("G", min="low")], "min is 'low', but must be a number"),
        ([build_gml_range("G", min=0, parent="P")], "undefined gate 'P'"),
        ([build_gml_range("G", min=0)] * 2, "'G' twice"),
        (
            [build_gml_range("A", min=0, parent="B"), build_gml_range("B", min=0, parent="A")],
            "depend on each",
        ),
        ([], "has no gates"),
    ],
)
def test_read_gates_invalid_gating_ml_names_the_cause(tmp_path, elements, message):
    with pytest.raises(InputError, match=message):
        read_gates(write_gating_ml(tmp_path / "g.xml", *elements))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('<!DOCTYPE a [<!ENTITY e "text">]><Gating-ML>&e;</Gating-ML>', "DOCTYPE"),
        ("<Gating-ML>", "not valid XML"),
        ("<bdfacs/>", "document type 'bdfacs' is not supported"),
    ],
)
def test_read_gates_other_document_is_rejected(tmp_path, content, message):
    (tmp_path / "g.xml").write_text(content)
    with pytest.raises(InputError, match=message):
        read_gates(tmp_path / "g.xml")


def test_read_gates_flowjo_polygon_has_straight_edges_on_transformed_axes(tmp_path):
    triangle = build_element("g:PolygonGate", XY, build_vertices([(1, 0), (10_000, 0), (10_000, 200)]))
    sample = build_sample("a.fcs", build_population("P", triangle), transforms={"X": LOG, "Y": LINEAR})
    # The hypotenuse passes through (100, 100).
    assert compute_members(write_workspace(tmp_path / "w.wsp", sample), X=[100, 100], Y=[99, 101]) == {
        "P": [0]
    }


def test_read_gates_flowjo_ellipse_is_in_display_coordinates(tmp_path):
    ellipse = build_element(
        "g:EllipsoidGate",
        XY,
        build_element("g:foci", build_vertices([(128, 70), (128, 130)])),
        build_element("g:edge", build_vertices([(128, 50), (128, 150), (88, 100), (168, 100)])),
    )
    sample = build_sample("a.fcs", build_population("E", ellipse), transforms={"X": LOG, "Y": LINEAR})
    file = write_workspace(tmp_path / "w.wsp", sample)
    x_values = 10 ** (np.array([128, 128, 167, 169]) / 64)
    assert compute_members(file, X=x_values, Y=[149, 151, 100, 100]) == {"E": [0, 2]}


def test_read_gates_flowjo_gate_past_axis_edge_includes_off_scale_events(tmp_path):
    sample = build_sample(
        "a.fcs", build_population("R", build_range("X", min=-500, max=50)), transforms={"X": BIEX}
    )
    assert compute_members(write_workspace(tmp_path / "w.wsp", sample), X=[-9000, 0, 60]) == {"R": [0, 1]}


def test_biexponential_transform_is_odd_about_zero_and_logarithmic_at_the_top():
    transform = BiexponentialTransform(262_144, -10, 4.41854, 0)
    low, zero, high, lower_decade, upper_decade = transform.apply(np.array([-50, 0, 50, 1e4, 1e5]))
    assert zero == pytest.approx(0.5 / 4.41854, abs=1e-3)
    assert high - zero == pytest.approx(zero - low)
    assert upper_decade - lower_decade == pytest.approx(1 / 4.41854, rel=0.01)


def test_read_gates_flowjo_repeated_names_boolean_nodes_and_complements(tmp_path):
    child = build_population("Y+", build_range("Y", min=1))
    outside = build_element("g:RectangleGate", build_dimension("X", min=1), eventsInside=0)
    dependents = '<Dependents><Dependent name="A/Y+"/><Dependent name="B/Y+"/></Dependents>'
    sample = build_sample(
        "a.fcs",
        build_population("A", build_range("X", min=1), child),
        build_population("B", outside, child),
        build_element("OrNode", dependents, name="either"),
        build_element("NotNode", '<Dependents><Dependent name="either"/></Dependents>', name="neither"),
    )
    file = write_workspace(tmp_path / "w.wsp", sample)
    assert compute_members(file, X=[0, 0, 2, 2], Y=[0, 2, 0, 2]) == {
        "A": [2, 3],
        "A/Y+": [3],
        "B": [0, 1],
        "B/Y+": [1],
        "either": [1, 3],
        "neither": [0, 2],
    }
    with pytest.raises(InputError, match=r"several gates named 'Y\+'; pass one of 'A/Y\+', 'B/Y\+'"):
        read_gates(file).find_gate("Y+")


def test_read_gates_flowjo_compensates_only_prefixed_channels(tmp_path):
    sample = build_sample(
        "a.fcs",
        build_population("raw", build_range("Y", min=10)),
        build_population("compensated", build_range("Comp-Y", min=10)),
        extra=build_flowjo_matrix("XY", [[1, 0.5], [0, 1]]),
    )
    members = compute_members(write_workspace(tmp_path / "w.wsp", sample), X=[100, 100], Y=[55, 65])
    assert members == {"raw": [0, 1], "compensated": [1]}


def test_read_gates_flowjo_time_gate_uses_the_gain_of_the_axis(tmp_path):
    sample = build_sample(
        "a.fcs",
        build_population("early", build_range("Time", max=3)),
        transforms={"Time": ("linear", {"minRange": 0, "maxRange": 9, "gain": 0.02})},
        extra='<Keywords><Keyword name="$TIMESTEP" value="0.01"/></Keywords>',
    )
    events = read_fcs(write_fcs(tmp_path / "a.fcs", {"Time": [140, 160]}, TIMESTEP=0.01))
    masks = read_gates(write_workspace(tmp_path / "w.wsp", sample)).compute_masks(events)
    assert masks["early"].tolist() == [True, False]


def test_compute_masks_workspace_selects_the_gates_of_each_file(tmp_path):
    samples = [
        build_sample(name, build_population("P", build_range("X", min=minimum)), directory=f"file:/C:/{day}")
        for day, name, minimum in (("day1", "A 1.fcs", 1), ("day2", "A 1.fcs", 2), ("day2", "B.fcs", 3))
    ]
    file = write_workspace(tmp_path / "w.wsp", *samples)

    def count_events(path, workspace=file, **options):
        (tmp_path / path).parent.mkdir(exist_ok=True)
        events = read_fcs(write_fcs(tmp_path / path, {"X": [1, 2, 3, 4]}))
        return read_gates(workspace, **options).compute_masks(events)["P"].sum()

    assert [count_events(path) for path in ("day1/A 1.fcs", "day2/A 1.fcs", "B.fcs")] == [4, 3, 2]
    assert count_events("other.fcs", sample="B.fcs") == 2
    with pytest.raises(InputError, match="is not a gated sample"):
        count_events("other.fcs")
    with pytest.raises(InputError, match="matches several samples"):
        count_events("A 1.fcs")
    template = build_element("Subpopulations", build_population("P", build_range("X", min=4)))
    with_group = write_workspace(
        tmp_path / "g.wsp", *samples, groups=build_element("GroupNode", template, name="G")
    )
    assert [count_events("other.fcs", with_group), count_events("B.fcs", with_group, group="G")] == [1, 1]


@pytest.mark.parametrize(
    ("population", "transform", "message"),
    [
        (build_population("P", build_element("g:CurlyQuad", XY)), LINEAR, "gate type 'CurlyQuad'"),
        (build_population("P", build_range("X", min=0)), ("miltenyi", {}), "transform 'miltenyi'"),
        (build_element("ExternalPopNode", name="P"), LINEAR, "population type 'ExternalPopNode'"),
    ],
)
def test_read_gates_unsupported_flowjo_feature_is_refused_by_name(tmp_path, population, transform, message):
    file = write_workspace(tmp_path / "w.wsp", build_sample("a.fcs", population, transforms={"X": transform}))
    with pytest.raises(InputError, match=f"gate 'P'.*{message} is not supported"):
        read_gates(file)


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    triangle = build_element("g:PolygonGate", XY, build_vertices([(1, 0), (90, 0), (90, 200)]))
    child = build_population("C", build_range("Comp-Y", min=1))
    sample = build_sample(
        "a.fcs",
        build_population("P", triangle, child),
        transforms={"X": BIEX, "Y": ("logicle", {"T": 1000, "W": 1, "M": 4, "A": 0})},
        extra=build_flowjo_matrix("XY", [[1, 0.5], [0, 1]]),
    )
    return write_workspace(tmp_path_factory.mktemp("gates") / "w.wsp", sample)


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(st.data())
def test_read_gates_mutated_attribute_is_read_or_raises_input_error(workspace, data):
    content = workspace.read_text()
    match = data.draw(st.sampled_from(list(re.finditer(r'(?<==")[^"]*', content))))
    value = data.draw(st.sampled_from(["", "0", "-1", "1e300", "-1e300", "1e-300", "nan", "X"]))
    mutated = workspace.with_name("mutated.wsp")
    mutated.write_text(content[: match.start()] + value + content[match.end() :])
    try:
        with warnings.catch_warnings(action="error"):
            assert len(compute_members(mutated, X=[-5, 50], Y=[0, 50])) == 2
    except InputError as error:
        assert "\n" not in str(error)  # noqa: PT017
