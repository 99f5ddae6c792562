import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch

import npuport
from npuport import recipes
from npuport.errors import InputError
from npuport.recipes.decoders.modules import call_decoder
from npuport.recipes.recordings import babble
from npuport.recipes.whisper import checkpoint, encoder
from npuport.recipes.whisper.original import Original
from npuport.sources import Request
from npuport.sources.files import locate
from npuport.sources.pretrained import read_pretrained
from npuport.tasks.speech.transcript import Options, Segment, read_settings
from npuport.tasks.speech.whisper import Whisper
from npuport.tasks.speech.whisper_search import TokenSearch
from npuport.tasks.speech.whisper_settings import WhisperSettings
from tests.doubles.model_specs import publish_on_cpu

WAVE = babble(1, 16000)[:24000]


@pytest.fixture(scope="module")
def original(whisper_folder):
    return Original(Request(whisper_folder), read_pretrained(locate(whisper_folder)))


@pytest.fixture(scope="module")
def exact(whisper_folder, clips, tmp_path_factory):
    """With no approximation, and with the encoder in two graphs, as that of a large model is."""
    scratch = tmp_path_factory.mktemp("exact")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(encoder, "PART_BYTES", 400_000)
        model_spec = recipes.build_spec(Request(whisper_folder, clips, exact=True), "rk3588", "fp16", scratch)
    with npuport.load(publish_on_cpu(model_spec, scratch / "bundle")) as model:
        yield model_spec, model


def open_decoder(model):
    whisper = Whisper(model, Options())
    return whisper.open_decoder(whisper.encode(WAVE, short=False))


def test_the_pipeline_writes_what_the_original_writes(exact):
    model_spec, model = exact
    assert list(model_spec.graphs) == ["decoder", "encoder_0", "encoder_1"]
    task = model_spec.judge(model)
    assert task.passed
    assert not task.approximations
    assert len(task.worst) == 4
    assert all(each.ported == each.original != "" for each in task.worst)


def test_the_judge_fails_a_wrong_encoder(exact, monkeypatch):
    model_spec, model = exact
    encode = Whisper.encode
    monkeypatch.setattr(Whisper, "encode", lambda *args, **named: {k: -a for k, a in encode(*args, **named).items()})
    assert [problem.split()[0] for problem in model_spec.judge(model).problems] == ["largest", "characters"]


@pytest.mark.parametrize("timestamps", [False, True])
def test_greedy_search_gives_the_tokens_of_transformers(exact, original, timestamps):
    _, model = exact
    settings = read_settings(model, WhisperSettings)
    decoder = open_decoder(model)
    opening = [settings.tokens.start, *settings.tokens.opening("ko", True, timestamps)]
    (path,), logits = decoder.extend([[]], [opening])
    ours = TokenSearch(settings.tokens, timestamps).run(decoder, path, logits, 12, 1).tokens
    options = {"language": "ko", "task": "translate", "max_new_tokens": 12, "force_unique_generate_call": True}
    theirs = original.model.generate(torch.from_numpy(original.mel(WAVE)), return_timestamps=timestamps, **options)
    assert len(ours) > 4
    assert [*opening, *ours] == theirs[0].tolist()[: len(opening) + len(ours)]


def test_beams_share_the_cache_and_score_as_the_original_does(exact, original):
    _, model = exact
    settings = read_settings(model, WhisperSettings)
    decoder = open_decoder(model)
    (path,), logits = decoder.extend([[]], [[257, 258]])
    paths, _ = decoder.extend([path, path], [[97, 98], [99]])
    _, found = decoder.extend(paths[::-1], [[100], [101]])
    heard = original.hear(WAVE, "en", 1)[2]
    for row, tokens in zip(found, ([257, 258, 99, 100], [257, 258, 97, 98, 101]), strict=True):
        np.testing.assert_allclose(row, call_decoder(original.model, heard, torch.tensor([tokens]))[0, -1], atol=0.02)
    narrow, wide = (TokenSearch(settings.tokens, False).run(decoder, path, logits, 8, beams) for beams in (1, 4))
    assert wide.confidence >= narrow.confidence


def test_the_decoder_runs_in_ncnn_with_int8_weights(whisper_folder, clips, tmp_path):
    done = npuport.convert(whisper_folder, target="ncnn", samples=clips, output=tmp_path / "out", language="ko")
    assert (done.parity.verdict, [stage.device for stage in done.manifest.stages]) == ("pass", ["ncnn", "ncnn"])
    assert done.manifest.graphs["decoder"].int8_share > 0.7
    assert done.manifest.task.settings["short"] is None
    assert 0.002 < done.parity.task.metrics[1].value < 0.1


