/*
 * unique_keys.h
 *		What a table's indexes offer for telling its rows apart, and for finding them.
 */
#ifndef BACKFILL_UNIQUE_KEYS_H
#define BACKFILL_UNIQUE_KEYS_H

#include "lib/stringinfo.h"
#include "nodes/bitmapset.h"
#include "utils/relcache.h"

/* A unique btree index of plain columns, on all rows. */
typedef struct UniqueKey
{
	bool nulls_are_equal;
	int count;
	AttrNumber columns[INDEX_MAX_KEYS];
	Oid families[INDEX_MAX_KEYS];
	Oid equalities[INDEX_MAX_KEYS];
	Oid collations[INDEX_MAX_KEYS];
} UniqueKey;

/* A list of UniqueKey. The first is the primary key, or else one without NULLs if there is any. */
extern List *unique_keys_in(Relation table);

/* Add the comparison of two expressions of this type by an index's operator. */
extern void add_comparison(StringInfo sql, Oid type, const char *left, Oid comparison,
						   const char *right);

/* The condition that two rows have the same key. Each is given as what precedes a column's name. */
extern char *unique_key_condition(const UniqueKey *key, TupleDesc type, const char *left,
								  const char *right);

/* The first column of each btree index. */
extern Bitmapset *leading_columns_of(Oid relid);

/* The columns that an index uses, by their numbers in this table or an ancestor of its own. */
extern Bitmapset *columns_of_index(Oid index, Oid relid);

#endif
