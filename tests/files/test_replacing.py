"""While a model and its data file are replaced, the output is at every instant one whole model."""

import itertools
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from twins import listing, parse, run, save

X = np.random.default_rng(0).normal(size=(2, 32)).astype(np.float32)
OPERATORS = {"old": "Tanh", "new": "Relu", "other": "Sin"}


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """Models that differ in both graph and weights, and the library that makes calls fail."""
    folder = tmp_path_factory.mktemp("sources")
    for seed, (name, op) in enumerate(OPERATORS.items()):
        w = np.random.default_rng(seed).normal(size=(32, 32)).astype(np.float32)
        text = f"g (float[2, 32] x) => (float[2, 32] y) {{ h = MatMul(x, w)  y = {op}(h) }}"
        save(parse(text, w=w), folder / f"{name}.onnx")
    source = Path(__file__).with_name("faults.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-w", source, "-o", folder / "faults.so"], check=True)
    return folder


class Output:
    def __init__(self, cli, sources, folder):
        self.cli, self.sources, self.folder, self.path = cli, sources, folder, folder / "out.onnx"
        self.results = {name: run(sources / f"{name}.onnx", {"x": X})[0] for name in OPERATORS}

    def start(self, name, external=True, **faults):
        command = [self.cli.path, "fit", self.sources / f"{name}.onnx", "-o", self.path]
        environment = os.environ | {"LD_PRELOAD": str(self.sources / "faults.so")}
        environment |= {f"FAULT_{key.upper()}": str(value) for key, value in faults.items() if value}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(command + ["--external-data"] * external, env=environment, text=True, **pipes)

    def fit(self, name, **options):
        process = self.start(name, **options)
        errors = process.communicate()[1]
        return process.returncode, errors

    def only(self, name):
        shutil.rmtree(self.folder)
        self.folder.mkdir()
        assert name is None or self.fit(name)[0] == 0
        return listing(self.folder)

    def model(self):
        if not self.path.exists():
            return None
        onnx.checker.check_model(self.path)
        (y,) = run(self.path, {"x": X})
        return next((name for name, wanted in self.results.items() if np.allclose(y, wanted, atol=1e-4)), "a mix")

    def visible(self):
        return {name: content for name, content in listing(self.folder).items() if not name.startswith(".")}


@pytest.fixture
def output(cli, sources, tmp_path):
    return Output(cli, sources, tmp_path)


def test_replacing_gives_the_same_files_as_writing_afresh(output):
    afresh = output.only("new")
    output.only("old")
    assert output.fit("new") == (0, "") and listing(output.folder) == afresh


@pytest.mark.parametrize("plain", [False, True], ids=["links", "no links"])
@pytest.mark.parametrize("earlier", ["old", None])
def test_a_kill_at_any_step_leaves_a_whole_model_and_the_next_fit_tidies_up(output, earlier, plain):
    tidy, seen = output.only("other"), set()
    for step in itertools.count(1):
        output.only(earlier)
        status, _ = output.fit("new", at=step, kills=True, plain=plain)
        seen.add(output.model())
        if status == 0:
            break
        assert status == -9 and output.fit("other")[0] == 0 and output.visible() == tidy
    assert step > 2 and seen == {earlier, "new"}


@pytest.mark.parametrize("plain", [False, True], ids=["links", "no links"])
@pytest.mark.parametrize("earlier", ["old", None])
def test_a_full_disk_at_any_step_changes_nothing_or_leaves_the_new_model(output, earlier, plain):
    statuses = set()
    for step in itertools.count(1):
        before = output.only(earlier)
        status, errors = output.fit("new", at=step, plain=plain)
        statuses.add(status)
        if status == 0:
            assert output.model() == "new" and len(listing(output.folder)) == 2
        else:
            assert "No space left" in errors and listing(output.folder) == before
        if "fault!" not in errors:
            break
    assert statuses == {0, 2}


def test_weights_that_stay_under_the_side_name_are_reported(output):
    warned = 0
    for step in itertools.count(1):
        output.only("old")
        _, errors = output.fit("new", at=step)
        for side in output.folder.glob("out.onnx.onnxfit-*.data"):
            assert f"its weights are in '{side}'" in errors
            warned += 1
        if "fault!" not in errors:
            break
    assert warned > 0


def test_fits_at_once_leave_one_of_their_models(output):
    whole = [output.only(name) for name in ("new", "other")]
    for attempt in range(40):
        output.only("old" if attempt % 2 else None)
        processes = [output.start(name, pauses=True) for name in ("new", "other")]
        assert [(process.communicate()[1], process.returncode) for process in processes] == [("", 0)] * 2
        assert listing(output.folder) in whole


def test_only_side_files_of_this_output_are_removed(output):
    output.only("old")
    kept = ["out.onnx.onnxfit-mine.data", "out.onnx.1.data", "next.onnx.onnxfit-0123456789ab.data"]
    for name in [*kept, "out.onnx.onnxfit-0123456789ab.data"]:
        (output.folder / name).touch()
    output.fit("new", external=False)
    assert set(listing(output.folder)) == {*kept, "out.onnx", "out.onnx.data"}
