import dataclasses
import json
import subprocess
import sys
import types

import numpy as np
import onnx
import pytest
import soundfile

import npuport
from npuport import recipes
from npuport.errors import InputError, MissingError, PortError
from npuport.recipes.piper.cut import WIDTHS
from npuport.runtime.cpu import CpuEngine
from npuport.sources import Request
from npuport.tasks.synthesis import speak
from npuport.tasks.synthesis.vits_text import MOST_PHONEMES, Voice
from npuport.tasks.synthesis.windows import Windows
from tests.doubles.model_specs import publish_on_cpu

# VITS in small: durations with noise, a masked flow, and a decoder that upsamples, for three speakers.
GRAPH = """<ir_version: 8, opset_import: ["" : 15]>
vits (int64[1,P] input, int64[1] input_lengths, float[3] scales, int64[1] sid) => (float[1,1,1,S] output)
<int64 i0 = {0}, int64 i1 = {1}, int64 i2 = {2}, int64[1] a1 = {1}, int64[1] a2 = {2}, int64[2] a01 = {0, 1},
 float zero = {0}, float one = {1}> {
    rows = Gather(letters, input)
    h = Transpose<perm = [0, 2, 1]>(rows)
    who = Gather(speakers, sid)
    g = Unsqueeze(who, a2)
    noise_scale = Gather(scales, i0)
    length_scale = Gather(scales, i1)
    noise_w = Gather(scales, i2)
    two = Conv(h, to_two)
    drawn = RandomNormalLike(two)
    scaled = Mul(drawn, noise_w)
    moved = Add(two, scaled)
    lengths = Exp(moved)
    summed = ReduceSum(lengths, a1)
    paced = Mul(summed, length_scale)
    whole = Ceil(paced)
    w = Transpose<perm = [0, 2, 1]>(whole)
    ends = CumSum(w, i1)
    starts = Sub(ends, w)
    total = ReduceSum<keepdims = 0>(w)
    t = Range(zero, total, one)
    before = Less(t, ends)
    after = GreaterOrEqual(t, starts)
    during = And(before, after)
    path = Cast<to = 1>(during)
    inside = Less(t, total)
    ones = Cast<to = 1>(inside)
    mask = Unsqueeze(ones, a01)
    mean = MatMul(h, path)
    noise = RandomNormalLike(mean)
    deviation = Exp(mean)
    wide = Mul(noise, deviation)
    narrow = Mul(wide, noise_scale)
    z = Add(mean, narrow)
    f1 = Conv<pads = [2, 2]>(z, flow1, bias)
    told = Conv(g, to_flow)
    f2 = Add(f1, told)
    f3 = Tanh(f2)
    f4 = Mul(f3, mask)
    f5 = Conv<pads = [2, 2]>(f4, flow2, bias)
    latent = Mul(f5, mask)
    d1 = Conv<pads = [3, 3]>(latent, pre, bias)
    retold = Conv(g, to_decoder)
    d2 = Add(d1, retold)
    d3 = LeakyRelu(d2)
    d4 = ConvTranspose<strides = [8], pads = [4, 4]>(d3, up, bias)
    d5 = LeakyRelu(d4)
    d6 = ConvTranspose<strides = [2], pads = [1, 1]>(d5, further, bias)
    d7 = Conv<dilations = [3], pads = [6, 6]>(d6, post)
    d8 = Tanh(d7)
    output = Unsqueeze(d8, a1)
}"""
WEIGHTS = {
    "letters": (64, 8),
    "speakers": (3, 4),
    "to_two": (2, 8, 1),
    "bias": (8,),
    "up": (8, 8, 16),
    "post": (1, 8, 5),
}
WEIGHTS |= {"flow1": (8, 8, 5), "flow2": (8, 8, 5), "pre": (8, 8, 7), "to_flow": (8, 4, 1), "to_decoder": (8, 4, 1)}
WEIGHTS |= {"further": (8, 8, 4)}
VOICE = {
    "audio": {"sample_rate": 16000},
    "inference": {"noise_w": 0.3},
    "phoneme_id_map": {
        symbol: [number] for number, symbol in enumerate("_^$ .,abcdefghijklmnopqrstuvwxyz\u0259\u0303")
    },
    "num_speakers": 3,
    "speaker_id_map": {"2": 0, "low": 1},
}


