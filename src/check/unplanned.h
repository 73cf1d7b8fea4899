/*
 * unplanned.h
 *		Checking privileges on a query that has no plan.
 */
#ifndef BACKFILL_UNPLANNED_H
#define BACKFILL_UNPLANNED_H

#include "nodes/parsenodes.h"

/* Refuse what starting the executor would, and return the OIDs of the relations that it names. */
extern List *unplanned_check_privileges(const Query *query);

#endif
