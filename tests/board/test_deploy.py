import json
import os
import time

import numpy as np
import pytest

import npuport
from npuport.board import deploy
from npuport.runtime.kernel import PLATFORM
from tests.doubles.bundles import Draft, edit_manifest, graph, one_stage
from tests.doubles.golden import add_golden

EVERY_LINK = pytest.mark.parametrize("over", ["ssh", "adb", "old adb"], indirect=True)
ODD = 'it\'s $(touch made) `touch made`; "é" *'


def times(folder, factor, files=()):
    draft = Draft(folder)
    stage = draft.stage(f"g (float[1] x) => (float[1] y) {{ k = Constant<value_float={factor}.0>() y = Mul(x, k) }}")
    draft.files.update(files)
    return draft.publish(main=graph([stage]))


def factor_at(folder):
    with npuport.load(folder, trust_code=True) as model:
        return model.run({"x": np.ones(1, np.float32)})["y"][0]


def listing(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.resolve().rglob("*") if path.is_file())


@EVERY_LINK
def test_only_what_a_device_needs_arrives_and_odd_names_stay_text(cli, over, device, tmp_path):
    for_the_pc = dict.fromkeys(["source/a.onnx", "golden/00.npz", "plan.json", "parity.json", "report.html"], b"x")
    bundle = times(tmp_path / "b", 2, {**for_the_pc, f"task/{ODD}": b"\r\n\0~."})
    status, out, err = cli("board", "deploy", bundle, "--to", f"-{ODD}/-{ODD}", *over, "--json")
    assert status == 0, err
    there = device.home / f"-{ODD}/-{ODD}"
    assert json.loads(out)["path"] == str(there) and factor_at(there) == 2
    assert listing(there.resolve()) == ["manifest.json", "stage0.onnx", f"task/{ODD}"]
    assert not list(tmp_path.rglob("made"))


def test_the_deployment_before_is_kept_and_older_ones_go(cli, over, device, tmp_path):
    (device.home / "m").mkdir()
    places = []
    for factor in (2, 3, 4):
        if factor == 4:
            device.install("mv", '[ "$1" != -fT ] && exec /bin/mv "$@"')  # as in an old BusyBox
        bundle = times(tmp_path / "b", factor, {"golden/00.npz": b"x"})
        assert cli("board", "deploy", bundle, "--to", "~/m", "--golden", *over)[0] == 0
        places.append((device.home / "m").resolve())
    assert not places[0].exists() and [factor_at(place) for place in places[1:]] == [3, 4]
    assert (device.home / "m/golden/00.npz").exists() and len(list(places[0].parent.iterdir())) == 3


@pytest.mark.parametrize(("over", "mishap"), [("ssh", "cut"), ("ssh", "damage"), ("adb", "cut")], indirect=["over"])
def test_a_lost_connection_or_a_damaged_file_leaves_the_earlier_deployment(cli, over, device, tmp_path, mishap):
    arguments = ("board", "deploy", tmp_path / "b", "--to", "m", *over)
    times(tmp_path / "b", 2)
    assert cli(*arguments)[0] == 0
    times(tmp_path / "b", 3, {"weights.bin": bytes(2**23)})
    (device.folder / "unplug").touch()
    cut = 'head -c 50000 | /bin/tar "$@"; kill -9 $SESSION'
    device.install("tar", cut if mishap == "cut" else '/bin/tar "$@"; echo >> "$4/bundle/weights.bin"')
    status, _, err = cli(*arguments)
    assert status == 3 and ("is as it was" if mishap == "cut" else "did not arrive whole") in err
    assert factor_at(device.home / "m") == 2
    for name in ("unplug", "bin/tar"):
        (device.folder / name).unlink()
    assert cli(*arguments)[0] == 0 and factor_at(device.home / "m") == 3
    assert not list(device.home.rglob("*partial*"))


