# Builds the extension with PGXS, in this directory or (make -f) in another.
# The targets of tools/targets.mk bring their own server, so they need no pg_config.

top := $(dir $(firstword $(MAKEFILE_LIST)))

.DEFAULT_GOAL := all
include $(top)tools/targets.mk

ifneq ($(filter-out $(tool_targets),$(or $(MAKECMDGOALS),all)),)

EXTENSION = backfill
EXTVERSION := $(shell sed -n "s/^default_version = '\(.*\)'/\1/p" $(top)backfill.control)

MODULE_big = backfill
OBJS := $(patsubst $(top)%.c,%.o,$(sort $(wildcard $(top)src/*.c $(top)src/*/*.c $(top)src/*/*/*.c)))
PG_CPPFLAGS = -I$(top)src -Isrc
PG_CFLAGS = -MMD -MP

# A page's template becomes "report/PAGE.html.inc": its bytes and a zero, for an array's initializer.
pages := $(patsubst $(top)%/body.html,%,$(wildcard $(top)src/report/*/body.html))
embedded := $(pages:%=%.html.inc)

# Each past release, oldest first, has a script that leads straight to this version.
releases := $(shell awk '/^[0-9]/ { print $$1 }' $(top)tools/releases)
releases := $(filter-out $(EXTVERSION),$(releases))
DATA_built = backfill--$(EXTVERSION).sql $(releases:%=backfill--%--$(EXTVERSION).sql)

REGRESS = $(sort $(basename $(notdir $(wildcard $(top)sql/*.sql))))
REGRESS_OPTS = --load-extension=backfill --encoding=UTF8

EXTRA_CLEAN = $(OBJS:.o=.d) $(embedded) src/version.inc build

PG_CONFIG ?= pg_config
PGXS := $(shell $(PG_CONFIG) --pgxs)
ifeq ($(wildcard $(PGXS)),)
$(error PGXS was not found: install PostgreSQL's server development files, or set PG_CONFIG)
endif

# The server loads libraries into one namespace, where our functions could be taken for another
# extension's. From 16 on PGXS hides them. 15's headers do not mark the entry points, so list those.
ifneq ($(filter 15.%,$(shell $(PG_CONFIG) --version)),)
SHLIB_EXPORTS = exports.txt
endif

include $(PGXS)

# Look for sources only: objects left beside them may be for another server version.
VPATH :=
vpath %.c $(top)
vpath %.control $(top)
vpath exports.txt $(top)

$(OBJS): | $(sort $(dir $(OBJS))) $(embedded) src/version.inc
$(OBJS:.o=.bc): %.bc: %.o
-include $(OBJS:.o=.d)

$(sort $(dir $(OBJS))):
	@mkdir -p $@

# In shell.html a line such as @.css@ stands for the files of that type: the shared ones, then the
# page's own. The directories are prerequisites so that removing a file counts as a change.
page_parts = $(foreach dir,src/report/shared $(1),$(sort $(wildcard $(top)$(dir)/*)))
page_dirs := $(addprefix $(top),src/report/shared $(pages))

$(embedded): %.html.inc: $(top)src/report/shell.html $(page_dirs) $(wildcard $(page_dirs:=/*))
	@mkdir -p $(@D)
	{ sed $(foreach part,$(call page_parts,$*),-e '/^@$(suffix $(part))@$$/r $(part)') -e '/^@.*@$$/d' $< \
		| od -A n -v -t x1 | sed "s/[0-9a-f][0-9a-f]/'\\\\x&',/g"; echo 0; } > $@

src/version.inc: $(top)backfill.control
	@mkdir -p $(@D)
	echo '#define BACKFILL_VERSION "$(EXTVERSION)"' > $@

# The files of these directories under sql/, in the order of their names alone.
in_order = $(foreach name,$(sort $(notdir $(1))),$(filter %/$(name),$(1)))
sql_of = $(call in_order,$(wildcard $(1:%=$(top)sql/%/*.sql)))

# A release's changes to the tables, and those of every later one.
releases_from = $(shell awk '$$1 == "$(1)" { on = 1 } on { print $$1 }' $(top)tools/releases)
changes_from = $(foreach old,$(call releases_from,$(1)),$(call sql_of,updates/$(old)--*))

sql_files := $(wildcard $(top)sql/*/*.sql $(top)sql/updates/*/*.sql)
join_script = cat $(top)sql/script/begin.sql $(1) $(top)sql/script/end.sql > $@

backfill--$(EXTVERSION).sql: $(sql_files)
	$(call join_script,$(call sql_of,tables private api))

backfill--%--$(EXTVERSION).sql: $(sql_files)
	$(call join_script,$(top)sql/updates/before.sql $(call changes_from,$*) \
		$(call sql_of,private api) $(top)sql/updates/after.sql)

endif
