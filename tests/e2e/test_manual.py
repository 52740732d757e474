"""Runs the manual's `console`, `python`, `cpp` and `json` blocks, and compares what the commands print.

`py` blocks need the reader's files. `sh` blocks need a GPU, PyTorch or hours, so only their flags are looked up.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from graphs import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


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


def commands_in(section):
    """Each command, and the lines after it."""
    return re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", "".join(blocks(section, "console")), re.MULTILINE)


def shows(shown, printed, is_measured):
    """Whether the manual has the printed words, with `...` for any. Measurements may differ."""
    if is_measured:
        shown, printed = (re.sub(r"\d[\d.,]*(e[-+]\d+)?( m?s| [KMG]iB)?", "0", text) for text in (shown, printed))
    pattern = ".*".join(re.escape(" ".join(part.split())) for part in shown.split("..."))
    return re.fullmatch(pattern, " ".join(printed.split())) is not None


def test_a_wrong_output_is_noticed():
    assert shows("a\n...\n12 b", "a x\ny 12  b\n", False) and shows("1.5 ms", "20 ms", True)
    assert not shows("a\n...\n12 b", "a x\n13 b", False) and not shows("", "a", False) and not shows("a 1", "b 1", True)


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
    for command, shown in commands_in(section):
        if variable := re.fullmatch(r'(\w+)="(.*)"', command):
            environment[variable[1]] = variable[2]
            continue
        done = subprocess.run(
            command,
            shell=True,
            cwd=folder,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert done.returncode == command.endswith("# exits 1"), f"{command}\n{done.stdout}"
        assert shows(shown, done.stdout, "onnxfit bench" in command), f"{command}\n{done.stdout}"


@pytest.mark.parametrize("code", every("sh"))
def test_programs_and_their_flags_exist(code):
    for line in code.replace("\\\n", " ").replace("&&", "\n").splitlines():
        words = line.split("#")[0].split()
        assert words[:1] != ["onnxfit"], "belongs in a console block, where it is run"
        name = words[2].replace(".", "/") if words[:2] == ["python", "-m"] else words[words[0] == "python"]
        if "/" not in name and words[0] != "python" or name.startswith("build") or words[:3] == ["python", "-m", "pip"]:
            continue
        (source,) = [path for end in ("", ".py", "/__main__.py") if (path := ROOT / f"{name}{end}").is_file()]
        assert [word for word in words if word.startswith("--") and word.split("=")[0] not in source.read_text()] == []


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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links(page):
    prose = re.sub(r"^```.*?^```$", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)
    for link, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / (link or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], link


@pytest.mark.parametrize("code", every("c\\+\\+"))
def test_quoted_source_is_in_the_tree(code):
    assert any("".join(code.split()) in "".join(path.read_text().split()) for path in (ROOT / "src").glob("**/*.cpp"))


def test_the_walk_through_names_every_pass(cli, tmp_path):
    error = cli(
        "fit",
        ROOT / "examples/netvlad.onnx",
        "-o",
        tmp_path / "m.onnx",
        "--shapes=x:1x512x32x32",
        "--dump-after=?",
        status=2,
    )
    passes = error.stderr.split("one of ")[1].strip().split(", ")
    for page in ("architecture", "passes"):
        text = (ROOT / "docs" / f"{page}.md").read_text()
        assert len(passes) > 20 and [name for name in passes if f"`{name}`" not in text] == []


def test_reference_names_every_flag(cli):
    helps = "".join(cli(command, "--help").stdout for command in ("inspect", "fit", "split", "verify", "bench"))
    reference = (ROOT / "docs" / "reference.md").read_text()
    missing = {flag for flag in re.findall(r"^  \S*?(--[\w-]+)", helps, re.MULTILINE) if flag not in reference}
    assert missing == {"--help", "--output"}
