import json
import subprocess
import sys
from dataclasses import replace

import pytest
import transformers

import npuport
from npuport import InputError, recipes
from npuport.options import Request
from npuport.tasks.generation import decoder, open_generator
from npuport.tasks.generation.settings import SearchSettings
from tests.doubles.command_line import cli  # noqa: F401
from tests.recipes.text.conftest import END, IDS, START, TEXTS, save_bart, save_model, save_processor


@pytest.fixture(scope="module")
def t5(tmp_path_factory):
    sizes = {"d_model": 64, "d_kv": 16, "d_ff": 64, "num_layers": 1, "num_heads": 2, "initializer_factor": 3.0}
    config = transformers.T5Config(**IDS, **sizes)
    return save_model(tmp_path_factory.mktemp("t5"), transformers.T5ForConditionalGeneration, config)


@pytest.fixture(scope="module")
def bart(tmp_path_factory):
    """A bundle for ncnn, and its original."""
    kind = transformers.BartForConditionalGeneration
    folder = save_bart(tmp_path_factory.mktemp("bart"), 32, num_beams=2, no_repeat_ngram_size=2)
    done = npuport.convert(folder, target="ncnn", samples=TEXTS, output=folder / "bundle", max_tokens=16)
    with npuport.load(done.path) as model:
        yield done, model, kind.from_pretrained(folder), transformers.AutoTokenizer.from_pretrained(folder)


def test_both_graphs_are_one_ncnn_stage_and_write_the_same_text(bart):
    done = bart[0]
    assert (done.parity.verdict, done.manifest.format_version) == ("pass", 5)
    assert [stage.device for stage in done.manifest.stages] == ["ncnn", "ncnn"]
    assert all(each.original == each.ported for each in done.parity.task.worst)


@pytest.mark.parametrize(
    "options",
    [
        {"num_beams": 1},
        {"num_beams": 1, "repetition_penalty": 1.5, "min_new_tokens": 6, "begin_suppress_tokens": [9, 17]},
        {"num_beams": 1, "no_repeat_ngram_size": 1, "forced_bos_token_id": 7, "forced_eos_token_id": END},
        {"num_beams": 3, "early_stopping": True},
        {"num_beams": 4, "length_penalty": 2.0, "no_repeat_ngram_size": 2, "repetition_penalty": 1.2},
        {"num_beams": 2, "length_penalty": 0.5, "early_stopping": "never", "suppress_tokens": [5]},
        {"num_beams": 3, "renormalize_logits": True, "suppress_tokens": [4, 5, 6], "forced_eos_token_id": END},
    ],
)
@pytest.mark.parametrize("ends", [[END], [END, 8, 12, 20, 27]])
def test_the_search_gives_the_tokens_of_transformers(bart, monkeypatch, options, ends):
    _, model, original, tokenizer = bart
    options = {"no_repeat_ngram_size": 0, "max_new_tokens": 12, "eos_token_id": ends, **options}
    generator, search = open_generator(model), SearchSettings(decoder_start_token_id=START, **options)
    monkeypatch.setattr(generator, "settings", generator.settings.model_copy(update={"search": search}))
    for text in TEXTS:
        pieces = []
        found = npuport.generate(model, text, on_text=pieces.append)
        (expected,) = original.generate(tokenizer(text, return_tensors="pt").input_ids, **options).tolist()
        assert list(found.tokens) == expected[1 : -1 if expected[-1] in ends else None]
        assert "".join(pieces) == found.text


def test_limits_are_reported(bart, cli):  # noqa: F811
    status, out, errors = cli("generate", bart[0].path, "x" * 39, "a cat", "--max-tokens", "2", "--json")
    assert (status, json.loads(out)["truncated"]) == (2, True)
    assert "has 41 tokens, and the bundle takes from 1 to 40" in errors
    with pytest.raises(InputError, match="from 1 to 16"):
        npuport.generate(bart[1], "a cat", max_tokens=17)


