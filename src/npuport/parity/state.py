"""Finds the state that a model carries from step to step, and gates the error that builds up in it."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from npuport.arrays import Array, Runner, Tensors, find_image_axes
from npuport.parity.gate import Comparison, compare
from npuport.parity.limits import Limits

# Words that say on which side of a step a tensor is, and nothing about what it holds.
_SIDE = re.compile(r"in|inputs?|out|outputs?|i|o|n|new|next|old|prev|previous|init|initial|final|updated|past|present")
_STATE = re.compile(r"[hc]x?|states?|cached?|caches|hidden|cell|mem|mems|memory|past|kv|lstm|gru|rnn|rec|buffer")
_NEVER_STATE = re.compile(r"masks?|trimap|images?|img|pictures?|len|lens|lengths?")
STEPS = 100
SMALLEST_UNNAMED_STATE = 8
"""Fewer values than this, such as a scale or a box, match an output's shape by chance."""


def find_state(inputs: Mapping[str, Array], outputs: Mapping[str, Array]) -> dict[str, str]:
    """For each input that is carried state, the output that feeds it. `inputs` is in the model's order."""
    names = list(inputs)
    if len(names) < 2:
        return {}
    copies = {
        name: [key for key, given in inputs.items() if np.array_equal(value, given) and given.any()]
        for name, value in outputs.items()
    }
    # What a model hands back unchanged, such as an encoder's result, is context. But a cache may be the last frame.
    outputs = {
        name: value
        for name, value in outputs.items()
        if not copies[name] or any(key not in copies[name] and _stem(key) == _stem(name) for key in names)
    }
    named = [name for name in names if _named_as_state(name, first=name == names[0])]
    driving = [name for name in names if name not in named]
    possible = [name for name in driving[1:] if _may_be_state(name, inputs[name], inputs[driving[0]])]
    state: dict[str, str] = {}

    def pair(candidates: list[str], key: Callable[[str], object]) -> None:
        """Pair each candidate that is alone in sharing its key, shape and type with exactly one output."""
        free = {name: (key(name), inputs[name].shape, inputs[name].dtype) for name in names if name not in state}
        offered = {
            name: (key(name), value.shape, value.dtype) for name, value in outputs.items() if name not in state.values()
        }
        for name in candidates:
            matches = [output for output, form in offered.items() if form == free.get(name)]
            if len(matches) == 1 and list(free.values()).count(free[name]) == 1:
                state[name] = matches[0]

    pair(named + [name for name in possible if any(word.isalpha() for word in _stem(name))], _stem)
    pair(named, lambda name: [word for word in _stem(name) if word != "0"])
    pair(named, lambda name: [word for word in _stem(name) if word.isalpha()])
    # A model has an answer besides its state, so an only output is no evidence.
    if len(outputs) - len(state) > 1:
        pair(named + possible, lambda name: None)
    return {name: state[name] for name in names if name in state} if len(state) < len(names) else {}


def _words(name: str) -> list[str]:
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", name.replace("past_key_values", "past"))
    return [re.sub(r"^(h|c|state)(n|i|o|in|out)$", r"\1", word.lower()) for word in words]


def _stem(name: str) -> list[str]:
    return [word for word in _words(name) if not _SIDE.fullmatch(word)]


def _named_as_state(name: str, first: bool) -> bool:
    words = _words(name)
    # A first input called hidden_states is what a transformer block works on.
    if (first and "hidden" in words) or any(map(_NEVER_STATE.fullmatch, words)):
        return False
    return any(map(_STATE.fullmatch, words))


def _may_be_state(name: str, value: Array, main: Array) -> bool:
    """Whether an input whose name does not call it state could be, beside the model's main input."""
    if value.dtype.kind != "f" or value.size < SMALLEST_UNNAMED_STATE or any(map(_NEVER_STATE.fullmatch, _words(name))):
        return False
    if value.any() and np.isin(value, (0, 1)).all():
        return False
    if value.shape in (main.shape, main.shape[: value.ndim]):
        return False
    return not (_is_picture(value) and _is_picture(main))


def _is_picture(value: Array) -> bool:
    """Whether the shape is that of an image or a mask, in either layout."""
    return find_image_axes(value.shape if value.ndim != 3 else (1, *value.shape)) is not None


def drift(
    reference: Runner,
    actual: Runner,
    samples: Sequence[Tensors],
    state: Mapping[str, str],
    limits: Limits,
    steps: int = STEPS,
) -> Comparison:
    """Let both run free from the first sample's state, each feeding on its own, and gate every step's outputs."""
    start = {name: samples[0][name] for name in state}
    fitting = [sample for sample in samples if all(sample[name].shape == start[name].shape for name in state)]

    def carried(outputs: Tensors) -> Tensors | None:
        if any(output not in outputs or outputs[output].shape != start[name].shape for name, output in state.items()):
            return None
        return {name: np.array(outputs[output], start[name].dtype) for name, output in state.items()}

    def run() -> Iterator[tuple[str, Tensors, Tensors]]:
        theirs: Tensors | None = start
        ours: Tensors | None = start
        for step in range(steps):
            # State that cannot be fed back has already failed the step that made it.
            if theirs is None or ours is None:
                return
            sample = fitting[step % len(fitting)]
            expected, found = reference.run(sample | theirs), actual.run(sample | ours)
            yield f"at step {step + 1}", expected, found
            theirs, ours = carried(expected), carried(found)

    return compare(run(), limits)
