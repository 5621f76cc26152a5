"""The explorer in headless Chromium, operated through its controls."""

import shutil
from xml.etree import ElementTree

import anndata
import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

import cellkin as ck
from cellkin.plot.colors import PALETTE

SVG = "{http://www.w3.org/2000/svg}"
TREE = ck.Tree.from_newick("((a:1,b:1)0.9:1,(c:1,d:1)0.4:1);")
# The rows are not in the order of the leaves.
CELLS = pd.DataFrame(
    {
        "cell": [*"dcba"],
        "r1": [0, 0, 3, 3],
        "r2": [1, 1, 1, 1],
        "x": [10, 9, 1, 0.5],
        "y": [0, 10, 0, 10],
        "tissue": ["skin", "gut", "gut", "gut"],
    }
)
# With four cells, rows are 44 pixels high and start at pixel 84. The branch of (a,b) starts at the left.
FIRST_CLADE = {"x": 100, "y": 128}


@pytest.fixture(scope="module")
def browser():
    executable = shutil.which("chromium")
    assert executable, "install Chromium, as `chromium` on the PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@pytest.fixture
def open_html(browser, tmp_path):
    """A function that opens a page. The test fails on any script error, dialog or network request."""
    page = browser.new_page(viewport={"width": 1200, "height": 800}, offline=True)
    problems = []
    page.on("pageerror", lambda error: problems.append(error.message))
    page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("request", lambda request: request.url.startswith("http") and problems.append(request.url))
    expect.set_options(timeout=30_000)

    def open_page(html):
        (tmp_path / "page.html").write_text(html)
        page.goto((tmp_path / "page.html").as_uri())
        root = page.frame_locator("iframe") if "<iframe" in html else page
        root.locator("#tree").scroll_into_view_if_needed()
        expect(root.locator("#status")).to_contain_text("Showing")
        return page

    yield open_page
    page.close()
    assert problems == []


@pytest.fixture
def small_page(open_html):
    return open_html(ck.view(TREE, recording=ck.Characters.from_frame(CELLS)).html)


def download_file(page, button):
    with page.expect_download() as download:
        button.click()
    return download.value.path()


def download_cells(page):
    return pd.read_csv(download_file(page, page.locator("#export-cells")), keep_default_na=False)


def download_svg(page):
    return ElementTree.parse(download_file(page, page.locator("#export-svg"))).getroot()


def list_svg_texts(page):
    return [element.text for element in download_svg(page).iter(f"{SVG}text")]


def count_colored_pixels(page):
    """Count the pixels that are not gray in the left and in the right half of the scatter plot."""
    return page.locator("#map").evaluate("""(canvas) => {
      const { data, width } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
      const counts = [0, 0];
      for (let index = 0; index < data.length; index += 4) {
        if (data[index] !== data[index + 2]) counts[Number(index / 4 % width >= width / 2)]++;
      }
      return counts;
    }""")


def test_click_on_clade_shows_support_edits_and_positions_and_exports_its_cells(small_page):
    assert all(count_colored_pixels(small_page))
    small_page.locator("#tree").click(position=FIRST_CLADE)
    expect(small_page.locator("#selection-title")).to_have_text("Clade: 2 cells")
    expect(small_page.locator("#details dd")).to_have_text(["1", "1", "0.9", "r1: state 3"])
    left_count, right_count = count_colored_pixels(small_page)
    assert left_count > right_count == 0
    expected = {"cell": ["a", "b"], "x": [0.5, 1], "y": [10, 0], "tissue": ["gut", "gut"]}
    assert download_cells(small_page).drop(columns="colony").to_dict("list") == expected


def test_double_click_opens_clade_and_up_closes_it(small_page):
    small_page.locator("#tree").dblclick(position=FIRST_CLADE)
    expect(small_page.locator("#status")).to_have_text("Showing 2 of 4 cells")
    assert set(list_svg_texts(small_page)) & set("abcd") == {"a", "b"}
    small_page.click("#up")
    expect(small_page.locator("#status")).to_have_text("Showing 4 of 4 cells")


def test_lasso_and_legend_select_cells(small_page):
    box = small_page.locator("#map").bounding_box()
    for index, (x, y) in enumerate([(0.5, 0.005), (0.995, 0.005), (0.995, 0.995), (0.5, 0.995)]):
        small_page.mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"])
        if index == 0:
            small_page.mouse.down()
    small_page.mouse.up()
    assert download_cells(small_page)["cell"].tolist() == ["c", "d"]
    small_page.locator("#legend").get_by_text("gut").click()
    assert download_cells(small_page)["cell"].tolist() == ["a", "b", "c"]


