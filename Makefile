# The heavier dependencies live in modules of their own.
MODULES := . inkangin inkanotel examples bench faults
LINT_VERSION := v2.15.0

CACHE := $(or $(INKAN_CACHE),$(or $(XDG_CACHE_HOME),$(HOME)/.cache)/inkanstore)
LINT := $(CACHE)/golangci-lint-$(LINT_VERSION)/golangci-lint
WITH_MYSQL := $(CURDIR)/scripts/with-mysql
WITH_POSTGRES := $(CURDIR)/scripts/with-postgres
WITH_VERSIONS := $(CURDIR)/scripts/with-versions
GO_TEST := go test -count=1 -timeout 20m $(TESTFLAGS)
# The pure Go SQLite is translated C, which the race detector slows many times over.
RACE := -race -gcflags=modernc.org/...=-race=false

# Patterns for -skip. Only the plain set-ups of each engine have no "-" in their names.
UNUSUAL := TestEverySetup/-|TestOncePerEngine/postgres-
SQLITE := /^sqlite|//^sqlite

.PHONY: demo demo-mysql demo-postgres test test-all test-faults bench lint

demo: ## Several processes on one database: SQLite, or the server in INKAN_TEST_DSN
	go run ./demo

demo-mysql: ## The same on a throwaway MySQL
	$(WITH_MYSQL) go run ./demo

demo-postgres: ## The same on a throwaway PostgreSQL
	$(WITH_POSTGRES) sh -c 'go run ./demo -dsn "$$INKAN_TEST_POSTGRES_DSN"'

test: ## Every package under the race detector, on MySQL, PostgreSQL and SQLite as they come
	$(WITH_MYSQL) $(WITH_POSTGRES) sh -c 'for module in $(filter-out bench faults,$(MODULES)); do \
		(cd $$module && $(GO_TEST) $(RACE) -parallel 4 -skip "$(UNUSUAL)" ./...) || exit; done'

# The oldest and newest servers also try the oldest and newest Go and modules, which saves two runs.
test-all: test ## Also every set-up, the other servers and versions, a browser, the benchmark's own test, and use from another module
	$(WITH_MYSQL) --replica $(WITH_POSTGRES) --replica --pgbouncer $(GO_TEST) -run '$(UNUSUAL)|LaggingReplica|PoolsThatGORMOpens' .
	$(WITH_VERSIONS) oldest $(WITH_MYSQL) --server mysql-8.0 $(WITH_POSTGRES) --server postgres-14 $(GO_TEST) -skip '$(UNUSUAL)|$(SQLITE)' ./...
	$(WITH_VERSIONS) newest $(WITH_MYSQL) --server mysql-9.6 $(WITH_POSTGRES) --pgbouncer \
		$(GO_TEST) -skip 'TestEverySetup/^(dsn|gorm|resolver|tables|sqlite)-|TestEverySetup/^postgres-(gorm|resolver|tables)|TestOncePerEngine/postgres-' ./...
	env -u INKAN_TEST_POSTGRES_DSN $(WITH_MYSQL) --server mariadb \
		$(GO_TEST) -skip 'TestEverySetup/^(gorm|resolver|tables)-|$(SQLITE)' ./...
	cd bench && $(WITH_MYSQL) $(WITH_POSTGRES) $(GO_TEST) ./...
	cd examples && browser="$${INKAN_TEST_BROWSER:-$$(../scripts/install-server chromium)}" && INKAN_TEST_BROWSER="$$browser" $(GO_TEST) -run Browser ./webapp
	$(WITH_VERSIONS) oldest $(WITH_MYSQL) scripts/check-consumer
	scripts/check-drivers
	scripts/check-unprivileged

test-faults: ## Crashes, cut links, failovers and soaks; TESTFLAGS=-short leaves out the last two
	cd faults && $(WITH_MYSQL) $(WITH_POSTGRES) go test -count=1 -timeout 60m $(TESTFLAGS) ./...

bench: ## Rewrites docs/performance.md and its chart
	cd bench && $(WITH_MYSQL) --server mysql-8.4 $(WITH_POSTGRES) --server postgres-18 go run . -redis "$$(../scripts/install-server redis)" $(BENCHFLAGS)

lint: $(LINT) ## golangci-lint and go vet, on every module
	set -e; for module in $(MODULES); do \
		echo "== lint $$module"; (cd $$module && $(LINT) run ./... && go vet ./...); \
	done

$(LINT):
	GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)
