# Public test files, if there are any. The tests that need them are skipped without.
OUTRIGGER_TEST_DATA ?= $(abspath $(wildcard ../shared/data))
export OUTRIGGER_TEST_DATA

PREFIX ?= /usr/local
TARGET := $(or $(CARGO_TARGET_DIR),target)
BINARY := $(TARGET)/release/outrigger
CARGO_TEST := cargo test --release --locked
WITHOUT_DATA := $(if $(OUTRIGGER_TEST_DATA),,--skip with_public_data)

.PHONY: build sidecar install dist demo test test-full test-gpu test-devnet lint

# With CUDA if nvcc is found.
build:
	cargo build --release --locked

# With CUDA, or not at all.
sidecar:
	OUTRIGGER_CUDA=required cargo build --release --locked

# It builds nothing, so that root needs no Rust.
install:
	contrib/package/install.sh "$(BINARY)" "$(DESTDIR)$(PREFIX)"

# CUDA=12 or CUDA=13 installs that nvcc below the target folder, and builds with it.
dist:
	binary=$$(contrib/package/build.sh "$(TARGET)" $(CUDA)) && contrib/package/dist.sh "$$binary" "$(TARGET)/dist"

demo: build
	"$(BINARY)" demo --keep "$(TARGET)/demo"

test:
	$(CARGO_TEST)
	$(if $(OUTRIGGER_TEST_DATA),$(CARGO_TEST) --lib -- --ignored with_public_data --skip on_gpu)
	$(if $(shell command -v $(if $(NVCC),$(dir $(NVCC)))nvdisasm),$(CARGO_TEST) --lib -- --ignored with_nvdisasm)
	$(if $(shell command -v aria2c),$(CARGO_TEST) --lib --test daemon -- --ignored with_aria2)
	$(if $(shell command -v promtool),$(CARGO_TEST) --test daemon -- --ignored with_promtool)
	$(if $(shell command -v systemd-tmpfiles),$(CARGO_TEST) --test daemon -- --ignored with_tmpfiles)
	$(if $(filter 0,$(shell id -u)),$(CARGO_TEST) --test daemon -- --ignored as_root)
	$(if $(shell unshare --mount true 2>/dev/null && echo yes),$(CARGO_TEST) --test daemon -- --ignored with_mounts)
	cd go && go test -race -count=1 -timeout=30m ./...
	cd contrib/curio && go test -count=1 ./...
	contrib/package/test.sh "$(BINARY)"
	OUTRIGGER_BINARY="$(BINARY)" python3 contrib/bench/test_bench.py

test-full: test
	$(CARGO_TEST) -- --ignored slow_
	$(if $(OUTRIGGER_TEST_DATA),$(CARGO_TEST) --test daemon -- --ignored with_public_data --skip on_gpu)
	$(if $(shell command -v chromium),$(CARGO_TEST) --test daemon -- --ignored with_chromium)

test-gpu:
	OUTRIGGER_CUDA=required $(CARGO_TEST) --lib --test daemon -- --ignored on_gpu $(WITHOUT_DATA)

# Like install, it builds nothing. SCENARIOS chooses some, and contrib/devnet/run.py --help lists them.
test-devnet:
	OUTRIGGER_BINARY="$(or $(OUTRIGGER_BINARY),$(BINARY))" python3 -B contrib/devnet/run.py $(SCENARIOS)

# The release profile shares its macros and build scripts with the tests.
lint:
	cargo fmt --all --check
	OUTRIGGER_CUDA=$(or $(OUTRIGGER_CUDA),off) cargo clippy --release --locked --workspace --all-targets --features planted-faults -- -D warnings
	test -z "$$(gofmt -l go contrib/curio contrib/devnet | tee -a /dev/stderr)"
	cd go && go vet ./...
	cd contrib/curio && go vet ./...
	shellcheck .ci/run contrib/*.sh contrib/*/*.sh contrib/package/p* fuzz/run.sh
	python3 -m ruff format --check --no-cache contrib/bench contrib/devnet
	python3 -m ruff check --no-cache contrib/bench contrib/devnet
	python3 -m mypy --strict --cache-dir "$(TARGET)/mypy" contrib/bench
	python3 -m mypy --strict --cache-dir "$(TARGET)/mypy" contrib/devnet
