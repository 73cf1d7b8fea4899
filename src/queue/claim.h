/*
 * claim.h
 *		A worker's side of the claim protocol, which src/README.md describes.
 */
#ifndef BACKFILL_CLAIM_H
#define BACKFILL_CLAIM_H

#include "queue/turns.h"

/* A worker's exclusive right to execute or poll one asset of one run. */
typedef struct Claim
{
	int64 run_id;
	int32 token;
	int32 version; /* of the definition under which it was made */
	Slice slice;
	TimestampTz started_at;
	Asset *asset; /* of the queue's definition */
	int32 attempt;
	int64 key_count; /* of a batch */
	bool is_undrawn; /* it is a batch that has to be drawn first */
	bool is_closing; /* of on_success or on_failure */
	bool is_poll;
	bool is_last;             /* the asset's success is the run's */
	bool has_asset_run;       /* made through SQL, which leaves a row in asset_run */
	ItemPointerData location; /* of the run's row, if it is known */
} Claim;

/* How an asset's interval stood just before an attempt. All zeroes if it is of no pipeline. */
typedef struct Freshness
{
	bool is_needless;  /* it is to be executed only if it is stale, and is not */
	bool is_marked;    /* the interval has stale marks, */
	int64 round;       /* of this round at most */
	bool renews_past;  /* its success also ends the staleness of all earlier intervals */
	bool is_outdated;  /* the asset has been redefined since the backfill took its SQL */
	ArrayType *writes; /* as in backfill_catalog.asset_change */
} Freshness;

typedef enum ClaimOutcome
{
	CLAIM_MADE,
	CLAIM_AGAIN,    /* a run was parked, ended or taken: commit and ask again */
	CLAIM_NOTHING,  /* no run can start */
	CLAIM_SOON,     /* none can, but another worker is drawing a batch and will leave the rest */
	CLAIM_OVERLAPS, /* those that could are refused by the queue's "reserve" */
} ClaimOutcome;

/* With only_directly, runs no SQL, and answers CLAIM_AGAIN where it would have to. */
extern ClaimOutcome queue_claim(Queue *queue, bool only_directly, Claim *claim);

/*
 * For the SQL that queue_claim or queue_continue is executing, once that has picked an asset: is it
 * its turn? If so and it is to be executed, what it writes is reserved, or else "overlaps" is set.
 */
extern Turn queue_ask_turn(const Row *run, const char *asset, bool executes, bool *overlaps);

/* Record an attempt's success. False if the claim has been taken away: roll back. */
extern bool queue_succeed(Queue *queue, const Claim *claim, const RowCounts *rows, int64 wal_bytes);

/*
 * After queue_succeed, in the same transaction: note that the interval is no longer stale, and, if
 * rows may have changed, that the intervals which read it are.
 */
extern void queue_renew(const Claim *claim, const Freshness *freshness, const RowCounts *rows);

/* Pass over an asset that is not stale. queue_continue is to follow. */
extern void queue_pass_over(Queue *queue, const Claim *claim);

/* After a success that was not the last. True if the claim is now for the run's next asset. */
extern bool queue_continue(Queue *queue, Claim *claim, bool may_claim);

/* After a poll, which ends the claim. A query that is "quick" is left to the watcher. */
extern void queue_report_poll(const Claim *claim, bool holds, bool quick);

/* "kind" is as in the type "failure" (sql/private/46_attempts.sql). */
extern void queue_fail(Queue *queue, const Claim *claim, const char *kind, const ErrorData *error);

#endif
