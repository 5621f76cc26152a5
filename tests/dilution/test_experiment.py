import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import cellkin as ck
from cellkin import InputError, dilution
from cellkin.cytometry.logicle import LogicleTransform
from tests.reference.fcs import write_fcs

EVENTS = dilution.simulate([0.2, 0.3, 0.3, 0.2], unlabelled_share=0.1, events=4000)
SAMPLE = EVENTS.sample
CONTROL = EVENTS.control
UNLABELED = EVENTS.unlabelled
LOGICLE = LogicleTransform()


def transform_tubes(transform):
    return {"samples": transform(SAMPLE), "control": transform(CONTROL)}


def round_trip_fcs(file, intensities, **keywords):
    """Write `intensities` to an FCS file with a spillover matrix, and read them back compensated."""
    write_fcs(file, {"G": intensities, "R": UNLABELED}, SPILL="2,G,R,1,0,0.1,1", **keywords)
    return dilution.read_events(file, "G")


@pytest.fixture(scope="module")
def chase_result():
    """A chase at 1.5 divisions per week without resolved peaks, in which most cells are dim by day 45."""

    def simulate_animals(day):
        proportions = stats.poisson.pmf(np.arange(30), 1.5 * day / 7)
        return [
            dilution.simulate(proportions, width=0.45, events=3000, seed=10 * day + animal_index).sample
            for animal_index in range(2)
        ]

    samples = {day: simulate_animals(day) for day in (7, 14, 21, 45)}
    return dilution.chase(samples, control=simulate_animals(0), unlabelled=UNLABELED, dirichlet=False)


@pytest.mark.parametrize("method", ["ladder", "mixture"])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"control": None}, "brightest"),
        ({"samples": SAMPLE[:50]}, "too few events: 50"),
        ({"samples": []}, "too few events: 0"),
        ({"samples": np.minimum(SAMPLE, 40_000)}, "saturated"),
        ({"control": np.minimum(CONTROL, 55_000)}, "control is saturated"),
        ({"control": CONTROL / 5}, "voltage"),
        ({"unlabelled": CONTROL}, "not separated from the unlabeled control"),
        ({"samples": np.append(SAMPLE, np.nan)}, "nan at index 4000"),
        ({"samples": np.zeros(500)}, "no signal"),
        ({"samples": "a.fcs"}, "read_events"),
        ({"samples": np.ones((500, 3))}, "one-dimensional"),
        ({"unlabeled": UNLABELED}, "unknown option 'unlabeled'"),
        ({"brightest_undivided": "no"}, "True or False"),
        ({"level": 90}, "level"),
        ({"samples": LOGICLE.apply(SAMPLE)}, "sample 1 appears to be on a display scale"),
        (transform_tubes(LOGICLE.apply), "display scale"),
        (transform_tubes(lambda values: np.round(1023 * LOGICLE.apply(values)).clip(0)), "display scale"),
        (transform_tubes(lambda values: 4096 * LOGICLE.apply(values)), "display scale"),
        (transform_tubes(lambda values: np.arcsinh(values / 150)), "display scale"),
    ],
)
def test_fit_rejects_invalid_input(arguments, message, method):
    with pytest.raises(InputError, match=message):
        dilution.fit(**{"samples": SAMPLE, "control": CONTROL, "method": method} | arguments)


def test_fit_rejects_sample_without_label():
    with pytest.raises(InputError, match="events are brighter than autofluorescence"):
        dilution.fit(UNLABELED, control=CONTROL, unlabelled=UNLABELED)


def test_fit_rejects_undivided_peak_brighter_than_control():
    events = dilution.simulate([0.1, 0.2, 0.3, 0.4])
    with pytest.raises(InputError, match="brighter than the undivided control"):
        dilution.fit(events.sample, control=0.4 * events.control)


def test_fit_rejects_files_with_different_voltages(tmp_path):
    sample = round_trip_fcs(tmp_path / "a.fcs", SAMPLE, P1V=450)
    control = round_trip_fcs(tmp_path / "b.fcs", CONTROL, P1V=520)
    with pytest.raises(
        InputError, match=r"b.fcs was acquired at a detector voltage of 520 and .*a.fcs at 450"
    ):
        dilution.fit(sample, control=control)


def test_fit_detects_saturation_after_compensation(tmp_path):
    sample = round_trip_fcs(tmp_path / "a.fcs", np.minimum(SAMPLE, 32767), P1R=32768)
    with pytest.raises(InputError, match="saturated"):
        dilution.fit(sample, control=CONTROL)


def test_generations_probabilities_are_calibrated():
    assignments = dilution.fit(SAMPLE, control=CONTROL).generations(SAMPLE)
    accuracy = (assignments["divisions"].fillna(-1) == EVENTS.divisions).mean()
    assert accuracy > 0.93
    assert assignments["probability"].mean() == pytest.approx(accuracy, abs=0.015)


def test_chase_without_peaks_recovers_rate_and_excludes_censored_days(chase_result):
    assert chase_result.rates["estimate"].item() == pytest.approx(1.5, rel=0.05)
    assert "day 45: excluded" in chase_result.notes[-1]


def test_divisions_round_trips_through_save_and_pickle(chase_result, tmp_path):
    chase_result.save(tmp_path / "run")
    for restored in (ck.load(tmp_path / "run"), pickle.loads(pickle.dumps(chase_result))):
        assert repr(restored) == repr(chase_result)
        pd.testing.assert_frame_equal(
            restored.generations(SAMPLE, replicate=3), chase_result.generations(SAMPLE, replicate=3)
        )


def test_fit_sheet_matches_published_esophagus_rate(public_data):
    days = [0, 7, 12, 18]
    files = [str(public_data / "dye" / "oesophagus" / f"eso_{day}day.txt") for day in days]
    sheet = pd.DataFrame({"file": files, "time": days, "role": ["control", *["sample"] * 3]})
    rates = dilution.fit_sheet(sheet, wide=True, dirichlet=False).rates
    assert rates["estimate"].item() == pytest.approx(2.9, rel=0.1)
