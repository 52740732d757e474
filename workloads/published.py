"""Fetch or export published models, with their real weights, each with a job that outgrows a small container.

python -m workloads.published OUTDIR [NAME...]

Writes three files for each model:
  NAME.onnx  the published file, or an export of the published weights
  NAME.json  "shapes", the job as a trtexec shape string, and "memory", its budget; for a model that
             must also serve smaller inputs, "min_shapes" and "max_shapes"; and "flags" that `fit` needs
  NAME.npz   valid inputs of those shapes

Models come from the Hugging Face hub, through its usual cache.
"""

import argparse
import json
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
import transformers
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from torch import Tensor, nn

Arrays = dict[str, NDArray[Any]]
Axes = dict[str, dict[int, str]]

MINILM = "Xenova/all-MiniLM-L6-v2"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"
PIPER = "rhasspy/piper-voices"
PIPER_VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"

TEXT = (
    "The north wind and the sun were disputing which was the stronger, when a traveller came along wrapped in a "
    "warm cloak. They agreed that the one who first made the traveller take his cloak off should be the winner. "
)
PHONEMES = (
    "ðə nˈɔːɹθ wˈɪnd ænd ðə sˈʌn wɜː dɪspjˈuːɾɪŋ wˌɪtʃ wʌzðə stɹˈɔŋɡɚ, "
    "wˌɛn ɐ tɹˈævəlɚ kˈeɪm ɐlˈɔŋ ɹˈæpt ɪn ɐ wˈɔːɹm klˈoʊk. "
)


@dataclass(frozen=True)
class Job:
    """The inputs of one run and its budget, and the range of shapes that the same file must serve."""

    inputs: Arrays
    memory: str
    min_shapes: str | None = None
    max_shapes: str | None = None
    flags: tuple[str, ...] = ()


def download(repository: str, name: str, path: Path) -> None:
    shutil.copyfile(hf_hub_download(repository, name), path)


def download_json(repository: str, name: str) -> Any:
    return json.loads(Path(hf_hub_download(repository, name)).read_text(encoding="utf-8"))


def export(model: nn.Module, path: Path, example: dict[str, Tensor], outputs: list[str], axes: Axes) -> None:
    with torch.no_grad():
        torch.onnx.export(
            model.eval(),
            tuple(example.values()),
            path,
            input_names=list(example),
            output_names=outputs,
            dynamic_axes=axes,
            opset_version=17,
            dynamo=False,
        )


class FirstOutput(nn.Module):
    """A transformers model of one input, reduced to its first output."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor) -> Any:
        return self.model(x)[0]


class CachedDecoder(nn.Module):
    """A causal language model whose cache goes in and out as plain tensors, as in Optimum's exports."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: Tensor, mask: Tensor, positions: Tensor, *past: Tensor) -> tuple[Tensor, ...]:
        cache = transformers.DynamicCache()
        for index, layer in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(*layer, index)
        keys = torch.arange(mask.shape[1])
        queries = torch.arange(ids.shape[1]) + past[0].shape[2]
        visible = (keys[None, :] <= queries[:, None]) & mask.bool()[:, None, None, :]
        bias = torch.where(visible, 0.0, torch.finfo(torch.float32).min)
        result = self.model(input_ids=ids, attention_mask=bias, position_ids=positions, past_key_values=cache)
        return result.logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))


def sentences() -> Job:
    """64 texts, padded to 512 tokens."""
    tokenizer = transformers.AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    texts = [TEXT[row:] + TEXT * (row % 14) for row in range(64)]
    batch = tokenizer(texts, padding="max_length", truncation=True, max_length=512, return_tensors="np")
    inputs = {name: batch[name].astype(np.int64) for name in ("input_ids", "attention_mask", "token_type_ids")}
    return Job(inputs, "256MiB", min_shapes=",".join(f"{name}:1x1" for name in inputs))


def minilm(path: Path) -> Job:
    download(MINILM, "onnx/model.onnx", path)
    return sentences()


def minilm_int8(path: Path) -> Job:
    download(MINILM, "onnx/model_quantized.onnx", path)
    return sentences()


