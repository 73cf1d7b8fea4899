/*
 * claim.h
 *		A worker's side of the claim protocol, which src/README.md describes.
 */
#ifndef BACKFILL_CLAIM_H
#define BACKFILL_CLAIM_H

#include "storage/itemptr.h"

#include "queue/definition.h"
#include "queue/lock.h"

/* Leave to execute or poll one asset of one run. */
typedef struct Claim
{
	int64 run_id;
	int32 token;
	TimestampTz interval_start;
	TimestampTz interval_end;
	TimestampTz started_at;
	Asset *asset; /* of the queue's definition */
	int32 attempt;
	bool is_poll;
	bool is_last;             /* the asset's success is the run's */
	bool has_asset_run;       /* made through SQL, which leaves a row in asset_run */
	ItemPointerData location; /* of the run's row, if it is known */
} Claim;

/* Changes to a backfill's counts that are yet to be written. */
typedef struct Tally
{
	int64 claimed;
	int64 succeeded;
	int64 counted;
	RowCounts rows;
} Tally;

/* A worker's place in its backfill's queue. */
typedef struct Queue
{
	Installation installation;
	int64 backfill_id;
	Definition *definition;
	TimestampTz cursor;
	ItemPointerData backfill_location;
	ItemPointerData tally_location;

	/* Set by queue_enter, for one transaction. */
	bool is_current; /* the definition is the latest */
	bool has_started;
	int64 epoch;
	Tally tally;
} Queue;

/* Everything else here goes between these two, at the end of a transaction. */
extern LockOutcome queue_enter(Queue *queue, bool may_give_way);
extern void queue_leave(Queue *queue);

/* Take up the latest definition. It is NULL afterwards if the backfill is gone. */
extern void queue_reload(Queue *queue);

typedef enum ClaimOutcome
{
	CLAIM_MADE,
	CLAIM_AGAIN,    /* a run was parked, ended or taken: commit and ask again */
	CLAIM_NOTHING,  /* no run can start */
	CLAIM_OVERLAPS, /* those that could are refused by "reserve" */
} ClaimOutcome;

/* Says whether an interval may be executed now, and if so keeps others from it. */
typedef bool (*ReserveInterval)(TimestampTz start, TimestampTz end, void *argument);

/* With only_directly, runs no SQL, and answers CLAIM_AGAIN where it would have to. */
extern ClaimOutcome queue_claim(Queue *queue, ReserveInterval reserve, void *argument,
								bool only_directly, Claim *claim);

/* Record an attempt's success. False if the claim has been taken away: roll back. */
extern bool queue_succeed(Queue *queue, const Claim *claim, const RowCounts *rows, int64 wal_bytes);

/* After a poll, or a success that was not the last. True if the claim is now for the next asset. */
extern bool queue_continue(Queue *queue, Claim *claim, bool poll_holds);

/* "kind" is that of backfill_catalog.failure. */
extern void queue_fail(const Claim *claim, const char *kind, const ErrorData *error);

#endif
