"""Pretrained models from Hugging Face, exported as their users export them, each with its shapes in NAME.json.

python -m workloads.pretrained FOLDER [NAME ...]
"""

import argparse
import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download
from torch import Tensor, nn


@dataclass(frozen=True)
class Pretrained:
    repository: str
    source: str  # a class of transformers, or a ready ONNX file
    inputs: dict[str, tuple[int | str, ...]]
    axes: dict[str, tuple[int, int, int]]  # min, traced and max
    flags: tuple[str, ...] = ()  # for every command
    sample: dict[str, list[Any]] | None = None  # where generated inputs will not do


TEXT: dict[str, tuple[int | str, ...]] = {"input_ids": ("batch", "length"), "attention_mask": ("batch", "length")}
IMAGE: dict[str, tuple[int | str, ...]] = {"pixel_values": ("batch", 3, "height", "width")}
DECODED: dict[str, tuple[int | str, ...]] = {"decoder_input_ids": ("batch", "decoded")}
TOKENS = {"batch": (1, 2, 4), "length": (8, 9, 512), "decoded": (2, 5, 32)}
PIXELS = {"batch": (1, 1, 1), "height": (64, 224, 800), "width": (64, 224, 800)}
HELLO = (20, 0, 59, 0, 24, 0, 120, 0, 27, 0, 100, 0, 3, 0)

MODELS = {
    "bert": Pretrained("google-bert/bert-base-uncased", "AutoModel", TEXT, TOKENS),
    "gpt2": Pretrained("openai-community/gpt2", "AutoModelForCausalLM", TEXT, TOKENS, ("--slice-output=out[:,-1:]",)),
    "t5": Pretrained("google-t5/t5-small", "AutoModelForSeq2SeqLM", TEXT | DECODED, TOKENS),
    "vit": Pretrained(
        "google/vit-base-patch16-224",
        "AutoModelForImageClassification",
        {"pixel_values": ("batch", 3, 224, 224)},
        {"batch": (1, 2, 8)},
    ),
    "detr": Pretrained("facebook/detr-resnet-50", "AutoModelForObjectDetection", IMAGE, PIXELS),
    "whisper": Pretrained(
        "openai/whisper-tiny",
        "AutoModelForSpeechSeq2Seq",
        {"input_features": ("batch", 80, 3000), "decoder_attention_mask": ("batch", "decoded")} | DECODED,
        TOKENS,
    ),
    "wav2vec2": Pretrained(
        "facebook/wav2vec2-base-960h",
        "AutoModelForCTC",
        {"input_values": ("batch", "samples")},
        {"batch": (1, 1, 1), "samples": (4000, 8000, 160000)},
    ),
    "resnet": Pretrained("microsoft/resnet-50", "AutoModelForImageClassification", IMAGE, PIXELS),
    "minilm": Pretrained(
        "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", TEXT | {"token_type_ids": ("batch", "length")}, TOKENS
    ),
    "piper": Pretrained(
        "rhasspy/piper-voices",
        "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
        {"input": (1, "length"), "input_lengths": (1,), "scales": (3,)},
        TOKENS,
        ("--bound=/ReduceMax_output_0=2048",),
        # "Hello", again and again, and without noise, so that two runs can be compared.
        {"input": [[1, 0, *HELLO * 36, 2]], "input_lengths": [3 + 36 * len(HELLO)], "scales": [0, 1, 0]},
    ),
}


class FirstOutput(nn.Module):
    def __init__(self, model: nn.Module, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs: Tensor) -> Any:
        return self.model(**dict(zip(self.names, inputs, strict=True)))[0]


def export(spec: Pretrained, path: Path) -> None:
    def shapes(which: int) -> dict[str, list[int]]:
        return {
            name: [spec.axes[d][which] if isinstance(d, str) else d for d in dims] for name, dims in spec.inputs.items()
        }

    if spec.source.endswith(".onnx"):
        shutil.copyfile(hf_hub_download(spec.repository, spec.source), path)
    else:
        model = getattr(transformers, spec.source).from_pretrained(spec.repository)
        model.config.use_cache = False
        samples = [
            torch.ones(dims, dtype=torch.int64) if name.endswith(("_ids", "_mask")) else torch.randn(dims)
            for name, dims in shapes(1).items()
        ]
        dynamic = {name: {i: d for i, d in enumerate(dims) if isinstance(d, str)} for name, dims in spec.inputs.items()}
        names = list(spec.inputs)
        torch.onnx.export(
            FirstOutput(model, names).eval(),
            tuple(samples),
            str(path),
            input_names=names,
            output_names=["out"],
            dynamic_axes=dynamic,
            opset_version=17,
            dynamo=False,
        )
    profile = {
        end: ",".join(f"{name}:{'x'.join(map(str, dims))}" for name, dims in shapes(which).items())
        for end, which in (("min", 0), ("opt", 2), ("max", 2))
    }
    path.with_suffix(".json").write_text(json.dumps(profile | {"flags": spec.flags}, indent=2) + "\n")
    if spec.sample:
        np.savez(path.with_suffix(".npz"), allow_pickle=False, **spec.sample)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m workloads.pretrained", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help=f"default: {' '.join(MODELS)}")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    for model_name in options.names or MODELS:
        export(MODELS[model_name], options.folder / f"{model_name}.onnx")
