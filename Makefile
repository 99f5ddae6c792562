PYTHON ?= python3
BIN := .venv/bin
STAMP := .venv/.installed
# The reference for the F5-TTS tests, and the package that holds the networks of PP-OCR. Both stay off the import path.
UPSTREAM := f5-tts==1.1.22 vocos==0.1.0 x-transformers==2.11.24 torchdiffeq==0.2.5 einops==0.8.2 rapidocr==3.10.0

.PHONY: test test-arm test-native test-wheel docs demo setup programs

test: setup programs
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -n 2

# Runs ncnn's ARM kernels and imports RKNNLite, under qemu unless this machine is an ARM one.
test-arm: setup
	$(BIN)/npuport setup --arm
	$(BIN)/pytest -m arm

# Builds ncnn once, in some minutes. With RKNN_SDK set, it also compiles against the vendor's headers.
test-native: setup programs
	PYTHON=$(BIN)/python tests/native/set_up.sh build/native
	NPUPORT_TEST_LIBRARIES=$(CURDIR)/build/native CMAKE_BUILD_PARALLEL_LEVEL=2 \
		$(BIN)/pytest -m native -n 2 --dist loadfile tests/native tests/operators

test-wheel: setup
	tests/wheel.sh $(BIN)/python

# Writes the generated pages of the reference again, and builds the manual into build/site.
docs: $(STAMP)
	$(BIN)/python -m tools.reference
	$(BIN)/mkdocs build

programs:
	tests/install_programs.sh

demo: setup
	$(BIN)/python examples/demo.py

setup: $(STAMP)
	$(BIN)/npuport setup

# A CPU torch goes in before the extras, for which pip would otherwise take the CUDA build.
$(STAMP): pyproject.toml
	$(BIN)/python -m pip --version >/dev/null 2>&1 || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --no-compile -e .
	$(BIN)/python -m npuport.toolchain.cpu_torch > .venv/torch.txt
	$(BIN)/python -m pip install --no-compile -r .venv/torch.txt -e '.[dev]'
	$(BIN)/python -m pip install --no-compile --no-deps --upgrade --target .venv/upstream $(UPSTREAM)
	touch $@

# With --no-compile, bytecode is written on first import; without it every process would compile torch anew.
unexport PYTHONDONTWRITEBYTECODE
