"""Runs the manual: its `console`, `python`, `cpp` and `json` blocks. `sh` and `py` blocks need the reader's files."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from graphs import ROOT

PAGES = [
    ROOT / "README.md",
    *(
        ROOT / "docs" / f"{name}.md"
        for name in ("browser", "large-models", "passes", "recipes", "reference", "targets")
    ),
]


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", text, re.DOTALL | re.MULTILINE)


def every(language):
    return [pytest.param(code, id=page.stem) for page in PAGES for code in blocks(page.read_text(), language)]


SECTIONS = [
    pytest.param(section, id=section.splitlines()[0].strip("# "))
    for page in PAGES
    for section in page.read_text().split("\n## ")
    if blocks(section, "console")
]


@pytest.fixture
def folder(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    return tmp_path


@pytest.fixture(scope="session")
def hub():
    huggingface_hub = pytest.importorskip("huggingface_hub")
    try:
        huggingface_hub.model_info("Xenova/all-MiniLM-L6-v2", timeout=20)
    except Exception as error:
        pytest.skip(f"the Hugging Face hub cannot be reached: {error}")


@pytest.mark.parametrize("section", SECTIONS)
def test_commands(cli, folder, section, request):
    path = f"{Path(cli.path).parent}:{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment = os.environ | {"PATH": path}
    if "$ hf download" in section or "smollm2.onnx" in section:
        request.getfixturevalue("hub")
        # Checking every pass would take most of the time.
        del environment["ONNXFIT_CHECK_PASSES"]
    if "smollm2.onnx" in section:
        from decoder import write_decoder

        write_decoder(folder / "smollm2.onnx", layers=2)
    for code in blocks(section, "python"):
        subprocess.run([sys.executable, "-c", code], cwd=folder, check=True)
    for command in re.findall(r"^\$ ((?:.*\\\n)*.*)", "".join(blocks(section, "console")), re.MULTILINE):
        done = subprocess.run(command, shell=True, cwd=folder, env=environment, capture_output=True, text=True)
        assert done.returncode == command.endswith("# exits 1"), f"{command}\n{done.stdout}{done.stderr}"


@pytest.mark.parametrize("code", every("python"))
def test_python(folder, code):
    pytest.importorskip("onnxfit", reason="needs `pip install .`")
    subprocess.run([sys.executable, "-c", code], cwd=folder, check=True)


@pytest.mark.parametrize("code", every("cpp"))
def test_cpp(folder, code):
    library = next((ROOT / "build").glob("**/libonnxfit.so"), None)
    if library is None:
        pytest.skip("needs libonnxfit.so in build/")
    flags = ["-std=c++20", f"-I{ROOT / 'include'}", library, f"-Wl,-rpath,{library.parent}", "-o", folder / "main"]
    (folder / "main.cpp").write_text(code)
    subprocess.run(["c++", folder / "main.cpp", *flags], check=True)
    assert b"Wrote" in subprocess.run([folder / "main"], cwd=folder, check=True, capture_output=True).stdout


@pytest.mark.parametrize("code", every("json"))
def test_target_file(cli, tmp_path, code):
    (tmp_path / "target.json").write_text(code)
    read = json.loads(cli("targets", tmp_path / "target.json").stdout)
    for key, value in json.loads(code).items():
        assert key == "extends" or (value.keys() <= read[key].keys() if isinstance(value, dict) else value == read[key])


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))], ids=lambda page: page.stem
)
def test_links(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_reference_names_every_flag(cli):
    helps = "".join(cli(command, "--help").stdout for command in ("inspect", "fit", "verify", "bench"))
    reference = (ROOT / "docs" / "reference.md").read_text()
    missing = {flag for flag in re.findall(r"^  \S*?(--[\w-]+)", helps, re.MULTILINE) if flag not in reference}
    assert missing == {"--help", "--output"}
