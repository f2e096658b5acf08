# Each target does all its own set-up. The toolchain goes into .env and the real peers into .tools.
export PATH := $(CURDIR)/.env/bin:$(PATH)
export CCACHE_BASEDIR := $(CURDIR)
export CCACHE_NOHASHDIR := 1

ENV := .env/.installed
CPP_FILES = $(shell find src tests bench -name '*.cpp' -o -name '*.h')
PYTEST := .env/bin/python -m pytest

FLAGS_release := -DCMAKE_BUILD_TYPE=Release -DCMAKE_CXX_FLAGS_RELEASE="-O3 -g1 -DNDEBUG"
# Many files to a unit, which halves the time of a cold build. So names must differ within a folder.
UNITY := -DCMAKE_UNITY_BUILD=ON -DCMAKE_UNITY_BUILD_BATCH_SIZE=16
FLAGS_lint := $(UNITY)
FLAGS_address := $(UNITY) -DCMAKE_CXX_FLAGS="-O1 -g1 -Wno-subobject-linkage" -DPRECIS_SANITIZE=address,undefined
FLAGS_thread := $(UNITY) -DCMAKE_CXX_FLAGS="-O1 -g1 -Wno-subobject-linkage -Wno-tsan" -DPRECIS_SANITIZE=thread
FLAGS_fuzz := -DCMAKE_CXX_COMPILER=$(CURDIR)/.env/bin/clang++-22 -DPRECIS_SANITIZE=fuzzer-no-link,address,undefined \
  -DCMAKE_CXX_FLAGS="-O1 -g1 -isystem $(CURDIR)/.env/include" -DCMAKE_EXE_LINKER_FLAGS="-Wl,-rpath,$(CURDIR)/.env/lib"
SANITIZER ?= address

.PHONY: build package demo test test-clone test-spark conformance fuzz sanitize bench bench-page soak lint format peers spark clean

build: build/release/build.ninja
	.env/bin/ninja -C build/release precis

package: build
	scripts/package.sh build

demo: build
	scripts/peers.sh prometheus-3
	.env/bin/python -m harness.demo

test: build peers spark
	.env/bin/ninja -C build/release unit-tests promql-script
	build/release/unit-tests --gtest_brief=1
	$(PYTEST)

# What a newcomer does, in a clone of the last commit with a toolchain of its own. Too slow for CI.
test-clone:
	scripts/test_clone.sh

# With the cases on a real cluster that `make test` leaves out.
test-spark: build spark
	$(PYTEST) --in-full -n 0 tests/test_spark.py

# All of what `make test` takes a sample of: every published query, and ten times the random expressions.
conformance: build peers
	.env/bin/ninja -C build/release promql-script
	$(PYTEST) --in-full -rP -k "corpus or random_expressions or scripts"

# Each fuzzer in turn, for FUZZ_SECONDS. A finding is left in build/fuzz.
FUZZERS ?= promql metricsql chunk write state
FUZZ_SECONDS ?= 600
fuzz: build/fuzz/build.ninja
	.env/bin/ninja -C build/fuzz $(FUZZERS:%=fuzz-%)
	cd build/fuzz && for name in $(FUZZERS); do mkdir -p inputs/$$name && \
	  ./fuzz-$$name -max_total_time=$(FUZZ_SECONDS) -max_len=512 -timeout=30 -print_final_stats=1 \
	    -dict=$(CURDIR)/tests/fuzz/words.dict inputs/$$name || exit; done

# SANITIZER=thread looks for data races instead.
sanitize: export TSAN_OPTIONS := suppressions=$(CURDIR)/tests/tsan.supp
sanitize: build/$(SANITIZER)/build.ninja peers
	.env/bin/ninja -C build/$(SANITIZER) precis unit-tests
	build/$(SANITIZER)/unit-tests --gtest_brief=1
	PRECIS=$(CURDIR)/build/$(SANITIZER)/precis $(PYTEST) --newest-only

bench: build spark
	scripts/peers.sh prometheus-3 victoria-metrics
	.env/bin/ninja -C build/release sketch-bench
	.env/bin/python -m bench $(ONLY)

# Puts the figures of the last `make bench` into the manual.
bench-page: $(ENV)
	.env/bin/python -m bench.page

soak: build
	scripts/peers.sh prometheus-3
	.env/bin/python -m bench.soak

lint: build/lint/build.ninja
	@.env/bin/clang-format --dry-run --Werror $(CPP_FILES)
	.env/bin/ruff format --check
	.env/bin/ruff check
	.env/bin/mypy
	.env/bin/ninja -C build/lint lint-page
	scripts/tidy.sh

format: build/release/build.ninja
	@.env/bin/clang-format -i $(CPP_FILES)
	.env/bin/ruff format
	.env/bin/ninja -C build/release format-page

peers:
	scripts/peers.sh prometheus-2.53 prometheus-3 victoria-metrics alertmanager node-exporter postgresql.jar haproxy

clean:
	rm -rf build

$(ENV): environment.yml
	scripts/environment.sh $< $(@D)
	touch $@

# Optional, so the tests that need it skip where it cannot be had.
spark: .tools/spark/.installed
.tools/spark/.installed: spark-environment.yml
	scripts/environment.sh $< $(@D) && touch $@ || echo "Leaving out Spark: it does not install here" >&2

.PRECIOUS: build/%/build.ninja
build/%/build.ninja: $(ENV)
	.env/bin/cmake -S . -B build/$* -G Ninja --log-level=WARNING -DCMAKE_PREFIX_PATH=$(CURDIR)/.env \
	  -DCMAKE_CXX_COMPILER=$(CURDIR)/.env/bin/g++ -DCMAKE_CXX_COMPILER_LAUNCHER=$(CURDIR)/.env/bin/ccache \
	  -DCMAKE_LINKER_TYPE=MOLD $(FLAGS_$*)
	touch $@
