"""F5-TTS and Vocos, in the pieces that a bundle runs. Frames lie along axis 1, and a mask is (1, frames, 1)."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.nn import functional

from npuport.arrays import Array
from npuport.recipes.f5.checkpoint import Checkpoint
from npuport.recipes.f5.layout import KERNEL, TIME_FEATURES, count
from npuport.tasks.synthesis.f5_flow import ROWS_A_BLOCK
from npuport.tasks.synthesis.windows import RESULT

EPSILON, PERIOD = 1e-6, 10_000
# Its exponential is 0, and fp16 holds it.
HIDDEN = -10_000.0


class _Layers(torch.nn.Module):
    """Layers that are called by the names of their weights."""

    def __init__(self, weights: Mapping[str, Any], *prefixes: str) -> None:
        super().__init__()
        for name, value in weights.items():
            if name.startswith(prefixes):
                self.register_buffer(name.replace(".", "_"), value)

    def weight(self, name: str) -> Any:
        return getattr(self, name.replace(".", "_"))

    def _pair(self, name: str) -> tuple[Any, Any]:
        return self.weight(f"{name}.weight"), self.weight(f"{name}.bias")

    def linear(self, name: str, x: Any) -> Any:
        return functional.linear(x, *self._pair(name))

    def norm(self, name: str, x: Any) -> Any:
        return functional.layer_norm(x, x.shape[-1:], *self._pair(name), eps=EPSILON)

    def conv(self, name: str, x: Any, after: Callable[[Any], Any] = lambda y: y) -> Any:
        """With four axes, since toolkit 2.5.0 leaves a Mish of three to the CPU."""
        weight, bias = self._pair(name)
        options = {"padding": (0, weight.shape[-1] // 2), "groups": x.shape[-1] // weight.shape[1]}
        return after(functional.conv2d(x.mT.unsqueeze(2), weight.unsqueeze(2), bias, **options)).squeeze(2).mT

    def widened(self, block: str, x: Any) -> Any:
        """The first half of a ConvNeXt block."""
        return functional.gelu(
            self.linear(f"{block}.pwconv1", self.norm(f"{block}.norm", self.conv(f"{block}.dwconv", x)))
        )


class Text(_Layers):
    """What depends only on the tokens and the length. Its norms look along the whole text, so it takes no padding."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint.weights, "text_embed.", "rotary_embed.")
        self._blocks, self._masks = count(checkpoint.weights, "text_embed.text_blocks"), checkpoint.variant.masks_filler

    def forward(self, tokens: Any) -> dict[str, Any]:
        x = functional.embedding(torch.cat([tokens, tokens * 0]), self.weight("text_embed.text_embed.weight"))
        places = torch.arange(tokens.shape[1], dtype=torch.float32)[:, None]
        kept = (tokens != 0).float()[..., None] if self._masks else 1
        if self._blocks:
            angles = places * (1 / PERIOD ** (torch.arange(0, x.shape[-1], 2) / x.shape[-1]))
            x = (x + torch.cat([angles.cos(), angles.sin()], 1)) * kept
        for block in (f"text_embed.text_blocks.{at}" for at in range(self._blocks)):
            y = self.widened(block, x)
            energy = y.square().sum(1, keepdim=True).sqrt()
            response = self.weight(f"{block}.grn.gamma") * energy / (energy.mean(2, keepdim=True) + EPSILON)
            x = (x + self.linear(f"{block}.pwconv2", y * (1 + response) + self.weight(f"{block}.grn.beta"))) * kept
        turns = (places * self.weight("rotary_embed.inv_freq"))[None, None]
        cos, sin = turns.cos(), turns.sin()
        return {"text": x[:1], "no_text": x[1:], "cos": torch.cat([cos, cos], 3), "sin": torch.cat([-sin, sin], 3)}


def modulation(weights: Mapping[str, Any], times: Array) -> Array:
    """(times, rows, width): each block's shift, scale and gate, twice, and then the last norm's shift and scale."""
    layers, half = _Layers(weights, ""), TIME_FEATURES // 2
    rates = torch.exp(torch.arange(half) * (-torch.tensor(PERIOD, dtype=torch.float64).log().item() / (half - 1)))
    angles = 1000 * torch.tensor(times, dtype=torch.float32)[:, None] * rates
    hidden = torch.cat([angles.sin(), angles.cos()], 1)
    for name in ("time_embed.time_mlp.0", "time_embed.time_mlp.2"):
        hidden = functional.silu(layers.linear(name, hidden))
    rows = []
    for at in range(count(weights, "transformer_blocks")):
        made = layers.linear(f"transformer_blocks.{at}.attn_norm.linear", hidden).chunk(ROWS_A_BLOCK, 1)
        rows += [row + (number % 3 == 1) for number, row in enumerate(made)]
    scale, shift = layers.linear("norm_out.linear", hidden).chunk(2, 1)
    return torch.stack([*rows, shift, scale + 1], 1).numpy()


