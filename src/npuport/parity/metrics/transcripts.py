"""The gate for speech: a converted model's transcripts against the original's, and both against the truth."""

import math
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from npuport.errors import require
from npuport.parity.record import Example, Metric

MOST_DIFFERING, MOST_RISE = 3.0, 0.5
"""In per cent of the characters, and in points of error rate."""
FREE_CHARACTERS = 12
"""Two words that were near a tie may flip, however short the samples are."""
UNSPACED = ("zh", "yue", "ja", "th", "lo", "my", "km", "bo")
EXAMPLES = 5


@dataclass(frozen=True)
class TranscriptPair:
    name: str
    original: str
    ported: str
    truth: str | None = None
    language: str | None = None


def words(text: str, language: str | None) -> list[str]:
    """Without case and punctuation; English also with one spelling of numbers. Characters, in an unspaced script."""
    if language == "en":
        return list(require("whisper_normalizer.english", "torch").EnglishTextNormalizer()(text).split())
    folded = unicodedata.normalize("NFKC", text).casefold()
    found = "".join(" " if unicodedata.category(char)[0] in "PS" else char for char in folded).split()
    wide = language is None and any(unicodedata.name(char, "").startswith("CJK") for char in folded)
    return list("".join(found)) if language in UNSPACED or wide else found


def characters(text: str, language: str | None) -> list[str]:
    return list("".join(words(text, language)))


def edits(expected: Sequence[str], found: Sequence[str]) -> int:
    if not expected or not found:
        return len(expected) + len(found)
    counts = require("jiwer", "torch").process_words(" ".join(expected), " ".join(found))
    return int(counts.substitutions + counts.deletions + counts.insertions)


def _differing(trial: TranscriptPair) -> int:
    return edits(characters(trial.original, trial.language), characters(trial.ported, trial.language))


def difference(name: str, trials: Sequence[TranscriptPair]) -> Metric:
    """The share of the original's characters that the converted model writes otherwise."""
    total = max(sum(len(characters(trial.original, trial.language)) for trial in trials), 1)
    value, limit = 100 * sum(map(_differing, trials)) / total, MOST_DIFFERING + 100 * FREE_CHARACTERS / total
    return Metric(name=name, value=value, limit=limit, passed=value <= limit)


def error_rate(name: str, trials: Sequence[TranscriptPair]) -> Metric:
    """Of the trials that have a truth. A rise that chance explains does not fail."""
    texts = [[words(text, t.language) for text in (t.truth, t.original, t.ported)] for t in trials if t.truth]
    total = max(sum(len(truth) for truth, _, _ in texts), 1)
    before, after, changed = (sum(edits(each[a], each[b]) for each in texts) for a, b in ((0, 1), (0, 2), (1, 2)))
    # Each changed word is as likely to mend as to harm, if the converted model is correct: two deviations of that sum.
    limit = 100 * before / total + max(MOST_RISE, 200 * math.sqrt(changed) / total)
    value = 100 * after / total
    return Metric(name=name, value=value, original=100 * before / total, limit=limit, passed=value <= limit)


def worst_examples(trials: Sequence[TranscriptPair]) -> tuple[Example, ...]:
    worst = sorted(((_differing(trial), trial) for trial in trials), key=lambda pair: -pair[0])[:EXAMPLES]
    return tuple(
        Example(sample=t.name, caption=f"{count} characters differ", kind="text", original=t.original, ported=t.ported)
        for count, t in worst
    )
