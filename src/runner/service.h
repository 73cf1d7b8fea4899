/*
 * service.h
 *		Seeing to it that each database with work has one scheduler.
 */
#ifndef BACKFILL_SERVICE_H
#define BACKFILL_SERVICE_H

#include "datatype/timestamp.h"

/* Start or wake this database's scheduler when the transaction commits. */
extern void service_wake_at_commit(void);

/* Wake it now, if it is running. */
extern void service_nudge(void);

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

/* Changes whenever a transaction that asked for the scheduler commits. */
extern uint64 service_wakeups(void);

/* True if the scheduler is now to exit: it has had no wake-up since it found nothing to do. */
extern bool service_retire(uint64 wakeups_seen, bool may_strand_others);

/* True if the scheduler is now to exit, so that another can have its slot for a worker. */
extern bool service_give_way(void);

#endif
