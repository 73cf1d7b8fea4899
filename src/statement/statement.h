/*
 * statement.h
 *		What the rest of the extension may ask of users' SQL.
 *
 * Everything here acts as the current user, inside the caller's transaction and with an active
 * snapshot, and reads the search_path, DateStyle and TimeZone that the caller has set.
 */
#ifndef BACKFILL_STATEMENT_H
#define BACKFILL_STATEMENT_H

#include "datatype/timestamp.h"
#include "nodes/pg_list.h"
#include "utils/jsonb.h"

/* What the markers stand for in one run. */
typedef struct RunValues
{
	TimestampTz interval_start;
	TimestampTz interval_end;
	int64 backfill_id;    /* 0, shown as NULL, where nothing is stored */
	int64 run_id;         /* likewise */
	const char *pipeline; /* NULL for bare SQL */
	const char *asset;
} RunValues;

typedef struct RowCounts
{
	bool known; /* false where a CALL or DO may have written rows */
	int64 inserted;
	int64 updated;
	int64 deleted;
	int64 unchanged;
} RowCounts;

/* An asset's SQL as the user wrote it. */
typedef struct ScriptSource
{
	const char *sql;
	List *checks;  /* of char * */
	Jsonb *params; /* or NULL */
	bool skip_unchanged;
} ScriptSource;

typedef enum TimeUnit
{
	TIME_UNIT_NONE,
	TIME_UNIT_MINUTE,
	TIME_UNIT_HOUR,
	TIME_UNIT_DAY,
	TIME_UNIT_MONTH,
	TIME_UNIT_YEAR
} TimeUnit;

/* How the SQL is going to be used, which decides the guards and warnings that apply. */
typedef struct ScriptUse
{
	RunValues first;     /* the first run */
	int64 runs;          /* how many there are */
	TimeUnit within;     /* the smallest local unit that holds each interval, or NONE */
	TimeUnit aligned_to; /* the largest local unit that every boundary starts, or NONE */
	int parallelism;
	List *allow;         /* names of guards to switch off, as char * */
	bool after_upstream; /* an earlier asset may yet create the objects that the SQL names */
} ScriptUse;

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

/* Raise an error for SQL that cannot be right, and return warnings as a list of char *. */
extern List *script_validate(const ScriptSource *source, const ScriptUse *use);

/*
 * A condition is a query that returns one boolean; "what" names it in messages. No row and NULL
 * count as false. Without values, the markers of a run are refused.
 */
extern bool condition_holds(const char *what, const char *sql, Jsonb *params,
							const RunValues *values);
extern void condition_validate(const char *what, const char *sql, Jsonb *params,
							   const RunValues *values, bool after_upstream);

/* The value of every marker, for backfill_preview. Refuses bad params. */
extern Jsonb *markers_to_jsonb(Jsonb *params, const RunValues *values);

#endif
