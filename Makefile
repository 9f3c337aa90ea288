# Each target installs what it needs.
.PHONY: build dist demo test lint cluster test-all simulate chaos fuzz bench bench-idle evaluate

BINARY := target/release/belay
SEEDS := 0..10000
CHAOS_SEEDS := 1 2 3
# With CHAOS_FLAGS=--short, a seed takes about three minutes.
CHAOS_FLAGS :=

# Cargo's target folder may be outside the checkout, so cargo itself starts the binary.
BELAY := cargo run --quiet --locked --
DEMO := $(BELAY) --data .belay/demo

build:
	infra/setup build
	cargo build --release --locked

dist:
	infra/setup dist
	infra/dist/build

# It uses the unoptimised build, which is quick to make and which the tests share.
# The last command exits with 3, because the safety ticket waits for a person.
demo:
	infra/setup build
	cargo build --locked
	rm -rf .belay/demo
	$(DEMO) maintenance import-history samples/history.csv
	for file in samples/sensors/*.csv; do \
	  $(DEMO) maintenance import-sensors $$file --device $$(basename $$file .csv) || exit; \
	done
	$(DEMO) run maintenance samples/tickets.csv --print report; [ $$? -eq 3 ]

test:
	infra/setup test
	python3 -B -m unittest discover -s infra/chaos
	cargo test --workspace --tests --locked --no-run
	infra/test-env cargo test --workspace --tests --locked

lint:
	infra/lint

# Runs until Ctrl-C.
cluster: build
	infra/setup test
	infra/cluster $(BINARY)

# The rest take minutes or more, and are not part of CI.
test-all: test build
	infra/models/test $(BINARY)
	infra/archive/test $(BINARY)
	infra/flink/test $(BINARY)
	infra/pgvector/test $(BINARY)
	infra/dist/wheel $(BINARY) target/wheels

simulate:
	infra/setup test
	BELAY_SEEDS=$(SEEDS) cargo test --release --locked --workspace --test simulation
	infra/mutants

chaos: build
	infra/setup test
	for seed in $(CHAOS_SEEDS); do infra/chaos/run $(BINARY) --seed $$seed $(CHAOS_FLAGS) || exit; done

fuzz:
	infra/setup build
	fuzz/run

# PEERS is the folder of the peers' harness, and PARTS names some of the benchmarks.
bench: build
	infra/setup test
	cargo build --release --locked --workspace --example floor
	infra/bench/run $(BINARY) $(PARTS) $(if $(PEERS),--peers $(PEERS))

bench-idle: build
	infra/bench/idle $(BINARY)

# DATA is the folder of the data sets that docs/performance.md lists.
evaluate: build
	$(if $(DATA),,$(error give the folder of the data sets, as in: make evaluate DATA=~/data))
	infra/evaluate/run $(BINARY) $(DATA) $(PARTS)
