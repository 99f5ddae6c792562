"""The hub is a folder here; transformers and its processors are real."""

import json
import re
import sys
from functools import reduce
from types import SimpleNamespace

import huggingface_hub
import numpy as np
import onnx
import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import save_file
from skimage import data

import npuport
from npuport.bundle.task import PicturePreparation
from npuport.errors import InputError, MissingError
from npuport.sources.models.hub import fetch, pin_name
from npuport.sources.models.hub_config import defaults_from
from npuport.tasks.pictures import prepare


@pytest.fixture
def repository(tmp_path, monkeypatch):
    root = tmp_path / "owner/name"
    root.mkdir(parents=True)

    def model_info(name, **_):
        files = [path for path in root.rglob("*") if path.is_file()]
        siblings = [SimpleNamespace(rfilename=f.relative_to(root).as_posix(), size=f.stat().st_size) for f in files]
        return SimpleNamespace(siblings=siblings, sha="0" * 40)

    monkeypatch.chdir(tmp_path)  # transformers reads owner/name as a folder where there is one
    monkeypatch.setattr(huggingface_hub, "model_info", model_info)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda name, file: root / file)
    return root


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("ConvNext", {"size": {"shortest_edge": 224}}),
        ("ConvNext", {"size": {"shortest_edge": 384}}),
        ("ViT", {}),
        ("CLIP", {}),
        ("DeiT", {}),
        ("MobileNetV2", {}),
        ("MobileViT", {}),
    ],
)
def test_pixels_match_the_processor(kind, options):
    processor = getattr(transformers, f"{kind}ImageProcessorPil")(**options)
    preparation = PicturePreparation(input="x", **defaults_from({}, processor.to_dict()).picture)
    for pixels in (data.chelsea(), data.chelsea().transpose(1, 0, 2)):
        picture = Image.fromarray(pixels)
        expected = processor(picture, return_tensors="np")["pixel_values"]
        np.testing.assert_allclose(prepare(picture, preparation), expected, atol=1e-5)


@pytest.mark.parametrize("name", ["hf:owner/name", "owner/name"])
def test_classifier(repository, source, folder, name):
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1], id2label={0: "cat", 1: "dog"})
    transformers.ResNetForImageClassification(config).save_pretrained(repository)
    processor = transformers.ConvNextImageProcessorPil(size={"shortest_edge": 32})
    processor.save_pretrained(repository)
    Image.fromarray(data.chelsea()).save(folder / "cat.png")
    loaded = source(name, folder)
    assert (loaded.task.kind, loaded.task.labels, loaded.outputs) == ("classify", ("cat", "dog"), ("logits",))
    expected = processor(data.chelsea(), return_tensors="np")["pixel_values"]
    np.testing.assert_allclose(loaded.samples[0]["pixel_values"], expected, atol=1e-5)


def test_onnx_files(repository, source):
    with pytest.raises(InputError, match="neither"):
        source("hf:owner/name")
    (repository / "onnx").mkdir()
    for name in "ab":
        model = onnx.parser.parse_model(
            '<ir_version: 8, opset_import: ["" : 17]> g (float[2] x) => (float[2] y) { y = Add(x, w) }'
        )
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([1, 2]), "w"))
        onnx.save(model, repository / f"onnx/{name}.onnx", save_as_external_data=True, location=name, size_threshold=0)
    for text, cause in (("", "2 ONNX files"), ("/c.onnx", 'no file "c.onnx"')):
        with pytest.raises(InputError, match=cause):
            source(f"hf:owner/name{text}")
    weights = onnx.load(source("hf:owner/name/onnx/b.onnx").path).graph.initializer[0]
    assert onnx.numpy_helper.to_array(weights).tolist() == [1, 2]


def test_remote_code_needs_the_flag(repository, source):
    config = {"model_type": "own", "architectures": ["Own"], "auto_map": {"AutoModel": "code.Own"}}
    (repository / "config.json").write_text(json.dumps(config))
    (repository / "model.safetensors").write_text("weights")
    with pytest.raises(InputError, match="--trust-code"):
        source("hf:owner/name")


