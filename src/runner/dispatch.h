/*
 * dispatch.h
 *		What a scheduler remembers of each backfill, and the starting of workers and the watcher.
 */
#ifndef BACKFILL_DISPATCH_H
#define BACKFILL_DISPATCH_H

#include "queue/pending.h"
#include "runner/slots.h"

/* None of this has to outlive the scheduler. */
typedef struct BackfillEntry
{
	int64 backfill_id;
	PendingBackfill item; /* as last read */
	bool was_read;        /* in the current pass */
	bool must_read;       /* in the next, since the scheduler has changed it */
	bool has_changed;     /* its version, in the current pass */
	int controller;       /* the process whose open transaction has acted on it, or 0 */

	int workers;
	bool has_held_worker;
	bool may_have_lost_claims;
	bool may_have_lost_watcher;
	TimestampTz worker_lost_at; /* 0 if it has seen none lost */
	int failed_starts;          /* in a row */
	TimestampTz not_before;     /* of its next worker */
	int64 held_by_run;          /* if set, not_before lasts only while this run is in flight */
	bool replica_lags;
	Stint stint;      /* if it is gentle: of the worker that last left without its rest */
	int most_workers; /* that it is to be given now, which is fewer than it wants if it is gentle */
	TimestampTz got_worker_at;
	TimestampTz compacted_at;
	TimestampTz wake_at; /* while it has workers, its parked runs are not looked at before then */
	int64 wake_cost;
	Reason waiting_on;
} BackfillEntry;

/* Forget every backfill. */
extern void dispatch_reset(void);

/*
 * Read the backfills again, and return their entries, as a list of BackfillEntry in the order of
 * their ids. Without "all", those are passed over that only wait and have none of these workers.
 */
extern List *dispatch_read(bool all, const List *workers);

extern BackfillEntry *dispatch_find(int64 backfill_id);

/* Take note of a list of WorkerView, which includes those that have exited. */
extern void dispatch_count_workers(const List *entries, const List *workers);

/* Start the workers and the watcher that can be had. Returns when to try for more, or DT_NOEND. */
extern TimestampTz dispatch_start_workers(const List *entries);

/* Whether no run is in flight and none can start, so that the time says nothing of its pace. */
extern bool dispatch_is_held(const BackfillEntry *entry);

/* Like process_nap. While a gentle backfill has runs to do, it measures the load meanwhile. */
extern void dispatch_nap(int64 duration);

/* Until when there is nothing to start but the watcher. The present if there is something. */
extern TimestampTz dispatch_idle_until(const List *entries);

#endif
