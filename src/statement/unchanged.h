/*
 * unchanged.h
 *		Telling whether a row is byte for byte what would be written.
 */
#ifndef BACKFILL_UNCHANGED_H
#define BACKFILL_UNCHANGED_H

#include "fmgr.h"

/* The arguments are pairs: what a column holds, and what would be assigned to it. */
extern bool unchanged_values(FunctionCallInfo fcinfo);

/* Finishing, with the mark that starting gave, returns the number of rows counted between. */
extern uint64 unchanged_start(void);
extern void unchanged_count(void);
extern uint64 unchanged_finish(uint64 mark);

#endif
