"""Speech to text, with a Whisper or CTC bundle."""

from collections.abc import Iterator

from npuport.tasks.speech.front_end import FrontEnd
from npuport.tasks.speech.recognition import Sound, recognise
from npuport.tasks.speech.transcript import Options, Segment, SpeechModel, Transcript, Word

__all__ = ["FrontEnd", "Segment", "Transcript", "Word", "listen", "transcribe"]


def transcribe(
    model: SpeechModel,
    audio: Sound,
    *,
    rate: int = 16000,
    language: str | None = None,
    translate: bool = False,
    prompt: str | None = None,
    beams: int = 1,
    timestamps: bool = False,
) -> Transcript:
    """Transcribe a whole recording of any length.

    Args:
        model: A Whisper or CTC bundle from `load`.
        audio: A file, an array, or any iterable of arrays. Samples are floats in -1..1, or int16.
        rate: The sampling rate of arrays.
        language: A code such as `"ko"`. Without it Whisper detects the language, and keeps the first that it is sure
            of.
        translate: Whether Whisper writes English.
        prompt: Text that shows Whisper names and style. It goes with every window.
        beams: The width of the beam search, up to 16. CTC uses prefix beam search.
        timestamps: Whether Whisper times each phrase. It always does in a long recording, and CTC always times each
            word.

    Returns:
        The `text`, its `language` and its `segments`.

    Raises:
        InputError: The audio cannot be read, an argument does not fit the model, or the bundle has another task.
        PortError: The model has failed while it ran.
    """
    return Transcript.of(recognise(model, audio, rate, Options(language, translate, prompt, beams, timestamps)))


def listen(
    model: SpeechModel,
    audio: Sound,
    *,
    rate: int = 16000,
    language: str | None = None,
    translate: bool = False,
    prompt: str | None = None,
    beams: int = 1,
    step: float = 1.0,
) -> Iterator[Segment]:
    """Transcribe live audio while its chunks still come.

    Args:
        model: A Whisper or CTC bundle from `load`.
        audio: A file, an array, or any iterable of arrays. Samples are floats in -1..1, or int16.
        rate: The sampling rate of arrays.
        language: A code such as `"ko"`. Without it Whisper detects the language, and keeps the first that it is sure
            of.
        translate: Whether Whisper writes English.
        prompt: Text that shows Whisper names and style. It goes with every window.
        beams: The width of the beam search, up to 16. CTC uses prefix beam search.
        step: The seconds between two results of a CTC model without state. Raise it on a slow device.

    Returns:
        An iterator with a final segment at each pause. A CTC model also gives partial ones, which the next replaces.

    Raises:
        InputError: The audio cannot be read, an argument does not fit the model, or the bundle has another task.
        PortError: The model has failed while it ran.
    """
    return recognise(model, audio, rate, Options(language, translate, prompt, beams, step=step))