def test_color_by_gene_shows_its_range_and_obsm_is_plotted(open_html):
    adata = anndata.AnnData(np.array([[0.0], [2], [4], [10]]), CELLS.set_index("cell")[["tissue"]])
    adata.var_names = ["Sox2"]
    adata.obsm["X_umap"] = CELLS[["x", "y"]].to_numpy()
    page = open_html(ck.view(TREE, adata, genes="Sox2").html)
    expect(page.locator("#embedding option")).to_have_text(["umap"])
    page.locator("#tree").click(position=FIRST_CLADE)
    expect(page.locator("#legend .range span")).to_have_text(["0", "mean 7", "10"])
    assert count_colored_pixels(page)[1] == 0
    page.select_option("#color", "tissue")
    stroke_colors = {path.get("stroke") for path in download_svg(page).iter(f"{SVG}path")}
    assert set(PALETTE[:2]) <= stroke_colors


def test_search_finds_cell_in_another_colony(open_html):
    page = open_html(ck.view({"first": TREE, "second": ck.Tree.from_newick("((e,target10),target1);")}).html)
    page.fill("#search", "target1")
    page.press("#search", "Enter")
    expect(page.locator("#selection-title")).to_have_text("target1")
    expect(page.locator("#colony")).to_have_value("second")


def test_names_stay_text_in_page_svg_and_csv(open_html):
    names = ["</script><b>x</b>", "<img src=x onerror=alert(1)>", "=1+1", 'é,"$payload']
    tree = ck.Tree.from_parents([-1, 0, 1, 1, 0, 4, 4], ["", "", *names[:2], "", *names[2:]])
    cells = pd.DataFrame({"cell": names, names[0]: names})
    page = open_html(ck.view({names[1]: tree, "other": TREE}, cells.assign(colony=names[1])).html)
    expect(page.locator("#legend .entry span:nth-child(2)")).to_have_text(sorted(names))
    page.locator("#tree").hover(position={"x": 800, "y": 150})
    expect(page.locator("#tooltip h2")).to_have_text(names[1])
    assert page.locator("img, b").count() == 0
    assert set(names) <= set(list_svg_texts(page))
    assert download_cells(page)["cell"].tolist() == [*names[:2], "'=1+1", names[3]]


@pytest.mark.parametrize("shape", ["balanced", "caterpillar", "star"])
def test_large_tree_has_bounded_shape_count_and_zooms_and_pans(open_html, shape):
    leaf_count = 2**16
    indices = np.arange(1, leaf_count + 1 if shape == "star" else 2 * leaf_count - 1)
    parents = {"balanced": (indices - 1) // 2, "caterpillar": (indices - 1) // 2 * 2, "star": 0 * indices}
    tree = ck.Tree.from_parents([-1, *parents[shape]], [f"n{index}" for index in [0, *indices]])
    page = open_html(ck.view(tree).html)
    assert 0 < sum(path.get("d").count("M") for path in download_svg(page).iter(f"{SVG}path")) < 20_000
    page.mouse.move(600, 400)
    page.mouse.wheel(0, -2600)
    expect(page.locator("#status")).not_to_contain_text("Showing 65,536")

    def list_visible_rows():
        return np.flatnonzero(pd.Index(tree.leaves).isin(list_svg_texts(page)))

    rows = list_visible_rows()
    assert 20 < len(rows) < 40
    page.locator("#tree").drag_to(
        page.locator("#tree"), source_position={"x": 300, "y": 600}, target_position={"x": 300, "y": 300}
    )
    assert 8 < list_visible_rows()[0] - rows[0] < 20


def test_single_cell_tree_draws(open_html):
    assert "only" in list_svg_texts(open_html(ck.view(ck.Tree.from_newick("only;")).html))


def test_notebook_frame_can_download_cells(open_html):
    page = open_html(ck.view(TREE, CELLS)._repr_html_())
    button = page.frame_locator("iframe").locator("#export-cells")
    assert pd.read_csv(download_file(page, button))["cell"].tolist() == [*"abcd"]


def test_reconstruction_report_embeds_explorer_with_transfer_support(open_html, run_cellkin, tmp_path):
    CELLS.to_csv(tmp_path / "cells.csv", index=False)
    run_cellkin("reconstruct", "cells.csv", "--out", "run")
    frame = open_html((tmp_path / "run" / "report.html").read_text()).frame_locator("iframe")
    expect(frame.locator("#status")).to_have_text("Showing 4 of 4 cells")
    expect(frame.locator("#color option")).to_contain_text(["tissue", "support", "transfer support"])
