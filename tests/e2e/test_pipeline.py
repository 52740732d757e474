"""onnxfit.Pipeline, in one process and on Ray. Every Ray node here is started within `on_loopback`."""

import os
import signal
import subprocess
import sys
import time

import numpy as np
import onnx
import onnxruntime
import pytest
from graphs import Graph, run
from stages import assert_close, chain, decoder, decoder_feeds, rows

onnxfit = pytest.importorskip("onnxfit", reason="needs `pip install .`")
DIMS = {"tokens": (1, 200), "past": (0, 100), "total": (1, 300)}


def assert_serves_the_decoder(pipeline, model):
    session = onnxruntime.InferenceSession(model)
    for side in ("get_inputs", "get_outputs"):
        want = [(port.name, port.type) for port in getattr(session, side)()]
        assert [(port.name, port.type) for port in getattr(pipeline, side)()] == want
    requests = [decoder_feeds(1 + 7 * i, i) for i in range(20)]
    for feeds, future in [(feeds, pipeline.submit(None, feeds)) for feeds in requests]:
        assert_close(future.result(60), session.run(None, feeds))
    with pytest.raises(onnxfit.PipelineError, match=r"(?s)stage_\d.onnx.*past.3"):
        pipeline.run(["present.0"], requests[0] | {"past.3": np.zeros((1, 0, 5), np.float32)})
    some = ["present.2", "logits"]
    got = pipeline.run(some, requests[3])
    assert_close(got, session.run(some, requests[3]))
    assert all(array.flags.writeable for array in got)


def test_in_one_process(tmp_path):
    model, folder = decoder(tmp_path / "m.onnx"), tmp_path / "stages"
    result = onnxfit.split(onnx.load(model), folder, devices=3, dims=DIMS)
    assert len(result.stages) == 3 and onnxfit.inspect(folder) and onnxfit.verify(model, folder)
    with onnxfit.Pipeline(folder) as pipeline:
        assert_serves_the_decoder(pipeline, model)
        feeds = decoder_feeds(1, 0)
        for outputs, given, message in [
            (None, feeds | {"other": 1}, "no input 'other'"),
            (["bias"], feeds, "no output 'bias'"),
            (None, {"ids": feeds["ids"]}, "are missing"),
        ]:
            with pytest.raises(onnxfit.InputError, match=message):
                pipeline.run(outputs, given)
    with pytest.raises(onnxfit.InputError, match="3 stages, but 2 devices"):
        onnxfit.Pipeline(folder, devices=[0, 1])
    with pytest.raises(onnxfit.InputError, match="no manifest.json"):
        onnxfit.Pipeline(tmp_path)
    (folder / "stage_1.onnx").unlink()
    with pytest.raises(onnxfit.PipelineError, match="cannot load .*stage_1.onnx"):
        onnxfit.Pipeline(folder)


@pytest.mark.filterwarnings("ignore:Specified provider")
@pytest.mark.skipif("CUDAExecutionProvider" in onnxruntime.get_available_providers(), reason="there is CUDA")
def test_stages_for_a_gpu_do_not_fall_back_to_the_cpu_unasked(tmp_path):
    model, folder = chain(tmp_path / "m.onnx"), tmp_path / "stages"
    onnxfit.split(model, folder, devices=2, dims={"rows": 4}, target="ort-cuda")
    with pytest.raises(onnxfit.PipelineError, match="CUDAExecutionProvider"):
        onnxfit.Pipeline(folder)
    with onnxfit.Pipeline(folder, providers=["CPUExecutionProvider"]) as pipeline:
        assert_close(pipeline.run(None, rows(4)), run(model, rows(4)))


def test_bfloat16_crosses(tmp_path):
    g = Graph()
    half = g.Cast(g.Sin(g.input("x", [64, 256])), to=onnx.TensorProto.BFLOAT16)
    model = g.save(tmp_path / "m.onnx", g.Sin(g.Cast(half, to=onnx.TensorProto.FLOAT)))
    assert onnxfit.split(model, tmp_path / "stages", devices=2).stages[1]["received_bytes"] == 64 * 256 * 2
    with onnxfit.Pipeline(tmp_path / "stages") as pipeline:
        assert_close(pipeline.run(None, rows(64)), run(model, rows(64)))


