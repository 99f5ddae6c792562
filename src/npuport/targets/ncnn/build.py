"""A stage that has been written. It runs on the real engine in a child process, since that can crash."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from npuport.bundle.manifest import Stage
from npuport.isolation import ChildError
from npuport.runtime.kernel import PLATFORM
from npuport.targets.isolated import Isolated
from npuport.targets.ncnn import WORKER
from npuport.targets.protocol import BuildError, Compiled

# The rules that a plan may turn off. Without the first, a whole stage has float32 weights.
FP16, FUSION = "fp16", "fusion"


@dataclass(frozen=True)
class Fp16Layer:
    """A layer that computes in fp16 on ARM, by the names of its node and its blobs."""

    node: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


class NcnnBuild(Isolated):
    def __init__(
        self,
        stage: Stage,
        folder: Path,
        compiled: Compiled,
        libraries: Mapping[str, Mapping[str, Path]],
        fp16_layers: Sequence[Fp16Layer],
    ) -> None:
        """`libraries` are by custom operator, and then by platform."""
        self.stage, self.folder, self.compiled = stage, folder, compiled
        self.libraries, self.fp16_layers = libraries, fp16_layers
        super().__init__(
            WORKER,
            stage=stage.model_dump(mode="json"),
            param=str(folder / stage.file),
            weights=str(folder / str(stage.weights)),
            libraries={name: str(each[PLATFORM]) for name, each in libraries.items()},
        )

    def compile(self, seconds: float) -> Compiled:
        try:
            self.open(seconds)
        except ChildError as error:
            raise BuildError(f"ncnn cannot load it: {error}", self.log, hung=error.hung, rules=[FUSION]) from None
        return self.compiled
