"""Runs a model in the runtimes of `ort-wasm` and `ort-webgpu`."""

import os
import shutil
import subprocess
import tempfile
import threading
from dataclasses import dataclass, field
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from playwright.sync_api import ConsoleMessage, Error, sync_playwright

Arrays = dict[str, NDArray[Any]]
HERE = Path(__file__).parent
CHROMIUM_FLAGS = ["--enable-unsafe-webgpu", "--disable-gpu-watchdog"]
NATIVE = """
import sys, numpy, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1], providers=["WebGpuExecutionProvider"], enable_fallback=0)
assert "WebGpuExecutionProvider" in session.get_providers(), "there is no WebGPU device"
for path in sys.argv[2:]:
    numpy.savez(path, *session.run(None, dict(numpy.load(path))))
"""


@dataclass
class Run:
    outputs: list[list[NDArray[Any]]] = field(default_factory=list)  # of each request
    failure: str = ""  # all that the runtime said, if it failed
    bytes: int | None = None  # the size of the heap, or the most in the device's buffers


def serve(folders: dict[str, Path]) -> ThreadingHTTPServer:
    """Serves each folder under its name, on the loopback address."""

    class Handler(SimpleHTTPRequestHandler):
        def translate_path(self, path: str) -> str:
            folder, _, name = path.lstrip("/").partition("/")
            return str(folders.get(folder, HERE) / Path(name).name)

        def do_PUT(self) -> None:
            (folders["arrays"] / Path(self.path).name).write_bytes(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(204)
            self.end_headers()

        def log_message(self, format: str, *arguments: object) -> None:
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server


def stored(inputs: Arrays, folder: Path, request: int) -> list[dict[str, object]]:
    listed: list[dict[str, object]] = []
    for name, array in inputs.items():
        file = f"input_{request}_{len(listed)}"
        array.tofile(folder / file)
        listed.append({"name": name, "file": file, "type": array.dtype.name, "dims": list(array.shape)})
    return listed


def in_chromium(model: Path, requests: list[Arrays], provider: str, web: Path) -> Run:
    """`web` is the dist folder of onnxruntime-web."""
    errors: list[str] = []
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        arrays = Path(scratch)
        server = serve({"web": web, "models": model.parent, "arrays": arrays})
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS).new_page()

        # A refused buffer fails no call: the run goes on, and returns wrong results.
        def note(message: ConsoleMessage) -> None:
            if "WebGPU validation error" in message.text and not page.is_closed():
                errors.append(message.text)
                page.close()

        page.on("console", note)
        job = {
            "provider": provider,
            "model": model.name,
            "dataFiles": [path.name for path in model.parent.glob(f"{model.name}.data")],
            "requests": [stored(inputs, arrays, index) for index, inputs in enumerate(requests)],
        }
        try:
            page.goto(f"http://127.0.0.1:{server.server_port}/page/")
            answer = page.evaluate("async job => (await import('/page/browser.js')).run(job)", job)
        except Error as error:
            errors.append(error.message)
        finally:
            server.shutdown()
        if errors:
            return Run(failure=errors[0])
        outputs = [
            [np.fromfile(arrays / one["file"], one["type"]).reshape(one["dims"]) for one in result]
            for result in answer["results"]
        ]
        return Run(outputs, bytes=answer["bytes"])


def in_native_webgpu(model: Path, requests: list[Arrays], python: Path) -> Run:
    """`python` has onnxruntime-webgpu, which cannot share an environment with onnxruntime."""
    with tempfile.TemporaryDirectory() as scratch:
        files = [Path(scratch) / f"{index}.npz" for index in range(len(requests))]
        for file, inputs in zip(files, requests, strict=True):
            np.savez(file, allow_pickle=False, **inputs)
        environment = os.environ | {"ORT_DISABLE_TELEMETRY": "1"}
        done = subprocess.run([python, "-c", NATIVE, model, *files], capture_output=True, text=True, env=environment)
        if done.returncode:
            return Run(failure=done.stderr or f"exit code {done.returncode}")
        return Run([list(np.load(file).values()) for file in files])
