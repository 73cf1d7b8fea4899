/*
 * footprint.h
 *		The tables and the users' routines that a statement names.
 */
#ifndef BACKFILL_FOOTPRINT_H
#define BACKFILL_FOOTPRINT_H

#include "nodes/pg_list.h"

typedef struct Footprint
{
	List *read;    /* tables that it reads or filters, as String nodes, once for each mention */
	List *filled;  /* those that it only adds rows to */
	bool calls;    /* it calls a user's function or procedure */
	bool hands_on; /* it gives one a marker or a column */
} Footprint;

/* Add what a raw tree names. The tree may be NULL. */
extern void footprint_add(Footprint *footprint, Node *tree);

#endif
