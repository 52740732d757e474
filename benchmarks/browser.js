// The page's side of benchmarks/browser_runtimes.py: one session of onnxruntime-web, with its default options.

const ARRAYS = {
  float32: Float32Array, float16: globalThis.Float16Array ?? Uint16Array, int64: BigInt64Array, int32: Int32Array,
  int8: Int8Array, uint8: Uint8Array, bool: Uint8Array,
};

// Whatever the adapter offers, the device gets only the limits that the standard promises.
function useStandardLimits() {
  const request = GPUAdapter.prototype.requestDevice;
  GPUAdapter.prototype.requestDevice = function (descriptor) {
    const {maxBufferSize, maxStorageBufferBindingSize, maxStorageBuffersPerShaderStage, ...others} =
      descriptor.requiredLimits;
    return request.call(this, {...descriptor, requiredLimits: others});
  };
}

function watchDevice() {
  let alive = 0, most = 0;
  const create = GPUDevice.prototype.createBuffer, destroy = GPUBuffer.prototype.destroy;
  GPUDevice.prototype.createBuffer = function (descriptor) {
    most = Math.max(most, alive += descriptor.size);
    return create.call(this, descriptor);
  };
  GPUBuffer.prototype.destroy = function () {
    alive -= this.size;
    destroy.call(this);
  };
  return () => most;
}

function watchHeap() {
  let heap;
  WebAssembly.Memory = new Proxy(WebAssembly.Memory, {construct: (type, options) => heap = new type(...options)});
  return () => heap.buffer.byteLength;
}

export async function run({provider, model, dataFiles, requests}) {
  if (provider === 'webgpu') useStandardLimits();
  const bytes = provider === 'webgpu' ? watchDevice() : watchHeap();
  const ort = await import('/web/ort.min.mjs');
  const externalData = dataFiles.map(path => ({path, data: `/models/${path}`}));
  const session = await ort.InferenceSession.create(`/models/${model}`, {executionProviders: [provider], externalData});
  const results = [];
  for (const inputs of requests) {
    const feeds = {};
    for (const {name, file, type, dims} of inputs) {
      const data = await (await fetch(`/arrays/${file}`)).arrayBuffer();
      feeds[name] = new ort.Tensor(type, new ARRAYS[type](data), dims);
    }
    const outputs = await session.run(feeds);
    const listed = [];
    for (const name of session.outputNames) {
      const {data, type, dims} = outputs[name], file = `output_${results.length}_${listed.length}`;
      await fetch(`/arrays/${file}`, {method: 'PUT', body: new Blob([data])});
      listed.push({file, type, dims});
    }
    results.push(listed);
  }
  return {results, bytes: bytes()};
}
