/*
 * batch_condition.h
 *		Confining SQL to the run's batch, where the user has left that to us.
 */
#ifndef BACKFILL_BATCH_CONDITION_H
#define BACKFILL_BATCH_CONDITION_H

#include "statement/statement.h"

/*
 * The SQL as it is if it has a key marker, or else with :in_batch added. That is possible for a
 * lone UPDATE or DELETE of the table; anything else is refused.
 */
extern const char *batch_condition_add(const ScriptSource *source);

#endif