LOCAL = """
import ipaddress, sys, numpy, onnxfit
with onnxfit.Pipeline(sys.argv[1], ray=True) as pipeline:
    import psutil  # Ray brings it
    assert pipeline.run(None, {"x": numpy.zeros((3, 256), "f")})[0].shape == (3, 256)
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    assert not any("dashboard.py" in " ".join(process.cmdline()) for process in family[1:])
    ends = [end.ip for process in family for one in process.net_connections() for end in (one.laddr, one.raddr) if end]
    addresses = [ipaddress.ip_address(end.removeprefix("::ffff:")) for end in ends]
    assert addresses and all(address.is_loopback for address in addresses), ends
"""


def test_a_local_instance_stays_on_loopback(tmp_path):
    pytest.importorskip("ray")
    onnxfit.split(chain(tmp_path / "m.onnx"), tmp_path / "stages", devices=3, dims={"rows": 3})
    subprocess.run([sys.executable, "-c", LOCAL, tmp_path / "stages"], check=True, timeout=240)


@pytest.fixture
def two_nodes():
    ray = pytest.importorskip("ray")
    from onnxfit._ray import LOCAL_RESOURCES, on_loopback
    from ray.cluster_utils import Cluster

    with on_loopback():
        cluster = Cluster()
        try:
            # Each node has room for one worker.
            for _ in range(2):
                cluster.add_node(num_cpus=1, include_dashboard=False, resources=LOCAL_RESOURCES | {"card": 1})
            yield cluster
        finally:
            ray.shutdown()
            cluster.shutdown()


def places(pipeline):
    """The node and the process of each worker."""
    import ray

    def place(_):
        return ray.get_runtime_context().get_node_id(), os.getpid()

    return ray.get([worker.__ray_call__.remote(place) for worker in pipeline._engine._workers], timeout=120)


def test_on_two_nodes_with_workers_that_die(tmp_path, two_nodes):
    options = {"ray": two_nodes.address, "actor_options": {"resources": {"card": 1}}, "threads": 1}
    model = decoder(tmp_path / "decoder.onnx")
    onnxfit.split(model, tmp_path / "decoder", devices=2, dims=DIMS)
    with onnxfit.Pipeline(tmp_path / "decoder", **options) as pipeline:
        assert_serves_the_decoder(pipeline, model)

    model, folder = chain(tmp_path / "chain.onnx", width=512), tmp_path / "chain"
    onnxfit.split(model, folder, devices=2, dims={"rows": (1, 300)})
    requests = [rows(200 + seed, seed, 512) for seed in range(12)]
    wanted = [run(model, feeds) for feeds in requests]

    def submitted_to_frozen_worker(pipeline, stage):
        """Stopping it first makes sure that it dies with requests in its hands."""
        process = places(pipeline)[stage][1]
        os.kill(process, signal.SIGSTOP)
        futures = [pipeline.submit(None, feeds) for feeds in requests]
        time.sleep(1)
        assert not any(future.done() for future in futures)
        os.kill(process, signal.SIGKILL)
        return futures

    with onnxfit.Pipeline(folder, **options) as pipeline:
        before = places(pipeline)
        assert before[0][0] != before[1][0]
        for stage in (1, 0):
            for future, want in zip(submitted_to_frozen_worker(pipeline, stage), wanted, strict=True):
                assert_close(future.result(120), want)
        assert not {process for _, process in before} & {process for _, process in places(pipeline)}

    with onnxfit.Pipeline(folder, retries=0, **options) as pipeline:
        futures = submitted_to_frozen_worker(pipeline, 0)
        assert "died, and 0 retries" in str(futures[0].exception(120))
        for future, want in zip(futures, wanted, strict=True):
            if not isinstance(future.exception(120), onnxfit.PipelineError):
                assert_close(future.result(), want)

    # With a node gone there is no room for its worker, and Ray alone would wait for ever.
    with onnxfit.Pipeline(folder, **options) as pipeline:
        pipeline._engine._patience = 3
        two_nodes.remove_node(next(iter(two_nodes.worker_nodes)))
        with pytest.raises(onnxfit.PipelineError, match="has not answered for 3 seconds"):
            pipeline.submit(None, requests[0]).result(120)
