#!/bin/sh
# Installs the wheel with no extras into a new environment, and converts and runs an ONNX model with it.
set -eu
python=$(realpath -s "$1")
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
unset PYTHONPATH
"$python" -m pip wheel --quiet --no-deps --wheel-dir "$folder" .
cd "$folder"
"$python" -m venv --without-pip venv
"$python" -m pip --python venv/bin/python install --quiet --no-compile npuport-*.whl

venv/bin/python - <<'PYTHON'
import numpy as np
import onnx

text = "(float[1,3,16,16] x) => (float[1,8,14,14] y) { a = Conv(x, w)  y = Relu(a) }"
model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> small {text}')
random = np.random.default_rng(0)
model.graph.initializer.append(onnx.numpy_helper.from_array(random.standard_normal((8, 3, 3, 3), np.float32), "w"))
onnx.save(model, "model.onnx")
np.savez("input.npz", x=random.uniform(-1, 1, (1, 3, 16, 16)).astype(np.float32))
PYTHON
NPUPORT_NO_BUILD_CACHE=1 timeout 300 venv/bin/npuport convert model.onnx --target rk3588 -o bundle
timeout 300 venv/bin/npuport run bundle input.npz -o out
venv/bin/python - <<'PYTHON'
import numpy as np
import onnxruntime

expected = onnxruntime.InferenceSession("model.onnx").run(None, dict(np.load("input.npz")))[0]
np.testing.assert_allclose(np.load("out/input.npz")["y"], expected, atol=0.02)
PYTHON
