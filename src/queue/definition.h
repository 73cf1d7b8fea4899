/*
 * definition.h
 *		What a worker knows of its backfill, as of one version.
 */
#ifndef BACKFILL_DEFINITION_H
#define BACKFILL_DEFINITION_H

#include "datatype/timestamp.h"
#include "nodes/bitmapset.h"
#include "nodes/pg_list.h"
#include "utils/hsearch.h"
#include "utils/jsonb.h"

#include "reach/reach.h"
#include "statement/statement.h"
#include "store/rows.h"

typedef struct Asset
{
	char *name;
	ScriptSource source;
	char *wait_for;
	Jsonb *settings;
	int64 dataset_id; /* 0 for bare SQL */
	bool excluded;
	bool is_awaited; /* other backfills may be waiting for its coverage */
	Script *script;  /* NULL until it is parsed */

	List *depends_on; /* of char * */
	bool waits_for_uris;
	bool depends_on_past;
	bool is_unordered;
	Interval *reads_back; /* NULL unless declared */
	Interval *reads_ahead;

	/* The rest is set by precedence.c, but for the stored text and the last two. */
	char *reach_text;
	Reach *reach;          /* NULL until it is read */
	bool has_unread_reach; /* the SQL could not be analysed, so the reach is second best */
	bool writes_tables;
	int place;            /* in the definition's list */
	Bitmapset *upstreams; /* their places, with those of their own upstreams */
	bool knows_links;
	List *links;
	List *finders; /* kept by turns.c */
	HTAB *blocks;  /* kept by blocks.c */

	/* Kept by runner/freshness.c: in this round of its dataset, it had no stale mark at all. */
	int64 round;
	bool was_unmarked;
	bool is_outdated;
} Asset;

/* Durations are in microseconds, and 0 for none. */
typedef struct Definition
{
	MemoryContext context; /* holds all of it */
	int64 backfill_id;
	int32 version;
	Oid owner;
	char *pipeline;
	List *assets; /* of Asset, each after all that it waits for */

	bool may_start; /* not paused, finished or halted */
	bool is_simple; /* a run is one asset that waits for nothing */
	bool has_many_runs;
	bool newest_first;
	bool depends_on_past;
	int width;                 /* the most runs in flight */
	int64 head_run_id;         /* where a search of the queue starts, or 0 */
	TimestampTz careful_until; /* a worker was lost lately, so every claim is to be flushed */
	bool suspected_of_crash;

	bool keeps_undo;
	int64 undoes; /* of an undo, whose one asset has no SQL and no reach; otherwise 0 */
	bool is_gentle;
	int64 timeout;
	int64 sleep;
	int64 max_replica_lag;
	char *hold_while;
	Jsonb *params;
	Jsonb *settings; /* for hold_while */

	Jsonb *splitting; /* NULL if it goes by time */
	bool is_by_key;
	int64 batch_size; /* 0 if batches size themselves */
	int64 batch_time;

	Asset *closing;    /* on_success or on_failure, whichever has a run that may start; or NULL */
	int64 only_run_id; /* while on_failure has a run, no other may start */

	/* If an asset refills a table for a later one, whole runs take turns (precedence.c). */
	const char *refilled_table;
	List *fillers;        /* of Asset */
	List *emptied_tables; /* by any asset in each run, as char * */

	/* Kept by turns.c: for this backfill's whole runs, and for upstreams by URI. */
	List *finders;
	List *upstream_finders;
} Definition;

/* NULL if the backfill is gone. The caller holds its lock. */
extern Definition *definition_load(int64 backfill_id);
extern void definition_free(Definition *definition);

/*
 * Of a backfill that need not be stored, from a row of the table "backfill" and a list of rows of
 * backfill_asset. It is in the current memory context, and has only what precedence.c needs.
 */
extern Definition *definition_draft(const Row *backfill, const List *assets);

/* The first returns NULL if there is no such asset. */
extern Asset *definition_find_asset(const Definition *definition, const char *name);
extern Asset *definition_asset(const Definition *definition, const char *name);

#endif
