/*
 * fragments.h
 *		Pieces of SQL that the steps of both MERGE and REPLACE are made of.
 */
#ifndef BACKFILL_FRAGMENTS_H
#define BACKFILL_FRAGMENTS_H

#include "statement/shape.h"

/* A new step's text: empty, or the statement's WITH clause if the shape says that it is needed. */
extern SqlText *sql_start_step(const Statement *statement, const Shape *shape);

/* Add INSERT INTO and the target of a REPLACE. */
extern void sql_add_insert_into(SqlText *sql, const Statement *statement);

/* Add the query of a REPLACE as an item of FROM. */
extern void sql_add_query_item(SqlText *sql, const Statement *statement);

/* Add "(columns) ", with OVERRIDING SYSTEM VALUE if it is asked for. The names are quoted. */
extern void sql_add_inserted_columns(SqlText *sql, const List *columns, bool overrides);

/* Add a list of char *, with commas between. */
extern void sql_add_list(SqlText *sql, const List *items);

/* How to write one of the key's comparison operators, such as "=", under this search_path. */
extern const char *key_operator(const Key *key, const char *name);

/* Add " AND ...", if anything is known, to confine a column to its key's values other than NULL. */
extern void sql_add_narrowing(SqlText *sql, Execution *execution, KeyValues *values);

/* The same for each key of the stored rows, but those that have a NULL to match. */
extern void sql_add_key_narrowing(SqlText *sql, Execution *execution, SourceRows *rows);

#endif
