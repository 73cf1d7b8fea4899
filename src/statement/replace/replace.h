/*
 * replace.h
 *		Executing INSERT ... REPLACE in its three forms.
 */
#ifndef BACKFILL_REPLACE_H
#define BACKFILL_REPLACE_H

#include "statement/shape.h"

extern void replace_execute(Execution *execution);

/*
 * Conditions, as SqlText, that between them select the target rows with the keys of some source
 * row, each row once.
 */
extern List *replace_key_conditions(Execution *execution, SourceRows *rows);

/* Would those conditions read the stored rows? */
extern bool replace_keys_need_join(const Execution *execution, const SourceRows *rows);

/* Delete the same rows with statements that name the keys' values, and read no other relation. */
extern void replace_delete_by_values(Execution *execution, const SourceRows *rows);

/* For REPLACE ON: add the stored rows as an item of FROM, with the query's alias and columns. */
extern void replace_add_query_rows(SqlText *sql, const Statement *statement, const Shape *shape);

/* The names of the target's columns that the source's stand for, in the source's order. */
extern List *replace_column_names(const Statement *statement, TupleDesc target, TupleDesc source);

#endif
