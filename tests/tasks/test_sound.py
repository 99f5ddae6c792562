import numpy as np
import pytest
import soundfile

from npuport.bundle.task import SoundPreparation
from npuport.errors import InputError
from npuport.tasks import sound


def tone(rate):
    return 0.5 * np.sin(2 * np.pi * 200 * np.arange(rate // 2) / rate)


@pytest.mark.parametrize(
    ("name", "rate", "channels", "subtype"),
    [
        ("a.wav", 16000, 1, "PCM_16"),
        ("a.wav", 8000, 1, "PCM_U8"),
        ("a.WAV", 44100, 2, "PCM_24"),
        ("a.wav", 48000, 10, "FLOAT"),
        ("a.flac", 22050, 6, "PCM_16"),
        ("a.ogg", 48000, 2, "VORBIS"),
        ("a.mp3", 44100, 2, "MPEG_LAYER_III"),
    ],
)
def test_any_rate_and_channels(tmp_path, name, rate, channels, subtype):
    gains = np.linspace(0.5, 1.5, channels) if channels > 1 else [1]
    soundfile.write(tmp_path / name, np.outer(tone(rate), gains), rate, subtype)
    wave = sound.read(tmp_path / name, 16000)
    assert wave.dtype == np.float32
    assert abs(len(wave) - 8000) <= (64 if name == "a.ogg" else 0)
    np.testing.assert_allclose(wave[400:7600], tone(16000)[400:7600], atol=0.02)


@pytest.mark.parametrize(("lengths", "chosen"), [((4000,), 4000), ((4000, 9000, 20000), 9000)])
def test_fitting(tmp_path, lengths, chosen):
    soundfile.write(tmp_path / "a.wav", tone(16000) + 0.1, 16000)
    preparation = SoundPreparation(input="x", shapes=[(1, length) for length in lengths], normalize=True)
    wave = sound.prepare(tmp_path / "a.wav", preparation)
    assert wave.shape == (1, chosen)
    np.testing.assert_allclose(wave[0, :8000], tone(16000)[:chosen] * 8**0.5, atol=1e-3)
    assert not wave[0, 8000:].any()


def test_bad_sound(tmp_path, monkeypatch):
    path = tmp_path / "a.wav"
    soundfile.write(path, np.zeros(0), 16000)
    with pytest.raises(InputError, match="no audio"):
        sound.read(path, 16000)
    soundfile.write(tmp_path / "b.wav", tone(16000), 16000)
    for content in (b"", b"text", b"ffconcat version 1.0\nfile b.wav\n"):
        path.write_bytes(content)
        with pytest.raises(InputError, match="as audio"):
            sound.read(path, 16000)
    monkeypatch.setattr(sound, "MAX_SOUND_SECONDS", 0.25)
    with pytest.raises(InputError, match="limit"):
        sound.read(tmp_path / "b.wav", 16000)
