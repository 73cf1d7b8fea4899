/*
 * keys.h
 *		Drawing a batch, by stepping along the index of a table's key.
 */
#ifndef BACKFILL_KEYS_H
#define BACKFILL_KEYS_H

#include "split/piece.h"

typedef struct Drawing
{
	Piece batch;
	int64 rows; /* in the batch. Of those that share its last key, some may not be counted */
	bool has_rest;
	Piece rest; /* what lies behind the batch, not drawn */
} Drawing;

/*
 * Cut the first "size" rows from a batch that is not drawn. It reads the table as the current user,
 * and needs an active snapshot. The result is in the current memory context.
 */
extern Drawing keys_draw(const Splitting *splitting, const Piece *whole, int64 size);

/* The table has no rows, and no batch has been drawn from it before. */
static inline bool
drawing_is_of_empty_table(const Drawing *drawing)
{
	return drawing->rows == 0 && drawing->batch.after == NIL && drawing->batch.until == NIL;
}

/* A key column as it is compared. "qualifier" is "", or a table's name and a dot. */
extern const char *keys_column_sql(const char *qualifier, const SplitColumn *column);

/* " COLLATE name" for a column whose index has a collation, and otherwise "". */
extern const char *keys_collate_clause(const SplitColumn *column);

#endif
