"""Coverage-guided fuzzing of the FCS and gate file readers, which may raise nothing but `InputError`.

Needs `pip install atheris`. Usage: python -m benches.fuzz_cytometry fcs|gates [-max_total_time=SECONDS]
"""

import sys
import tempfile
import warnings
from pathlib import Path

import atheris
import pandas as pd

from tests.reference.fcs import encode_data_set, encode_events

with atheris.instrument_imports(include=["cellkin.cytometry"], enable_loader_override=False):
    from cellkin.cytometry.event_table import EventTable, list_data_sets, read_fcs
    from cellkin.cytometry.gate_files.reader import read_gates
    from cellkin.errors import CellkinWarning, InputError

DIMENSIONS = "".join(
    f'<dimension min="0" max="9" transformation-ref="T" compensation-ref="M"><fcs-dimension name="{name}"/>'
    "</dimension>"
    for name in "XY"
)
NAMES = '<fcs-dimension name="X"/><fcs-dimension name="Y"/>'
VERTICES = [
    f'<vertex><coordinate value="{x}"/><coordinate value="{y}"/></vertex>'
    for x, y in ("11", "91", "19", "99")
]
GATING_ML = f"""<Gating-ML><transformation id="T"><logicle T="99" W="1" M="4" A="0"/></transformation>
<spectrumMatrix id="M"><fluorochromes>{NAMES}</fluorochromes><detectors>{NAMES}</detectors>
<spectrum><coefficient value="1"/><coefficient value="0"/></spectrum>
<spectrum><coefficient value="0"/><coefficient value="1"/></spectrum></spectrumMatrix>
<RectangleGate id="R">{DIMENSIONS}</RectangleGate>
<PolygonGate id="P" parent_id="R">{DIMENSIONS}{"".join(VERTICES)}</PolygonGate>
<BooleanGate id="B"><not><gateReference ref="P"/></not></BooleanGate></Gating-ML>"""
WORKSPACE = f"""<Workspace><SampleList><Sample><Transformations>
<biex maxRange="999" width="-10" pos="4" neg="0"><parameter name="X"/></biex>
<log offset="1" decades="4"><parameter name="Y"/></log></Transformations>
<SampleNode name="a"><Subpopulations><Population name="E"><Gate><EllipsoidGate>{DIMENSIONS}
<foci>{VERTICES[0] * 2}</foci><edge>{"".join(VERTICES)}</edge></EllipsoidGate></Gate></Population>
</Subpopulations></SampleNode></Sample></SampleList></Workspace>"""
EVENTS = EventTable.from_frame(pd.DataFrame({"X": [-1, 5], "Y": [0, 5]}))


def build_fcs_seeds():
    for integer_bits in (None, 16, 24):
        keywords, data = encode_events({"X": [1, 2], "Y": [3, 4], "Time": [0, 1]}, integer_bits=integer_bits)
        keywords |= {"$P1E": "4,1", "$P2G": 2, "$P2S": "a|b", "$P1S": ""}
        first = encode_data_set(
            keywords, data, padding=2, supplement={"SPILL": "2,X,Y,1,0.1,0,1"}, has_next=True
        )
        yield first + encode_data_set(keywords, data, padding=0, text_shift=None)


def read_every_data_set(file):
    read_fcs(file).to_frame()
    for number in list_data_sets(file)["data_set"]:
        read_fcs(file, data_set=number).to_frame()


def main(target, options):
    read_file, seeds = {
        "fcs": (read_every_data_set, build_fcs_seeds()),
        "gates": (
            lambda file: read_gates(file).compute_masks(EVENTS),
            [GATING_ML.encode(), WORKSPACE.encode()],
        ),
    }[target]
    warnings.simplefilter("error", RuntimeWarning)
    warnings.simplefilter("ignore", CellkinWarning)
    directory = Path(tempfile.mkdtemp())
    (corpus := directory / "corpus").mkdir()
    for index, seed in enumerate(seeds):
        (corpus / str(index)).write_bytes(seed)
        read_file(corpus / str(index))

    def check_input(content):
        (file := directory / "input").write_bytes(content)
        try:
            read_file(file)
        except InputError as error:
            if "\n" in str(error) or (str(file) not in str(error) and "DataFrame" not in str(error)):
                raise

    atheris.Setup([sys.argv[0], str(corpus), f"-artifact_prefix={directory}/", *options], check_input)
    atheris.Fuzz()


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
