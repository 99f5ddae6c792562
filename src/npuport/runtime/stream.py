"""The loop around a graph that carries state."""

from collections.abc import Callable, Mapping

import numpy as np

from npuport.arrays import Array, Tensors
from npuport.bundle.manifest import Graph
from npuport.errors import InputError


class Stream:
    """A loop around a graph that carries state. The state starts at zero. Made by `Model.stream`."""

    def __init__(self, graph: Graph, run: Callable[[Mapping[str, Array]], Tensors]) -> None:
        if not graph.state:
            raise InputError("This graph carries no state. Call run, or convert again with --state INPUT=OUTPUT.")
        self._graph, self._run = graph, run
        self.reset()

    def reset(self) -> None:
        """Set the state to zero, as for a new recording."""
        self._state = {
            port.name: np.zeros(port.shape, port.dtype)  # type: ignore[type-var]
            for port in self._graph.inputs
            if port.name in self._graph.state and port.shape is not None and None not in port.shape
        }

    def run(self, inputs: Mapping[str, Array]) -> Tensors:
        """Compute one step.

        Args:
            inputs: The inputs that are not state. Passing a state input sets it.

        Returns:
            The outputs that are not state.

        Raises:
            InputError: An input is wrong.
            PortError: An engine has failed.
        """
        outputs = self._run({**self._state, **inputs} if isinstance(inputs, Mapping) else inputs)
        self._state = {name: outputs[output] for name, output in self._graph.state.items()}
        answers = {name: array for name, array in outputs.items() if name not in self._graph.state.values()}
        # A bare recurrent cell has no answer but its state.
        return answers or {name: array.copy() for name, array in outputs.items()}
