/*
 * reversals.h
 *		What an undo means to do to each row of one table.
 */
#ifndef BACKFILL_REVERSALS_H
#define BACKFILL_REVERSALS_H

#include "lib/stringinfo.h"
#include "utils/queryenvironment.h"

#include "undo/changes.h"
#include "undo/unique_keys.h"

/* Both rows are values of the table's row type. With only one, it is a delete or an insert. */
typedef struct Reversal
{
	int64 number;
	Oid relid; /* where "present" is, once it has been found */
	ItemPointerData place;
	HeapTupleHeader present; /* until then, as the run left it */
	HeapTupleHeader former;
} Reversal;

/*
 * Queries read them as a relation with those five columns, and these, which follow from them:
 *
 *	keyed		the table's first key identifies "present", or failing that "former"
 *	removes		"present" is to be deleted
 *	updates		"present" is to be updated
 *	adds		"former" is to be inserted
 */
typedef struct Reversals
{
	const TableChanges *changes;
	const char *table;             /* qualified and quoted */
	const char *only;              /* "ONLY ", unless it is partitioned */
	List *keys;                    /* of UniqueKey */
	AttrNumber partition_column;   /* the first, if it is a plain column */
	const Bitmapset *not_settable; /* a row that differs in one of these is deleted and inserted */
	EphemeralNamedRelation rows;
	const char *name; /* of that relation */

	/* Counts of the rows, and the columns that differ in those that are there before and after. */
	int64 sought_by_key;
	int64 sought_by_image;
	int64 removes;
	int64 updates;
	int64 adds;
	int64 replaces; /* both removes and adds */
	Bitmapset *updated_columns;
	int64 unchanged;   /* rows that have been dropped from the list, and stay as they are */
	int64 overwritten; /* rows whose later changes the undo discards */
} Reversals;

/* SPI must be connected, for all of these. Each table needs another "index". */
extern Reversals *reversals_load(const TableChanges *changes, const Bitmapset *not_settable,
								 int index);
extern void reversals_free(Reversals *reversals);

/* Run a query that returns number, relid, place and present, in the order of the first. */
extern Tuplestorestate *reversals_ask(const char *query);

/*
 * Show a function every reversal, with the row of the answer that has its number, or NULL. It may
 * change the reversal, and drops it by returning false. This frees the answer.
 */
typedef bool (*Reviser)(Reversal *reversal, const Reversal *finding, void *arg);
extern void reversals_revise(Reversals *reversals, Tuplestorestate *answer, Reviser revise,
							 void *arg);

/* The numbers of the columns whose bytes differ. Generated and added ones are left out. */
extern Bitmapset *reversals_compare(const Reversals *reversals, HeapTupleHeader a,
									HeapTupleHeader b);

/* Whether the first key tells the row apart: it has no NULL there, or is NULLS NOT DISTINCT. */
extern bool reversal_is_keyed(const Reversals *reversals, const Reversal *reversal);

/*
 * For writing queries, in which the table is called t. They run under the owner's search_path,
 * which triggers and policies may need, so every name in them has its schema.
 */
#define EQUALS " OPERATOR(pg_catalog.=) "

extern const char *reversals_column(const Reversals *reversals, AttrNumber column);

/* The columns that are not generated, each after this prefix, joined by commas. */
extern char *reversals_columns(const Reversals *reversals, const char *prefix, bool with_added);

/* Add " AND" and a condition that keeps t to the range of values that the present rows have. */
extern void reversals_add_bounds(StringInfo sql, const Reversals *reversals, AttrNumber column);

#endif
