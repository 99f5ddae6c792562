"""A loaded bundle."""

import contextlib
import itertools
import queue
import threading
import weakref
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np

from npuport.arrays import Array, Runner, Tensors, is_frozen
from npuport.bundle.manifest import Bucket, Graph, Manifest, Port, Stage
from npuport.errors import InputError
from npuport.runtime.envelope import EnvelopeWatch
from npuport.runtime.graph import GraphRunner
from npuport.runtime.pipeline import Pipeline
from npuport.runtime.stream import Stream

OpenStage = Callable[[Stage], Runner]

_CLOSED = "This model has been closed. Load the bundle again."


class _Lane:
    """One instance of every engine. A graph serves one thread at a time, beside the other graphs."""

    def __init__(self, manifest: Manifest, open_stage: OpenStage, watches: Mapping[str, EnvelopeWatch]) -> None:
        self._open_stage = open_stage
        self._closed = False
        self._locks = {name: threading.Lock() for name in manifest.graphs}
        self.graphs = {
            name: GraphRunner(graph, self._open_bucket, watches[name]) for name, graph in manifest.graphs.items()
        }

    def _open_bucket(self, bucket: Bucket) -> Runner:
        with contextlib.ExitStack() as opened:
            stages = [(s, opened.enter_context(contextlib.closing(self._open_stage(s)))) for s in bucket.stages]
            opened.pop_all()
        return Pipeline(stages)

    def run(self, inputs: Mapping[str, Array], graph: str, until: Collection[str] = ()) -> Tensors:
        with self._locks[graph]:
            if self._closed:
                raise InputError(_CLOSED)
            return self.graphs[graph].run(inputs, until)

    def close(self) -> None:
        self._closed = True
        for name, graph in self.graphs.items():
            with self._locks[name]:
                graph.close()


def _close(lanes: Sequence[_Lane]) -> None:
    for lane in lanes:
        lane.close()


