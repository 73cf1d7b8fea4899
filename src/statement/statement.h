/*
 * statement.h
 *		What the rest of the extension may ask of users' SQL.
 *
 * Everything here acts as the current user, inside the caller's transaction, and reads the
 * search_path, DateStyle and TimeZone that the caller has set. It takes its own snapshots. A worker
 * must take none before script_execute, or the script could not begin with SET TRANSACTION.
 */
#ifndef BACKFILL_STATEMENT_H
#define BACKFILL_STATEMENT_H

#include "nodes/pg_list.h"
#include "utils/jsonb.h"

#include "markers/values.h"

/* An asset's SQL as the user wrote it. */
typedef struct ScriptSource
{
	const char *sql;
	List *checks;  /* of char * */
	Jsonb *params; /* or NULL */
	bool skip_unchanged;
	Jsonb *splitting; /* NULL if the work goes by time */
} ScriptSource;

/* Parsed statements and checks, with their plans. It lasts across transactions. */
typedef struct Script Script;

/* Parse into a memory context of the script's own, under the current one. Reads no table. */
extern Script *script_parse(const ScriptSource *source);
extern void script_free(Script *script);

/* Run the statements, then the checks. The script stays usable after an error. */
extern RowCounts script_execute(Script *script, const RunValues *values);

/* The SQL really executed and its plans, as lines of char *. Changes no data. */
extern List *script_explain(Script *script, const RunValues *values);

/*
 * The tables that the statements write, as schema-qualified names in char *. A partition is
 * reported as its root, and temporary tables are left out. Takes no lock and raises no error for
 * a table that is missing.
 */
extern List *script_targets(Script *script);

/*
 * A condition is a query that returns one boolean; "what" names it in messages. No row and NULL
 * count as false. Without values, the markers of a run are refused.
 */
extern bool condition_holds(const char *what, const char *sql, Jsonb *params,
							const RunValues *values);

#endif
