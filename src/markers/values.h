/*
 * values.h
 *		What a run gives its markers.
 */
#ifndef BACKFILL_VALUES_H
#define BACKFILL_VALUES_H

#include "nodes/pg_list.h"
#include "utils/jsonb.h"

#include "split/slice.h"

/* What the markers stand for in one run. */
typedef struct RunValues
{
	Slice slice;
	int64 backfill_id;    /* 0, shown as NULL, where nothing is stored */
	int64 run_id;         /* likewise */
	const char *pipeline; /* NULL for bare SQL */
	const char *asset;
	Jsonb *piece;   /* its keys or values, or NULL */
	bool is_logged; /* log_statement applies: no client's statement stands for these */
} RunValues;

typedef struct RowCounts
{
	bool known; /* false where a CALL or DO may have written rows */
	int64 inserted;
	int64 updated;
	int64 deleted;
	int64 unchanged;
	bool has_more; /* a WITH query may have written rows that are not counted */
} RowCounts;

/* The value of every marker that has one, for backfill_preview. Refuses bad params. */
extern Jsonb *markers_to_jsonb(Jsonb *params, Jsonb *splitting, const RunValues *values);

/* The keys of params that any of these SQL texts has as a marker. Both lists are of char *. */
extern List *markers_params_in(Jsonb *params, Jsonb *splitting, const List *texts);

#endif
