# Public test files, if there are any. The tests that need them are skipped without.
OUTRIGGER_TEST_DATA ?= $(abspath $(wildcard ../shared/data))
export OUTRIGGER_TEST_DATA

BINARY := $(or $(CARGO_TARGET_DIR),target)/release/outrigger
CARGO_TEST := cargo test --release --locked
WITHOUT_DATA := $(if $(OUTRIGGER_TEST_DATA),,--skip with_public_data)

.PHONY: build sidecar demo test test-full test-gpu lint

# With CUDA if nvcc is found.
build:
	cargo build --release --locked

# With CUDA, or not at all.
sidecar:
	OUTRIGGER_CUDA=required cargo build --release --locked

demo: build
	contrib/demo.sh $(BINARY) $(dir $(BINARY))../demo

test:
	$(CARGO_TEST)
	$(if $(OUTRIGGER_TEST_DATA),$(CARGO_TEST) --lib -- --ignored with_public_data --skip on_gpu)
	cd go && go test -race -count=1 -timeout=30m ./...
	contrib/curio/test.sh

test-full: test
	$(CARGO_TEST) -- --ignored slow_
	$(if $(OUTRIGGER_TEST_DATA),$(CARGO_TEST) --test daemon -- --ignored with_public_data)

test-gpu:
	OUTRIGGER_CUDA=required $(CARGO_TEST) --lib -- --ignored on_gpu $(WITHOUT_DATA)

lint:
	cargo fmt --all --check
	OUTRIGGER_CUDA=off cargo clippy --locked --workspace --all-targets --features planted-faults -- -D warnings
	cd go && test -z "$$(gofmt -l . | tee /dev/stderr)" && go vet ./...
	shellcheck .ci/run contrib/*.sh contrib/*/*.sh
