/*
 * worker_state.h
 *		A worker's state from its start to its exit, and the transactions of bookkeeping in it.
 */
#ifndef BACKFILL_WORKER_STATE_H
#define BACKFILL_WORKER_STATE_H

#include "queue/claim.h"
#include "runner/overlap.h"
#include "split/batch_size.h"

/* Since the assets' reaches were last read (reaches.c). */
typedef struct ReachState
{
	bool has_unread;      /* the SQL of one could not be analysed, as for a lock */
	bool has_provisional; /* one names a table that was not there */
	uint64 invalidations; /* of relations, as counted before the reading */
	const Asset *missing; /* one has no reach at all, so nothing may be claimed */
	bool was_used;
	bool has_executed;
} ReachState;

typedef struct WorkerState
{
	Queue queue;
	MemoryContext scratch; /* reset for every attempt */
	bool knows_targets;    /* of the current definition */
	bool knows_reaches;    /* likewise, and as well as they can be known */
	ReachState reaches;
	BatchPace pace;
	bool has_timed_out;     /* a batch of this worker's has */
	TimestampTz flushed_at; /* 0 until a claim has been flushed */
	Obstacle obstacle;      /* what kept the last claim from the first run that it tried */
	bool must_flush;        /* the transaction at hand */
	bool gave_way;          /* the attempt at hand did, to a control function */
} WorkerState;

/* The state of a worker that has just started. */
extern void worker_init(WorkerState *worker);

/* Exit by choice. A worker that replaces this one is not to start before the time given. */
extern void worker_exit(TimestampTz not_before) __attribute__((noreturn));

/* Start a transaction under the backfill's lock, with the latest definition. */
extern void worker_begin(WorkerState *worker);

/* Commit one that queue_enter has been called in. "claim" is what the worker then has, or NULL. */
extern void worker_commit(WorkerState *worker, const Claim *claim);

/* Have a commit of users' SQL, made with this synchronous_commit, wait as the owner's would. */
extern void worker_wait_for_standbys(WorkerState *worker, int synchronous_commit_level);

/* Between transactions: find out what the current definition reads and writes, unless it knows. */
extern void worker_learn(WorkerState *worker);

/* Between transactions: be idle until then. */
extern void worker_nap_until(TimestampTz end);

/* Claim a run that overlaps none in flight. */
extern ClaimOutcome worker_claim(WorkerState *worker, bool only_directly, Claim *claim);

/* Whether the backfill may start runs, and its owner is still who the worker is and may log in. */
extern bool worker_may_start(const WorkerState *worker);

/* The asset's SQL, parsed under the settings in force. */
extern Script *worker_script(const WorkerState *worker, Asset *asset);

#endif
