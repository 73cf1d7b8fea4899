/*
 * capture.h
 *		Collecting the rows that users' top-level statements change.
 */
#ifndef BACKFILL_CAPTURE_H
#define BACKFILL_CAPTURE_H

#include "executor/execdesc.h"

/* For execution.c: a step's query has been started, and is about to run. */
extern void capture_query(QueryDesc *query);

/* Likewise: the AFTER triggers of a group are about to fire, with this executor state. */
extern void capture_group_end(EState *estate);

#endif
