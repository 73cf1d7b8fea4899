# Targets that get what they need and work on private servers. See docs/development.md.

tool_targets := test test-all test-assert lint demo bench dist deb screenshot
.PHONY: $(tool_targets)

# What "make test" leaves to test-all, to stay within eight minutes on two cores. The tests of
# installing each build everything again, and those of drivers need many more packages. The
# cluster's are long searches, or need contention or a second server.
long_files := corpus key_faults serial_answer stale_property undo_property \
	maintenance replication sharing snapshots statement_writers turns_assets
only_in_test_all := $(addprefix --ignore=test/, \
	package/test_install.py package/drivers $(long_files:%=cluster/test_%.py))

test:
	@PYTEST_ADDOPTS="$$PYTEST_ADDOPTS $(only_in_test_all)" \
		$(top)tools/with test $(top)tools/test 15

test-all:
	@$(top)tools/with test,drivers $(top)tools/test-all

test-assert:
	@$(top)tools/with test,assert $(top)tools/test assert

lint:
	@$(top)tools/with lint $(top)tools/lint

demo:
	@$(top)tools/with demo $(top)tools/demo "$(PAGE)"

bench:
	@$(top)tools/with demo $(top)bench/run

dist:
	@$(top)tools/dist

deb:
	@$(top)tools/with deb $(top)tools/deb

screenshot:
	@$(top)tools/with screenshot $(top)tools/screenshot
