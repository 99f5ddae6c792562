"""The task around the model, with a script in the model's place."""

import threading
from types import SimpleNamespace

import numpy as np
import pytest

from npuport.bundle.task import TaskSpec
from npuport.errors import InputError
from npuport.tasks.speech import listen, pauses, transcribe
from npuport.tasks.speech.whisper_search import TokenSearch
from npuport.tasks.speech.whisper_settings import ShortWindow, Tokens, WhisperSettings

END, START, EN, KO, TRANSLATE, TRANSCRIBE, PREVIOUS, NO_SPEECH, NO_TIMESTAMPS, ZERO = range(128, 138)
NAMES = {"end": END, "start": START, "previous": PREVIOUS, "translate": TRANSLATE, "transcribe": TRANSCRIBE}
SETTINGS = WhisperSettings(
    bins=8,
    frames=600,
    short=ShortWindow(frames=300, samples=40000, languages=("en",), least_confidence=-0.5),
    encoders=("encoder",),
    layers=1,
    heads=1,
    head_size=1,
    positions=120,
    tokens=Tokens(
        **NAMES,
        no_speech=NO_SPEECH,
        no_timestamps=NO_TIMESTAMPS,
        languages={"en": EN, "ko": KO},
        suppressed=(),
        suppressed_first=(),
    ),
)


def speech(seconds, pause=0.0):
    time = np.arange(int(seconds * 16000)) / 16000
    voice = 0.2 * np.sin(2000 * time) * np.sin(5 * time) ** 2
    wave = np.concatenate([voice, np.zeros(int(pause * 16000))])
    return (wave + np.random.default_rng(0).normal(0, 1e-3, len(wave))).astype(np.float32)


def say(*parts, language=EN, lead=30, no_speech=False):
    """What the model makes of one window. Numbers are timestamps, and `lead` is how sure it is."""
    tokens = [t for part in parts for t in (part.encode() if isinstance(part, str) else [ZERO + round(part * 50)])]
    return SimpleNamespace(tokens=tokens, language=language, lead=lead, no_speech=no_speech)


class Scripted:
    def __init__(self, folder, *script):
        (folder / "vocabulary.txt").write_text("".join(f"{byte:02x}\n" for byte in range(128)))
        self.manifest = SimpleNamespace(task=TaskSpec(kind="whisper", settings=SETTINGS.model_dump()))
        self.file, self.script, self.windows, self.seen = folder.joinpath, script, [], set()

    def run(self, inputs, graph):
        if graph == "encoder":
            self.windows.append(inputs["mel"].shape[-1])
            return {"cross_keys_0": np.array([len(self.windows) - 1])}
        line, new = self.script[inputs["cross_keys_0"][0]], np.float32(inputs["tokens"]).reshape(-1, 1, 1)
        rows = np.concatenate([inputs["past_keys_0"], new]).ravel()
        logits = np.zeros((len(inputs["scored"]), ZERO + 301), np.float32)
        for scores, mask in zip(logits, inputs["mask"][inputs["scored"]], strict=True):
            past = rows[mask == 0]
            self.seen.update(past)
            if len(past) == 1:
                scores[[line.language, NO_SPEECH]] = 30, 40 * line.no_speech
            else:
                scores[[*line.tokens, *[END] * 120][len(past) - 3 - (NO_TIMESTAMPS in past)]] = line.lead
        return {"logits": logits, "new_keys_0": new, "new_values_0": new}


@pytest.fixture
def scripted(tmp_path):
    return lambda *script: Scripted(tmp_path, *script)


@pytest.mark.parametrize(
    ("first", "options", "windows", "text"),
    [
        (say(" short"), {}, [300], "short"),
        (say(" short"), {"beams": 3}, [300], "short"),
        (say(" short", lead=5), {}, [300, 600], "full"),
        (say(" ha" * 20), {}, [300, 600], "full"),
        (say(" short", language=KO), {}, [300, 600], "full"),
        (say(" short", no_speech=True), {}, [300, 600], "full"),
        (say(" once"), {"language": "ko-KR"}, [600], "once"),
        (say(" once"), {"translate": True}, [600], "once"),
    ],
)
def test_the_short_window_is_used_only_where_it_is_sure(scripted, first, options, windows, text):
    model = scripted(first, say(" full"))
    assert transcribe(model, speech(2), **options).text == text
    assert model.windows == windows
    assert (TRANSLATE in model.seen) == ("translate" in options)


