"""Builders of Gating-ML and FlowJo XML."""

NAMESPACES = " ".join(
    f'xmlns:{prefix}="http://www.isac-net.org/std/Gating-ML/v2.0/{name}"'
    for prefix, name in (("g", "gating"), ("t", "transformations"), ("d", "datatypes"))
)


def build_element(tag, *children, **attributes):
    """An underscore in an attribute name becomes a hyphen, and a double one stays an underscore."""
    names = (name.replace("_", "-").replace("--", "_") for name in attributes)
    text = "".join(f' {name}="{value}"' for name, value in zip(names, attributes.values(), strict=True))
    return f"<{tag}{text}>{''.join(children)}</{tag}>"


def build_dimension(channel, **attributes):
    return build_element("g:dimension", f'<d:fcs-dimension d:name="{channel}"/>', **attributes)


def build_values(tag, child_tag, values):
    return build_element(tag, *(f'<{child_tag} d:value="{value}"/>' for value in values))


def build_vertices(points):
    return "".join(build_values("g:vertex", "g:coordinate", point) for point in points)


def build_range(channel, **bounds):
    return build_element("g:RectangleGate", build_dimension(channel, **bounds))


def build_population(name, shape, *children):
    subpopulations = build_element("Subpopulations", *children)
    return build_element("Population", build_element("Gate", shape), subpopulations, name=name)


def build_sample(name, *populations, transforms=None, extra="", directory="file:/C:/data"):
    """`transforms` maps a channel to the tag and the attributes of its transform."""
    axes = [
        build_element(f"t:{tag}", f'<d:parameter d:name="{channel}"/>', **attributes)
        for channel, (tag, attributes) in (transforms or {}).items()
    ]
    return build_element(
        "Sample",
        build_element("DataSet", uri=f"{directory}/{name.replace(' ', '%20')}"),
        build_element("Transformations", *axes),
        extra,
        build_element("SampleNode", build_element("Subpopulations", *populations), name=name, sampleID=name),
    )


def build_flowjo_matrix(detectors, rows):
    spectra = [
        build_element(
            "t:spillover",
            *(
                build_element("t:coefficient", parameter=detector, value=value)
                for detector, value in zip(detectors, row, strict=True)
            ),
            parameter=name,
        )
        for name, row in zip(detectors, rows, strict=True)
    ]
    return build_element("t:spilloverMatrix", *spectra, name="M", prefix="Comp-", suffix="")


def write_workspace(path, *samples, groups=""):
    content = build_element("Groups", groups) + build_element("SampleList", *samples)
    path.write_text(f"<Workspace {NAMESPACES}>{content}</Workspace>")
    return path


def write_gating_ml(path, *elements):
    path.write_text(f"<g:Gating-ML {NAMESPACES}>{''.join(elements)}</g:Gating-ML>")
    return path
