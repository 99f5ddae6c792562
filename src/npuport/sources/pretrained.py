"""A transformers model, on the hub or in a folder."""

import contextlib
import json
from dataclasses import dataclass
from typing import Any

from npuport.errors import InputError, require
from npuport.sources.files import ModelFiles
from npuport.sources.models.hub_config import split_revision
from npuport.sources.models.hub_transformers import build_module, explained
from npuport.sources.ports import quoted


@dataclass(frozen=True)
class Pretrained:
    name: str
    location: str
    config: dict[str, Any]
    has_processor: bool = False
    has_modules: bool = False
    """Whether it has the modules.json of sentence-transformers."""

    @property
    def is_whisper(self) -> bool:
        return self.config.get("model_type") == "whisper" and not self.is_built_for("AudioClassification")

    @property
    def is_ctc(self) -> bool:
        return self.is_built_for("ForCTC")

    def is_built_for(self, task: str) -> bool:
        return any(str(name).endswith(task) for name in self.config.get("architectures") or ())

    def build(self, auto_class: str) -> Any:
        module, missing = build_module(self.name, auto_class, self.location, trust_remote_code=False)
        # Only training uses the embedding of masked frames, and many checkpoints leave it out.
        if missing := [key for key in missing if "masked_spec_embed" not in key]:
            raise InputError(f"{self.name} lacks {len(missing)} weights, such as {quoted(missing[:3])}.")
        return module.eval().requires_grad_(False)

    def part(self, auto_class: str) -> Any:
        """Its tokenizer or feature extractor."""
        with explained(f"the {auto_class.removeprefix('Auto')} of {self.name}"):
            builder = getattr(require("transformers", "torch"), auto_class)
            location, revision = split_revision(self.location)
            return builder.from_pretrained(location, **revision, trust_remote_code=False)


def read_pretrained(files: ModelFiles | None) -> Pretrained | None:
    """None unless a whole folder or repository was named, and holds a transformers model."""
    if not files or files.chosen or not (location := files.folder or files.repository):
        return None
    if files.repository and not any(name.endswith((".safetensors", ".bin")) for name in files.names):
        return None
    # A config that cannot be read is reported by whatever loads the model next.
    with contextlib.suppress(OSError, ValueError, TypeError):
        if config := files.first("config.json"):
            has_processor = not {"preprocessor_config.json", "processor_config.json"}.isdisjoint(files.names)
            fields = dict(json.loads(config.read_bytes()))
            return Pretrained(files.label, str(location), fields, has_processor, "modules.json" in files.names)
    return None
