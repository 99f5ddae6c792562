"""The user's own model, called so that it exports as an encoder, and as one step of its decoder."""

import contextlib
import inspect
from collections.abc import Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from transformers import DynamicCache, EncoderDecoderCache
from transformers.modeling_outputs import BaseModelOutput

from npuport.arrays import Array, Tensors
from npuport.recipes.token_table import encode_rows, takes_additive_mask, with_rows
from npuport.tasks.generation.settings import LOGITS, MASK, MEMORY_MASK, POSITION, TOKEN, TOKENS, tensor_names

# The names of the modules that add absolute positions to the tokens.
_POSITIONS = ("embed_positions", "position_embeddings", "wpe")
# ncnn's lowering takes a dynamic axis to be longer than a very short table.
_SMALLEST_TABLE = 128


class _RecordingCache(DynamicCache):
    """Notes the keys and values that each layer adds."""

    def __init__(self, held: Sequence[Any] = ()) -> None:
        super().__init__()
        for layer, start in enumerate(range(0, len(held), 2)):
            super().update(*held[start : start + 2], layer)
            self.layers[layer].keys, self.layers[layer].values = held[start : start + 2]
        self.added: list[Any] = []

    def update(self, keys: Any, values: Any, *others: Any, **named: Any) -> Any:
        self.added += [keys, values]
        return super().update(keys, values, *others, **named)


def call_decoder(model: Any, states: Any, ids: Any, cache: Any = None, **masks: Any) -> Any:
    """The logits after each token. `states` is the encoder's result."""
    name = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"
    options = {name: cache, "use_cache": cache is not None, "return_dict": True, **masks}
    return model(encoder_outputs=BaseModelOutput(states), decoder_input_ids=ids, **options).logits


def project_memory(model: Any, states: Any) -> dict[str, Any]:
    """The cross-attention keys and values, as the decoder's own layers make them. An export keeps only those layers."""
    cross = _RecordingCache()
    call_decoder(model, states, torch.zeros(1, 1, dtype=torch.long), EncoderDecoderCache(DynamicCache(), cross))
    return dict(zip(tensor_names("cross", len(cross.added) // 2), cross.added, strict=True))


def find_positions(model: Any) -> Any:
    modules = model.get_decoder().named_modules()
    return next((module for name, module in modules if name.rpartition(".")[2] in _POSITIONS), None)


def list_positions(model: Any, states: Any, count: int) -> Array:
    """What the decoder adds to its first `count` tokens."""
    found: list[Any] = []
    with torch.no_grad(), find_positions(model).register_forward_hook(lambda _, __, result: found.append(result)):
        call_decoder(model, states, torch.full((1, count), 5))
    return found[0].reshape(count, -1).numpy()


@contextlib.contextmanager
def _with_bias_tables(biases: Sequence[tuple[Any, Any]], from_end: bool) -> Iterator[None]:
    """A relative position bias is cut out of a table, since computing it takes integers that no accelerator has."""

    def cut(table: Any, queries: int, keys: int) -> Any:
        return table.narrow(3, 0, keys).flip(3) if from_end else table.narrow(2, 0, queries).narrow(3, 0, keys)

    with contextlib.ExitStack() as stack:
        for module, table in biases:
            given = lambda queries, keys, *_, table=table, **__: cut(table, queries, keys)  # noqa: E731
            stack.enter_context(mock.patch.object(module, "compute_bias", given))
        yield


def _list_biases(stack: Any, length: int) -> list[tuple[Any, Any]]:
    modules = (each for each in stack.modules() if getattr(each, "has_relative_attention_bias", False))
    # With room to spare, since an export fixes a size at which a slice is the whole table.
    size = max(length + 2, _SMALLEST_TABLE)
    return [(each, each.compute_bias(size, size).detach().contiguous()) for each in modules]


class EncoderModule(torch.nn.Module):
    def __init__(self, model: Any, longest: int | None) -> None:
        """`longest` is the most tokens, for an encoder of text."""
        super().__init__()
        self.model = model
        self._is_additive = bool(longest) and takes_additive_mask(model.get_encoder())
        self._biases = _list_biases(model.get_encoder(), longest) if longest else []

    def forward(self, **inputs: Any) -> dict[str, Any]:
        encoder = self.model.get_encoder()
        if TOKENS not in inputs:
            return project_memory(self.model, encoder(**inputs, return_dict=True).last_hidden_state)
        with _with_bias_tables(self._biases, from_end=False):
            states = encode_rows(encoder, inputs[TOKENS], inputs.get(MASK), self._is_additive)
        return project_memory(self.model, states)


class StepModule(torch.nn.Module):
    def __init__(self, model: Any, width: int, capacity: int) -> None:
        """`width` is that of the encoder's result."""
        super().__init__()
        self.model, self._width = model, width
        self._biases = [(each, table[:, :, -1:].flip(3)) for each, table in _list_biases(model.get_decoder(), capacity)]

    def forward(self, **inputs: Any) -> dict[str, Any]:
        layers = sum(name.startswith("past_keys") for name in inputs)
        past, cross = ([inputs[name][None] for name in tensor_names(kind, layers)] for kind in ("past", "cross"))
        own = _RecordingCache(past)
        masks = {"decoder_attention_mask": torch.nn.functional.pad(inputs[MASK], (0, 1))[:, None, None]}
        masks |= {"attention_mask": inputs[MEMORY_MASK][:, None, None]} if MEMORY_MASK in inputs else {}
        # With the cross-attention keys and values in the cache, only the shape of the encoder's result is used.
        states, cache = torch.zeros(1, cross[0].shape[2], self._width), EncoderDecoderCache(own, _RecordingCache(cross))
        with contextlib.ExitStack() as stack:
            ids = stack.enter_context(with_rows(self.model.get_decoder(), inputs[TOKEN]))
            stack.enter_context(_with_bias_tables(self._biases, from_end=True))
            if POSITION in inputs:
                stack.enter_context(
                    mock.patch.object(find_positions(self.model), "forward", lambda *_, **__: inputs[POSITION])
                )
            logits = call_decoder(self.model, states, ids, cache, **masks)
        return {LOGITS: logits[:, 0]} | {
            name: new[0, :, 0] for name, new in zip(tensor_names("new", layers), own.added, strict=True)
        }


def to_arrays(tensors: dict[str, Any]) -> Tensors:
    return {name: tensor.numpy() for name, tensor in tensors.items()}
