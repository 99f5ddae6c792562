import json
import os

import pytest

import npuport
from npuport import build_cache
from npuport.targets.ncnn.build import NcnnBuild
from npuport.toolchain import store
from tests.doubles.command_line import cli  # noqa: F401


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("NPUPORT_CACHE", str(tmp_path))
    monkeypatch.setenv("NPUPORT_CACHE_LIMIT", "3.5kB")
    monkeypatch.delenv(build_cache.OFF_VARIABLE, raising=False)


def keep(number):
    key = build_cache.key_of([bytes(number)])
    build_cache.store(key, lambda entry: (entry / "file").write_bytes(bytes(1000)))
    os.utime(build_cache.fetch(key), (number, number))
    return key


def test_the_limit_holds_during_a_run_and_spares_what_was_used_last():
    keys = [keep(number) for number in range(3)]
    build_cache.fetch(keys[0])
    keys.append(keep(3))
    assert [build_cache.fetch(key) is not None for key in keys] == [True, False, True, True]


def test_clearing_removes_only_what_is_ours(cli, tmp_path):  # noqa: F811
    def sizes(*options):
        fields = json.loads(cli("cache", "--json", *options)[1])
        return fields["builds"], fields["limit"], fields["toolkits"]

    keep(1)
    for file in (mine := tmp_path / "builds/mine/notes", store.toolkit("2.3.2").home / "env-0/python"):
        file.parent.mkdir(parents=True)
        file.write_text("12345")
    assert sizes() == (1000, 3500, {"2.3.2": 5})
    assert sizes("--clear") == (0, 3500, {"2.3.2": 5})
    assert sizes("--clear", "--toolkits") == (0, 3500, {})
    assert mine.exists() and str(tmp_path) in cli("cache")[1]


@pytest.mark.parametrize("limit", ["plenty", "1,5GB", "-1", "4 apples"])
def test_a_limit_that_is_no_size_is_refused(cli, monkeypatch, limit):  # noqa: F811
    monkeypatch.setenv("NPUPORT_CACHE_LIMIT", limit)
    status, _, err = cli("cache")
    assert status == 2 and "NPUPORT_CACHE_LIMIT" in err


def test_an_unchanged_conversion_is_published_again(write_model, make_samples, tmp_path, monkeypatch):
    monkeypatch.delenv(build_cache.OFF_VARIABLE, raising=False)
    monkeypatch.setenv("NPUPORT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("NPUPORT_CACHE_LIMIT", "100MB")
    built, compile_stage = [], NcnnBuild.compile
    monkeypatch.setattr(NcnnBuild, "compile", lambda *arguments: built.append(1) or compile_stage(*arguments))

    def builds(weights=(8, 8), seed=1, **options):
        built.clear()
        model, samples = (
            write_model("(float[4,8] x) => (y) { y = MatMul(x, w) }", w=weights),
            make_samples(4, seed, x=(4, 8)),
        )
        npuport.convert(model, target="ncnn", samples=samples, output=tmp_path / "out", **options)
        assert npuport.verify(tmp_path / "out").passed
        return bool(built)

    assert [builds(), builds()] == [True, False]
    (stored,) = tmp_path.glob("cache/builds/*/bundle/main.0.bin")
    stored.write_bytes(stored.read_bytes()[::-1])
    assert [builds(), builds(), builds(seed=2), builds((8, 4)), builds(max_nrmse=0.01)] == [
        True,
        False,
        True,
        True,
        True,
    ]
