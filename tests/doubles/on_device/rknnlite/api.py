"""The double of RKNNLite as a pretend device imports it, with the faults that the device's board.json lists."""

import json
import os
import runpy
import signal
import sys
from pathlib import Path

_DEVICE = Path(os.environ["DEVICE"])
_SETTINGS = json.loads((_DEVICE / "board.json").read_text())
_FAULTS = _SETTINGS.pop("faults")
_double = runpy.run_path(str(Path(__file__).parents[2] / "rknnlite.py"))
_double["rename_log_levels"]()
_COLUMNS = "ID   OpType   DataType Target InputShape   OutputShape   Cycles(DDR/NPU/Total)"


class RKNNLite(_double["RKNNLite"]):
    def __init__(self, verbose=False):
        super().__init__(_double["Board"](**_SETTINGS))
        self._verbose = verbose
        print("W rknn-toolkit-lite2 prints on standard output", flush=True)

    def init_runtime(self, **options):
        with (_DEVICE / "masks").open("a") as masks:
            print(options.get("core_mask"), file=masks)
        if "*" in _FAULTS or self._has("refuse"):
            print(f"E RKNN: [12:00:00.000] {_FAULTS.get('*', 'Unsupport CPU op')}", file=sys.stderr)
            return -1
        for operator, other in _FAULTS.items():
            if len(other) == len(operator):
                self._data = self._data.replace(_field(operator), _field(other))
        return super().init_runtime(**options)

    def inference(self, inputs, **options):
        if self._has("segfault"):
            os.kill(os.getpid(), signal.SIGSEGV)
        if self._has("hang forever"):
            signal.pause()
        if self._has("unplug it"):
            os.kill(os.getppid(), signal.SIGHUP)
            os.kill(os.getpid(), signal.SIGHUP)
        if self._verbose:
            for line in (
                f"{_COLUMNS}  RW(KB)  FullName",
                r"1    Conv  FLOAT16  NPU  (1,3,8,12),(8,3,3,3)  (1,8,6,10)  10/20/20  999  Conv:first  ",
                f"{_COLUMNS}  Time(us)  MacUsage(%)  WorkLoad(0/1/2)  RW(KB)  FullName",
                r"0    InputOperator  FLOAT16  CPU  \  (1,3,8,12)  0/0/0  7  \  0.0%/0.0%/0.0%  0  InputOperator:x",
                r"1    Conv  FLOAT16  NPU  (1,3,8,12),(8,3,3,3)  (1,8,6,10)  10/20/20  431  2.5  100%  3  Conv:first",
            ):
                print(f"D RKNN: [12:00:00.000] {line}")
        outputs = super().inference(inputs, **options)
        return [each.astype("f2").astype("f4") for each in outputs] if self._has("round a little") else outputs

    def _has(self, fault):
        return any(_field(operator) in self._data for operator, each in _FAULTS.items() if each == fault)


def _field(operator):
    """A node's op_type as protobuf stores it."""
    return b'"' + bytes([len(operator)]) + operator.encode()
