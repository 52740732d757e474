"""The page, as headless Chromium shows it."""

import shutil

import pytest
from graphs import Graph, example, profile_flags
from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium")


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


def show(browser, path):
    page, requests = browser.new_page(viewport={"width": 1000, "height": 800}), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri())
    assert requests == [path.as_uri()]
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    return page


def test_fit_page_shows_memory_rewrites_and_growth(cli, browser, tmp_path):
    model, path = example("diffusion"), tmp_path / "page.html"
    report = cli.json(
        "fit", model, "-o", tmp_path / "fitted.onnx", *profile_flags(model), "--memory=1GiB", "--html", path
    )
    page = show(browser, path)
    chart = page.locator("figure").first
    before, after = (chart.locator(f"polyline.{name}").bounding_box() for name in ("before", "after"))
    assert before["y"] < chart.locator("line.budget").bounding_box()["y"] <= after["y"] + 5
    text = page.inner_text("body")
    assert report["rewrites"][0]["description"] in text
    assert "height*width" in text
    assert page.locator(".pairs figure", has_text="height").locator("text", has_text="the original").count() == 1


def test_names_stay_text(cli, browser, tmp_path):
    name = '</title></svg><script>document.title="x"</script><img src=a>&amp;"'
    g = Graph()
    model = g.save(tmp_path / "<b>.onnx", g.Relu(g.input("x", [name, 9]), out=name))
    cli("inspect", model, "--minShapes=x:1x9", "--maxShapes=x:99x9", "--html", tmp_path / "page.html")
    page = show(browser, tmp_path / "page.html")
    assert page.locator("script, img, h1 b").count() == 0
    assert name in page.inner_text("table")


def test_page_stays_small_for_many_nodes(cli, browser, tmp_path):
    g = Graph()
    x = g.input("x", [64])
    for i in range(20_000):
        x = g.Tile(x, [50]) if i == 12_345 else g.Slice(x, [0], [64]) if i == 12_346 else g.Neg(x)
    cli("inspect", g.save(tmp_path / "model.onnx", x), "--html", tmp_path / "page.html")
    assert (tmp_path / "page.html").stat().st_size < 100_000
    assert show(browser, tmp_path / "page.html").locator("polyline").bounding_box()["height"] > 150  # the one spike


def test_page_never_replaces_a_model(cli, tmp_path):
    model = shutil.copy(example("netvlad"), tmp_path / "model.onnx")
    for page in (model, tmp_path / "fitted.onnx"):
        cli("fit", model, "-o", tmp_path / "fitted.onnx", "--shapes=x:1x512x32x32", "--html", page, status=2)
    assert list(tmp_path.iterdir()) == [model] and model.read_bytes() == example("netvlad").read_bytes()
