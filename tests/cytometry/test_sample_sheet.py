import pytest

from cellkin import InputError
from cellkin.cytometry.sample_sheet import read_sample_sheet
from cellkin.cytometry.samples import read_experiment
from cellkin.cytometry.settings import GatingSettings


@pytest.fixture
def read_rows(tmp_path):
    """Read a sheet with the given rows. File `n.csv` holds a single event of intensity n."""

    def write_and_read_sheet(*rows, header="File,Animal,Condition,Time,Role", factors=None):
        for file_index in range(9):
            (tmp_path / f"{file_index}.csv").write_text(f"GFP\n{file_index}\n")
        (tmp_path / "sheet.csv").write_text("\n".join([header, *rows]))
        return read_experiment(
            read_sample_sheet(tmp_path / "sheet.csv", factors), "GFP", GatingSettings()
        ).samples

    return write_and_read_sheet


def get_file_indices(animals):
    return [int(intensities[0]) for animal in animals for intensities in animal.tube_intensities]


def test_read_experiment_groups_tubes_and_selects_most_specific_controls(read_rows):
    wild_type, knockout, heterozygote = read_rows(
        "0.csv,a,wt,7,sample",
        "1.csv,a,wt,7,",
        "2.csv,a,ko,7,sample",
        "3.csv,b,het,7,sample",
        "4.csv,c,wt,0,control",
        "5.csv,a,ko,0,Control",
        "6.csv,d,ko,0,control",
        "7.csv,,,,control",
        "8.csv,,blank,,unlabeled",
    )
    assert get_file_indices([wild_type.animal]) == [0, 1]
    assert get_file_indices(wild_type.undivided_controls) == [4]
    assert get_file_indices(knockout.undivided_controls) == [5]
    assert get_file_indices(heterozygote.undivided_controls) == [7]
    assert get_file_indices(wild_type.unlabeled_controls) == [8]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("7", 7),
        ("Day 7", 7),
        ("d3", 3),
        ("36 h", 1.5),
        ("2 weeks", 14),
        ("1.5E+00", 1.5),
        ("PD21", "PD21"),
        ("NA", ""),
    ],
)
def test_read_sample_sheet_parses_time_as_days_or_label(read_rows, text, expected):
    assert read_rows(f"0.csv,a,,{text},sample")[0].animal.key.time == expected


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (["0.csv,a,,,treated"], "row 2: role must be .* got 'treated'"),
        (["x.csv,a,,,sample"], "row 2: .*x.csv is not a file"),
        (["0.csv,a,,,sample", "0.csv,b,,,sample"], "row 3: .* twice"),
        (["0.csv,a,x,,sample", "1.csv,,y,,control", "2.csv,,z,,control"], "'x' has no control"),
        (["0.csv,a,x,,", "1.csv,b,y,,", "2.csv,,y,,control"], "'x' has no control row, and it cannot use"),
        (["0.csv,a,,,", "./0.csv,,,,control"], "row 3: .* both sample and control"),
        (["0.csv,a,wt,,", "1.csv,b,WT,,"], "row 3: Condition is 'WT', but 'wt'"),
        (["0.csv,a,wt,,", "1.csv,b,wt.,,"], "row 3: Condition is 'wt.', but 'wt'"),
        (["0.csv,m 1,,,", "1.csv,M_1,,,"], "row 3: Animal is 'M_1', but 'm 1'"),
    ],
)
def test_read_experiment_rejects_invalid_sheet(read_rows, rows, message):
    with pytest.raises(InputError, match=message):
        read_rows(*rows)


FACTOR_HEADER = "file,genotype,dose,well,strain,role"
FACTOR_ROWS = (
    "0.csv,wt,1,A1,B6,",
    "1.csv,ko,1,A2,B6,",
    "2.csv,ko,10,A3,B6,",
    "3.csv,wt,0,A4,,control",
    "4.csv,ko,,A5,B6,control",
)


def test_read_experiment_uses_varying_columns_as_factors_and_matches_controls_by_them(read_rows):
    samples = read_rows(*FACTOR_ROWS, header=FACTOR_HEADER)
    assert samples[2].animal.key.factors == (("genotype", "ko"), ("dose", "10"))
    assert [get_file_indices(sample.undivided_controls) for sample in samples] == [[3], [4], [4]]


def test_read_sample_sheet_with_factors_ignores_other_columns(read_rows):
    samples = read_rows(*FACTOR_ROWS, header=FACTOR_HEADER, factors=["Genotype"])
    assert samples[2].animal.key.factors == (("genotype", "ko"),)


def test_read_experiment_matches_controls_by_donor_and_notes_borrowed_one(read_rows):
    rows = ["0.csv,w1,d1,", "1.csv,w2,d2,", "2.csv,w3,d3,", "3.csv,w4,d1,control", "4.csv,w5,d2,control"]
    samples = read_rows(*rows, header="file,animal,donor,role")
    assert [get_file_indices(sample.undivided_controls) for sample in samples] == [[3], [4], [3, 4]]
    assert [len(sample.notes) for sample in samples] == [0, 0, 1]
