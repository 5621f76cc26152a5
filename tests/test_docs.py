"""The documentation pages and the docstrings of the public API are complete and runnable."""

import annotationlib
import inspect
import re
import subprocess
import sys
from functools import cached_property
from pathlib import Path

import pytest

import cellkin as ck

REPOSITORY_ROOT = Path(__file__).parents[1]
PAGES = [REPOSITORY_ROOT / "README.md", *sorted((REPOSITORY_ROOT / "docs").glob("*.md"))]
CODE_BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)
RELATIVE_LINK = re.compile(r"\]\((?!http)([^)#]+)")
DOCSTRING_SECTION = re.compile(r"^([A-Z][A-Za-z ]+)\n-{3,}\n", re.MULTILINE)
PUBLIC_MODULES = [ck, ck.analysis, ck.cytometry, ck.plot, ck.simulate, ck.switching, ck.dilution]
EXPORTS = {
    f"{module.__name__}.{name}": getattr(module, name) for module in PUBLIC_MODULES for name in module.__all__
}


def parse_docstring_sections(value):
    _, *titles_and_bodies = DOCSTRING_SECTION.split(inspect.getdoc(value) or "")
    return dict(zip(titles_and_bodies[::2], titles_and_bodies[1::2], strict=True))


def find_missing_documentation(function):
    """List the parameters and sections that the docstring of an exported function lacks."""
    sections = parse_docstring_sections(function)
    parameter_headers = re.findall(r"^\S[^:\n]*", sections.get("Parameters", ""), re.MULTILINE)
    documented_names = set(re.findall(r"\w+", " ".join(parameter_headers)))
    signature = inspect.signature(function, annotation_format=annotationlib.Format.STRING)
    required_sections = ["Examples"] if signature.return_annotation == "None" else ["Returns", "Examples"]
    return [
        *(name for name in signature.parameters if name not in documented_names),
        *(title for title in required_sections if title not in sections),
    ]


def iter_public_members(exported_class):
    """Yield the name and value of each public method and property that cellkin defines for a class."""
    for base_class in exported_class.__mro__:
        if base_class.__module__.startswith("cellkin"):
            for name, member in vars(base_class).items():
                is_routine = inspect.isroutine(member) or isinstance(member, property | cached_property)
                if is_routine and not name.startswith("_"):
                    yield name, getattr(exported_class, name)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if CODE_BLOCK.search(page.read_text())], ids=lambda page: page.name
)
def test_page_examples_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # This module name puts the examples under the filter that turns our warnings into errors.
    namespace = {"__name__": __name__}
    for language, code in CODE_BLOCK.findall(page.read_text()):
        if language == "python":
            exec(compile(code, page.name, "exec"), namespace)
        else:
            script = f'cellkin() {{ "{sys.executable}" -m cellkin "$@"; }}\n{code}'
            process = subprocess.run(["bash", "-ec", script], capture_output=True, text=True, check=False)
            assert process.returncode == 0, f"{code}\n{process.stderr}"


def test_relative_links_have_existing_targets():
    broken_links = [
        (page.name, target)
        for page in PAGES
        for target in RELATIVE_LINK.findall(page.read_text())
        if not (page.parent / target).exists()
    ]
    assert broken_links == []


def test_site_navigation_lists_every_page():
    navigation = (REPOSITORY_ROOT / "zensical.toml").read_text()
    assert [page.name for page in PAGES[1:] if f'"{page.name}"' not in navigation] == []


def test_api_page_lists_every_export():
    text = (REPOSITORY_ROOT / "docs" / "api.md").read_text()
    assert [path for path in EXPORTS if not re.search(rf"[`.]{path.rpartition('.')[2]}\b", text)] == []


def test_exported_functions_document_parameters_result_and_example():
    omissions = {
        path: missing
        for path, value in EXPORTS.items()
        if inspect.isfunction(value) and (missing := find_missing_documentation(value))
    }
    assert omissions == {}


def test_members_of_exported_classes_have_docstrings():
    undocumented_members = [
        f"{path}.{name}"
        for path, value in EXPORTS.items()
        if inspect.isclass(value)
        for name, member in iter_public_members(value)
        if not inspect.getdoc(member)
    ]
    assert undocumented_members == []
