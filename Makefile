PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo quick test bytecode test-frameworks lint gate gpu-check fixtures

# The CUDA kernels: on a GPU if there is one, and otherwise on the emulator.
DEVICE = from roicheck.runtime.cuda_driver import has_gpu; print("cuda" if has_gpu() else "cudasim")

demo: $(VENV)/cuda
	$(BIN)/roicheck run psroi_pool_grad --device $(shell $(BIN)/python -c '$(DEVICE)')

# The checks, the formats and the reports, without the compiled kernels or whole suites.
QUICK := account bench checks device_clock estimation fixtures harness html matching offline \
	reference reports settings state_checks statistics trouble workers

# A file's tests stay in one process, so that what they share is imported and compiled once.
PYTEST := $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

quick: bytecode
	$(PYTEST) $(QUICK:%=tests/test_%.py)

test: bytecode
	$(PYTEST)

# Where PYTHONDONTWRITEBYTECODE is set, every worker would otherwise compile the package anew.
bytecode: $(VENV)/development
	$(BIN)/python -m compileall -q roicheck

test-frameworks: $(VENV)/frameworks
	$(BIN)/pytest -n 2 -m frameworks

lint: $(VENV)/development
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

# `make gate UPDATE=--update` records the baselines. To weaken a record, add --force.
gate: gate-cpu gate-cudasim

gate-%: bytecode
	$(BIN)/roicheck gate --device $* --baseline .ci/$*.json $(UPDATE)

# With the packages that $(PYTHON) has, since a GPU's host may have no network.
gpu-check:
	$(PYTHON) -m tools.gpu_check $(if $(GPU),--gpu $(GPU)) $(ARGS)

# `make fixtures OPS=nms`. A case that changes by one bit is a new one to users' baselines.
fixtures: $(VENV)/core
	$(BIN)/python -m tools.fixtures $(OPS)

$(VENV)/core: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/cuda: $(VENV)/core
	$(BIN)/pip install --quiet --editable '.[cuda]'
	touch $@

# torch goes first, since it pins a CUDA toolkit, and pip would otherwise settle on a newer one.
$(VENV)/development: $(VENV)/core
	$(BIN)/pip install --quiet --editable '.[torchvision]'
	$(BIN)/pip install --quiet --editable '.[test,lint]'
	touch $@

$(VENV)/frameworks: $(VENV)/development
	$(BIN)/pip install --quiet --editable '.[torchvision,paddle,mnn,onnxruntime,openvino,jax]'
	touch $@
