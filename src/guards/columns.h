/*
 * columns.h
 *		Where the columns of an analysed query come from, and what indexes say about columns.
 */
#ifndef BACKFILL_COLUMNS_H
#define BACKFILL_COLUMNS_H

#include "guards/review.h"

typedef struct ColumnOrigin
{
	Node *expression; /* the first on the way down that is more than a subquery's column */
	bool grouped;     /* a query on the way has GROUP BY or DISTINCT */
} ColumnOrigin;

/* For an analysed REPLACE, what fills that column of the target. The expression may be NULL. */
extern ColumnOrigin column_origin(const AnalyzedStatement *analysis, const char *column);

/* The names of the keys of REPLACE USING, as String nodes. */
extern List *columns_of_keys(const Statement *statement);

/* Has the table a unique index on some of these columns and no others? */
extern bool columns_are_unique(Oid table, const List *names);

/* Has it an index whose first column is one of these? */
extern bool columns_are_indexed(Oid table, const List *names);

#endif
