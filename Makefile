EXTENSION = backfill
MODULE_big = backfill

top := $(dir $(firstword $(MAKEFILE_LIST)))
EXTVERSION := $(shell sed -n "s/^default_version = '\(.*\)'/\1/p" $(top)backfill.control)

OBJS = $(patsubst $(top)%.c,%.o,$(wildcard $(top)src/*.c $(top)src/*/*.c))
DATA_built = backfill--$(EXTVERSION).sql
PG_CPPFLAGS = -I$(top)src

PG_CONFIG ?= pg_config
PGXS := $(shell $(PG_CONFIG) --pgxs)
include $(PGXS)

backfill--$(EXTVERSION).sql: $(sort $(wildcard $(top)sql/schema/*.sql))
	cat $^ > $@
