/*
 * row_match.h
 *		Whether two rows of a table are the same, or have the same unique key.
 */
#ifndef BACKFILL_ROW_MATCH_H
#define BACKFILL_ROW_MATCH_H

#include "executor/tuptable.h"
#include "utils/relcache.h"

/* All of a row's columns, dropped ones included. */
typedef struct RowValues
{
	Datum *values;
	bool *nulls;
} RowValues;

static inline RowValues
row_values_of(TupleTableSlot *slot)
{
	slot_getallattrs(slot);
	return (RowValues){slot->tts_values, slot->tts_isnull};
}

/* The functions that compare and hash leak what they decompress. */

/* By image: 1.0 is not 1.00, and compression makes no difference. Columns count from 0. */
extern bool column_is_same(TupleDesc type, int column, RowValues a, RowValues b);
extern bool rows_are_same(TupleDesc type, RowValues a, RowValues b);
extern uint64 row_hash(TupleDesc type, RowValues row);

typedef struct RowKey RowKey;

/* The primary key, or else another unique key on plain columns of all rows, or else NULL. */
extern RowKey *row_key_of_table(Relation table);

/* A row with a NULL in its key has no key. The other two functions are for rows that have one. */
extern bool row_has_key(const RowKey *key, RowValues row);
extern bool keys_are_equal(const RowKey *key, RowValues a, RowValues b);
extern uint64 key_hash(const RowKey *key, RowValues row);

#endif
