"""Reads the vendor compiler's verbose log."""

import itertools
import math
import re
from dataclasses import dataclass

from npuport.arrays import Shape
from npuport.targets.latency import Work
from npuport.targets.protocol import Layer
from npuport.targets.rknn.timing.work import count_work

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_PROGRESS = re.compile(r"^I [^\n]*\d+%\|[^\n]*\n?", re.MULTILINE)
# Some chips have a column with a percentage before the kilobytes that are read.
_ROW = re.compile(
    r"^D RKNN: \S+ \d+ +(?P<op>\S+) +(?P<dtype>\S+) +(?P<device>NPU|CPU|GPU) +(?P<inputs>\S+) +(?P<outputs>\S+) +"
    r"\d+/(?P<computing>\d+)/(?P<cycles>\d+) +(?:\S+% +)?(?P<read>[\d.]*)(?P<name>.*)$",
    re.MULTILINE,
)
_PORTS = ("InputOperator", "OutputOperator")
_MEMORY = re.compile(r"Total Internal Memory Size: ([\d.]+(?:e\+\d+)?)KB")
_NODE = re.compile(r"(?<![A-Za-z0-9])n(\d+)_")
_APPLIED_RULE = re.compile(r"^D {4,}(\w+): (?:remove|add) node", re.MULTILINE)
_FAILED_RULE = re.compile(r"rknn\.api\.rules\.\w+\._[a-z]_(\w+)|disable_rules=\['(\w+)'")
_MULTIPLIES = re.compile(r"Conv(?!ert|TransposePad)|MatMul|Gemm|LSTM|GRU|RNN|Einsum|Attention")
# The build goes on after these, and the simulator may be right, but the file fails or is wrong on a board.
# Only warnings and errors count: the other lines quote the model's own names.
_ALARMS = re.compile(
    r"^[WE] .*(?:REGTASK|[Uu]nsupport(?:ed)? (?:CPU|NPU|GPU) op|[Cc]ustom op|out of the float16).*$", re.MULTILINE
)
# The compiler's own line is a dump of register fields.
_REGISTERS = "a layer's size does not fit the NPU's registers (REGTASK)"
_REFUSED_TYPE = re.compile(r"The \w+\('([^']*)'\) not supported '\w+' dtype")


@dataclass(frozen=True)
class Log:
    text: str
    layers: tuple[Layer, ...]
    rules: tuple[str, ...]
    """Those that an error names, then those that changed the graph, the latest first."""
    alarms: tuple[str, ...]

    @property
    def cycles(self) -> int:
        return sum(layer.cycles for layer in self.layers)

    @property
    def has_table(self) -> bool:
        return bool(_ROW.search(self.text))

    @property
    def memory(self) -> int | None:
        return round(float(found[1]) * 1024) if (found := _MEMORY.search(self.text)) else None

    @property
    def round_trips(self) -> int:
        places = [on_cpu for on_cpu, _ in itertools.groupby(layer.on_cpu for layer in self.layers)]
        return max(places.count(False) - 1, 0)

    @property
    def work(self) -> list[Work]:
        return [*(layer.work for layer in self.layers), Work(submissions=self.round_trips + 1)]


def list_alarm_lines(text: str) -> list[str]:
    return _ALARMS.findall(text)


def read_log(text: str) -> Log:
    text = _PROGRESS.sub("", _COLOUR.sub("", text).replace("\r", "\n"))
    layers = tuple(_layer(row) for row in _ROW.finditer(text) if row["op"] not in _PORTS)
    rules = [*map("".join, _FAILED_RULE.findall(text)), *reversed(_APPLIED_RULE.findall(text))]
    alarms = [re.sub(r"^[A-Z] (RKNN: \S+ )?", "", line).strip() for line in list_alarm_lines(text)]
    alarms = [_REGISTERS if "REGTASK" in line else line for line in alarms]
    return Log(text, layers, tuple(dict.fromkeys(rules)), tuple(dict.fromkeys(alarms)))


def ends_in_a_rule(text: str) -> bool:
    return bool(_APPLIED_RULE.match(text.rstrip().rpartition("\n")[2]))


def cause(error: str) -> str:
    """One line from an error, which the toolkit may have filled with a whole traceback."""
    lines = [line.strip() for line in _COLOUR.sub("", error).splitlines() if line.strip()]
    if not lines or "Traceback" not in lines[0]:
        return " ".join(lines)[:300]
    last = next((line for line in reversed(lines) if re.match(r"[\w.]+(Error|Exception|Fail\w*)\b", line)), lines[-1])
    return last[:300] + (f" (in its rule {rule})" if (rule := find_crashed_rule(error)) else "")


def find_crashed_rule(error: str) -> str | None:
    return next(map("".join, reversed(_FAILED_RULE.findall(error))), None)


def find_refused_nodes(error: str) -> list[int]:
    """The nodes of which the compiler has made a layer in a type that the chip lacks."""
    return [int(node[1]) for name in _REFUSED_TYPE.findall(error) if (node := _NODE.search(name))]


def _layer(row: re.Match[str]) -> Layer:
    op, dtype, on_cpu, node = row["op"], row["dtype"].lower(), row["device"] != "NPU", _NODE.search(row["name"])
    inputs, outputs, read = _read_shapes(row["inputs"]), _read_shapes(row["outputs"]), 1024 * float(row["read"] or 0)
    work = count_work(op, dtype, on_cpu, inputs, outputs, int(row["computing"]), read)
    index = int(node[1]) if node else None
    multiplies, elements = bool(_MULTIPLIES.search(op)), sum(map(math.prod, outputs))
    return Layer(op, index, on_cpu, multiplies, int(row["cycles"]), elements, dtype, work=work)


def _read_shapes(text: str) -> list[Shape]:
    return [tuple(map(int, re.findall(r"\d+", shape))) for shape in re.findall(r"\(([\d,]*)", text)]