class Blocks(_Layers):
    """Some of the DiT's blocks. The first part begins with the input embedding, and the last ends in the velocity."""

    def __init__(self, checkpoint: Checkpoint, span: range) -> None:
        weights = checkpoint.weights
        self._first, self._last = span.start == 0, span.stop == count(weights, "transformer_blocks")
        self._blocks = [f"transformer_blocks.{at}" for at in span]
        prefixes = [f"{block}.{part}." for block in self._blocks for part in ("attn", "ff")]
        super().__init__(weights, *prefixes, *["input_embed."] * self._first, *["proj_out."] * self._last)
        self.rows = ROWS_A_BLOCK * span.start, ROWS_A_BLOCK * span.stop + 2 * self._last
        self._size, self._rotated = 2 * len(weights["rotary_embed.inv_freq"]), checkpoint.variant.rotated_heads
        # The rotation pairs neighbours. With a head's even rows first, it swaps two halves, and no score changes.
        for name in (
            f"{block}.attn.to_{kind}.{part}" for block in self._blocks for kind in "qk" for part in ("weight", "bias")
        ):
            paired = self.weight(name).unflatten(0, (-1, self._size // 2, 2))
            self.register_buffer(name.replace(".", "_"), paired.transpose(1, 2).flatten(0, 2).contiguous())

    def forward(self, frames: Any, modulation: Any, cos: Any, sin: Any, mask: Any) -> dict[str, Any]:
        x, rows, bias = frames, iter(modulation.split(1, 1)), ((1 - mask) * HIDDEN).mT[None]

        def normed(x: Any) -> Any:
            shift, scale = next(rows), next(rows)
            return functional.layer_norm(x, x.shape[-1:], torch.ones(x.shape[-1]), eps=EPSILON) * scale + shift

        if self._first:
            x = y = self.linear("input_embed.proj", x)
            for at in (0, 2):
                y = self.conv(f"input_embed.conv_pos_embed.conv1d.{at}", y * mask, functional.mish)
            x = x + y
        for block in self._blocks:
            x = x + self._attended(f"{block}.attn", normed(x), cos, sin, bias) * next(rows)
            inner = functional.gelu(self.linear(f"{block}.ff.ff.0.0", normed(x)), approximate="tanh")
            x = x + self.linear(f"{block}.ff.ff.2", inner) * next(rows)
        return {RESULT: self.linear("proj_out", normed(x)) if self._last else x}

    def _attended(self, name: str, x: Any, cos: Any, sin: Any, bias: Any) -> Any:
        q, k, v = (self.linear(f"{name}.to_{kind}", x).unflatten(2, (-1, self._size)).transpose(1, 2) for kind in "qkv")
        scores = self._turned(q, cos, sin) @ self._turned(k, cos, sin).mT * self._size**-0.5
        return self.linear(f"{name}.to_out.0", ((scores + bias).softmax(3) @ v).mT.flatten(1, 2).mT)

    def _turned(self, x: Any, cos: Any, sin: Any) -> Any:
        some = self._rotated is not None and self._rotated < x.shape[1]
        heads, half = x[:, : self._rotated] if some else x, self._size // 2
        heads = heads * cos + torch.cat([heads[..., half:], heads[..., :half]], 3) * sin
        return torch.cat([heads, x[:, self._rotated :]], 1) if some else heads


class Vocos(_Layers):
    """From (1, bins, frames) to the log-magnitudes and phases of the audio's frames."""

    def __init__(self, weights: Mapping[str, Any]) -> None:
        super().__init__(weights, "")
        self._blocks = count(weights, "backbone.convnext")
        self.reach = (self._blocks + 1) * (KERNEL // 2)

    def forward(self, frames: Any, mask: Any) -> dict[str, Any]:
        x = self.norm("backbone.norm", self.conv("backbone.embed", frames.mT))
        for block in (f"backbone.convnext.{at}" for at in range(self._blocks)):
            x = x + self.weight(f"{block}.gamma") * self.linear(f"{block}.pwconv2", self.widened(block, x * mask.mT))
        return {RESULT: self.linear("head.out", self.norm("backbone.final_layer_norm", x)).mT}
