/*
 * slots.h
 *		The workers of the whole cluster: how many there may be, whose turn it is, and which
 *		intervals of which tables they hold.
 */
#ifndef BACKFILL_SLOTS_H
#define BACKFILL_SLOTS_H

#include "datatype/timestamp.h"
#include "nodes/pg_list.h"

/* How long a backfill keeps its only worker while another has none. */
#define WORKER_TURN (2 * USECS_PER_SEC)

#define MAX_REASON_BYTES 256

/* What a scheduler can see of a worker. */
typedef struct WorkerView
{
	int slot;
	int64 backfill_id;
	Oid owner;
	Oid extension; /* that the backfill belongs to, once the worker has looked */
	int pid;       /* 0 until it has started */
	int64 run_id;  /* 0 if it has no claim */
	int32 token;
	char held_by[MAX_REASON_BYTES]; /* why it starts no run, or empty */
	bool has_worked;                /* it has got as far as looking for a run */
	bool has_claimed;

	bool has_exited;
	TimestampTz exited_at;
	bool left_cleanly;
	TimestampTz not_before; /* of any worker that replaces it */
} WorkerView;

typedef enum Interruption
{
	INTERRUPTION_NONE,
	INTERRUPTION_REVOKED,
	INTERRUPTION_YIELD,
	INTERRUPTION_TIMEOUT
} Interruption;

/* This database's workers, as a list of WorkerView. With "reap", it has those that have exited. */
extern List *slots_survey(bool reap);

/* For schedulers. */

/* When it is another database's turn, the refusal is the one that it last had. */
typedef enum Refusal
{
	REFUSAL_NONE,
	REFUSAL_MAX_WORKERS,
	REFUSAL_NO_SLOT
} Refusal;

/* Start a worker for a backfill that last got one at "since", or state the need for one. */
extern Refusal slots_start_worker(int64 backfill_id, Oid owner, TimestampTz since);
extern void slots_withdraw_need(void);

/* Has no effect if the worker has moved on from the claim in the view. */
extern void slots_interrupt(const WorkerView *worker, Interruption interruption);

/* For workers. False if the scheduler has given up waiting for this one. */
extern bool slot_attach(Datum argument, Oid *database, WorkerView *self);
extern void slot_set_extension(Oid extension);
extern void slot_note_working(void);
extern void slot_set_claim(int64 run_id, int32 token);
extern void slot_set_held(const char *reason);

/* Safe in a signal handler. */
extern Interruption slot_interruption(void);

/* True if the worker is now to exit: to keep within "width" or a limit, or for another's turn. */
extern bool slot_should_leave(int width, bool is_idle);

/* Whether an earlier worker of this backfill is held too. */
extern bool slot_has_held_sibling(void);

/* Record that the exit to come is by choice. */
extern void slot_leave(TimestampTz not_before);

/* The tables that its runs write, as a list of String. */
extern void slot_set_targets(const List *names);

/* Of all the workers so marked, in any database, only one at a time gets to hold an interval. */
extern void slot_set_suspect(bool suspected_of_crash);

#define OBSTACLE_SUSPECT (-1)

/* Hold an interval of them for the next run. Returns 0, the backfill that is in the way, or
 * OBSTACLE_SUSPECT. */
extern int64 slot_reserve(TimestampTz start, TimestampTz end);

/* After a transaction: let go of the last run's interval, and with "keep_next" hold the next's. */
extern void slot_move_on(bool keep_next);

#endif
