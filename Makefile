# .ci/run installs the pinned version in .cache; any on PATH will do otherwise.
GOLANGCI_LINT ?= $(firstword $(wildcard $(CURDIR)/.cache/golangci-lint/bin/golangci-lint) golangci-lint)

.PHONY: help build test lint demo dev bench clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z]+:.*## / { printf "  make %-6s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build bin/tether
	go build -o bin/tether ./cmd/tether

# Fetching comes first, so that a cold cache does not count against the timeout.
# Packages take turns, so that their control planes do not starve each other.
test: ## Run the unit tests, then the end-to-end tests on real API servers
	go test -race ./...
	cd hack && go run ./cmd/fetch
	cd hack && go test -count=1 -p=1 -timeout=20m ./...

lint: ## Run golangci-lint and go vet on all three modules
	$(GOLANGCI_LINT) run ./...
	cd hack && $(GOLANGCI_LINT) run ./...
	cd hack/stock && $(GOLANGCI_LINT) run ./...
	go vet ./...
	cd hack && go vet ./...
	cd hack/stock && go vet ./...

demo: bin/demo ## Watch tether deliver add-ons to a local fleet, beside stock Cluster API
	bin/demo $(ARGS)

dev: bin/demo ## Leave the demo's setup running, for kubectl and tether
	bin/demo -dev $(ARGS)

bench: bin/bench ## Time add-ons and "tether check" on 1,000 clusters (ARGS=-h for flags)
	bin/bench $(ARGS)

clean: ## Remove bin/ and the programs in .cache/
	rm -rf bin .cache

# Built rather than run with "go run", which would stand between them and a signal.
.PHONY: bin/demo bin/bench
bin/demo bin/bench:
	@echo "Building $@ (a few minutes the first time)"
	@go -C hack build -o ../$@ ./cmd/$(@F)
