"""Runs the stages that `split` wrote, like one ONNX Runtime session. docs/large-models.md describes it."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, Protocol

from onnxfit import _native
from onnxfit._arguments import File
from onnxfit._stage import Port, Ports, Provider, Stage, Values

# One request in each stage and one waiting for it keep all of them busy.
REQUESTS_PER_STAGE = 2


class Engine(Protocol):
    ports: list[Ports]

    def run(self, wanted: Sequence[str], feeds: Values) -> Values: ...
    def close(self) -> None: ...


class InProcess:
    """Each stage has one thread, since its budget is for one request at a time, from one thread."""

    def __init__(self, stages: Sequence[Stage]) -> None:
        self._workers = [(stage, ThreadPoolExecutor(1, "onnxfit-stage")) for stage in stages]
        self.ports = [thread.submit(stage.ports).result() for stage, thread in self._workers]
        self._reads = [{port.name for port in ports.inputs + ports.optional_inputs} for ports in self.ports]

    def run(self, wanted: Sequence[str], feeds: Values) -> Values:
        values = dict(feeds)
        for index, (stage, thread) in enumerate(self._workers):
            values |= thread.submit(stage.run, {n: v for n, v in values.items() if n in self._reads[index]}).result()
            needed = set(wanted).union(*self._reads[index + 1 :])
            values = {name: value for name, value in values.items() if name in needed}
        return values

    def close(self) -> None:
        while self._workers:
            self._workers.pop()[1].shutdown()


def _providers(kind: str, device: int) -> list[Provider]:
    names = {"cpu": [], "cuda": ["CUDA"], "tensorrt": ["Tensorrt", "CUDA"]}
    if kind not in names:
        raise _native.InputError(f"the manifest's provider is '{kind}', not one of {', '.join(names)}; split again")
    return [*((f"{name}ExecutionProvider", {"device_id": device}) for name in names[kind]), "CPUExecutionProvider"]


class Pipeline:
    """The stages in `folder`, each on its device. Any number of threads may call it.

    devices: the GPU of each stage, in one process; 0, 1, 2 and so on by default.
    providers: ONNX Runtime's, for every stage, instead of those of the target.
    threads: of each stage.
    ray: True for Ray actors on the instance that is connected, or on a new local one; or a cluster's address.
    actor_options: Ray's, for every actor.
    retries: of a request whose worker dies.
    patience: the seconds for which a worker may be missing or mute before requests fail.
    """

    def __init__(
        self,
        folder: File,
        *,
        devices: Sequence[int] | None = None,
        providers: Sequence[Provider] | None = None,
        threads: int | None = None,
        ray: bool | str = False,
        actor_options: Mapping[str, Any] | None = None,
        retries: int = 3,
        patience: float = 300,
    ) -> None:
        folder = Path(folder).absolute()
        inputs, outputs, files, kind = _native.manifest(folder)
        if devices is not None and ray:
            raise _native.InputError("Ray chooses the devices; drop `devices`, and use `actor_options`")
        if devices is None:
            # An actor sees only its own GPU.
            devices = [0] * len(files) if ray else range(len(files))
        if len(devices) != len(files):
            raise _native.InputError(f"'{folder}' has {len(files)} stages, but {len(devices)} devices are given")
        if retries < 0 or not patience > 0:
            raise _native.InputError(f"retries is {retries} and patience {patience}; give 0 or more, and over 0")
        stages = [
            Stage(str(folder / file), providers or _providers(kind, device), threads, calls_kernels)
            for (file, calls_kernels), device in zip(files, devices, strict=True)
        ]
        self._engine: Engine
        if ray:
            from onnxfit._ray import OnRay

            self._engine = OnRay(stages, None if ray is True else ray, actor_options or {}, retries, patience)
        else:
            self._engine = InProcess(stages)
        self._requests = ThreadPoolExecutor(REQUESTS_PER_STAGE * len(stages), "onnxfit-request")

        def ports(names: Sequence[str], side: str) -> list[Port]:
            known = {port.name: port for stage in reversed(self._engine.ports) for port in getattr(stage, side)}
            return [known[name] for name in names if name in known]

        self._ports = Ports(ports(inputs, "inputs"), ports(inputs, "optional_inputs"), ports(outputs, "outputs"))

    def get_inputs(self) -> list[Port]:
        return list(self._ports.inputs)

    def get_overridable_initializers(self) -> list[Port]:
        return list(self._ports.optional_inputs)

    def get_outputs(self) -> list[Port]:
        return list(self._ports.outputs)

    def submit(self, output_names: Sequence[str] | None, input_feed: Values) -> Future[list[Any]]:
        """Start a request, which overlaps with others. Leave its arrays unchanged until it is done."""
        inputs, optional, outputs = ([port.name for port in side] for side in self._ports)
        wanted, feeds = list(output_names or outputs), dict(input_feed)
        for what, given, known in (("input", feeds, inputs + optional), ("output", wanted, outputs)):
            if unknown := [name for name in given if name not in known]:
                raise _native.InputError(f"the model has no {what} '{unknown[0]}'; its {what}s are {known}")
        if missing := [name for name in inputs if name not in feeds]:
            raise _native.InputError(f"the inputs {missing} are missing; only {list(feeds)} are given")

        def request() -> list[Any]:
            values = self._engine.run(wanted, feeds)
            return [values[name] for name in wanted]

        return self._requests.submit(request)

    def run(self, output_names: Sequence[str] | None, input_feed: Values) -> list[Any]:
        """As onnxruntime.InferenceSession.run. Raises InputError or PipelineError."""
        return self.submit(output_names, input_feed).result()

    def close(self) -> None:
        """Finish the requests that were submitted, and release the stages."""
        self._requests.shutdown()
        self._engine.close()

    def __enter__(self) -> "Pipeline":
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if error_type is not None:
            self._requests.shutdown(wait=False, cancel_futures=True)
        self.close()
