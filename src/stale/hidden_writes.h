/*
 * hidden_writes.h
 *		Statements that may do more than their flow shows.
 */
#ifndef BACKFILL_HIDDEN_WRITES_H
#define BACKFILL_HIDDEN_WRITES_H

#include "reach/flow.h"

/* The reason, as in repeatable.h; or NULL if all that it does is seen. */
extern const char *flow_why_unseen(const Flow *flow);

/* Is it a command such as ANALYZE, which reads no rows for the script and can be repeated? */
extern bool flow_is_harmless_command(const Flow *flow);

#endif
