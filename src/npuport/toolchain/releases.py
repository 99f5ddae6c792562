"""The releases of rknn-toolkit2 that npuport installs, and what each needs beside it."""

PACKAGE = "rknn-toolkit2"

# The toolkit has no wheel for a newer Python, and neither has numpy 1.26.
PYTHONS = ("3.12", "3.11", "3.10")

# These replace the toolkit's own requirements, which bring a CUDA torch and an OpenCV that needs libGL.
_SHARED = (
    "fast-histogram>=0.11",
    "numpy==1.26.4",
    "onnxruntime>=1.17,<1.27",
    "opencv-python-headless<4.12",
    "protobuf==4.25.4",
    "psutil>=5.9",
    "ruamel.yaml>=0.17.21",
    "scipy>=1.9.3",
    "setuptools<81",  # the toolkit imports pkg_resources
    "tqdm>=4.64.1",
)

REQUIREMENTS = {
    "2.5.0": (*_SHARED, "onnx==1.18.0"),
    "2.3.2": (*_SHARED, "onnx==1.18.0"),
}

VERSIONS = tuple(REQUIREMENTS)
DEFAULT_VERSION = "2.5.0"


def board_runtime(version: str, mini: bool = False) -> str:
    """What a board needs to run the bundles that this release compiles."""
    return f"RKNN runtime ({'librknnmrt' if mini else 'librknnrt'}.so) {version} and NPU driver 0.9.2 or newer"
