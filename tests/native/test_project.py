import json
import shutil
import subprocess
import sys

import pytest

from npuport.errors import InputError
from npuport.native.project import write_project
from tests.doubles.bundles import DOUBLE, Draft, graph, one_stage
from tests.doubles.command_line import cli  # noqa: F401
from tests.native.building import HERE, compile_project, read_alignments, succeed


def test_the_command_writes_a_project_with_the_bundles_engines(tmp_path):
    draft = Draft(tmp_path / "my bundle")
    stages = [draft.stage(DOUBLE, "npu"), draft.stage("g (float[1,3] y) => (float[1,3] z) { z = Neg(y) }")]
    command = [sys.executable, "-m", "npuport", "native", draft.publish(main=graph(stages)), "-o", tmp_path / "a/app"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "--preset aarch64 -DRKNN_SDK=FOLDER -Donnxruntime_ROOT=FOLDER" in printed
    assert f"'{tmp_path}/my bundle'" in printed
    assert _options(tmp_path / "a/app") == ["RKNN", "ONNXRUNTIME"]
    presets = json.loads((tmp_path / "a/app/CMakePresets.json").read_text())["configurePresets"]
    assert [preset["name"] for preset in presets] == ["host", "aarch64", "aarch64-old-glibc", "armhf-uclibc", "android"]


@pytest.mark.parametrize("chip", ["rv1103", "rv1106", "rv1103b", "rv1106b"])
def test_a_chip_with_the_mini_runtime_takes_the_32_bit_toolchain(cli, tmp_path, chip):  # noqa: F811
    (tmp_path / "app").mkdir()
    status, out, _ = cli("native", one_stage(tmp_path / "bundle", device="npu", target=chip), "-o", tmp_path / "app")
    assert status == 0 and "--preset armhf-uclibc -DRKNN_SDK=FOLDER" in out and "--preset aarch64" not in out
    assert "export RK_RV1106_TOOLCHAIN=FOLDER/bin/arm-rockchip830-linux-uclibcgnueabihf" in out
    assert _options(tmp_path / "app") == ["RKNN", "RKNN_MINI"]


def _options(project):
    lines = (project / "engines.cmake").read_text().splitlines()
    return [line.split()[0].removeprefix("option(NPUPORT_") for line in lines]


def test_nothing_of_the_users_is_replaced(tmp_path):
    bundle, mine = one_stage(tmp_path / "bundle"), tmp_path / "app/main.cpp"
    mine.parent.mkdir()
    mine.write_text("mine")
    for output, cause in (
        (mine.parent, "not empty"),
        (mine, "exists"),
        (mine / "a", "Cannot"),
        (bundle / "a", "inside"),
    ):
        with pytest.raises(InputError, match=cause):
            write_project(bundle, output)
    with pytest.raises(InputError, match="no bundle"):
        write_project(tmp_path / "absent", tmp_path / "other")
    assert mine.read_text() == "mine"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["app", "bundle"]


@pytest.mark.skipif(not shutil.which("cmake"), reason="needs cmake")
@pytest.mark.parametrize(
    ("preset", "variable"), [("android", "ANDROID_NDK_HOME"), ("armhf-uclibc", "RK_RV1106_TOOLCHAIN")]
)
def test_a_missing_toolchain_is_named(tmp_path, monkeypatch, preset, variable):
    monkeypatch.setenv(variable, str(tmp_path))
    write_project(one_stage(tmp_path / "bundle"), tmp_path / "app")
    done = subprocess.run(["cmake", "--preset", preset], cwd=tmp_path / "app", capture_output=True, text=True)
    assert done.returncode
    assert f"Set {variable}" in " ".join(done.stderr.split())


@pytest.mark.native
def test_everything_built_for_android_suits_pages_of_16_kb(tmp_path, monkeypatch):
    folder = tmp_path / "ndk/build/cmake"
    shutil.copytree(HERE.parent / "doubles/ndk", folder)
    succeed("ar", "rc", folder / "liblog.a")
    monkeypatch.setenv("ANDROID_NDK_HOME", str(tmp_path / "ndk"))
    write_project(one_stage(tmp_path / "bundle"), tmp_path / "app")
    settings = {"NPUPORT_ONNXRUNTIME": "OFF", "CMAKE_UNITY_BUILD": "ON"}
    build = compile_project(tmp_path / "app", tmp_path / "build", "--preset", "android", **settings)
    for built in ("app", "replay", "npuport/libnpuport_jni.so"):
        assert read_alignments(build / built) == {16384}
