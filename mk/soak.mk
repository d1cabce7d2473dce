# The soak's parts run side by side, since most of them wait for the kernel or for a slow server.
SOAK := UNSTICK_SOAK=1 GOGC=400 $(GO_TEST) -v -timeout 3h
SOAK_NODES := TestAnyEmptyDir TestAnyMountPoint TestAnyCaller TestNoNodeIsWorse
SOAK_RACES := TestTheNextCallFinishes TestTeardownsLeak TestTearDownTouches TestTwoCallers TestPrepareNever TestDetachNever
SOAK_LONG := $(SOAK_NODES) $(SOAK_RACES)
# These random nodes mostly wait, so two processes share them.
SOAK_SHARED := $(foreach test,$(filter-out TestAnyEmptyDir,$(SOAK_NODES)),$(test).1 $(test).2) TestAnyEmptyDir
SOAK_PARTS := $(SOAK_RACES:%=soak-%) $(SOAK_SHARED:%=soak-%) $(SOAK_SHARED:%=soak-without-statmount-%) soak-promises soak-command soak-daemons
SOAK_SHARE = $(if $(suffix $*),UNSTICK_SOAK_SHARES=2)

.PHONY: soak soak-promises soak-command soak-daemons

soak: tools ## Run the random nodes, races, crashes, leak checks and stalled daemons at full length
	@# First and alone: their descriptors and mounts would slow every other part's scans. This also compiles the parts once.
	cd test && $(SOAK) -run '^(TestACrowdedNode|TestThousands)' ./promises
	$(SOAK) -run '^TestACrowdedNode' ./cmd/unstick/...
	@$(MAKE) --no-print-directory --jobs --keep-going --output-sync SOAK_WHOLE=1 $(SOAK_PARTS)

# The stalled daemons are hundreds of processes, which on two busy cores make a scan for holders outlast its call.
SOAK_SCANNING := $(filter-out TestAnyEmptyDir,$(SOAK_SHARED))
$(SOAK_SCANNING:%=soak-%) $(SOAK_SCANNING:%=soak-without-statmount-%) soak-promises soak-command: $(if $(SOAK_WHOLE),soak-daemons)

soak-Test%:
	cd test && $(SOAK_SHARE) $(SOAK) ./promises -run '^Test$(basename $*)'

soak-without-statmount-%:
	cd test && UNSTICK_DISABLE=statmount $(SOAK_SHARE) $(SOAK) ./promises -run '^$(basename $*)'

soak-promises:
	cd test && $(SOAK) ./promises -skip "^(TestACrowdedNode|TestThousands|$$(echo $(SOAK_LONG) | tr ' ' '|'))"

soak-command:
	$(SOAK) ./cmd/unstick/...

soak-daemons:
	cd test && $(SOAK) ./daemons