def test_a_connection_lost_during_the_switch_does_not_stop_it(cli, over, device, tmp_path):
    device.install(
        "sync", 'if [ -e "$DEVICE/cut" ]; then touch "$DEVICE/done"; else touch "$DEVICE/cut"; kill -9 $SESSION; fi'
    )
    assert cli("board", "deploy", times(tmp_path / "b", 2), "--to", "m", *over)[0] == 3
    deadline = time.monotonic() + 60
    while not (device.folder / "done").exists() and time.monotonic() < deadline:
        time.sleep(0.02)
    assert factor_at(device.home / "m") == 2


@pytest.mark.parametrize("kind", ["folder", "file", "link"])
def test_what_is_the_users_own_is_not_replaced(cli, over, device, tmp_path, kind):
    notes = device.home / ("m/notes" if kind == "folder" else "m" if kind == "file" else "notes")
    notes.parent.mkdir(exist_ok=True)
    notes.write_text("mine")
    if kind == "link":
        (device.home / "m").symlink_to("notes")
    status, _, err = cli("board", "deploy", times(tmp_path / "b", 2), "--to", "m", *over)
    assert (status, notes.read_text()) == (2, "mine") and "stays as it is" in err


@pytest.mark.parametrize("to", ["", "/", ".", "a/..", "~", "~other/m", "a\nb"])
def test_a_destination_must_name_a_folder(cli, over, tmp_path, to):
    status, _, err = cli("board", "deploy", times(tmp_path / "b", 2), "--to", to, *over)
    assert status == 2 and "--to" in err


def test_a_damaged_bundle_or_one_for_another_chip_is_not_sent(cli, over, device, tmp_path):
    bundle = one_stage(tmp_path / "b", device="npu", target="rk3566")
    status, _, err = cli("board", "deploy", bundle, "--to", "m", *over)
    assert status == 2 and "--target rk3588" in err
    os.truncate(bundle / "stage0.rknn", 9)
    status, _, err = cli("board", "deploy", bundle, "--to", "m", *over)
    assert status == 2 and "hash" in err and not list(device.home.iterdir())


@pytest.mark.parametrize("runtime", ["2.1.0", "2.3.2", "2.5.0"])
def test_golden_samples_go_along_to_a_device_with_another_runtime(cli, over, device, tmp_path, runtime):
    feed = {"x": np.ones((1, 3), np.float32)}
    bundle = add_golden(one_stage(tmp_path / "b", device="npu"), [feed], [{"y": 2 * feed["x"]}])
    device.board(runtime=runtime)
    assert cli("board", "deploy", bundle, "--to", "m", *over)[0] == 0
    golden = ["golden/main/00.inputs.npz", "golden/main/00.outputs.npz", "parity.json"] * (runtime != "2.3.2")
    assert listing((device.home / "m").resolve()) == sorted([*golden, "manifest.json", "stage0.rknn"])


def with_plugin(folder, factor, code, platform=PLATFORM):
    bundle = times(folder, factor, {"ops/librkcst_Mod.so": code})
    files = {"device": "cpu", "signature": 1, "libraries": {platform: "ops/librkcst_Mod.so"}}
    edit_manifest(bundle, lambda fields: fields.update(operators={"Mod": files}))
    return bundle


def test_plugins_are_sent_and_installed_only_on_request(cli, over, device, tmp_path, monkeypatch):
    system = device.folder / "root/op_plugins"
    monkeypatch.setitem(deploy.PLUGIN_FOLDERS, "linux", str(system))
    arguments = ("board", "deploy", with_plugin(tmp_path / "b", 2, b"code", "android-aarch64"), "--to", "m", *over)
    status, _, err = cli(*arguments)
    assert status == 3 and f"built for android-aarch64, not {PLATFORM}" in err
    with_plugin(tmp_path / "b", 2, b"code")
    assert cli(*arguments)[0] == 0
    assert (device.home / "m/ops/librkcst_Mod.so").exists() and not system.exists()
    system.touch()
    with_plugin(tmp_path / "b", 3, b"new code")
    status, _, err = cli(*arguments, "--install-plugins")
    assert status == 3 and "cannot be written" in err and factor_at(device.home / "m") == 2
    system.unlink()
    assert cli(*arguments, "--install-plugins")[0] == 0
    assert {path.name: path.read_bytes() for path in system.iterdir()} == {"librkcst_Mod.so": b"new code"}
