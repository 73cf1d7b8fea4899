/*
 * process.h
 *		What the launcher, schedulers and workers have in common.
 */
#ifndef BACKFILL_PROCESS_H
#define BACKFILL_PROCESS_H

#include "datatype/timestamp.h"
#include "postmaster/bgworker.h"

#define MILLISECOND INT64CONST(1000)
#define SECOND USECS_PER_SEC

/*
 * Its backend_type is "backfill <role>", and it starts in backfill_<role>_main. The first half of
 * bgw_extra is the caller's to fill.
 */
extern BackgroundWorker process_describe(const char *role, Datum argument, bool restarts);

extern void process_accept_signals(void);

/* Act on signals. Call it outside transactions. */
extern void process_check_signals(void);

/* Sleep for so many microseconds, or until the latch is set. */
extern void process_nap(int64 duration);

/* Set for the whole session, over whatever the role and the database say. */
extern void process_override(const char *setting, const char *value);

/* Once connected: undo the defaults that suit only a client's session. */
extern void process_configure(const char *application_name);

/* In PG_CATCH: roll the transaction back, and return the error in the given context. */
extern ErrorData *process_recover(MemoryContext context);

#endif
