# Each target gets what it needs. They link DuckDB's prebuilt library, where plain `cargo build` would compile it.

export DUCKDB_LIB_DIR := $(CURDIR)/target/tools/duckdb-2.0.0
DUCKDB := $(DUCKDB_LIB_DIR)/libduckdb.so
# An old client, for the test that it can open what decant writes.
export OLD_DUCKDB := $(CURDIR)/target/tools/duckdb-1.4.1
PYTHON := target/tools/python
# Without OpenSSL's headers, compile it too.
FLAGS := --locked --no-default-features $(shell pkg-config --exists openssl 2>/dev/null || echo --features vendored-openssl)

.PHONY: build dist demo test test-page-read soak fuzz lint bench bench-micro

build: $(DUCKDB)
	cargo build --release $(FLAGS)
	@ln -f $(DUCKDB) target/release/

dist: build
	@scripts/dist.sh

demo: $(DUCKDB)
	cargo build --release $(FLAGS) --bins --example report
	@scripts/with-postgres.sh scripts/demo.sh

test: $(DUCKDB) $(OLD_DUCKDB)/libduckdb.so $(PYTHON)/test.installed
	@scripts/test-clients.sh

	@scripts/find-program.sh postgres
	@scripts/find-program.sh pgbouncer
	@for major in 15 18; do PG_BIN= PG_MAJOR=$$major scripts/find-program.sh postgres || exit; done
	cargo test $(FLAGS) $(ARGS)

test-page-read: $(DUCKDB)
	for major in 14 15 16 17 18; do PG_BIN= PG_MAJOR=$$major cargo test $(FLAGS) --test copy page_ || exit; done

soak:
	FAULTS=100 $(MAKE) test ARGS='--test copy -- ::soak --nocapture'

# Needs cargo-fuzz. The decoders have no unsafe code, so no sanitizer, which would take a nightly compiler.
fuzz: $(DUCKDB)
	cp Cargo.lock .ci/fuzz/
	mkdir -p target/fuzz/corpus
	LD_LIBRARY_PATH=$(DUCKDB_LIB_DIR) cargo fuzz run --fuzz-dir .ci/fuzz --target-dir target/fuzz --sanitizer none \
		everything target/fuzz/corpus tests/fuzzed/inputs -- -timeout=10 $(or $(ARGS),-max_total_time=600)

lint: $(DUCKDB) $(PYTHON)/lint.installed
	cargo fmt --check
	cargo clippy --all-targets $(FLAGS) -- -D warnings
	cp Cargo.lock .ci/fuzz/
	cargo fmt --check --manifest-path .ci/fuzz/Cargo.toml
	cargo clippy --manifest-path .ci/fuzz/Cargo.toml --target-dir target -- -D warnings
	RUSTDOCFLAGS='-D warnings' cargo doc --no-deps $(FLAGS)
	$(PYTHON)/bin/shellcheck scripts/*.sh .ci/run
	$(PYTHON)/bin/ruff check --no-cache benches scripts tests
	$(PYTHON)/bin/ruff format --no-cache --check benches scripts tests
	$(PYTHON)/bin/mypy --strict --cache-dir=target/mypy benches/peers scripts
	@scripts/test-clients.sh
	javac -Xlint:all -Werror -d target/java tests/clients/*.java

bench: $(DUCKDB) $(PYTHON)/bench.installed
	cargo build --release $(FLAGS) --bins --example timed_copy
	scripts/with-postgres.sh $(PYTHON)/bin/python -B benches/peers/run.py $(ARGS)

bench-micro: $(DUCKDB)
	scripts/with-postgres.sh cargo bench $(FLAGS) $(ARGS)

$(CURDIR)/target/tools/duckdb-%/libduckdb.so:
	scripts/duckdb-library.sh $* $(@D)

$(PYTHON)/%.installed: scripts/requirements-%.txt
	test -x $(PYTHON)/bin/pip || python3 -m venv $(PYTHON)
	$(PYTHON)/bin/pip install --quiet --requirement $<
	@touch $@
