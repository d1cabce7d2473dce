# The soak's parts run side by side, since most of them wait for the kernel or for a slow server.
SOAK := UNSTICK_SOAK=1 GOGC=400 $(GO_TEST) -v -timeout 3h
SOAK_NODES := TestAnyEmptyDir TestAnyMountPoint TestAnyCaller TestNoNodeIsWorse
SOAK_LONG := $(SOAK_NODES) TestTheNextCallFinishes TestTeardownsLeak TestTearDownTouches TestTwoCallers TestPrepareNever TestDetachNever
SOAK_PARTS := $(SOAK_LONG:%=soak-%) $(SOAK_NODES:%=soak-without-statmount-%) soak-promises soak-command soak-daemons

.PHONY: soak soak-promises soak-command soak-daemons

soak: tools ## Run the random nodes, races, crashes, leak checks and stalled daemons at full length
	@# First and alone: their descriptors and mounts would slow every other part's scans. This also compiles the parts once.
	cd test && $(SOAK) -run '^(TestACrowdedNode|TestThousands)' ./promises
	$(SOAK) -run '^TestACrowdedNode' ./cmd/unstick/...
	@$(MAKE) --no-print-directory --jobs --keep-going --output-sync $(SOAK_PARTS)

soak-Test%:
	cd test && $(SOAK) ./promises -run '^Test$*'

soak-without-statmount-%:
	cd test && UNSTICK_DISABLE=statmount $(SOAK) ./promises -run '^$*'

soak-promises:
	cd test && $(SOAK) ./promises -skip "^(TestACrowdedNode|TestThousands|$$(echo $(SOAK_LONG) | tr ' ' '|'))"

soak-command:
	$(SOAK) ./cmd/unstick/...

soak-daemons:
	cd test && $(SOAK) ./daemons
