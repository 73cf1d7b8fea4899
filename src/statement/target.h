/*
 * target.h
 *		What the catalogs say about the table that a MERGE or a REPLACE writes.
 */
#ifndef BACKFILL_TARGET_H
#define BACKFILL_TARGET_H

#include "access/tupdesc.h"
#include "nodes/bitmapset.h"
#include "nodes/primnodes.h"

#include "split/piece.h"

typedef struct Target
{
	Oid relid;
	const char *name;      /* as a column is qualified with it: the alias, if any; quoted */
	const char *from_item; /* its full name and its alias, which no WITH query can hide */
	TupleDesc columns;
	Bitmapset *partition_key; /* column numbers */
	bool temporary;
	bool row_security;

	/* These also hold if they do for a partition, or for the table under a view. */
	bool has_rules;
	bool foreign;
	bool distributed;       /* by Citus */
	bool filters_rows;      /* a trigger can cancel the update or the delete of a row */
	bool alters_rows;       /* a trigger can change a row that is being inserted */
	bool captures_old_rows; /* a DELETE trigger has a transition table */
	bool cascades;          /* a delete makes a foreign key change other rows */

	/* Nothing could tell if a row were not updated to, or replaced with, what it already is. */
	bool may_skip_update;
	bool may_skip_replace;
} Target;

/* The caller holds a lock on the table. Its partitions are not locked. */
extern Target *target_describe(Oid relid, const Alias *alias);

/* These take no lock and raise no error. InvalidOid is a table that is missing. */
extern Oid table_find(const RangeVar *name);

/* The table at the top of a partition's or a child's ancestors; any other table itself. */
extern Oid table_root(Oid relid);

/* With its schema, and quoted. The table must exist. */
extern char *table_qualified_name(Oid relid);

/* Are they the same, or is one a partition or a child of the other, at any depth? */
extern bool tables_share_rows(Oid a, Oid b);

/* The table that work is split by the keys of. It takes no lock, and must exist. */
extern Oid table_of_splitting(const Splitting *splitting);

/* What a raw INSERT, UPDATE, DELETE or MERGE writes; NULL for any other statement. */
extern const RangeVar *target_of_command(const Node *raw);

/* May a statement, with or without OVERRIDING SYSTEM VALUE, give this column a value? */
extern bool column_is_writable(const FormData_pg_attribute *column, bool overrides);

/* A column's position in a row type, from 0; -1 if there is none of that name. */
extern int column_find(TupleDesc columns, const char *name);

/* That column of a row, as an expression. */
extern Var *column_variable(TupleDesc columns, int position);

/* The value as it would be assigned to the column, or NULL if it cannot be. */
extern Node *column_assign(const FormData_pg_attribute *column, Node *value);

#endif