def write_voice(folder, graph=GRAPH, **changes):
    model, random = onnx.parser.parse_model(graph), np.random.default_rng(0)
    for name, shape in WEIGHTS.items():
        weights = random.normal(size=shape) / np.sqrt(np.prod(shape[1:]))
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights.astype(np.float32), name))
    onnx.save(model, folder / "voice.onnx")
    (folder / "voice.onnx.json").write_text(json.dumps(VOICE | changes), encoding="utf-8-sig")
    return folder / "voice.onnx"


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    """With no noise in its scales, so that the untouched file can be the reference."""
    folder = tmp_path_factory.mktemp("vits")
    voice = write_voice(folder, inference={"noise_scale": 0, "noise_w": 0})
    return voice, npuport.convert(voice, target="ncnn", output=folder / "bundle")


@pytest.fixture(scope="module")
def model(converted):
    with npuport.load(converted[1].path) as opened:
        yield opened


@pytest.fixture(scope="module")
def noisy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("noisy")
    model_spec = recipes.build_spec(Request(write_voice(folder)), "ncnn", "fp16", folder)
    with npuport.load(publish_on_cpu(model_spec, folder / "bundle")) as opened:
        yield model_spec, opened


def test_the_cut_finds_how_far_each_part_sees_and_counts_the_cpu(converted):
    manifest = converted[1].manifest
    assert [(part["reach"], part["scale"]) for part in manifest.task.settings["parts"]] == [(4, 1), (5, 8), (4, 2)]
    outputs = (output for graph in converted[1].parity.graphs.values() for output in graph.comparison.outputs)
    assert [output.name for output in outputs if output.problems] == ["spread"]  # which is 0 without noise
    assert converted[1].parity.passed
    assert 0.8 < manifest.accelerated_share < 1


@pytest.mark.parametrize("text", ["abc", "a short one", "a far longer one, which takes several windows " * 3])
def test_the_sound_is_that_of_the_untouched_file(converted, model, text):
    ids = Voice.model_validate(VOICE).ids(text.strip())
    feed = {"input": np.array([ids]), "input_lengths": np.array([len(ids)]), "sid": np.array([1])}
    expected = CpuEngine(converted[0]).run({**feed, "scales": np.float32([0, 0.5, 0])})["output"].ravel()
    chunks = list(speak(model, text, phonemes=True, speaker="low", speed=2))
    np.testing.assert_allclose(np.concatenate(chunks), expected, atol=3e-3)
    assert max(map(len, chunks)) <= 2 * WIDTHS["decoder_1"]


def test_the_judge_passes_the_same_noise_and_fails_a_seam(noisy, monkeypatch):
    model_spec, model = noisy
    assert max(metric.value for metric in model_spec.judge(model).metrics) < 0.01
    spans = Windows.spans
    monkeypatch.setattr(Windows, "spans", lambda self, length: spans(self.model_copy(update={"reach": 0}), length))
    assert "of the sound" in model_spec.judge(model).problems[0]


def test_a_seed_gives_one_reading(noisy):
    first, again, other = (speak(noisy[1], "one. two.", phonemes=True, seed=seed).samples() for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_sentences_ids_and_speakers():
    voice = Voice.model_validate(VOICE | {"vowel_clusters": [["a", "i"]]})
    assert voice.sentences("ai. \u00e3", phonemes=True) == [["ai", "."], ["a", "\u0303"]]
    assert voice.ids("a?b") == [1, 0, 6, 0, 7, 0, 2]
    assert [voice.speaker_id(each) for each in (None, "low", "1", "2", 2)] == [0, 1, 1, 0, 2]
    text = "some words " * 20 + "and a comma, " + "x" * 900
    parts = voice.sentences(text, phonemes=True)
    assert "".join(map("".join, parts)) == text
    assert parts[0][-1] == ","
    assert max(map(len, parts)) == MOST_PHONEMES


def test_text_goes_through_pipers_phonemiser_where_that_is_installed(model, monkeypatch):
    monkeypatch.setitem(sys.modules, "piper", None)
    with pytest.raises(MissingError, match="pip install piper-tts"):
        speak(model, "Hello.")

    def voice(_, config):
        return types.SimpleNamespace(phonemize=lambda text: [list(config["espeak"]["voice"][:2] + text.lower())])

    piper = types.SimpleNamespace(PiperVoice=voice, PiperConfig=types.SimpleNamespace(from_dict=dict))
    monkeypatch.setitem(sys.modules, "piper", piper)
    assert np.array_equal(speak(model, "Hello.").samples(), speak(model, "enhello.", phonemes=True).samples())


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (" \n", {}, "is empty"),
        ("...", {}, "nothing that this model can say"),
        ("\U0001f600", {}, "it lacks '\U0001f600'"),
        ("a\udcff", {}, "not UTF-8"),
        ("a" * 100_001, {}, "the limit"),
        ("a", {"speed": float("nan")}, "speed must be"),
        ("a", {"seed": -1}, "seed must be"),
        ("a", {"speaker": 3}, "from 0 to 2"),
        ("a", {"guidance": 0}, "--guidance has no use"),
    ],
    ids=range(9),
)
def test_bad_arguments_are_refused_at_once(model, text, options, message):
    with pytest.raises(InputError, match=message):
        speak(model, text, phonemes=True, **options)


