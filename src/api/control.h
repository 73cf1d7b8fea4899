/*
 * control.h
 *		Calls of the control functions, which act on the latest committed state.
 */
#ifndef BACKFILL_CONTROL_H
#define BACKFILL_CONTROL_H

#include "fmgr.h"

/* delegate_scalar, at READ COMMITTED. */
extern Datum control_call(FunctionCallInfo fcinfo);

/* The same for another function that changes our tables on behalf of a user's transaction. */
extern Datum control_at_read_committed(PGFunction function, FunctionCallInfo fcinfo);

#endif
