/*
 * comparison.h
 *		Hashing rows, and telling whether an old row is byte for byte what a new one would write.
 *
 * A new row is a stored row of the source. An old row is what a step has selected from the target:
 *
 * - values: the columns that would be written, in the order of DiffLayout.values;
 * - keys: the source's column for each of DiffLayout.keys, or the target's that stands in for it;
 * - match: true if a star would update it from a new row with those keys, false if another action
 *   would be taken, and NULL if none would. Always true for a REPLACE;
 * - removable: true if the statement acts on it unless a new row is paired with it;
 * - address: tableoid and ctid, if it may be removable.
 */
#ifndef BACKFILL_COMPARISON_H
#define BACKFILL_COMPARISON_H

#include "executor/tuptable.h"
#include "nodes/pg_list.h"

typedef struct DiffLayout
{
	List *values; /* of Expr over a new row: what is assigned to each column, after its cast */
	List *keys;   /* of Key, on which a MERGE joins; NIL for a REPLACE, which pairs whole rows */
} DiffLayout;

/* An old row's columns after its values and keys. */
typedef enum OldColumn
{
	OLD_MATCH,
	OLD_REMOVABLE,
	OLD_TABLE,
	OLD_ADDRESS
} OldColumn;

typedef struct Comparison Comparison;

/* Can rows be paired by keys of this type? */
extern bool key_type_can_pair(Oid type);

/* In the current memory context. The functions below leave nothing allocated. */
extern Comparison *comparison_create(const DiffLayout *layout);

/* Rows that could be paired have the same hash. */
extern uint64 comparison_hash_new(const Comparison *comparison, TupleTableSlot *row);
extern uint64 comparison_hash_old(const Comparison *comparison, TupleTableSlot *row);

/* The keys of a REPLACE are all its values. */
extern bool comparison_same_keys(const Comparison *comparison, TupleTableSlot *new,
								 TupleTableSlot *old);

/* For a REPLACE, "old" may also be another new row. */
extern bool comparison_same_values(const Comparison *comparison, TupleTableSlot *new,
								   TupleTableSlot *old);

static inline Datum
old_row_column(const DiffLayout *layout, TupleTableSlot *row, OldColumn column, bool *isnull)
{
	return slot_getattr(
		row, list_length(layout->values) + list_length(layout->keys) + (int) column + 1, isnull);
}

static inline bool
old_row_is_removable(const DiffLayout *layout, TupleTableSlot *row)
{
	bool isnull;
	Datum removable = old_row_column(layout, row, OLD_REMOVABLE, &isnull);

	return !isnull && DatumGetBool(removable);
}

/* Stir a value into a hash. For a given hash, no two values give the same result. */
static inline uint64
hash_stir(uint64 hash, uint64 value)
{
	hash = (hash ^ value) * UINT64CONST(0x9E3779B97F4A7C15);
	return hash ^ (hash >> 32);
}

#endif
