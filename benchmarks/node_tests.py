"""Converts the ONNX project's node tests of float operators, and prints the table in
docs/reference/operator-support.md.

    python benchmarks/node_tests.py --target ncnn results.jsonl
    python benchmarks/node_tests.py --target rk3588 --most 2 results.jsonl
    python benchmarks/node_tests.py --table results.jsonl

A test counts if it is one node whose first operand is a float32 tensor, has no empty result, and passes in ONNX
Runtime, which is the reference. That operand stays an input, and the others become constants, as weights and settings
are in a model. Tests that are in the file already are not run again. Exits with status 1 after a wrong answer or a
traceback.
"""

import argparse
import contextlib
import json
import logging
import sys
import tempfile
import traceback
import warnings
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

import npuport
from npuport import isolation, targets
from npuport.parity.gate import compare
from npuport.parity.limits import limits_for
from npuport.runtime.cpu import CpuEngine
from npuport.targets.isolated_onnx import WORKER

RANDOM = ("Bernoulli", "test_training_dropout")
OLDEST_OPSET = 16


def list_tests() -> Iterator[tuple[str, onnx.ModelProto, dict[str, Any], dict[str, Any]]]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    for case in cases:
        model, (inputs, outputs) = case.model, case.data_sets[0]
        plain = all(getattr(getattr(each, "dtype", None), "isbuiltin", 0) == 1 for each in (*inputs, *outputs))
        node, *others = model.graph.node
        if others or node.domain or not plain or "_expanded" in case.name:
            continue
        feed = {value.name: np.asarray(array) for value, array in zip(model.graph.input, inputs, strict=True)}
        live = next(iter(node.input[node.op_type == "Where" :]), None)
        floats = {each.name for each in model.graph.input if each.type.tensor_type.elem_type == onnx.TensorProto.FLOAT}
        if live not in floats or not all(map(np.size, (feed[live], *outputs))):
            continue
        if node.op_type in RANDOM or case.name.startswith(RANDOM):
            continue
        model.graph.initializer.extend(
            onnx.numpy_helper.from_array(x, name) for name, x in feed.items() if name != live
        )
        (kept,) = [value for value in model.graph.input if value.name == live]
        model.graph.ClearField("input")
        model.graph.input.append(kept)
        answers = {value.name: np.asarray(array) for value, array in zip(model.graph.output, outputs, strict=True)}
        yield case.name, model, {live: feed[live]}, answers


def run_original(model: onnx.ModelProto, path: Path, feeds: list[Any], answers: dict[str, Any]) -> list[Any] | None:
    """Saves the model with the newest opset in which ONNX Runtime gives the test's answers, and runs it."""
    for version in range(model.opset_import[0].version, min(OLDEST_OPSET, model.opset_import[0].version) - 1, -1):
        model.opset_import[0].version = version
        model.ir_version = max(onnx.helper.find_min_ir_version_for(model.opset_import, True), 4)
        onnx.save(model, path)
        with contextlib.suppress(npuport.PortError):
            expected = list(map(CpuEngine(path, optimise=False).run, feeds))
            if compare([("0", answers, expected[0])], limits_for("fp16")).passed:
                return expected
    return None


def judge(
    model: onnx.ModelProto, feed: dict[str, Any], answers: dict[str, Any], target: str, folder: Path
) -> tuple[str, str]:
    """The outcome, and its reason. The bundle is also run on the input in reverse order, which it has not seen.

    A sample may hold no NaN, so the conversion gets zeros in their place.
    """
    path, feeds = folder / "model.onnx", [feed, {name: np.array(np.flip(x)) for name, x in feed.items()}]
    if not (expected := run_original(model, path, feeds, answers)):
        return "no reference", ""
    sample = {name: np.where(np.isnan(x), np.float32(0), x) for name, x in feed.items()}
    try:
        done = npuport.convert(path, target=target, samples=[sample], output=folder / "out", allow_cpu=True, state={})
        with npuport.load(done.path) as bundle:
            pairs = [(f"{index}", each, bundle.run(feeds[index])) for index, each in enumerate(expected)]
    except npuport.NpuportError as error:
        return "refused", str(error)
    except Exception:
        return "TRACEBACK", traceback.format_exc()
    if not (comparison := compare(pairs, limits_for("fp16"))).passed:
        return "WRONG", comparison.problems[0]
    if all(stage.device != "cpu" for stage in done.manifest.stages):
        return "accelerated", ""
    repairs = done.plan.graphs["main"].buckets[0].plan.repairs
    return "cpu", next((repair.reason for repair in repairs if repair.kind == "cpu"), "")


def print_table(rows: list[dict[str, str]]) -> None:
    """For each operator and target: in how many of its tests there is no CPU stage."""
    outcomes: dict[str, dict[str, list[bool]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        if row["outcome"] != "no reference":
            outcomes[row["operator"]][row["target"]].append(row["outcome"] == "accelerated")
    names = sorted({row["target"] for row in rows})
    print(f"| Operator | {' | '.join(names)} |\n|---|{'---|' * len(names)}")
    for operator, found in sorted(outcomes.items()):
        print(f"| {operator} | {' | '.join(f'{sum(found[name])} of {len(found[name])}' for name in names)} |")
    for name in names:
        own = [found[name] for found in outcomes.values() if found[name]]
        print(f"{name}: of {len(own)} operators, {sum(map(all, own))} in all tests, {sum(map(any, own))} in some")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=Path)
    parser.add_argument("--target", default="ncnn")
    parser.add_argument("--most", type=int, help="tests for each operator, spread over its tests")
    parser.add_argument("--only", nargs="+", help="operators")
    parser.add_argument("--table", action="store_true")
    arguments = parser.parse_args()
    arguments.results.touch()
    rows = [json.loads(line) for line in arguments.results.read_text().splitlines()]
    if arguments.table:
        print_table(rows)
        return 0
    logging.disable(logging.WARNING)
    by_operator = defaultdict(list)
    for test in list_tests():
        by_operator[test[1].graph.node[0].op_type].append(test)
    done = {row["test"] for row in rows if row["target"] == arguments.target}
    with targets.open_target(arguments.target, None), isolation.server(WORKER), arguments.results.open("a") as file:
        for operator in arguments.only or by_operator:
            tests = by_operator[operator]
            for name, *test in tests[:: -(-len(tests) // (arguments.most or len(tests)))]:
                if name not in done:
                    with tempfile.TemporaryDirectory() as folder:
                        outcome, reason = judge(*test, arguments.target, Path(folder))
                    row = {"target": arguments.target, "operator": operator, "test": name, "outcome": outcome}
                    rows.append(row | {"reason": reason})
                    print(json.dumps(rows[-1]), file=file, flush=True)
    return int(any(row["outcome"].isupper() for row in rows))


if __name__ == "__main__":
    sys.exit(main())