def test_a_failure_leaves_the_older_file(model, tmp_path, monkeypatch):
    (tmp_path / "out.wav").write_bytes(b"older")
    monkeypatch.setattr(Windows, "run", lambda *_: iter([np.full((1, 8, 300), np.nan, np.float32)]))
    with pytest.raises(PortError, match="NaN"):
        speak(model, "a", phonemes=True).save(tmp_path / "out.wav")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"older"]


def test_the_command_writes_a_file_or_streams(converted, model, tmp_path):
    def command(text, output, stdin=b""):
        arguments = ["-m", "npuport", "speak", converted[1].path, text, "--phonemes", "-o", output]
        return subprocess.run([sys.executable, *arguments], input=stdin, capture_output=True)

    done = command("one two\u2603", tmp_path / "out.wav")
    assert done.returncode == 0
    assert "not spoken: '\u2603'" in done.stderr.decode()
    samples, rate = soundfile.read(tmp_path / "out.wav", dtype="int16")
    assert rate == 16000
    np.testing.assert_allclose(samples / 2**15, speak(model, "one two", phonemes=True).samples(), atol=1e-4)
    assert command("-", "-", "\ufeffone\r\ntwo\r\n".encode()).stdout == samples.tobytes()
    refused = command("one", tmp_path / "out.mp3")
    assert (refused.returncode, refused.stderr[:15]) == (2, b"error: -o takes")


def test_samples_are_sentences_and_other_languages_say_when_they_have_none(tmp_path):
    (tmp_path / "lines.txt").write_text("one line.\r\n\r\nand another.\r\n", encoding="utf-8-sig")
    request = Request(write_voice(tmp_path, phoneme_type="text"), tmp_path)
    given, none = (
        recipes.build_spec(each, "ncnn", "fp16", tmp_path).graphs["encoder"].source
        for each in (request, dataclasses.replace(request, samples=None))
    )
    assert [shapes["input"] for shapes in given.samples.shapes] == [(1, 21), (1, 27)]
    assert (given.synthetic, none.synthetic) == (False, True)


def test_a_wrong_voice_is_named_as_such(tmp_path):
    def draw(path, **options):
        return recipes.build_spec(Request(path, **options), "ncnn", "fp16", tmp_path)

    with pytest.raises(InputError, match="has 1 speakers"):
        draw(write_voice(tmp_path, num_speakers=1))
    with pytest.raises(InputError, match="phoneme_type"):
        draw(write_voice(tmp_path, phoneme_type="pinyin"))
    with pytest.raises(InputError, match="another voice's"):
        draw(write_voice(tmp_path, phoneme_id_map=VOICE["phoneme_id_map"] | {"_": [200]}))
    with pytest.raises(InputError, match="--vocoder has no use"):
        draw(write_voice(tmp_path), vocoder="x")
    with pytest.raises(PortError, match="draws noise 1 times"):
        draw(write_voice(tmp_path, GRAPH.replace("RandomNormalLike(two)", "Identity(two)")))
    (tmp_path / "voice.onnx.json").unlink()
    with pytest.raises(InputError, match=r"needs voice\.onnx\.json beside it"):
        draw(tmp_path / "voice.onnx")


def test_verify_speaks_new_sentences(tmp_path):
    voice = write_voice(tmp_path, phoneme_type="text")
    (text := tmp_path / "sentences.txt").write_text("a bad dab.\nbad a bad.\n")
    bundle = npuport.convert(voice, target="ncnn", output=tmp_path / "bundle").path
    parity = npuport.verify(bundle, text, original=voice)
    assert (parity.verdict, parity.task.samples) == ("pass", 2)
    (other := tmp_path / "other").mkdir()
    with pytest.raises(InputError, match="another voice"):
        npuport.verify(bundle, text, original=write_voice(other, phoneme_type="text", inference={"noise_scale": 0}))
