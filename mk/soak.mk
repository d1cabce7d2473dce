# The soak's parts run side by side, since most of them wait for the kernel or for a slow server.
SOAK := UNSTICK_SOAK=1 $(GO_TEST) -v -timeout 3h
SOAK_NODES := TestAnyEmptyDir TestAnyMountPoint TestAnyCaller TestNoNodeIsWorse
SOAK_PARTS := $(SOAK_NODES:%=soak-%) $(SOAK_NODES:%=soak-without-statmount-%) soak-promises soak-command

.PHONY: soak soak-promises soak-command

soak: tools ## Run the random nodes, races, crashes and leak checks at full length
	@# Once, or each part would compile the same packages.
	$(GO_TEST) -run '^$$' ./promises ./cmd/unstick/...
	@$(MAKE) --no-print-directory --jobs --keep-going --output-sync $(SOAK_PARTS)

soak-Test%:
	$(SOAK) ./promises -run '^Test$*'

soak-without-statmount-%:
	UNSTICK_DISABLE=statmount $(SOAK) ./promises -run '^$*'

soak-promises:
	$(SOAK) ./promises -skip "^($$(echo $(SOAK_NODES) | tr ' ' '|'))"

soak-command:
	$(SOAK) ./cmd/unstick/...
