"""Stages as Ray actors. Ray schedules them, moves the tensors, restarts a worker and repeats its calls."""

import os
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from unittest import mock

import numpy as np

from onnxfit._native import InputError
from onnxfit._stage import PipelineError, Ports, Stage, Values

try:
    import ray
except ImportError as error:
    raise ImportError("running stages on Ray needs `pip install 'onnxfit[ray]'`") from error

SECONDS_BETWEEN_CHECKS = 1.0
# Ray asks a cloud's metadata server about a TPU that it finds, unless it is told their number.
LOCAL_RESOURCES = {"TPU": 0.0}


@contextmanager
def on_loopback() -> Iterator[None]:
    """Ray nodes that start within this listen on the loopback address, and contact nothing else.

    Ray finds its address by the route to a public DNS server, unless it is barred from forming clusters. Its API
    server probes the metadata addresses of three clouds even with the dashboard and usage statistics off, and has
    no switch. Actors do not need it. If Ray renames what is patched here, this raises before anything starts.
    """
    quiet = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0", "ORT_DISABLE_TELEMETRY": "1"}
    with (
        mock.patch.dict(os.environ, quiet),
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        mock.patch("ray._private.node.Node.start_api_server"),
    ):
        yield


def _connect(address: str | None) -> bool:
    """Returns whether Ray has only this machine."""
    if ray.is_initialized():
        connected = ray.get_runtime_context().gcs_address
        if address not in (None, "auto", connected):
            raise InputError(f"Ray is connected to {connected}, not {address}; give ray=True, or call ray.shutdown()")
    elif address is None or address == "local":
        with on_loopback():
            ray.init("local", include_dashboard=False, resources=LOCAL_RESOURCES)
    else:
        ray.init(address)
    return ray.get_runtime_context().gcs_address.startswith("127.")


class _Worker:
    """Its answer to `ping` comes from a second thread, so a long run does not look like a lost worker."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage

    @ray.method(concurrency_group="health")
    def ping(self) -> None:
        pass

    def ports(self) -> Ports:
        return self._stage.ports()

    def run(self, parcels: Sequence[Sequence[str]], feeds: Values, *received: Values) -> Any:
        """The last result is empty, and stands for the run itself."""
        results = self._stage.run({name: value for values in (feeds, *received) for name, value in values.items()})
        return (*({name: results[name] for name in names} for names in parcels), None) if parcels else None


class OnRay:
    def __init__(
        self, stages: Sequence[Stage], address: str | None, options: Mapping[str, Any], retries: int, patience: float
    ) -> None:
        is_local = _connect(address)
        self._files, self._retries, self._patience = [stage.file for stage in stages], retries, patience
        on_gpu = stages[0].provider != "CPUExecutionProvider"
        # Stages on one machine share its cores, however few those are.
        chosen: dict[str, Any] = {"num_cpus": 0 if is_local else stages[0].threads or 1, "num_gpus": int(on_gpu)}
        chosen |= {"max_restarts": -1, "max_task_retries": retries, "scheduling_strategy": "SPREAD", **options}
        if is_local:
            if (gpus := ray.cluster_resources().get("GPU", 0)) < chosen["num_gpus"] * len(stages):
                raise PipelineError(
                    f"{len(stages)} stages need {chosen['num_gpus']} GPU each, and Ray has {gpus:g}; "
                    "to share one, give actor_options={'num_gpus': 0.25}"
                )
            cores = max(len(os.sched_getaffinity(0)) // len(stages), 1)
            stages = [replace(stage, threads=stage.threads or cores) for stage in stages]
        chosen["concurrency_groups"] = {"health": 1}
        actor = ray.remote(**chosen)(_Worker)
        self._workers: list[Any] = [actor.remote(stage) for stage in stages]
        self._lock = threading.Lock()
        self._pings: dict[int, tuple[Any, float]] = {}
        try:
            self.ports: list[Ports] = self._get([worker.ports.remote() for worker in self._workers])
        except BaseException:
            self.close()
            raise
        self._reads = [{port.name for port in ports.inputs + ports.optional_inputs} for ports in self.ports]

    def run(self, wanted: Sequence[str], feeds: Values) -> Values:
        """Submits all stages at once. Results with the same readers go as one parcel, from worker to worker."""
        caller = len(self._workers)
        mail: dict[int, list[Any]] = defaultdict(list)
        runs = []
        for index, worker in enumerate(self._workers):
            parcels: dict[tuple[int, ...], list[str]] = defaultdict(list)
            for port in self.ports[index].outputs:
                readers = [later for later in range(index + 1, caller) if port.name in self._reads[later]]
                if readers or port.name in wanted:
                    parcels[(*readers, *[caller] * (port.name in wanted))].append(port.name)
            own = {name: value for name, value in feeds.items() if name in self._reads[index]}
            call = worker.run.options(num_returns=len(parcels) + 1)
            results = call.remote(list(parcels.values()), own, *mail.pop(index, []))
            *sent, done = results if parcels else [results]
            runs.append(done)
            for addresses, parcel in zip(parcels, sent, strict=True):
                for address in addresses:
                    mail[address].append(parcel)
        # Every stage must succeed, since any of them may hold the check of the shapes.
        received = self._get(runs + mail[caller])[len(runs) :]
        # Ray's arrays are views of its store, which cannot be written.
        return {n: v.copy() if isinstance(v, np.ndarray) else v for values in received for n, v in values.items()}

    def _get(self, references: list[Any]) -> list[Any]:
        while True:
            try:
                return ray.get(references, timeout=SECONDS_BETWEEN_CHECKS)
            except ray.exceptions.GetTimeoutError:
                self._require_workers()
            except ray.exceptions.RayError as error:
                cause = getattr(error, "cause", None)
                while isinstance(cause, ray.exceptions.RayTaskError):
                    cause = cause.cause
                if isinstance(cause, PipelineError):
                    raise PipelineError(*cause.args) from None
                raise PipelineError(
                    f"a worker failed or died, and {self._retries} retries did not help; "
                    f"it may lack memory. Ray says: {error}"
                ) from error

    def _require_workers(self) -> None:
        """Ray would wait for ever for a worker that is frozen, or that no node has room for."""
        with self._lock:
            for index, worker in enumerate(self._workers):
                ping, since = self._pings.get(index, (None, 0.0))
                if ping is None or ray.wait([ping], timeout=0)[0]:
                    self._pings[index] = worker.ping.options(max_task_retries=-1).remote(), time.monotonic()
                elif time.monotonic() - since > self._patience:
                    raise PipelineError(
                        f"the worker for '{self._files[index]}' has not answered for {self._patience:g} seconds; "
                        "see whether a node has the resources for it, or raise `patience`"
                    )

    def close(self) -> None:
        while self._workers:
            ray.kill(self._workers.pop())
