/*
 * definitions.h
 *		Whether two definitions of an asset are the same but for their layout.
 */
#ifndef BACKFILL_DEFINITIONS_H
#define BACKFILL_DEFINITIONS_H

#include "statement/statement.h"

/* By their SQL and the params that are its markers. What cannot be scanned differs. */
extern bool definitions_differ(const ScriptSource *a, const ScriptSource *b);

#endif
