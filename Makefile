# The heavier dependencies live in modules of their own.
MODULES := . inkangin inkanotel examples bench faults
LINT_VERSION := v2.15.0

CACHE := $(or $(INKAN_CACHE),$(or $(XDG_CACHE_HOME),$(HOME)/.cache)/inkanstore)
LINT := $(CACHE)/golangci-lint-$(LINT_VERSION)/golangci-lint
WITH_MYSQL := $(CURDIR)/scripts/with-mysql
WITH_VERSIONS := $(CURDIR)/scripts/with-versions
GO_TEST := go test -race -count=1 -timeout 20m $(TESTFLAGS)

.PHONY: demo demo-mysql test test-all test-faults bench lint

demo: ## Several processes on one database: SQLite, or the MySQL in INKAN_TEST_DSN
	go run ./demo

demo-mysql: ## The same on a throwaway MySQL
	$(WITH_MYSQL) go run ./demo

test: ## MySQL and SQLite, on every DSN and GORM set-up
	$(WITH_MYSQL) --replica sh -c 'for module in . inkangin inkanotel examples; do (cd $$module && $(GO_TEST) ./...) || exit; done'

# The oldest and newest MySQL also try the oldest and newest Go and modules, which saves two runs.
test-all: test ## Also the other servers and versions, the benchmark's own test, and use from another module
	$(WITH_VERSIONS) oldest $(WITH_MYSQL) --server mysql-8.0 --replica $(GO_TEST) ./...
	$(WITH_VERSIONS) newest $(WITH_MYSQL) --server mysql-9.6 --replica $(GO_TEST) ./...
	$(WITH_MYSQL) --server mariadb --replica $(GO_TEST) ./...
	cd bench && $(WITH_MYSQL) $(GO_TEST) ./...
	$(WITH_VERSIONS) oldest $(WITH_MYSQL) scripts/check-consumer
	scripts/check-drivers

test-faults: ## Crashes, cut links, a cluster and a soak; TESTFLAGS=-short leaves out the last two
	cd faults && $(WITH_MYSQL) go test -count=1 -timeout 40m $(TESTFLAGS) ./...

bench: ## Rewrites docs/performance.md and its chart
	cd bench && $(WITH_MYSQL) --server mysql-8.4 go run . -redis "$$(../scripts/install-server redis)" $(BENCHFLAGS)

lint: $(LINT) ## golangci-lint and go vet, on every module
	set -e; for module in $(MODULES); do \
		echo "== lint $$module"; (cd $$module && $(LINT) run ./... && go vet ./...); \
	done

$(LINT):
	GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)