def test_the_language_is_detected(scripted):
    model = scripted(say(" a", language=KO))
    assert transcribe(model, speech(4)).language == "ko"
    assert KO in model.seen


def test_silence_and_noise_give_no_words(scripted):
    model = scripted()
    assert transcribe(model, np.zeros(200_000, np.int16)).segments == ()
    assert not model.windows
    assert transcribe(scripted(say(" you", no_speech=True)), speech(0, 4)).text == ""
    assert transcribe(scripted(say(" you", no_speech=True, lead=3)), speech(4)).text == ""
    assert transcribe(scripted(say(" you", no_speech=True)), speech(4)).text == "you"


def test_a_loop_is_cut_after_its_first_turn(scripted):
    assert transcribe(scripted(say(" now", " we go" * 15)), speech(4)).text == "now we go"


def test_an_unsure_reading_is_tried_again_at_higher_temperatures(scripted, monkeypatch):
    heats, run = [], TokenSearch.run
    monkeypatch.setattr(TokenSearch, "run", lambda *given: heats.append(given[6:]) or run(*given))
    assert (transcribe(scripted(say(" sure")), speech(4)).text, heats) == ("sure", [()])
    heats.clear()
    # No sample is any surer, so the greedy reading stays.
    assert transcribe(scripted(say(" unsure", lead=4)), speech(4)).text == "unsure"
    assert heats == [(), (0.2,), (0.4,), (0.6,), (0.8,), (1.0,)]


def test_long_sound_is_cut_at_a_pause_and_timed_from_its_start(scripted):
    model = scripted(say(0, " one", 2, 2, " two", 4.5), say(0.2, " three", 3))
    found = transcribe(model, np.concatenate([speech(4.5, 0.5), speech(3)])).segments
    assert [(each.text, each.start, each.end) for each in found[:2]] == [(" one", 0, 2), (" two", 2, 4.5)]
    assert 4.7 < found[2].start < 5.2


def test_what_the_decoder_leaves_out_is_heard_again_and_not_doubled(scripted):
    model = scripted(say(0, " one two,", 2), say(0, " Two three", 3))
    found = transcribe(model, speech(5), timestamps=True)
    assert found.text == "one two, three"
    assert found.segments[1].start == pytest.approx(2, abs=0.3)


def test_the_next_window_is_encoded_while_this_one_is_decoded(scripted):
    model, encoded = scripted(say(0, " a", 5), say(0, " b", 3)), threading.Event()
    run = model.run

    def waiting(inputs, graph):
        assert graph == "encoder" or encoded.wait(20)
        outputs = run(inputs, graph)
        if len(model.windows) == 2:
            encoded.set()
        return outputs

    model.run = waiting
    assert transcribe(model, np.concatenate([speech(4.5, 0.5), speech(3)])).text == "a b"


def test_live_sound_is_written_down_at_each_pause(scripted):
    def microphone():
        yield from np.array_split(np.tile(speech(1.2, 1), 2), 40)
        raise TimeoutError

    found = []
    with pytest.raises(TimeoutError):
        found.extend(segment.text for segment in listen(scripted(say(" on"), say(" off")), microphone()))
    assert found == [" on", " off"]


@pytest.mark.parametrize("live", [False, True])
def test_pieces_hold_every_sample_once_however_they_arrive(live):
    wave = np.concatenate([speech(seconds, 0.9) for seconds in (1, 9, 3, 0.3)])
    whole, chunked = (list(pauses.split(chunks, 96000, live)) for chunks in ([wave], np.array_split(wave, 333)))
    assert [start for start, _, _ in whole] == [start for start, _, _ in chunked]
    assert all(len(piece) <= 96000 for _, piece, _ in chunked)
    np.testing.assert_array_equal(np.concatenate([piece for _, piece, _ in chunked]), wave)


def test_another_rate_is_resampled(scripted):
    stereo = np.repeat(speech(12)[:, None], 2, axis=1)
    assert transcribe(scripted(say(" a")), stereo, rate=48000).segments[0].end == 4


@pytest.mark.parametrize(
    ("audio", "options"),
    [
        (np.zeros(9), {"language": "xx"}),
        (np.zeros(9), {"beams": 0}),
        (np.zeros(9), {"rate": 0}),
        (np.zeros((2, 900)), {}),
        (np.zeros(9, int), {}),
        (np.full(9, np.nan), {}),
        (None, {}),
    ],
)
def test_bad_arguments(scripted, audio, options):
    with pytest.raises(InputError):
        transcribe(scripted(), audio, **options)
