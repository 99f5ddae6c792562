"""The user's Whisper as transformers runs it: the reference for the graphs and for the transcripts."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.convert_slow_tokenizer import bytes_to_unicode

from npuport.arrays import Array
from npuport.errors import InputError, NpuportError
from npuport.recipes.whisper import checkpoint
from npuport.sources import Request
from npuport.sources.files import locate
from npuport.sources.models.hub_transformers import explained
from npuport.sources.pretrained import Pretrained, read_pretrained
from npuport.tasks.speech.pauses import RATE
from npuport.tasks.speech.whisper import check_language
from npuport.tasks.speech.whisper_settings import HOP, Tokens

# English-only models have the languages' tokens too, but have never learnt them.
_ENGLISH_ONLY_SIZE = 51864


class Original:
    def __init__(self, request: Request, published: Pretrained | None) -> None:
        if published:
            self.name, self.model = published.name, published.build("WhisperForConditionalGeneration")
        else:
            path = Path(str(request.model)).expanduser()
            self.name, self.model = path.name, checkpoint.read(path)
        self.config = self.model.config
        home = _tokens_home(request.tokens, published, self.config.vocab_size)
        self.tokenizer = home.part("AutoTokenizer")
        if not published:
            self.model.generation_config = home.part("GenerationConfig")
        self.frames = 2 * self.config.max_source_positions
        self._extractor = transformers.WhisperFeatureExtractor(self.config.num_mel_bins)
        if published and published.has_processor:  # A fine-tune is often saved without it.
            self._extractor = published.part("AutoFeatureExtractor")
        self.tokens = self._special_tokens(home.name)
        self.model.generation_config = self._greedy()

    def _special_tokens(self, home: str) -> Tokens:
        ids, given = self.tokenizer.get_vocab(), self.model.generation_config
        names = {"end": "endoftext", "start": "startoftranscript", "previous": "startofprev"}
        names |= {"translate": "translate", "transcribe": "transcribe", "no_timestamps": "notimestamps"}
        names["no_speech"] = "nospeech" if "<|nospeech|>" in ids else "nocaptions"
        special = {field: ids.get(f"<|{name}|>", -1) for field, name in names.items()}
        if min(special.values()) < 0 or special["no_timestamps"] + self.frames // 2 + 2 > self.config.vocab_size:
            raise InputError(
                f"The tokenizer of {home} is missing, or does not fit the {self.config.vocab_size} tokens of "
                f"{self.name}.\n  Name the folder of its base model's tokenizer with --tokens."
            )
        multilingual = getattr(given, "is_multilingual", self.config.vocab_size != _ENGLISH_ONLY_SIZE)
        codes = (re.fullmatch(r"<\|([a-z]{2,3})\|>", text) for text in sorted(ids, key=ids.get) if multilingual)
        return Tokens(
            languages={code[1]: ids[code[0]] for code in codes if code},
            suppressed=tuple(token for token in given.suppress_tokens or () if token < special["end"]),
            suppressed_first=tuple(token for token in given.begin_suppress_tokens or () if token <= special["end"]),
            **special,
        )

    def _greedy(self) -> Any:
        """Made anew, because a fine-tune's is often too old for `generate`, or forces a language."""
        tokens = self.tokens
        tasks = {"transcribe": tokens.transcribe, "translate": tokens.translate}
        languages = {f"<|{code}|>": token for code, token in tokens.languages.items()}
        return transformers.GenerationConfig(
            decoder_start_token_id=tokens.start,
            eos_token_id=tokens.end,
            pad_token_id=tokens.end,
            prev_sot_token_id=tokens.previous,
            no_timestamps_token_id=tokens.no_timestamps,
            suppress_tokens=[*tokens.suppressed, *range(tokens.end + 1, tokens.no_timestamps)],
            begin_suppress_tokens=list(tokens.suppressed_first),
            max_initial_timestamp_index=50,
            max_length=self.config.max_target_positions,
            is_multilingual=bool(languages),
            **({"lang_to_id": languages, "task_to_id": tasks} if languages else {}),
        )

    def vocabulary(self) -> list[bytes]:
        """The bytes of each text token."""
        byte_of = {char: byte for byte, char in bytes_to_unicode().items()}
        texts = self.tokenizer.convert_ids_to_tokens(list(range(self.tokens.end)))
        return [bytes(byte_of[char] for char in text or "") for text in texts]

    def mel(self, wave: Array) -> Array:
        """At least a full window of it."""
        size = max(self.frames * HOP, len(wave))
        with explained(f"the feature extractor of {self.name}"):
            return self._extractor(wave, sampling_rate=RATE, max_length=size, return_tensors="np").input_features

    def hear(self, wave: Array, language: str | None, most: int | None = None) -> tuple[list[int], str, Any]:
        """The text tokens, the language, and the encoder's result for the first window."""
        language = check_language(language, list(self.tokens.languages))
        mel, codes = torch.from_numpy(self.mel(wave)), {token: code for code, token in self.tokens.languages.items()}
        with explained(self.name), torch.no_grad():
            heard = self.model.model.encoder(mel[..., : self.frames])
            language = language or codes[int(self.model.detect_language(encoder_outputs=heard))]
            options: dict[str, Any] = {"language": f"<|{language}|>", "task": "transcribe"} if codes else {}
            if mel.shape[-1] > self.frames:
                options |= {"input_features": mel, "return_timestamps": True}
            else:
                options |= {"encoder_outputs": heard, "max_new_tokens": most}
            tokens = self.model.generate(**options)[0].tolist()
        return [token for token in tokens if token < self.tokens.end], language, heard.last_hidden_state

    def spell(self, tokens: Sequence[int]) -> str:
        return str(self.tokenizer.decode(tokens, clean_up_tokenization_spaces=False)).strip()


def _tokens_home(named: str | Path | None, published: Pretrained | None, size: int) -> Pretrained:
    if named:
        given = Path(named)
        if not given.exists():
            raise InputError(f"--tokens {given} does not exist. For Whisper it is a folder with a tokenizer.json.")
        folder = given if given.is_dir() else given.parent
        return Pretrained(str(folder), str(folder.resolve()), {})
    if published:
        return published
    advice = "A checkpoint holds no tokenizer. Name a transformers folder that has its own with --tokens."
    try:
        relative = size in checkpoint.RELATIVES and read_pretrained(locate(f"hf:{checkpoint.RELATIVES[size]}"))
    except NpuportError as error:
        raise type(error)(f"{error}\n  {advice}") from None
    if not relative:
        raise InputError(advice)
    return relative
