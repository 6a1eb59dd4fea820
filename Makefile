# Each target sets up what it needs in $(VENV), which runs the code in this checkout.
VENV ?= .venv
BIN := $(VENV)/bin
PYTHON := $(abspath $(BIN))/python

unexport PYTHONDONTWRITEBYTECODE  # uv compiles nothing, so every process would compile PyTorch anew
unexport _ROS_WHEELS_BOOTSTRAP_COMPLETE
ifdef ROS_DISTRO  # here ROS comes from wheels, and a sourced installation would mix with them
unexport AMENT_PREFIX_PATH CMAKE_PREFIX_PATH LD_LIBRARY_PATH PYTHONPATH RMW_IMPLEMENTATION
endif

.PHONY: demo test lint format

demo: $(VENV)/demo.installed
	$(BIN)/oiparts demo

test: $(VENV)/dev.installed
	-scripts/install_chromium $(BIN)  # if this fails, only the browser tests do
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: $(VENV)/dev.installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports
	$(BIN)/mypy

.PHONY: accuracy
accuracy: $(VENV)/dev.installed
	$(BIN)/python scripts/check_accuracy.py $(if $(UPDATE),--update) "$(or $(DATA),$(error set DATA to the data directory))"

.PHONY: check-gpu
check-gpu: $(VENV)/gpu.installed
	$(BIN)/python -c "import torch; print(torch.cuda.get_device_name())"  # fails without a GPU
	$(BIN)/pytest -k cuda test/backbones test/detection test/ops test/utils/test_cuda_graphs.py
	$(BIN)/oiparts bench --device cuda --results 0
	$(BIN)/oiparts bench --device cuda --only detector --preset accurate

format: $(VENV)/dev.installed
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

# check-wheel, check-git, check-colcon or check-plain; PYTHON=3.12 picks another interpreter.
check-%: | $(BIN)/uv
	PATH="$(abspath $(BIN)):$$PATH" scripts/check_install $* $(PYTHON)

extras.demo := ros,demo
extras.gpu := demo,dev,paper
extras.dev := ros,demo,dev,paper,studio,cluster

$(VENV)/%.installed: pyproject.toml setup.py CMakeLists.txt $(wildcard action/* msg/* srv/*) | $(BIN)/uv
	$(BIN)/uv build --quiet --clear --python $(BIN)/python --out-dir $(VENV)/dist  # the sdist, and a wheel from it
	$(BIN)/uv pip install --python $(BIN)/python --reinstall-package oiparts-ros "$$(echo $(VENV)/dist/*.whl)[$(extras.$*)]"
	$(BIN)/python scripts/link_sources.py
	touch $@

$(BIN)/uv:
	scripts/create_venv $(VENV)
	$(BIN)/pip install --quiet uv
