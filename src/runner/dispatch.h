/*
 * dispatch.h
 *		What a scheduler remembers of each backfill, and the starting of its workers.
 */
#ifndef BACKFILL_DISPATCH_H
#define BACKFILL_DISPATCH_H

#include "queue/pending.h"
#include "runner/slots.h"

/* None of this has to outlive the scheduler. */
typedef struct BackfillEntry
{
	int64 backfill_id;
	const PendingBackfill *item; /* of the current pass */
	int32 version;
	bool has_changed; /* since the last pass */
	int controller;   /* the process whose open transaction has acted on it, or 0 */

	int workers;
	bool has_held_worker;
	bool may_have_lost_claims;
	TimestampTz worker_lost_at; /* 0 if it has seen none lost */
	int failed_starts;          /* in a row */
	TimestampTz not_before;
	TimestampTz got_worker_at;
	TimestampTz compacted_at;
	char waiting_on[MAX_REASON_BYTES];
} BackfillEntry;

/* The entries for an agenda, as a list of BackfillEntry. All others are forgotten. */
extern List *dispatch_update(const List *agenda);
extern BackfillEntry *dispatch_find(int64 backfill_id);

/* Take note of a list of WorkerView. */
extern void dispatch_count_workers(const List *entries, const List *workers);

/* Start the workers that can be had. Returns when to try for more, or DT_NOEND. */
extern TimestampTz dispatch_start_workers(const List *entries);

#endif
