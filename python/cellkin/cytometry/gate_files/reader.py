"""`read_gates`, which recognizes the format from the root element."""

from cellkin._util.paths import PathLike, as_path
from cellkin._util.validation import validate_instance
from cellkin.cytometry.gate_files.elements import read_xml
from cellkin.cytometry.gate_files.flowjo import parse_workspace
from cellkin.cytometry.gate_files.gating_ml import parse_gating_ml
from cellkin.cytometry.strategy import GatingStrategy
from cellkin.errors import InputError


def read_gates(path: PathLike, *, sample: str | None = None, group: str | None = None) -> GatingStrategy:
    """Read gates, with their transforms and compensation, from Gating-ML 2.0 or a FlowJo 10 workspace.

    By default, a file that a workspace contains gets its own gates. Any other file gets the gates that all
    samples share, or else those of the only gated group.

    Parameters
    ----------
    path
        A Gating-ML 2.0 file, or a workspace (``.wsp``) or template (``.wspt``) of FlowJo 10.
    sample
        The name of a sample of the workspace, whose gates then apply to every file.
    group
        The name of a group of the workspace, whose gates then apply to every file.

    Returns
    -------
    GatingStrategy
        The gates. A name that a workspace repeats is prefixed with its ancestors, as in ``"CD4+/IFNg+"``.

    Raises
    ------
    InputError
        If the file is invalid, has no gates, or uses an unsupported gate or transform, which is named.

    Examples
    --------
    >>> with open("gates.xml", "w") as stream:
    ...     _ = stream.write('''<Gating-ML><RectangleGate id="bright">
    ...         <dimension min="500" compensation-ref="FCS"><fcs-dimension name="FITC-A"/></dimension>
    ...     </RectangleGate></Gating-ML>''')
    >>> events = ck.cytometry.EventTable.from_frame(pd.DataFrame({"FITC-A": [20, 900]}))
    >>> ck.cytometry.read_gates("gates.xml").compute_masks(events)
       bright
    0   False
    1    True
    """
    file = as_path(path)
    options = {name: value for name, value in {"sample": sample, "group": group}.items() if value is not None}
    for name, value in options.items():
        validate_instance(name, value, str)
    if len(options) > 1:
        raise InputError(f"sample={sample!r} cannot be combined with group={group!r}; omit one")
    root = read_xml(file)
    if root.tag == "Gating-ML":
        if options:
            raise InputError(
                f"{file} is a Gating-ML file, which has no samples or groups; omit {min(options)}"
            )
        strategy = parse_gating_ml(root)
    elif root.tag == "Workspace":
        strategy = parse_workspace(root, sample=sample, group=group)
    else:
        root.raise_unsupported("document type", root.tag, "Gating-ML 2.0 or a FlowJo 10 workspace (.wsp)")
    if not strategy.gate_names:
        raise InputError(f"{file} has no gates; save it again from FlowJo 10, or export Gating-ML 2.0")
    return strategy
