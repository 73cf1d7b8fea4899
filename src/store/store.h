/*
 * store.h
 *		Queries on the extension's own tables, with the privileges that they need.
 */
#ifndef BACKFILL_STORE_H
#define BACKFILL_STORE_H

#include "catalog/pg_type_d.h"
#include "tcop/dest.h"

#include "store/identity.h"
#include "store/rows.h"

#define CATALOG_SCHEMA "backfill_catalog"

/* The value of a $n. */
typedef struct Argument
{
	Oid type;
	Datum value;
	bool is_null;
} Argument;

#define BOOL_ARG(x) ((Argument){BOOLOID, BoolGetDatum(x), false})
#define INT32_ARG(x) ((Argument){INT4OID, Int32GetDatum(x), false})
#define INT64_ARG(x) ((Argument){INT8OID, Int64GetDatum(x), false})
#define TIME_ARG(x) ((Argument){TIMESTAMPTZOID, Int64GetDatum(x), false})
#define OID_ARG(x) ((Argument){OIDOID, ObjectIdGetDatum(x), false})
extern Argument text_arg(const char *text);

/*
 * Execute a query of ours, which is planned once. Its rows go to the receiver if there is one, and
 * are otherwise returned as a list of Row in the current memory context.
 */
extern List *store_execute(const char *sql, const Argument *arguments, int count,
						   DestReceiver *receiver);

#define store_rows(sql, ...)                                                                       \
	store_execute(sql, (Argument[]){__VA_ARGS__},                                                  \
				  (int) (sizeof((Argument[]){__VA_ARGS__}) / sizeof(Argument)), NULL)

/* For a query that returns exactly one row. */
#define store_row(sql, ...) ((Row *) linitial(store_rows(sql, __VA_ARGS__)))

/* Take on the privileges and settings of such a query, until identity_restore. */
extern Identity store_assume_identity(void);

/* Undo what store_execute does to the planner, for users' SQL that a query of ours looks at. */
extern void store_unpin_planner(void);

/* A table, index or sequence of ours, or InvalidOid. */
extern Oid store_relation(const char *name);

/* A background process's transaction of bookkeeping. The process holds no snapshot yet. */
extern void store_begin(void);

/* With "flush", wait for the disk and for what synchronous_commit asks. Else for nothing. */
extern void store_commit(bool flush);

#endif