def minilm_fp16(path: Path) -> Job:
    from onnxruntime.transformers.float16 import convert_float_to_float16

    model = onnx.load(hf_hub_download(MINILM, "onnx/model.onnx"))
    onnx.save(convert_float_to_float16(model, keep_io_types=True), path)
    return sentences()


def minilm_q4(path: Path) -> Job:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    model = onnx.load(hf_hub_download(MINILM, "onnx/model.onnx"))
    quantizer = MatMulNBitsQuantizer(model, block_size=32, is_symmetric=True)
    quantizer.process()
    onnx.save(quantizer.model.model, path)
    return sentences()


def minilm_o2(path: Path) -> Job:
    """With ONNX Runtime's fused Attention, SkipLayerNormalization and BiasGelu, as Optimum's level O2 makes it."""
    from onnxruntime.transformers.optimizer import optimize_model

    download(MINILM, "onnx/model.onnx", path)
    optimize_model(str(path), "bert", num_heads=12, hidden_size=384, opt_level=0).save_model_to_file(str(path))
    return sentences()


def smollm2(path: Path) -> Job:
    """A prefill of 2,048 tokens. The same file must then decode, one token at a time."""
    model = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32, attn_implementation="eager")
    heads, width, length = model.config.num_key_value_heads, model.config.head_dim, 2048
    slots = [f"{layer}.{kind}" for layer in range(model.config.num_hidden_layers) for kind in ("key", "value")]
    past, present = [f"past_key_values.{slot}" for slot in slots], [f"present.{slot}" for slot in slots]
    example = {
        "input_ids": torch.ones(1, 5, dtype=torch.int64),
        "attention_mask": torch.ones(1, 8, dtype=torch.int64),
        "position_ids": torch.arange(3, 8)[None],
    } | {name: torch.zeros(1, heads, 3, width) for name in past}
    axes: Axes = {name: {1: "tokens"} for name in ("input_ids", "position_ids", "logits")}
    axes |= {"attention_mask": {1: "total"}} | {name: {2: "past"} for name in past}
    axes |= {name: {2: "total"} for name in present}
    export(CachedDecoder(model), path, example, ["logits", *present], axes)

    def profile(tokens: int, cached: int) -> str:
        cache = f"past_key_values.*:1x{heads}x{cached}x{width}"
        return f"input_ids:1x{tokens},attention_mask:1x{tokens + cached},position_ids:1x{tokens},{cache}"

    ids = transformers.AutoTokenizer.from_pretrained(SMOLLM)(TEXT * 50, return_tensors="np")["input_ids"]
    inputs: Arrays = {
        "input_ids": ids[:, :length].astype(np.int64),
        "attention_mask": np.ones((1, length), np.int64),
        "position_ids": np.arange(length, dtype=np.int64)[None],
    }
    inputs |= {name: np.zeros((1, heads, 0, width), np.float32) for name in past}
    return Job(inputs, "1280MiB", min_shapes=profile(1, 0), max_shapes=profile(length, length + 64))


def piper_inputs(phonemes: str) -> Arrays:
    """Both scales of noise are zero, so that two runs can be compared."""
    table = download_json(PIPER, PIPER_VOICE + ".json")["phoneme_id_map"]
    ids = [number for symbol in "^" + phonemes for number in table[symbol] + table["_"]] + table["$"]
    return {
        "input": np.array([ids], np.int64),
        "input_lengths": np.array([len(ids)], np.int64),
        "scales": np.array([0, 1, 0], np.float32),
    }


def piper(path: Path) -> Job:
    """About a minute of speech. The length of the output depends on data."""
    download(PIPER, PIPER_VOICE, path)
    least = "input:1x3,input_lengths:1,scales:3"
    return Job(piper_inputs(PHONEMES * 8), "300MiB", min_shapes=least, flags=("--bound=/ReduceMax_output_0=4600",))


def kokoro(path: Path) -> Job:
    """The longest text that the model takes, in a neutral style. The length of the output depends on data."""
    download(KOKORO, "onnx/model.onnx", path)
    table = download_json(KOKORO, "tokenizer.json")["model"]["vocab"]
    ids = [table[symbol] for symbol in (PHONEMES * 5)[:510]]
    inputs: Arrays = {
        "input_ids": np.array([[0, *ids, 0]], np.int64),
        "style": np.zeros((1, 256), np.float32),
        "speed": np.ones(1, np.float32),
    }
    return Job(inputs, "640MiB", min_shapes="input_ids:1x3", flags=("--bound=/encoder/Cast_1_output_0=1100",))


