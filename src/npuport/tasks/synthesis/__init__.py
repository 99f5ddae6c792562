"""Text to speech, with an F5-TTS or Piper bundle."""

from pathlib import Path

from npuport.tasks.synthesis.script import Options, VoiceModel
from npuport.tasks.synthesis.speaking import Speech, script_of

__all__ = ["Speech", "speak"]


def speak(
    model: VoiceModel,
    text: str,
    *,
    speed: float = 1.0,
    seed: int = 0,
    voice: str | Path | None = None,
    voice_text: str | None = None,
    steps: int | None = None,
    guidance: float | None = None,
    speaker: str | int | None = None,
    phonemes: bool = False,
) -> Speech:
    """Turn text into speech. Wrong arguments are refused at once, and the audio is made as it is read.

    Args:
        model: A Piper or F5-TTS bundle from `load`.
        text: Up to 100,000 characters. Symbols that the model lacks are listed in a warning, and not spoken.
        speed: From 0.25 to 4.
        seed: The same seed always gives the same audio.
        voice: For F5-TTS, a recording of the voice to copy.
        voice_text: For F5-TTS, exactly what is said in that recording.
        steps: For F5-TTS, from 1 to 64; 32 by default. The work is in proportion. With 1, 2, 4 to 8, 10, 12, 16, 32 or
            64 steps the times are upstream's. Other numbers take the nearest in a table of 64.
        guidance: For F5-TTS, from 0 to 10; 2 by default. 0 halves the work.
        speaker: For Piper, a name or a number, if the voice has several.
        phonemes: For Piper, whether the text is already in the voice's phonemes.

    Returns:
        The speech. Iterate over it for chunks, or call its `samples` or `save`.

    Raises:
        InputError: The text has nothing to speak, an argument does not fit the model, or the bundle has another task.
        MissingError: The phonemizer or the extra `speak` is missing.
    """
    options = Options(speed, seed, voice, voice_text, steps, guidance, speaker, phonemes)
    return Speech(script_of(model, text, options), model)
