"""Real models, downloaded or exported once into a cache folder."""

import os
import subprocess
import sys
import warnings
import zipfile
from pathlib import Path

import numpy as np
import onnx
from long import blocked_models
from onnx import helper, numpy_helper

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pytest-tvm" / "models"
DOWNLOADS = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm_quantized": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    "kokoro": ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
}


def fetch(name):
    """The path of a model, alone in its folder."""
    path = CACHE / name / f"{name}.onnx"
    if not (path.parent / "ready").exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        if name in DOWNLOADS:
            from huggingface_hub import hf_hub_download

            path.symlink_to(hf_hub_download(*DOWNLOADS[name]))
        else:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                MAKERS[name](path)
        (path.parent / "ready").touch()
    return path


def _export(loader, repository, path, example, axes, *, dynamo=False, opset=17, **fixed):
    import torch
    import transformers

    class Logits(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = getattr(transformers, loader).from_pretrained(repository)

        def forward(self, *values):
            return self.model(**dict(zip(example, values, strict=True)), **fixed).logits

    values = tuple(map(torch.from_numpy, example.values()))
    if dynamo:
        options = {"dynamic_shapes": ((axes,) * len(example),)}
    else:
        options = {"dynamic_axes": dict.fromkeys(example, axes), "opset_version": opset}
    names = {"input_names": list(example), "output_names": ["logits"]}
    torch.onnx.export(Logits().eval(), values, path, dynamo=dynamo, **names, **options)


def _resnet50(path):
    example = {"pixel_values": np.zeros((1, 3, 224, 224), np.float32)}
    loader = "AutoModelForImageClassification"
    _export(loader, "microsoft/resnet-50", path, example, {0: "N"}, opset=14)


def _distilgpt2(path, *, dynamo):
    example = {name: np.ones((2, 8), np.int64) for name in ("input_ids", "attention_mask")}
    source = ("AutoModelForCausalLM", "distilbert/distilgpt2")
    _export(*source, path, example, {0: "batch", 1: "seq"}, dynamo=dynamo, use_cache=False)


def _distilbert(path):
    example = {name: np.ones((2, 8), np.int64) for name in ("input_ids", "attention_mask")}
    repository = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    loader = "AutoModelForSequenceClassification"
    _export(loader, repository, path, example, {0: "batch", 1: "seq"}, dynamo=True)


def _whisper_encoder(path):
    """With three seconds of a rising tone, padded to thirty, as its stored input."""
    import torch
    import transformers

    time = np.arange(48_000) / 16_000
    audio = 0.3 * np.sin(2 * np.pi * (200 + 150 * time) * time)
    audio += 0.02 * np.random.default_rng(0).standard_normal(time.size)
    extractor = transformers.AutoFeatureExtractor.from_pretrained("openai/whisper-tiny")
    features = extractor(audio, sampling_rate=16_000, return_tensors="pt").input_features
    encoder = transformers.AutoModel.from_pretrained("openai/whisper-tiny").encoder.eval()
    torch.onnx.export(encoder, (features,), path, input_names=["features"])
    np.savez(path.with_name("test_data_0.npz"), features=features.numpy())


def _whisper_decoder(path):
    """With the keys and values of the earlier steps as inputs, and of all steps as outputs."""
    import torch
    import transformers

    whisper = transformers.AutoModelForSpeechSeq2Seq.from_pretrained("openai/whisper-tiny")

    class Step(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.whisper = whisper

        def forward(self, ids, audio, *past):
            own = transformers.DynamicCache()
            for layer in range(len(past) // 2):
                own.update(past[2 * layer], past[2 * layer + 1], layer)
            cache = transformers.EncoderDecoderCache(own, transformers.DynamicCache())
            hidden = whisper.model.decoder(
                ids, encoder_hidden_states=audio, past_key_values=cache, use_cache=True
            ).last_hidden_state
            present = [each for layer in own.layers for each in (layer.keys, layer.values)]
            return whisper.proj_out(hidden), *present

    names = [f"{layer}.{part}" for layer in range(4) for part in ("key", "value")]
    past = [torch.randn(2, 6, 5, 64) for _ in names]
    cache_axes = ({0: "batch", 2: "past"},) * len(names)
    torch.onnx.export(
        Step().eval(),
        (torch.ones(2, 3, dtype=torch.long), torch.randn(2, 11, 384), *past),
        path,
        input_names=["input_ids", "audio", *(f"past.{name}" for name in names)],
        output_names=["logits", *(f"present.{name}" for name in names)],
        dynamic_shapes=({0: "batch", 1: "seq"}, {0: "batch", 1: "frames"}, cache_axes),
    )


def _decoder(repository, path, **config):
    """A language model with its cache as inputs and outputs."""
    import torch
    import transformers

    loader = transformers.AutoModelForCausalLM
    model = loader.from_pretrained(repository, dtype=torch.float32, **config).eval()

    class Step(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, ids, mask, positions, *past):
            cache = transformers.DynamicCache()
            for layer in range(len(past) // 2):
                cache.update(past[2 * layer], past[2 * layer + 1], layer)
            given = {"attention_mask": mask, "position_ids": positions, "past_key_values": cache}
            logits = self.model(ids, use_cache=True, **given).logits
            return logits, *(each for layer in cache.layers for each in (layer.keys, layer.values))

    with torch.no_grad():
        layers = model(torch.ones(2, 5, dtype=torch.long), use_cache=True).past_key_values.layers
    past = [each.clone() for layer in layers for each in (layer.keys, layer.values)]
    names = [f"{layer}.{part}" for layer in range(len(layers)) for part in ("key", "value")]
    ids, mask = (torch.ones(2, length, dtype=torch.long) for length in (4, 9))
    new, cache_axes = {0: "batch", 1: "seq"}, ({0: "batch", 2: "past"},) * len(names)
    torch.onnx.export(
        Step().eval(),
        (ids, mask, torch.arange(5, 9).repeat(2, 1), *past),
        path,
        input_names=["input_ids", "attention_mask", "position_ids", *(f"past.{n}" for n in names)],
        output_names=["logits", *(f"present.{name}" for name in names)],
        dynamic_shapes=(new, {0: "batch", 1: "total"}, new, cache_axes),
    )


def _distilgpt2_slim(path):
    import onnxslim

    shapes = ["input_ids:2,7", "attention_mask:2,7"]
    onnx.save(onnxslim.slim(onnx.load(fetch("distilgpt2_script")), input_shapes=shapes), path)


def _piper_without_noise(path):
    model = onnx.load(fetch("piper"))
    for node in model.graph.node:
        if node.op_type == "RandomNormalLike":
            node.CopyFrom(helper.make_node("Sub", [node.input[0]] * 2, node.output, node.name))
    onnx.save(model, path)


def _silero(path, release):
    """The stock voice detector, from its wheel."""
    command = ["pip", "download", "--no-deps", "--only-binary=:all:", f"silero-vad=={release}"]
    subprocess.run([sys.executable, "-m", *command], cwd=path.parent, check=True)
    (wheel,) = path.parent.glob("*.whl")
    path.write_bytes(zipfile.Path(wheel, "silero_vad/data/silero_vad.onnx").read_bytes())


def _squeezenet(path):
    """The graph in the onnx wheel has constant weights, so it gets seeded ones."""
    model = onnx.load(Path(onnx.__file__).parent / "backend/test/data/light/light_squeezenet.onnx")
    graph, random = model.graph, np.random.default_rng(0)
    shapes = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    for node in [node for node in graph.node if node.op_type == "ConstantOfShape"]:
        shape = shapes[node.input[0]]
        spread = np.sqrt(2 / np.prod(shape[1:])) if len(shape) > 1 else 0.1
        weight = random.normal(0, spread, shape).astype(np.float32)
        graph.initializer.append(numpy_helper.from_array(weight, node.output[0]))
        graph.node.remove(node)
    model.ir_version = 4
    onnx.save(model, path)


MAKERS = {
    "resnet50": _resnet50,
    "distilbert": _distilbert,
    "whisper_encoder": _whisper_encoder,
    "whisper_decoder": _whisper_decoder,
    "distilgpt2_script": lambda path: _distilgpt2(path, dynamo=False),
    "distilgpt2_dynamo": lambda path: _distilgpt2(path, dynamo=True),
    "distilgpt2_cached": lambda path: _decoder("distilbert/distilgpt2", path),
    "smollm2": lambda path: _decoder(
        "HuggingFaceTB/SmolLM2-135M-Instruct", path, num_hidden_layers=2
    ),
    "distilgpt2_slim": _distilgpt2_slim,
    "piper_without_noise": _piper_without_noise,
    "silero5": lambda path: _silero(path, "5.1.2"),
    "silero6": lambda path: _silero(path, "6.3"),
    "squeezenet": _squeezenet,
    "t5": lambda path: blocked_models.t5_encoder(path, layers=2),
    "t5_whole": lambda path: blocked_models.t5_encoder(path, layers=6),
    "dinov2": blocked_models.dinov2,
}
