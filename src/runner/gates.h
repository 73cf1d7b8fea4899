/*
 * gates.h
 *		The conditions under which a backfill starts no run: hold_while and max_replica_lag.
 */
#ifndef BACKFILL_GATES_H
#define BACKFILL_GATES_H

#include "queue/definition.h"

/* What holds the next run back, in words, or NULL. Call it between transactions. */
extern const char *gates_check(const Definition *definition);

#endif
