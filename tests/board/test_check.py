import contextlib
import json
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import npuport
from npuport import isolation, targets
from npuport.board import remote
from npuport.board.bench import npu_rows
from npuport.board.link import DEVICE_FILES
from npuport.runtime import kernel
from npuport.targets.isolated_onnx import WORKER
from tests.docs.pages import list_commands, read_page
from tests.doubles.devices import PretendCompiler
from tests.recipes.vision.test_conversion import photos, queries  # noqa: F401

STORED = Path(__file__).parents[1] / "stored/version_1/bundle"
CHAIN = """(float[1, 3, 8, 12] x) => (float[1, 8, 4, 8] y) {
    [first] a = Conv(x, w)  [early] b = Sin(a)  [host] c = Neg(b)  [second] d = Conv(c, v)
    [middle] e = Tanh(d)  [late] f = Exp(e)  [last] y = Add(f, d)
}"""


@pytest.fixture(scope="module", autouse=True)
def onnx_server():
    with isolation.server(WORKER):
        yield


@pytest.fixture
def convert(tmp_path, write_model, make_samples):
    def make(target, **options):
        model, samples = write_model(CHAIN, w=(8, 3, 3, 3), v=(8, 8, 3, 3)), make_samples(x=(1, 3, 8, 12))
        return npuport.convert(model, target=target, samples=samples, output=tmp_path / "out", **options).path

    return make


@pytest.fixture
def compiler(monkeypatch):
    monkeypatch.setattr(targets, "open_target", lambda *_: contextlib.nullcontext(PretendCompiler()))
    monkeypatch.setattr(targets, "warm_up", lambda *_: contextlib.nullcontext())


@pytest.fixture
def bundle(convert, compiler):
    """NPU, CPU, NPU."""
    return convert("rk3588", cpu=["host"])


def recorded(bundle):
    return json.loads((bundle / "board.json").read_text())["checks"]


@pytest.mark.parametrize("over", ["ssh", "adb", "old adb"], indirect=True)
def test_a_right_board_passes_and_inspect_shows_it(cli, over, device, bundle):
    status, out, err = cli("board", "check", bundle, "--core-mask", 3, *over)
    assert status == 0, err
    assert all(f"main.{stage}  NRMSE 0.0000  ok" in out for stage in ("0 (npu)", "1 (cpu)", "2 (npu)"))
    shown = cli("inspect", bundle)[1]
    assert f"Board verdict: pass on {over[1]} (rk3588, runtime 2.3.2, driver 0.9.8" in shown
    assert json.loads(cli("inspect", bundle, "--json")[1])["board"][0]["parity"]["evidence"]["samples"] == 2
    assert set((device.folder / "masks").read_text().split()) == {"3"}
    assert not list(device.home.iterdir())


def test_the_commands_of_the_tutorial(cli, over, device, bundle):
    commands = [words for words in list_commands(read_page("docs/tutorials/yolo.md")) if words[0] == "board"]
    for group, command, _, *options in commands:
        status, out, err = cli(group, command, bundle, *options[: options.index("--ssh")], *over)
        assert status == 0, out + err
    assert (device.home / "yolo/manifest.json").is_file()


@pytest.mark.parametrize(
    ("faults", "layer", "sign"),
    [
        ({"Exp": "Cos"}, "late", "main.2 (npu)  NRMSE"),
        ({"Sin": "Erf", "Exp": "Neg"}, "early", "main.0 (npu)  NRMSE"),
        ({"Tanh": "segfault"}, "middle", "SIGSEGV"),
        ({"Exp": "refuse"}, "late", "Unsupport CPU op"),
    ],
)
def test_the_first_wrong_layer_is_found_on_the_board(cli, over, device, bundle, faults, layer, sign):
    device.board(**faults)
    status, out, _ = cli("board", "check", bundle, *over)
    (check,) = recorded(bundle)
    assert (status, check["verdict"], check["wrong"][0]["nodes"]) == (1, "fail", [layer])
    assert any(sign in line and "ok" not in line for line in out.splitlines())
    assert f'"{layer}"' in out and "right on this PC" in out
    assert not list(device.temporary.iterdir())


def test_a_detectors_choice_may_tip_but_its_scores_must_be_right(cli, over, device, compiler, queries, photos):  # noqa: F811
    bundle = photos.with_name("out")
    npuport.convert(queries, target="rk3588", samples=photos, output=bundle, head="rfdetr", cpu=["TopK"])
    device.board(Tanh="round a little")
    status, out, _ = cli("board", "check", bundle, *over)
    assert status == 0 and "  scores  cosine" in out
    device.board(Tanh="Sinh")
    status, out, _ = cli("board", "check", bundle, *over)
    assert status == 1 and "The first wrong layer is Tanh" in out


def test_a_board_that_refuses_everything_blames_no_layer(cli, over, device, bundle):
    device.board(**{"*": "something new"})
    status, out, _ = cli("board", "check", bundle, *over)
    assert (status, recorded(bundle)[0]["wrong"][0]["nodes"]) == (1, []) and "set-up" in out


def test_a_hang_fails_even_where_no_search_is_possible(cli, over, device, bundle, monkeypatch):
    device.board(Exp="hang forever")
    monkeypatch.setattr(remote, "RUN_SECONDS", 2)
    shutil.rmtree(bundle / "source")
    status, out, _ = cli("board", "check", bundle, *over)
    assert status == 1 and "it hung" in out and "source/ lacks" in out