def speech(seconds: int) -> NDArray[np.float32]:
    """One sentence in Piper's voice, repeated, at 16 kHz."""
    session = onnxruntime.InferenceSession(hf_hub_download(PIPER, PIPER_VOICE))
    sentence = session.run(None, piper_inputs(PHONEMES))[0].ravel()
    times = np.arange(seconds * 16000) * (22050 / 16000)
    return np.interp(times, np.arange(sentence.size), sentence, period=sentence.size).astype(np.float32)


def wav2vec2(path: Path) -> Job:
    """Two minutes of speech."""
    model = transformers.AutoModelForCTC.from_pretrained("facebook/wav2vec2-base-960h", attn_implementation="eager")
    axes = {"input_values": {0: "batch", 1: "samples"}, "logits": {0: "batch", 1: "frames"}}
    export(FirstOutput(model), path, {"input_values": torch.zeros(1, 16000)}, ["logits"], axes)
    audio = speech(120)[None]
    return Job({"input_values": (audio - audio.mean()) / audio.std()}, "1GiB", min_shapes="input_values:1x16000")


def whisper_encoder(path: Path) -> Job:
    """16 windows of 30 seconds."""
    name = "openai/whisper-tiny"
    model = transformers.WhisperModel.from_pretrained(name, attn_implementation="eager").encoder
    axes = {"input_features": {0: "batch"}, "last_hidden_state": {0: "batch"}}
    export(FirstOutput(model), path, {"input_features": torch.zeros(2, 80, 3000)}, ["last_hidden_state"], axes)
    extractor = transformers.AutoFeatureExtractor.from_pretrained(name)
    features = extractor(list(speech(16 * 30).reshape(16, -1)), sampling_rate=16000, return_tensors="np")
    return Job({"input_features": features["input_features"]}, "512MiB", min_shapes="input_features:1x80x3000")


def dinov2(path: Path) -> Job:
    """One image of 74 x 74 patches."""
    model = transformers.AutoModel.from_pretrained("facebook/dinov2-small", attn_implementation="eager")
    axes = {"pixel_values": {0: "batch", 2: "height", 3: "width"}, "last_hidden_state": {0: "batch", 1: "tokens"}}
    export(FirstOutput(model), path, {"pixel_values": torch.zeros(2, 3, 224, 252)}, ["last_hidden_state"], axes)
    coarse = torch.from_numpy(np.random.default_rng(0).standard_normal((1, 3, 24, 24), np.float32))
    image = nn.functional.interpolate(coarse, size=(1036, 1036), mode="bicubic").numpy()
    return Job({"pixel_values": image}, "400MiB", min_shapes="pixel_values:1x3x224x224")


MODELS: dict[str, Callable[[Path], Job]] = {
    make.__name__: make
    for make in (
        *(minilm, minilm_int8, minilm_fp16, minilm_q4, minilm_o2),
        *(smollm2, wav2vec2, whisper_encoder, dinov2, piper, kokoro),
    )
}


def write(name: str, folder: Path) -> None:
    """Makes one model's three files, so that a failure leaves no half-written model."""
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        model = Path(scratch) / f"{name}.onnx"
        job = MODELS[name](model)
        model.replace(folder / model.name)
    shapes = ",".join(f"{key}:{'x'.join(map(str, array.shape))}" for key, array in job.inputs.items())
    record: dict[str, Any] = {"shapes": shapes, "memory": job.memory, "flags": job.flags}
    if job.min_shapes:
        record |= {"min_shapes": job.min_shapes, "max_shapes": job.max_shapes or shapes}
    (folder / f"{name}.json").write_text(json.dumps(record, indent=2) + "\n")
    np.savez(folder / f"{name}.npz", allow_pickle=False, **job.inputs)


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m workloads.published", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, metavar="OUTDIR")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(MODELS)}; all by default")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in MODELS]:
        parser.error(f"no such model: {', '.join(unknown)}")
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.names or MODELS:
        write(name, arguments.folder)
        print(f"Wrote {name}", flush=True)


if __name__ == "__main__":
    main()
