/*
 * source_rows.h
 *		The rows of a source, read once and stored, with what their keys turned out to be.
 */
#ifndef BACKFILL_SOURCE_ROWS_H
#define BACKFILL_SOURCE_ROWS_H

#include "nodes/execnodes.h"
#include "utils/tuplestore.h"

#include "statement/execution.h"

/* A value that is computed from each stored row and matched against the target. */
typedef struct Key
{
	Expr *value;
	Oid collation;
	bool nulls_match;
	const char *column; /* the target's column that it equals, qualified; NULL for an expression */
	Oid equality;
	bool ranged; /* its least and greatest values are worth knowing */

	/* MERGE */
	AttrNumber source_column;
	const char *stand_in; /* the target's column, if the two sides are compared as one type */
} Key;

/* How a source is stored. It lasts from run to run. */
typedef struct RowLayout
{
	const char *name;   /* of the relation that holds the rows */
	TupleDesc read;     /* what the source returns */
	TupleDesc stored;   /* what is kept */
	List *conversions;  /* a target list from one to the other; NIL if they are laid out alike */
	List *keys;         /* of Key */
	bool has_no_effect; /* the source neither writes nor calls a volatile function */
	bool by_function;   /* steps read the rows through a function, since Citus knows no other way */
} RowLayout;

/* The values that a key has in one run. */
typedef struct KeyValues
{
	const Key *key;
	Oid type;
	bool unknown; /* the source was not run */
	bool any_null;
	bool any_value;
	bool several; /* more than one value other than NULL */
	Datum least;  /* of a key that is not ranged, just the first */
	Datum greatest;
	int least_param; /* 0 until they are bound */
	int greatest_param;
} KeyValues;

typedef struct SourceRows
{
	const RowLayout *layout;
	Tuplestorestate *store;
	uint64 count;
	KeyValues *keys;
} SourceRows;

/* Does a key of this type stand for a time? */
extern bool key_type_is_time(Oid type);

/* Make the layout's relation known to the analysis of later queries, as an empty one. */
extern void source_rows_declare(Bindings *bindings, const RowLayout *layout);

/* Run the source, store its rows, and let later steps read them. */
extern SourceRows *source_rows_read(Execution *execution, const RowLayout *layout,
									const SqlText *source);

/* Let later steps read these rows instead. What is known of the keys stays, as bounds. */
extern void source_rows_replace(Execution *execution, SourceRows *rows, Tuplestorestate *store);

/* Have they the same types of columns? */
extern bool row_types_agree(TupleDesc a, TupleDesc b);

/* Start to read a tuplestore from its first row, without disturbing a scan of it. */
extern void source_rows_rewind(Tuplestorestate *store);

/* A RowCallback that adds to a tuplestore, and a way to call one for each row of a tuplestore. */
extern void source_rows_put(TupleTableSlot *row, void *store);
extern void source_rows_visit(Tuplestorestate *store, TupleDesc type, RowCallback visit, void *arg);

/* Add the rows as an item of FROM. */
extern void sql_add_source_rows(SqlText *sql, const RowLayout *layout, const char *alias);

#endif
