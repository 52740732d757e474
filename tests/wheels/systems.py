"""The three systems, each with a wheel from dist/ installed into a folder, and a way to run programs there."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
WORK = ROOT / "build-wheel"
# Wine 8 cannot answer Python's WMI queries, and its C library lacks functions that conda's copy of Microsoft's has.
OVERRIDES = "mscoree,mshtml,wbemprox=;ucrtbase=n,b"
WINE = {"WINEPREFIX": str(WORK / "wine"), "WINEDEBUG": "-all", "WINEDLLOVERRIDES": OVERRIDES}


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check", *arguments], check=True)


class System:
    """`folder` is where programs run. They are given paths relative to it."""

    def __init__(self, version, folder):
        self.folder, self.home = folder, WORK / "python" / f"{self.name}-{version}"
        platforms = [f"--platform={platform}" for platform in self.platforms]
        self.wanted = [*platforms, f"--python-version={version}", "--only-binary=:all:", f"--find-links={ROOT}/dist"]
        tag = {"3.10": "cp310-cp310", "3.11": "cp311-cp311"}.get(version, "cp312-abi3")
        (self.wheel,) = (ROOT / "dist").glob(f"onnxfit-*-{tag}-{self.platforms[0]}.whl")
        self.install()

    def run(self, *command, status=0):
        environment = {"PATH": "/usr/bin:/bin", "LANG": "C.UTF-8", "ORT_DISABLE_TELEMETRY": "1"} | WINE
        words = [*self.launcher, *command]
        pipes = {"stdin": subprocess.DEVNULL, "capture_output": True, "encoding": "utf-8", "errors": "replace"}
        done = subprocess.run(list(map(str, words)), cwd=self.folder, env=environment, **pipes)
        assert done.returncode == status, f"exit {done.returncode}: {done.stdout}{done.stderr}"
        return done

    def onnxfit(self, *arguments, **options):
        return self.run(self.program, *arguments, **options)

    def json(self, *arguments, **options):
        return json.loads(self.onnxfit(*arguments, "--json", **options).stdout)

    def install_with_own_pip(self, *others):
        """`others` are needed only on that system, so that the pip of this one would leave them out."""
        pip("download", *self.wanted, "--dest", self.folder / "wheels", self.wheel, *others)
        self.run(self.python, "-m", "pip", "install", "--no-compile", "--no-index", "--find-links=wheels", "onnxfit")


class OldDebian(System):
    """It sees neither the checkout, nor the network, nor a compiler."""

    name, platforms, runtime = "linux-64", ["manylinux_2_28_x86_64", "manylinux2014_x86_64"], []

    def install(self):
        self.launcher = ["bwrap", "--ro-bind", WORK / "debian11", "/", "--proc", "/proc", "--dev", "/dev"]
        self.launcher += ["--tmpfs", "/tmp", "--ro-bind", self.home, "/opt", "--bind", self.folder, "/home"]
        self.launcher += ["--chdir", "/home", "--unshare-net"]
        self.python, self.program = "/home/venv/bin/python", "/home/venv/bin/onnxfit"
        self.run("/opt/bin/python", "-m", "venv", "venv")
        self.install_with_own_pip()


class Qemu(System):
    """With glibc 2.28 itself. An emulated program cannot start another, so it is told where ONNX Runtime is."""

    name, platforms = "linux-aarch64", ["manylinux_2_28_aarch64", "manylinux2014_aarch64"]

    def install(self):
        site = self.folder / "site"
        # Release 1.32 crashes in qemu 7 as it is imported.
        pip("install", *self.wanted, "--no-compile", "--target", site, self.wheel, "onnxruntime==1.23.2")
        sysroot = WORK / "gcc" / self.name / "aarch64-conda-linux-gnu/sysroot"
        self.launcher = ["qemu-aarch64", "-cpu", "cortex-a72", "-L", sysroot]
        self.launcher += ["-E", f"LD_LIBRARY_PATH={self.home}/lib", "-E", f"PYTHONPATH={site}"]
        self.python, self.program = (self.home / "bin/python").resolve(), site / "bin/onnxfit"
        self.runtime = ["--onnxruntime", *site.glob("onnxruntime/capi/libonnxruntime.so*")]


class Wine(System):
    name, platforms, runtime, launcher = "win-64", ["win_amd64"], [], ["wine"]

    def install(self):
        self.python, self.program = "venv/Scripts/python.exe", "venv/Scripts/onnxfit.exe"
        # micromamba puts pip there, beside Lib, which is the same name to Windows.
        shutil.rmtree(self.home / "lib", ignore_errors=True)
        self.run(self.home / "python.exe", "-m", "venv", "venv")
        self.install_with_own_pip("pyreadline3")
