/*
 * definition.h
 *		What a worker knows of its backfill, as of one version.
 */
#ifndef BACKFILL_DEFINITION_H
#define BACKFILL_DEFINITION_H

#include "datatype/timestamp.h"
#include "nodes/pg_list.h"
#include "utils/jsonb.h"

#include "statement/statement.h"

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
} Asset;

/* Durations are in microseconds, and 0 for none. */
typedef struct Definition
{
	MemoryContext context; /* holds all of it */
	int64 backfill_id;
	int32 version;
	Oid owner;
	char *pipeline;
	List *assets; /* of Asset */

	bool may_start; /* not paused, finished or halted */
	bool is_simple; /* a run is one asset that waits for nothing */
	bool newest_first;
	int width;                 /* the most runs in flight */
	int64 head_run_id;         /* where a search of the queue starts, or 0 */
	TimestampTz careful_until; /* a worker was lost lately, so every claim is to be flushed */
	bool suspected_of_crash;

	int64 timeout;
	int64 sleep;
	int64 max_replica_lag;
	char *hold_while;
	Jsonb *params;
	Jsonb *settings; /* for hold_while */
} Definition;

/* NULL if the backfill is gone. The caller holds its lock. */
extern Definition *definition_load(int64 backfill_id);
extern void definition_free(Definition *definition);

extern Asset *definition_asset(const Definition *definition, const char *name);

#endif
