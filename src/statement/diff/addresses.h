/*
 * addresses.h
 *		Old rows that a statement acts on, known by where they are in their tables.
 */
#ifndef BACKFILL_ADDRESSES_H
#define BACKFILL_ADDRESSES_H

#include "nodes/lockoptions.h"
#include "storage/itemptr.h"
#include "utils/tuplestore.h"

#include "statement/diff/numbers.h"

/* It starts zeroed. */
typedef struct Addresses
{
	List *tables; /* of Oid: the target, or those of its partitions that have such a row */
	Numbers rows;
	bool is_incomplete; /* there may be other such rows */
} Addresses;

extern void addresses_add(Addresses *addresses, Oid table, ItemPointer row);

/* Two columns, for tableoid and ctid, whose names are the prefix with "_table" and "_row". */
extern TupleDesc addresses_row_type(const char *prefix);

/*
 * Lock the rows, so that they stay where they are, and store their addresses in that row type. It
 * never waits: if a row is not to be had as the active snapshot saw it, the result is false.
 */
extern bool addresses_lock(Addresses *addresses, LockTupleMode mode, Tuplestorestate *store,
						   TupleDesc type);

#endif
