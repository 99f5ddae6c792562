"""Whisper's encoder with the decoder's cross-attention keys and values, made of the original's own layers."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from npuport.arrays import Array, Tensors
from npuport.recipes.parts import source_of, stored
from npuport.sources import Request, Source
from npuport.sources.models import torch_export
from npuport.sources.models.torch_module import TorchModel
from npuport.tasks.generation.settings import tensor_names

# An ONNX file holds 2 GB, and the vendor's compiler takes ten times a graph's size in memory.
PART_BYTES = 700 * 2**20
TAIL_SHARE = 20
"""A short window ends with the last twentieth of the full one's positions."""

log = logging.getLogger(__name__)


class EncoderPart(torch.nn.Module):
    """Some of the encoder's layers; the first part begins with the stem, and the last ends in keys and values."""

    def __init__(self, model: Any, layers: range) -> None:
        super().__init__()
        encoder = model.model.encoder
        self.layers = encoder.layers[layers.start : layers.stop]
        self.first, self.last = layers.start == 0, layers.stop == len(encoder.layers)
        self.result, self.heads = f"hidden_{layers.stop}", model.config.decoder_attention_heads
        if self.first:
            self.conv1, self.conv2, self.positions = encoder.conv1, encoder.conv2, encoder.embed_positions
        if self.last:
            attentions = [layer.encoder_attn for layer in model.model.decoder.layers]
            self.norm = encoder.layer_norm
            self.projections = torch.nn.ModuleList(p for each in attentions for p in (each.k_proj, each.v_proj))

    def forward(self, x: Any) -> dict[str, Any]:
        if self.first:
            x = torch.nn.functional.gelu(self.conv2(torch.nn.functional.gelu(self.conv1(x)))).transpose(1, 2)
            # The model leans on the silence at the very end of its window. Keeping those positions, and leaving
            # out earlier ones, moves a short window's answers a fifth as far as cutting the end off does.
            table = self.positions.weight
            tail = len(table) // TAIL_SHARE
            x = x + torch.cat([table.narrow(0, 0, x.shape[1] - tail), table[-tail:]])
        for layer in self.layers:
            x = layer(x, None)
        if not self.last:
            return {self.result: x}
        x, names = self.norm(x), tensor_names("cross", len(self.projections) // 2)
        return {
            name: project(x).unflatten(2, (self.heads, -1)).permute(0, 2, 1, 3)
            for name, project in zip(names, self.projections, strict=True)
        }


def _spans(model: Any) -> list[range]:
    count, config = len(model.model.encoder.layers), model.config
    size = 4 * (sum(each.numel() for each in model.model.encoder.parameters()))
    size += 8 * config.decoder_layers * config.d_model**2
    parts = min(-(-size // PART_BYTES), count)
    return [range(count * at // parts, count * (at + 1) // parts) for at in range(parts)]


def encoder_sources(
    model: Any, mels: Mapping[str, Array], synthetic: bool, scratch: Path
) -> tuple[dict[str, Source], list[Tensors]]:
    """One graph, or for a large model several that run in turn; and what the last makes of each sample."""
    spans, sources = _spans(model), {}
    inputs = {label: {"mel": mel} for label, mel in mels.items()}
    for number, span in enumerate(spans):
        name = f"encoder_{number}" if len(spans) > 1 else "encoder"
        log.info("Exporting the %s to ONNX", name)
        (taken,) = next(iter(inputs.values()))
        samples = stored(inputs, scratch)
        part = TorchModel(
            EncoderPart(model, span).eval(), lambda module, feed: module(*feed.values()), (taken,), (taken,)
        )
        path, eager, _ = torch_export.export(part, samples, {}, Request(part), scratch)
        sources[name] = source_of(name, path, samples, synthetic, eager)
        inputs = {label: eager.run(sample) for label, sample in inputs.items()}
    return sources, list(inputs.values())


def full_window_only(source: Source) -> Source:
    """The samples are in order of size."""
    shapes = source.samples.shapes
    return replace(source, samples=source.samples[shapes.index(shapes[-1]) :])
