"""Stands in for Triton's ONNX Runtime backend, which NVIDIA's Python package lacks. Triton runs it as `model.py`."""

from pathlib import Path

import numpy as np
import onnxruntime
import triton_python_backend_utils as triton


class TritonPythonModel:
    def initialize(self, _):
        self.session = onnxruntime.InferenceSession(Path(__file__).with_name("model.onnx"))

    def execute(self, requests):
        return [self.answer(request) for request in requests]

    def answer(self, request):
        # Through DLPack, since the backend was built for NumPy 1.
        feeds = {}
        for port in self.session.get_inputs():
            array = np.from_dlpack(triton.get_input_tensor_by_name(request, port.name))
            feeds[port.name] = array if port.shape else array.reshape(())
        results = zip(self.session.get_outputs(), self.session.run(None, feeds), strict=True)
        tensors = [triton.Tensor.from_dlpack(port.name, np.array(array, ndmin=1)) for port, array in results]
        return triton.InferenceResponse(tensors)
