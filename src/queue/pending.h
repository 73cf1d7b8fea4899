/*
 * pending.h
 *		What the scheduler reads from our tables, and what it can do to them.
 */
#ifndef BACKFILL_PENDING_H
#define BACKFILL_PENDING_H

#include "datatype/timestamp.h"
#include "nodes/pg_list.h"

/* A backfill that needs looking after. */
typedef struct PendingBackfill
{
	int64 backfill_id;
	TimestampTz read_at; /* set by the scheduler: a time just before it was read */
	int32 version;
	Oid owner;
	int64 in_flight;
	int workers_wanted;
	TimestampTz next_due;  /* of its parked runs, or 0 if there are none */
	int64 yield_after;     /* in microseconds, or 0 */
	int64 max_replica_lag; /* likewise */
	bool is_gentle;
	bool needs_watcher;
	bool is_over;
	bool restarted; /* its claims were made under another server */
	bool has_moved; /* since it was last compacted */
	bool is_held;   /* this and the next: as last noted */
	char *waiting_on;
	char *owner_problem;
} PendingBackfill;

/* Lists of PendingBackfill, in the current memory context: all, or those among these ids. */
extern List *pending_read_all(void);
extern List *pending_read(const int64 *ids, int count);

/* Whether control or recovery has taken this claim away. One that is not yet committed stands. */
extern bool pending_claim_is_void(int64 run_id, int32 token);

/* See sql/private/48_scheduler.sql. Each is meant to have a transaction to itself. */
extern void pending_recover(int64 backfill_id, TimestampTz known_since, TimestampTz lost_at);
extern void pending_conclude(int64 backfill_id);
extern void pending_compact(int64 backfill_id);
extern bool pending_wake_waiters(int64 backfill_id);
extern void pending_unwatch(int64 backfill_id);
extern void pending_abandon(int64 backfill_id, const char *sqlstate, const char *message);
extern void pending_note_wait(int64 backfill_id, const char *code, const char *words, bool is_held);
extern void pending_compact_coverage(void);

/* Remove some of the saved rows that have expired. Returns whether there may be more. */
extern bool pending_remove_expired(void);

#endif