def test_the_command_needs_no_torch(bart):
    code = "import sys; sys.modules.update(torch=None, transformers=None, onnx=None); import npuport.cli as c; c.main()"
    done = subprocess.run(
        [sys.executable, "-c", code, "generate", bart[0].path], input=b"rain\r\n", capture_output=True
    )
    assert done.stdout.decode() == npuport.generate(bart[1], "rain").text + "\n"
    assert b"warning: The output has reached the limit" in done.stderr


def test_the_gate_fails_a_cache_in_the_wrong_order(bart, monkeypatch):
    folder, make = bart[0].path.parent, decoder.CachedDecoder.make_inputs
    assert npuport.verify(bart[0].path, TEXTS[::-1], original=folder).verdict == "pass"
    monkeypatch.setattr(decoder.CachedDecoder, "make_inputs", lambda self, path, token: make(self, path[-1:], token))
    assert len(npuport.verify(bart[0].path, TEXTS, original=folder).task.problems) == 2


def test_t5_has_buckets_on_an_npu(t5, toolkit, tmp_path):
    options = {"samples": TEXTS[:4], "lengths": [16, 32], "max_tokens": 8}
    done = npuport.convert(t5, target="rk3588", output=tmp_path / "out", **options)
    assert done.parity.verdict == "pass"
    assert [bucket.shapes["cross_keys_0"] for bucket in done.manifest.graphs["decoder"].buckets] == [
        (2, 16, 16),
        (2, 32, 16),
    ]
    assert min(graph.accelerated_share for graph in done.manifest.graphs.values()) == 1


def test_t5_grows_its_cache_on_ncnn_and_takes_int8_weights(t5, tmp_path):
    options = {"samples": TEXTS, "lengths": [32], "max_tokens": 12, "precision": "auto", "fp16_arithmetic": False}
    spec = recipes.build_spec(Request(t5, TEXTS, lengths=[32], max_tokens=12), "ncnn", "auto", tmp_path)
    assert spec.graphs["decoder"].int8_weights and not spec.fallback().graphs["decoder"].int8_weights
    done = npuport.convert(t5, target="ncnn", output=tmp_path / "out", **options | {"precision": "fp16"})
    assert (done.parity.verdict, [stage.device for stage in done.manifest.stages]) == ("pass", ["ncnn", "ncnn"])


def test_an_image_model_with_its_decoder_on_the_cpu(photos, tmp_path):
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    text = {"d_model": 32, "decoder_layers": 1, "decoder_attention_heads": 2, "decoder_ffn_dim": 32, "init_std": 0.3}
    config = transformers.VisionEncoderDecoderConfig.from_encoder_decoder_configs(
        transformers.ViTConfig(**sizes, image_size=32, initializer_range=0.3), transformers.TrOCRConfig(**IDS, **text)
    )
    ids = {name: value for name, value in IDS.items() if name.endswith("_id")}
    folder = save_processor(save_model(tmp_path / "trocr", transformers.VisionEncoderDecoderModel, config, **ids))
    done = npuport.convert(folder, target="ncnn", samples=photos, output=tmp_path / "out", max_tokens=8, decoder="cpu")
    assert (done.parity.verdict, [stage.device for stage in done.manifest.stages]) == ("pass", ["ncnn", "cpu"])
    with npuport.load(done.path) as model:
        assert npuport.generate(model, photos / "0.png").text == done.parity.task.worst[0].original != ""


def test_a_decoder_only_model_is_pointed_elsewhere(tmp_path):
    config = transformers.GPT2Config(vocab_size=32, n_embd=8, n_layer=1, n_head=1)
    folder = save_model(tmp_path / "gpt", transformers.GPT2LMHeadModel, config)
    with pytest.raises(InputError, match=r"RKLLM .* llama\.cpp"):
        recipes.build_spec(Request(folder, task="generate"), "ncnn", "fp16", tmp_path)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"decoder": "gpu"}, "cpu or accelerator"), ({"lengths": [8]}, "over 8 tokens"), ({"mean": [1]}, "no use")],
)
def test_refusals(t5, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        recipes.build_spec(replace(Request(t5, TEXTS), **options), "ncnn", "fp16", tmp_path)
