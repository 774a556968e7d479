# Each target makes its own virtual environment on first use.
PYTHON ?= python3

# 12 or 13, if there is an NVIDIA driver.
CUDA ?= $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA Version: *\(1[23]\)\..*/\1/p')

.PHONY: demo test lint benchmark

demo: .venv-demo/ready
	.venv-demo/bin/python -m benchmarks.demo

test: .venv-test/ready
	.venv-test/bin/pytest -n auto --maxprocesses 8

lint: .venv-test/ready
	.venv-test/bin/ruff check .
	.venv-test/bin/ruff format --check .
	.venv-test/bin/mypy

benchmark: .venv-bench/ready
	.venv-bench/bin/python -m benchmarks $(ARGS)

.venv-demo/ready: CUDA_EXTRA = $(CUDA:%=cuda%)
# The test extras pin the torch that is built for each CUDA.
.venv-bench/ready: CUDA_EXTRA = $(CUDA:%=test-cuda%)
.venv-test/ready: CUDA_EXTRA = test-cuda$(or $(CUDA),13)

.venv-%/ready: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --no-compile --editable ".[$*$(CUDA_EXTRA:%=,%)]"
	touch $@
