from npuport.tasks.speech import Segment, Word
from npuport.tasks.speech.subtitles import subtitles

SEGMENTS = [Segment(" a <b> -->\n\n& \x1b c", 0.5, 3661.25), Segment("guess", 1, 2, final=False)]


def test_text_stays_text():
    srt, vtt = ("".join(subtitles(SEGMENTS, vtt)) for vtt in (False, True))
    assert srt == "1\n00:00:00,500 --> 01:01:01,250\na \u2039b\u203a --\u203a & c\n\n"
    assert vtt == "WEBVTT\n\n1\n00:00:00.500 --> 01:01:01.250\na &lt;b&gt; --&gt; &amp; c\n\n"


def test_timed_words_are_cut_into_cues_of_two_lines():
    words = tuple(Word(f"word{number:02}", number, number + 0.5) for number in range(20))
    first, second = subtitles([Segment(" ".join(word.text for word in words), 0, 19.5, words=words)], False)
    assert first.splitlines()[1] == "00:00:00,000 --> 00:00:11,500"
    assert second.splitlines()[1:] == [
        "00:00:12,000 --> 00:00:19,500",
        "word12 word13 word14 word15 word16 word17",
        "word18 word19",
        "",
    ]


def test_srt_has_no_override_tags():
    text = "".join(subtitles([Segment(r"{\an8}up\Nhere", 0, 1)], vtt=False))
    assert "up" in text and "here" in text and not set("{}\\") & set(text)
