import json
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

import npuport
from npuport import InputError, recipes
from npuport.options import Request
from npuport.parity.metrics.embeddings import compare_each, compare_neighbors
from npuport.tasks.embed import text
from tests.doubles.command_line import cli  # noqa: F401
from tests.recipes.text.conftest import END, PAD, START, TEXTS, save_model, save_processor

SIZES = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
WORDS = {"vocab_size": 32, "pad_token_id": PAD, "eos_token_id": END, "bos_token_id": START}
UNSEEN = ["", "a", "Ünknown 字", "some other words", "far too long " * 9]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """Every pooling at once, without the prompt, and then a dense layer."""
    folder = tmp_path_factory.mktemp("sentences")
    config = transformers.RobertaConfig(**SIZES, **WORDS, max_position_embeddings=50, initializer_range=0.2)
    first = modules.Transformer(str(save_model(folder / "bare", transformers.RobertaModel, config)), max_seq_length=40)
    pooling = modules.Pooling(32, modules.Pooling.POOLING_MODES, include_prompt=False)
    parts = [first, pooling, modules.Dense(6 * 32, 24), modules.Normalize()]
    model = SentenceTransformer(
        modules=parts, prompts={"query": "q: ", "document": "doc: "}, default_prompt_name="document"
    )
    model.save(str(folder / "model"), create_model_card=False)
    return folder / "model", model


@pytest.fixture(scope="module")
def bundle(original):
    return npuport.convert(original[0], target="ncnn", samples=TEXTS, output=original[0].with_name("bundle")).path


@pytest.mark.parametrize("options", [{}, {"prompt_name": "query"}, {"prompt": ""}, {"prompt": "own "}])
def test_the_embeddings_are_those_of_sentence_transformers(original, bundle, options):
    with npuport.load(bundle) as model:
        np.testing.assert_allclose(
            npuport.embed(model, UNSEEN, **options), original[1].encode(UNSEEN, **options), atol=2e-3
        )
        assert (npuport.embed(model, "a").shape, npuport.embed(model, []).shape) == ((24,), (0, 24))


def test_buckets_on_an_npu(original, toolkit, tmp_path):
    done = npuport.convert(original[0], target="rk3588", task="embed", samples=TEXTS, output=tmp_path / "out")
    assert (done.parity.verdict, [stage.device for stage in done.manifest.stages]) == ("pass", ["npu", "npu"])


def test_a_file_as_windows_saves_it_gives_a_row_for_each_line_without_torch(original, bundle, tmp_path):
    (tmp_path / "in.txt").write_text("\r\n".join(UNSEEN), "utf-8-sig")
    code = "import sys; sys.modules.update(torch=None, transformers=None, onnx=None); import npuport.cli as c; c.main()"
    command = [
        sys.executable,
        "-c",
        code,
        "embed",
        bundle,
        "-f",
        tmp_path / "in.txt",
        "-o",
        tmp_path / "out.npy",
        "--json",
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    lines = list(map(json.loads, done.stdout.splitlines()))
    assert [(line["input"], "truncated" in line) for line in lines] == [(each, len(each) > 40) for each in UNSEEN]
    assert done.stderr.startswith("warning: Input 5 has more tokens")
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), np.float32([line["embedding"] for line in lines]))


def test_bad_input_is_named_and_leaves_no_file(bundle, cli, tmp_path):  # noqa: F811
    (tmp_path / "in.txt").write_text("a cat\nété", "latin-1")
    status, _, errors = cli("embed", bundle, "-f", tmp_path / "in.txt", "-o", tmp_path / "out.npy")
    assert (status, "not UTF-8" in errors, (tmp_path / "out.npy").exists()) == (2, True, False)
    with npuport.load(bundle) as model:
        for given, options, message in [
            ("a" * 2**20, {}, "limit"),
            ("a", {"prompt_name": "x"}, "query"),
            ([3], {}, "int"),
        ]:
            with pytest.raises(InputError, match=message):
                npuport.embed(model, given, **options)
        with pytest.raises(InputError, match="task of this bundle is embed"):
            npuport.ocr(model, np.zeros((9, 9, 3), np.uint8))


def test_the_gate_fails_a_wrong_pooling(original, bundle, monkeypatch):
    assert npuport.verify(bundle, UNSEEN[1:], original=original[0]).verdict == "pass"
    monkeypatch.setitem(text._WEIGHTS, "cls", text._WEIGHTS["mean"])
    assert "lowest cosine" in npuport.verify(bundle, TEXTS, original=original[0]).task.problems[0]


def test_neighbors_show_a_fault_that_a_common_offset_hides_from_the_cosine():
    random = np.random.default_rng(0)
    expected, wrong = 100 + random.normal(size=(2, 20, 64))
    assert all(metric.passed for metric in compare_each("text", expected, wrong, False))
    for actual, passes in ((wrong, False), (expected + 0.003 * (wrong - 100), True)):
        assert compare_neighbors("", pair := (expected, actual), pair, False).passed == passes


def test_without_the_task_the_summary_points_to_it(original, tmp_path):
    spec = recipes.build_spec(Request(original[0], [{"input_ids": np.arange(8)[None]}]), "ncnn", "fp16", tmp_path)
    assert "--task embed" in spec.headlines[0]


@pytest.mark.parametrize("family", ["CLIP", "Siglip"])
def test_two_towers(family, photos, cli, tmp_path):  # noqa: F811
    towers = {
        "text_config": SIZES | WORDS | {"max_position_embeddings": 24},
        "vision_config": SIZES | {"image_size": 32, "patch_size": 8},
    }
    kind = getattr(transformers, f"{family}Model")
    folder = save_processor(save_model(tmp_path / "model", kind, getattr(transformers, f"{family}Config")(**towers)))
    done = npuport.convert(folder, target="ncnn", task="embed", samples=photos, output=tmp_path / "out")
    assert (done.parity.verdict, list(done.manifest.graphs)) == ("pass", ["text", "image"])
    found = [
        json.loads(line)["embedding"] for line in cli("embed", done.path, "a cat", photos / "0.png")[1].splitlines()
    ]
    ids = transformers.AutoTokenizer.from_pretrained(folder)("a cat", padding="max_length", max_length=24).input_ids
    pixels = np.asarray(Image.open(photos / "0.png").resize((32, 32), Image.Resampling.BILINEAR)) / 127.5 - 1
    expected = kind.from_pretrained(folder)(torch.tensor([ids]), torch.tensor(pixels).float().permute(2, 0, 1)[None])
    np.testing.assert_allclose(found, torch.cat([expected.text_embeds, expected.image_embeds]).detach(), atol=2e-3)
