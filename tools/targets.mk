# Targets that get what they need and work on private servers. See docs/development.md.

tool_targets := test test-all test-assert lint demo bench dist deb screenshot
.PHONY: $(tool_targets)

# The tests of installing each build everything again, and those of drivers need many more
# packages, so both are left to test-all.
only_in_test_all := --ignore=test/package/test_install.py --ignore=test/package/drivers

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
