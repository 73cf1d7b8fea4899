/*
 * service.h
 *		Seeing to it that each database with work has one scheduler.
 */
#ifndef BACKFILL_SERVICE_H
#define BACKFILL_SERVICE_H

#include "datatype/timestamp.h"

/* Start or wake this database's scheduler when the transaction commits. */
extern void service_wake_at_commit(void);

/* If it is running, have it look now at the backfills that have workers, or at all of them. */
extern void service_nudge(void);
extern void service_wake(void);

/* 'served', 'no slot' or 'unknown', for this database. Asking tries for a slot again. */
extern const char *service_state(void);

/* Ask for a scheduler in a database that may have no work. False if there is no room for now. */
extern bool service_want(Oid database);

/* Start the schedulers that found no slot, or gave theirs up. Returns whether any is left. */
extern bool service_start_wanted(void);

/* For the launcher, and the process that goes through the databases for it. */
extern void service_note_launcher(void);
extern void service_note_swept(void);
extern bool service_is_swept(void);

/* The rest is for schedulers. Connects, unless this one is not needed or its database is gone. */
extern bool service_take_up(Oid database);

/* A time after the last crash or restart, and before any claim since. */
extern TimestampTz service_known_since(void);

/* True once after each crash or restart, and whenever the database has been without work. */
extern bool service_is_first_look(void);

/* Changes with service_wake, and whenever a transaction that asked for the scheduler commits. */
extern uint64 service_wakeups(void);

/* True if the scheduler is now to exit: it has had no wake-up since it found nothing to do. */
extern bool service_retire(uint64 wakeups_seen, bool may_strand_others);

/*
 * True if the scheduler is now to exit, so that another can have its slot for a worker. It has no
 * run to start before "idle_until", as far as it knew after "wakeups_seen".
 */
extern bool service_give_way(uint64 wakeups_seen, TimestampTz idle_until);

#endif