@pytest.mark.parametrize(("status", "refusal"), [(404, InputError), (None, MissingError)])
def test_absent_repository_and_absent_network(source, monkeypatch, status, refusal):
    def model_info(name, **_):
        error = OSError("no answer")
        error.response = SimpleNamespace(status_code=status)
        raise error

    monkeypatch.setattr(huggingface_hub, "model_info", model_info)
    with pytest.raises(refusal, match="hf:owner/name"):
        source("hf:owner/name")


def test_detr_with_a_timm_backbone_loads_without_timm(repository, tmp_path):
    backbone = transformers.ResNetConfig(
        layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], out_indices=[1, 2, 3, 4]
    )
    sizes = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "id2label": {0: "cat", 1: "dog"}}
    original = transformers.DetrForObjectDetection(transformers.DetrConfig(backbone_config=backbone, **sizes))
    as_timm = {
        r"embedder\.embedder\.convolution": "conv1",
        r"embedder\.embedder\.normalization": "bn1",
        r"encoder\.stages\.(\d)\.layers": lambda match: f"layer{int(match[1]) + 1}",
        r"layer\.(\d)\.(\w+)": lambda match: f"{'conv' if match[2] == 'convolution' else 'bn'}{int(match[1]) + 1}",
        r"shortcut\.convolution": "downsample.0",
        r"shortcut\.normalization": "downsample.1",
        r"backbone\.": "backbone.conv_encoder.",
    }
    state = {key: value.uniform_() for key, value in original.state_dict().items()}
    save_file(
        {reduce(lambda key, rule: re.sub(*rule, key), as_timm.items(), key): value for key, value in state.items()},
        repository / "model.safetensors",
    )
    config = {"model_type": "detr", "architectures": ["DetrForObjectDetection"], "backbone": "resnet18", **sizes}
    (repository / "config.json").write_text(json.dumps(config))
    transformers.DetrImageProcessorPil(size={"shortest_edge": 64, "longest_edge": 96}).save_pretrained(repository)
    model, defaults = fetch("hf:owner/name", False, tmp_path)
    assert all(value.equal(state[key]) for key, value in model.module.state_dict().items())
    assert (defaults.kind, defaults.head, defaults.picture["sizes"]) == ("detect", "detr", ((64, 64),))


def test_a_revision_is_fetched_and_its_commit_is_recorded(repository, write_model, make_samples, monkeypatch, tmp_path):
    write_model("(float[1, 4] x) => (y) { y = MatMul(x, w) }", w=(4, 4)).rename(repository / "model.onnx")
    asked = set()

    def download(name, file, revision):
        asked.add((name, revision))
        return repository / file

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    name, samples = "hf:owner/name@refs/pr/1/model.onnx", make_samples(x=(1, 4))
    manifest = npuport.convert(name, target="ncnn", samples=samples, output=tmp_path / "out").manifest
    assert (asked, manifest.model, manifest.revision) == ({("owner/name", "refs/pr/1")}, name, "0" * 40)
    assert pin_name(name, manifest.revision) == f"hf:owner/name@{'0' * 40}/model.onnx"


def test_a_timm_model_brings_its_preprocessing_and_labels(repository, monkeypatch, tmp_path):
    """timm is a stand-in, since it needs a torchvision that does not import beside every PyTorch."""
    config = {"input_size": [3, 224, 224], "crop_pct": 0.95, "interpolation": "bicubic", "mean": [0.5], "std": [0.25]}
    (repository / "config.json").write_text(json.dumps({"architecture": "resnet18", "pretrained_cfg": config}))
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(MissingError, match="pip install timm"):
        fetch("hf:owner/name", False, tmp_path)
    module = torch.nn.Identity()
    module.num_classes = 2
    module.pretrained_cfg = config | {"label_names": ["n01", "n02"], "label_descriptions": {"n01": "tench"}}
    built = {"hf-hub:owner/name": module}
    monkeypatch.setitem(sys.modules, "timm", SimpleNamespace(create_model=lambda name, **_: built[name]))
    monkeypatch.setitem(sys.modules, "timm.data", SimpleNamespace())
    model, defaults = fetch("hf:owner/name", False, tmp_path)
    assert (model.module, defaults.kind, defaults.labels) == (module, "classify", ("tench", "n02"))
    assert [defaults.picture[key] for key in ("crop_from", "crop_rounds", "mean", "std")] == [
        235,
        True,
        (127.5,),
        (63.75,),
    ]