def test_what_is_no_fault_of_the_model_gives_no_verdict(cli, over, device, bundle):
    def refused(status, sign):
        code, _, err = cli("board", "check", bundle, *over)
        assert code == status and sign in err and not (bundle / "board.json").exists()

    for settings, status, sign in (
        ({"chip": "rk3566"}, 2, "--target rk3566"),
        ({"runtime": "1.4.0"}, 3, "Invalid RKNN model version"),
        ({"Exp": "unplug it"}, 3, "The connection to board failed"),
    ):
        device.board(**settings)
        refused(status, sign)
    device.python(lacking="rknnlite")
    refused(3, "board doctor")
    device.install("python3", "exit 127")
    refused(3, "npuport native")


@pytest.mark.parametrize("runtime", ["2.0.0", "2.10.0"])
def test_another_runtime_is_tried(cli, over, device, bundle, runtime):
    device.board(runtime=runtime)
    status, _, err = cli("board", "check", bundle, *over)
    assert status == 0 and f"NPU runtime {runtime}, and the bundle was built with toolkit 2.3.2" in err
    status, _, err = cli("board", "bench", bundle, "--runs", 1, *over)
    assert status == 0 and "so it is used" in err
    device.board(runtime=runtime, Exp="Cos")
    status, _, err = cli("board", "check", bundle, *over)
    assert status == 1 and "That may be why it fails" in err and recorded(bundle)[0]["versions"]["runtime"] == runtime
    status, out, err = cli("board", "bench", bundle, *over)
    assert (status, out) == (3, "") and "does not give the golden outputs" in err


def test_a_pass_on_the_golden_samples_hides_no_failure_on_others(cli, over, device, bundle, make_samples, tmp_path):
    (tmp_path / "more").mkdir()
    for index, sample in enumerate(make_samples(3, seed=5, x=(1, 3, 8, 12))):
        np.savez(tmp_path / f"more/{index}.npz", **sample)
    device.board(Exp="Cos")
    status, out, _ = cli("board", "check", bundle, "--samples", tmp_path / "more", *over, "--json")
    assert (status, json.loads(out)["parity"]["evidence"]["samples"]) == (1, 3)
    device.board()
    assert [cli("board", "check", bundle, *over)[0] for _ in range(2)] == [0, 0]
    assert [(check["golden"], check["verdict"]) for check in recorded(bundle)] == [(False, "fail"), (True, "pass")]
    (bundle / "manifest.json").write_text((bundle / "manifest.json").read_text().replace("model.onnx", "other.onnx"))
    assert "Board verdict" not in cli("inspect", bundle)[1]


def test_real_ncnn_is_checked_and_timed(cli, over, convert):
    bundle = convert("ncnn", cpu=["host"])
    status, out, _ = cli("board", "check", bundle, *over)
    assert status == 0 and "main.2 (ncnn)  NRMSE 0.0000  ok" in out and "Board verdict: pass" in out
    status, out, _ = cli("board", "bench", bundle, "--runs", 2, *over)
    assert status == 0 and "By stage: main.0" in out and "cpu  Neg  host" in out


@pytest.mark.parametrize("options", [{}, {"fp16_arithmetic": False}, {"fp16_arithmetic": True}])
def test_the_agent_allows_fp16_arithmetic_only_where_the_stage_says_so(monkeypatch, options):
    monkeypatch.setitem(sys.modules, "npuport_kernel", kernel)
    files = {"file": str(STORED / "main.0.param"), "weights": str(STORED / "main.0.bin")}
    stage = {**files, "options": options, "outputs": [], "threads": 0, "operators": [], "libraries": {}}
    engine = runpy.run_path(str(DEVICE_FILES / "engines.py"))["Ncnn"](stage, False)
    chosen = engine._net.opt
    assert chosen.use_fp16_arithmetic == chosen.use_fp16_storage == options.get("fp16_arithmetic", False)


def test_bench_tries_each_core_mask_and_reads_the_layers_times(cli, over, device, bundle):
    status, out, _ = cli("board", "bench", bundle, "--runs", 4, *over, "--json")
    found = json.loads(out)["graphs"]["main"]
    assert status == 0
    assert [(each["core_masks"], each["calls"]) for each in found["settings"]] == [
        *(([mask], 4) for mask in (0, 1, 3, 7)),
        ([1, 2, 4], 12),
    ]
    assert set((device.folder / "masks").read_text().split()) == set("012347")
    assert all(each["process_bytes"] > 2**24 and len(each["stage_ms"]) == 3 for each in found["settings"])
    times = {(layer["stage"], layer["name"]): layer["microseconds"] for layer in found["layers"]}
    assert found["estimate"] == json.loads((bundle / "manifest.json").read_text())["estimate"]
    assert found["estimate"]["latency_ms"] > 0
    assert times["main.0", "Conv:first"] == 431 and ("main.1", "host") in times


def test_the_layer_table_of_older_runtimes_is_read_too():
    text = """ID OpType DataType Target InputShape OutputShape DDR Cycles  NPU Cycles  Total Cycles  Time(us)  FullName
2    ConvRelu  INT8  NPU  (1,3,8,8),(4,3,1,1),(4)  (1,4,8,8)  90  10  90  37  2.4  100.0%/0.0% - Up:0.0%  3  Conv:a"""
    assert list(npu_rows(text)) == [("2", "Conv:a", "ConvRelu", "npu", 37)]
