/*
 * lock.h
 *		The lock on a backfill, and who waits for whom.
 */
#ifndef BACKFILL_LOCK_H
#define BACKFILL_LOCK_H

#include "datatype/timestamp.h"
#include "nodes/pg_list.h"

/* One installation of the extension. Dropping and creating it again makes another. */
typedef struct Installation
{
	Oid extension; /* InvalidOid if there is none */
	Oid backfill_table;
} Installation;

/* Find this database's, and keep it from being dropped until the transaction ends. */
extern Installation lock_installation(void);

/* For control and for the scheduler. Held until the transaction ends. */
extern void lock_backfill(int64 backfill_id);

typedef enum LockOutcome
{
	LOCK_TAKEN,
	LOCK_GAVE_WAY, /* the transaction must be rolled back */
	LOCK_GONE      /* the installation has been dropped */
} LockOutcome;

/* For workers. With may_give_way, stops waiting once some connection is waiting for this one. */
extern LockOutcome lock_backfill_shared(Installation installation, int64 backfill_id,
										bool may_give_way);

/* For the watcher, which must not wait for any one backfill. */
extern bool lock_backfill_try_shared(Installation installation, int64 backfill_id);

/* The process that holds a backfill's lock exclusively, or 0. */
extern int lock_controller(int64 backfill_id);

extern bool lock_is_blocked_by(int waiter, int pid);

/* Since when a process has been in the way of one that is not in "ignored" (of int), or 0. */
extern TimestampTz lock_blocking_since(int pid, const List *ignored);

#endif