class Model:
    """Runs a bundle with the original model's names, shapes, layouts and types. Made by `npuport.load`."""

    def __init__(
        self,
        manifest: Manifest,
        open_stage: OpenStage,
        per_core: Sequence[OpenStage] = (),
        *,
        file: Callable[[str], Path] = Path,
        strict: bool = False,
    ) -> None:
        self.manifest = manifest
        self.file = file
        """The checked path of one of the bundle's files, for a task."""
        watches = {name: EnvelopeWatch(graph.envelope, strict) for name, graph in manifest.graphs.items()}
        self._lane = _Lane(manifest, open_stage, watches)
        self._core_lanes = [_Lane(manifest, opener, watches) for opener in per_core]
        self._closed = False
        # A model that is dropped is closed in a thread, because the collector may interrupt code that holds a lock.
        closer = threading.Thread(target=_close, args=([self._lane, *self._core_lanes],), daemon=False)
        self._finalizer = weakref.finalize(self, closer.start)
        self._finalizer.atexit = False  # Engines end with this process.
        # Open now, so that a wrong chip or runtime is reported by `load` and not by the first call.
        try:
            for graph in self._lane.graphs.values():
                graph.bucket(0)
        except BaseException:
            self.close()
            raise

    @property
    def inputs(self) -> tuple[Port, ...]:
        """The name, dtype and shape of each input, if the bundle has one graph."""
        return self._graph(None).inputs

    @property
    def outputs(self) -> tuple[Port, ...]:
        """The name, dtype and shape of each output, if the bundle has one graph."""
        return self._graph(None).outputs

    def run(self, inputs: Mapping[str, Array], *, graph: str | None = None) -> Tensors:
        """Compute the outputs for one set of inputs. Calls from several threads take turns.

        Args:
            inputs: Arrays by name, in the original model's shapes and layouts. A float of another width is cast, and so
                is an integer whose values fit. Integers for a float input are refused, since they are usually pixels
                that have not been prepared. An input that was built in may be left out, and may not have another value.
            graph: The name of the graph, if the bundle has several.

        Returns:
            The outputs by name, in the original model's shapes, layouts and types.

        Raises:
            InputError: A name, shape or type is wrong, or the model is strict and an input is outside its checked
                range.
            PortError: An engine has failed, or has returned the wrong shape.
        """
        return self._lane.run(inputs, self._name(graph))

    def run_until(self, inputs: Mapping[str, Array], tensors: Collection[str]) -> Tensors:
        """Compute only as far as some tensors between the stages.

        Args:
            inputs: As for `run`.
            tensors: Their names.

        Returns:
            These tensors. If no stage returns them, the outputs as from `run`.

        Raises:
            InputError: An input is wrong.
            PortError: An engine has failed.
        """
        return self._lane.run(inputs, self._name(None), tensors)

    def stream(self, *, graph: str | None = None) -> Stream:
        """Start a loop that feeds the graph's state back from step to step.

        Args:
            graph: The name of the graph, if the bundle has several.

        Returns:
            A stream with a state of its own.

        Raises:
            InputError: The graph carries no state.
        """
        name = self._name(graph)
        return Stream(self.manifest.graphs[name], lambda inputs: self.run(inputs, graph=name))

    def map(self, inputs: Iterable[Mapping[str, Array]], *, graph: str | None = None) -> Iterator[Tensors]:
        """Run each item, on all NPU cores at once. On the simulator the items take turns.

        With the core mask 0, the model is loaded once more for each core, which takes that much more memory. Up to two
        items for each core are read ahead and copied, so a camera loop may refill one buffer.

        Args:
            inputs: An iterable of what `run` takes.
            graph: The name of the graph, if the bundle has several.

        Returns:
            An iterator of the outputs, in order. An item that fails raises in its place, and ends the iteration.

        Raises:
            InputError: An input is wrong.
            PortError: An engine has failed.
        """
        if isinstance(inputs, Mapping):
            raise InputError("map takes a list or other iterable of input dicts. For one dict, call run.")
        return self._map(inputs, self._name(graph))

    def _map(self, inputs: Iterable[Mapping[str, Array]], name: str) -> Iterator[Tensors]:
        lanes = self._core_lanes or [self._lane]
        # Last in, first out, so that no more cores load the weights than are ever at work together.
        idle: queue.LifoQueue[_Lane] = queue.LifoQueue()
        for lane in reversed(lanes):
            idle.put(lane)

        def work(feed: Mapping[str, Array]) -> Tensors:
            lane = idle.get()
            try:
                return lane.run(feed, name)
            finally:
                idle.put(lane)

        with ThreadPoolExecutor(len(lanes)) as pool:
            submitted = (pool.submit(work, _snapshot(feed)) for feed in inputs)
            pending: deque[Future[Tensors]] = deque(itertools.islice(submitted, 2 * len(lanes)))
            while pending:
                yield pending.popleft().result()
                pending.extend(itertools.islice(submitted, 1))

    def close(self) -> None:
        """Free the engines. Dropping the model, or the end of the process, does so too."""
        self._closed = True
        self._finalizer.detach()
        _close([self._lane, *self._core_lanes])

    def __enter__(self) -> "Model":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _graph(self, name: str | None) -> Graph:
        return self.manifest.graphs[self._name(name)]

    def _name(self, graph: str | None) -> str:
        graphs = self.manifest.graphs
        if self._closed:
            raise InputError(_CLOSED)
        if graph is None and len(graphs) == 1:
            return next(iter(graphs))
        if graph is None or graph not in graphs:
            raise InputError(f"Pass graph= with one of this bundle's graphs, {list(graphs)}.")
        return graph


def _snapshot(feed: Mapping[str, Array]) -> Mapping[str, Array]:
    """A copy, because a camera loop refills one buffer while earlier items still wait for a core."""
    if not isinstance(feed, Mapping):
        return feed
    return {name: array if is_frozen(array) else np.array(array) for name, array in feed.items()}