def test_an_openai_checkpoint_is_the_same_model(original, whisper_folder, tmp_path):
    theirs = {"fc1": "mlp.0", "fc2": "mlp.2", "final_layer_norm": "mlp_ln", "self_attn": "attn", "layers": "blocks"}
    theirs |= {"self_attn_layer_norm": "attn_ln", "encoder_attn": "cross_attn", "embed_tokens": "token_embedding"}
    theirs |= {"encoder_attn_layer_norm": "cross_attn_ln", "q_proj": "query", "k_proj": "key", "v_proj": "value"}
    weights = {}
    for name, tensor in original.model.model.state_dict().items():
        name = name.replace("embed_positions.weight", "positional_embedding").replace("out_proj", "out")
        name = name.replace("encoder.layer_norm", "encoder.ln_post").replace("decoder.layer_norm", "decoder.ln")
        weights[re.sub(r"\w+", lambda part: theirs.get(part[0], part[0]), name)] = tensor
    sizes = {f"n_{half}_{k}": v for half in ("audio", "text") for k, v in {"state": 64, "head": 2, "layer": 2}.items()}
    sizes |= {"n_mels": 128, "n_vocab": original.config.vocab_size, "n_audio_ctx": 100, "n_text_ctx": 20}
    torch.save({"dims": sizes, "model_state_dict": weights}, tmp_path / "tiny.pt")
    assert checkpoint.recognises(tmp_path / "tiny.pt")
    read = Original(Request(tmp_path / "tiny.pt", tokens=whisper_folder), None)
    assert read.hear(WAVE, None)[:2] == original.hear(WAVE, None)[:2]
    with pytest.raises(InputError, match="--tokens"):
        Original(Request(tmp_path / "tiny.pt"), None)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"task": "ctc"}, "is a Whisper"),
        ({"front_end": "mfcc"}, "--front-end has no use"),
        ({"lengths": [0.8, 1.2]}, "one of --lengths"),
        ({"language": "xx"}, "no language"),
    ],
)
def test_refusals(whisper_folder, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        recipes.build_spec(Request(whisper_folder, **options), "rk3588", "fp16", tmp_path)


def test_a_folder_without_its_tokenizer_is_refused(whisper_folder, tmp_path):
    folder = shutil.copytree(whisper_folder, tmp_path / "bare", ignore=shutil.ignore_patterns("tokenizer*"))
    with pytest.raises(InputError, match=r"(?i)tokenizer"):
        recipes.build_spec(Request(folder), "rk3588", "fp16", tmp_path)


def test_conversion_without_samples(toolkit, whisper_folder, tmp_path):
    done = npuport.convert(whisper_folder, target="rk3588", output=tmp_path / "bundle")
    assert (done.parity.verdict, done.parity.graphs["encoder"].comparison.verdict) == ("unproven", "pass")
    assert done.parity.evidence.synthetic
    assert len(done.parity.task.approximations) == 2
    assert done.parity.task.unproven.startswith("No transcripts were compared")
    graphs = done.manifest.graphs
    assert [bucket.shapes["mel"] for bucket in graphs["encoder"].buckets] == [(1, 128, 100), (1, 128, 200)]
    assert graphs["encoder"].accelerated_share > 0.9
    assert [stage.device for stage in graphs["decoder"].buckets[0].stages] == ["cpu"]
    projections, attention, logits = 6 * 64 * 64 + 2 * 64 * 128, 2 * 64 * 100, 64 * 367
    assert graphs["decoder"].macs == pytest.approx(2 * (projections + attention) + logits, rel=0.15)  # one token


def test_approximations_go_one_at_a_time(whisper_folder, clips, tmp_path, monkeypatch, exact):
    monkeypatch.setattr(encoder, "PART_BYTES", 400_000)
    monkeypatch.setattr("npuport.recipes.decoders.spec.export_module", lambda *_: exact[0].graphs["decoder"].source)
    model_spec = recipes.build_spec(Request(whisper_folder, clips, language="en"), "rk3588", "fp16", tmp_path)
    assert model_spec.task.settings["short"]["languages"] == ["en"]
    monkeypatch.setattr("npuport.recipes.whisper.judge.recognise", lambda *_: [Segment("wrong", 0, 1)])
    assert not model_spec.judge(exact[1]).passed
    second = model_spec.fallback()
    assert (second.task.settings["short"], second.graphs["decoder"].precision) == (None, "int8")
    third = second.fallback()
    assert (third.graphs["decoder"].precision, third.fallback) == ("fp16", None)


def test_the_command_needs_no_torch_and_goes_on_after_a_broken_file(exact, clips, tmp_path):
    _, model = exact
    (tmp_path / "empty.wav").touch()
    code = "import sys; sys.modules.update(torch=None, transformers=None, onnx=None); import npuport.cli as c; c.main()"
    files = [tmp_path / "empty.wav", clips / "0.wav"]
    command = [sys.executable, "-c", code, "transcribe", model.file("decoder.onnx").parent, *files, "--json"]
    done = subprocess.run([*command, "--prompt", "abc", "--beams", "2"], capture_output=True, text=True, check=False)
    assert done.returncode == 2
    assert "empty.wav as audio" in done.stderr
    line = json.loads(done.stdout)
    assert line["file"] == str(files[1])
    assert line["text"].isalpha()


def test_verify_compares_transcripts_of_new_recordings(whisper_folder, clips, tmp_path):
    bundle = npuport.convert(whisper_folder, target="ncnn", output=tmp_path / "bundle", exact=True).path
    with pytest.raises(InputError, match="--original"):
        npuport.verify(bundle, clips)
    parity = npuport.verify(bundle, clips, original=whisper_folder)
    assert (parity.verdict, parity.task.samples, parity.evidence.synthetic) == ("pass", 4, False)
    assert all(each.ported == each.original != "" for each in parity.task.worst)
