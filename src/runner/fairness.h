/*
 * fairness.h
 *		How many workers there may be in the whole cluster, and whose turn it is to have one.
 */
#ifndef BACKFILL_FAIRNESS_H
#define BACKFILL_FAIRNESS_H

#include "datatype/timestamp.h"

/* How long a backfill keeps its only worker while another has none. */
#define WORKER_TURN (2 * USECS_PER_SEC)

/* For schedulers. When it is another database's turn, the refusal is the one that it last had. */
typedef enum Refusal
{
	REFUSAL_NONE,
	REFUSAL_MAX_WORKERS,
	REFUSAL_NO_SLOT
} Refusal;

/*
 * Start a worker for a backfill that last got one at "since", or else state the need for one.
 * With backfill_id 0 it is a watcher, which backfill.max_workers does not count.
 */
extern Refusal fairness_start_worker(int64 backfill_id, Oid owner, TimestampTz since);
extern void fairness_withdraw_need(void);

/* Tell this database's watcher whether some other owner is waiting to have one. */
extern void fairness_note_other_owners(bool are_waiting);

/* True if a worker is now to exit: to keep within "width" or a limit, or for another's turn. */
extern bool fairness_should_leave(int width, bool is_idle);

/* Whether an earlier worker of this backfill is held too. */
extern bool fairness_has_held_sibling(void);

/* How many workers of this backfill have been there longer than this one. */
extern int fairness_count_seniors(void);

/* Whether somebody needs the watcher's place. */
extern bool fairness_watcher_should_leave(void);

#endif
