import pytest

from npuport import InputError
from npuport.bundle.folder import read_bundle
from tests.doubles.bundles import edit_manifest, one_stage


def bucket(fields):
    return fields["graphs"]["main"]["buckets"][0]


def stage(fields):
    return bucket(fields)["stages"][0]


def test_files_are_checked_against_their_hashes(tmp_path):
    bundle = read_bundle(one_stage(tmp_path))
    path = bundle.file("stage0.onnx")
    (tmp_path / "other").write_bytes(path.read_bytes()[::-1])
    with pytest.raises(InputError, match="hash"):
        bundle.file("other")
    (tmp_path / "other").replace(path)
    with pytest.raises(InputError, match="hash"):
        bundle.file("stage0.onnx")
    path.unlink()
    with pytest.raises(InputError, match=r"lacks stage0\.onnx"):
        bundle.file("stage0.onnx")


def test_what_is_not_a_bundle(tmp_path):
    with pytest.raises(InputError, match="no bundle at"):
        read_bundle(tmp_path / "absent")
    with pytest.raises(InputError, match="is not a bundle"):
        read_bundle(tmp_path)
    for text in b"", b"{", b"[]", b"{}", b"null", b"\xff\xfe\xfd", b"[" * 100_000:
        (tmp_path / "manifest.json").write_bytes(text)
        with pytest.raises(InputError, match="not a bundle's manifest"):
            read_bundle(tmp_path)


def test_the_version_is_read_before_the_schema(tmp_path):
    (tmp_path / "manifest.json").write_text('{"format_version": 7}')
    with pytest.raises(InputError, match="format version 7, and this npuport reads versions up to 6"):
        read_bundle(tmp_path)


def test_fields_from_a_later_release_are_ignored(tmp_path):
    edit_manifest(one_stage(tmp_path), lambda fields: fields.update(added=1))
    assert read_bundle(tmp_path).manifest.target == "rk3588"


@pytest.mark.parametrize("path", ["../x", "source/../../x", "/x", "..\\x", "", "a\0b"])
def test_paths_stay_inside(tmp_path, path):
    changes = [lambda fields, key=key: stage(fields).update({key: path}) for key in ("file", "source", "weights")]
    for index, change in enumerate([*changes, lambda fields: fields["files"].update({path: "0"})]):
        folder = one_stage(tmp_path / str(index))
        edit_manifest(folder, change)
        with pytest.raises(InputError, match="not a path inside the bundle"):
            read_bundle(folder)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda fields: fields.pop("target"), "target: Field required"),
        (lambda fields: fields["graphs"]["main"].update(buckets=[]), "buckets"),
        (lambda fields: stage(fields)["inputs"][0].update(dtype="float33"), "float33"),
        (lambda fields: stage(fields)["inputs"][0].update(name="z"), "stage0 takes 'z'"),
        (lambda fields: stage(fields)["outputs"][0].update(name="z"), "output 'y'"),
        (lambda fields: bucket(fields)["shapes"].update(z=[1]), "shape for 'z'"),
    ],
)
def test_a_damaged_manifest(tmp_path, change, message):
    edit_manifest(one_stage(tmp_path), change)
    with pytest.raises(InputError, match=f"is damaged.*{message}"):
        read_bundle(tmp_path)
