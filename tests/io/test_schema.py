"""Stored names and versions are independent of the Python classes."""

import dataclasses
import json
import pickle
from dataclasses import dataclass, field
from importlib import import_module

import pandas as pd
import pytest

import cellkin as ck
from cellkin.io.migrations import MIGRATIONS
from cellkin.io.results import RESULT_MODULES, Result
from cellkin.io.schema import declare_storage
from cellkin.io.storage import SCHEMAS_BY_KIND

# The version and stored field names of each kind. "=" marks a field with a default, which a stored record may
# lack. Within a version, the only compatible changes are adding such a field and giving a field a default.
# Renaming a Python field must not change this table: use `declare_storage`. Other changes need a migration.
STORED_SCHEMAS = {
    "analysis.clades": (1, "colonies failures notes cells clades trees"),
    "analysis.coupling": (1, "colonies failures notes pairs types column permutations"),
    "analysis.distances": (1, "colonies failures notes pairs cells"),
    "analysis.expansions": (1, "colonies failures notes cells clades nodes trees"),
    "analysis.fitness": (1, "colonies failures notes cells method trees level"),
    "analysis.growth": (1, "colonies failures notes lineages population rates level"),
    "analysis.heritability": (1, "colonies failures notes features modules correlations cells fdr"),
    "analysis.neighbors": (1, "colonies failures notes cells neighbors"),
    "analysis.spatial": (1, "colonies failures notes curve diffusion level"),
    "analysis.ancestral_values": (1, "colonies failures notes ancestors cells rate noise column level"),
    "analysis.transitions": (
        1,
        "colonies failures notes counts total timing states cells ancestors column level",
    ),
    "clones": (1, "cells colonies integrations recording"),
    "comparison": (1, "scores unmatched"),
    "cytometry.gating": (1, "counts gates compensation notes histograms outlines spillover="),
    "design": (1, "table budget target colonies"),
    "dilution": (
        1,
        "proportions summary replicates histograms dirichlet rates notes method level factors= comparisons= "
        "kinetics= cohorts= decay= wells= failures= gating=",
    ),
    "reconstruction": (1, "trees colonies failures recording settings clades= cells= draws="),
    "reconstruction.model": (1, "readout unit parameters sites fixed= site_model="),
    "reconstruction.sampler": (
        1,
        "chain_count= burn_in_sweeps= sampling_sweeps= thinning_interval= max_disagreement=",
    ),
    "reconstruction.settings": (
        1,
        "method seed= bootstrap= binary= metric= costs= model= sampler= topology= max_stored_draws=",
    ),
    "reconstruction.site": (1, "rate integrations= outcomes= misread_calls= alleles="),
    "simulation": (1, "recording trees colonies"),
    "simulation.levels": (1, "grna= cas9= readout= measured="),
    "simulation.smfish": (1, "mean= shape= between= intact= collapsed="),
    "simulation.variation": (1, "within= between="),
    "switching": (
        1,
        "rates states cells trees colonies unmatched methods notes gene method unit level ancestors= "
        "log_likelihood= kinship= frequencies= misclassification= consistency= models= stationarity= "
        "goodness_of_fit= heritability= division_rates= comparisons= failures=",
    ),
}
EXAMPLE_KIND = "example"


def has_default(dataclass_field):
    return {dataclass_field.default, dataclass_field.default_factory} != {dataclasses.MISSING}


def list_stored_fields(schema):
    return {
        schema.fields[item.name].name + ("=" if has_default(item) else "")
        for item in dataclasses.fields(schema.record_class)
        if item.init
    }


@pytest.fixture
def original_result(tmp_path):
    """A result of a temporary kind, saved in `tmp_path`. Tests define later versions of its class."""

    @dataclass(frozen=True)
    class Original(Result, kind=EXAMPLE_KIND):
        table: pd.DataFrame
        percent: float

    result = Original(pd.DataFrame({"count": [1, 2]}), 50.0)
    result.save(tmp_path)
    yield result
    del SCHEMAS_BY_KIND[EXAMPLE_KIND]


def restore_pickled_state(record_class, original):
    record = record_class.__new__(record_class)
    record.__setstate__(original.__getstate__())
    return record


def test_stored_schemas_match_pinned_table():
    for module_name in (*RESULT_MODULES.values(), "cellkin.cytometry.summary"):
        import_module(module_name)
    actual = {kind: (schema.version, list_stored_fields(schema)) for kind, schema in SCHEMAS_BY_KIND.items()}
    assert actual == {
        kind: (version, set(names.split())) for kind, (version, names) in STORED_SCHEMAS.items()
    }
    assert set(RESULT_MODULES) == {
        kind for kind, schema in SCHEMAS_BY_KIND.items() if issubclass(schema.record_class, Result)
    }


def test_load_after_renaming_and_adding_fields_restores_values(original_result, tmp_path):
    @dataclass(frozen=True)
    class Renamed(Result, kind=EXAMPLE_KIND):
        counts: pd.DataFrame = field(metadata=declare_storage(name="table"))
        percent: float
        label: str = "default"

    for result in (ck.load(tmp_path), restore_pickled_state(Renamed, original_result)):
        assert isinstance(result, Renamed)
        assert (result.counts["count"].tolist(), result.percent, result.label) == ([1, 2], 50, "default")
    result.save(tmp_path / "copy")
    assert (tmp_path / "copy" / "table.csv").read_bytes() == (tmp_path / "table.csv").read_bytes()


def test_load_applies_only_migrations_after_stored_version(original_result, tmp_path, monkeypatch):
    def convert_percent(fields):
        return {"table": fields["table"], "fraction": fields["percent"] / 100}

    def shift_fraction(fields):
        return {**fields, "fraction": fields["fraction"] - 0.25}

    state = original_result.__getstate__()

    @dataclass(frozen=True)
    class Migrated(Result, kind=EXAMPLE_KIND):
        table: pd.DataFrame
        fraction: float

    monkeypatch.setitem(MIGRATIONS, EXAMPLE_KIND, [convert_percent])
    ck.load(tmp_path).save(tmp_path / "version2")
    assert ck.load(tmp_path / "version2").fraction == 0.5
    MIGRATIONS[EXAMPLE_KIND].append(shift_fraction)
    unpickled = Migrated.__new__(Migrated)
    unpickled.__setstate__(state)
    assert ck.load(tmp_path).fraction == ck.load(tmp_path / "version2").fraction == unpickled.fraction == 0.25


@pytest.mark.parametrize(
    ("changes", "expected_message"),
    [
        ({"version": 2}, "schema version 2"),
        ({"record": "future"}, "kind 'future'"),
        ({"fields": {"table": None, "percent": 1, "future": 0}}, "unknown fields 'future'"),
    ],
)
def test_load_with_later_schema_asks_for_upgrade(original_result, tmp_path, changes, expected_message):
    manifest = json.loads((tmp_path / "run.json").read_text())
    manifest["result"] |= changes
    (tmp_path / "run.json").write_text(json.dumps(manifest))
    with pytest.raises(ck.InputError, match=f"{expected_message}.*upgrade cellkin"):
        ck.load(tmp_path)


def test_pickle_of_reconstruction_keeps_source_of_trees():
    result = ck.reconstruct(ck.simulate.colonies(2).recording, method="nj", bootstrap=0)
    restored = pickle.loads(pickle.dumps(result))
    assert restored.trees.source is restored
    assert list(pickle.loads(pickle.dumps(result.trees.select(["colony2"]))).source.trees) == ["colony2"]
